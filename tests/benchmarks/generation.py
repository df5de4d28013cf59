"""A transformers `generate()` loop with random weights, as a script to profile and optimize.

workbench optimize -o s.kwb tests/benchmarks/generation.py
"""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

NEW_TOKENS = 16

device, width = ("cuda", 1024) if torch.cuda.is_available() else ("cpu", 64)
config = LlamaConfig(
    vocab_size=8000, hidden_size=width, intermediate_size=4 * width, num_hidden_layers=4, num_attention_heads=8
)
model = LlamaForCausalLM(config).to(device, torch.bfloat16 if device == "cuda" else torch.float32).eval()
for _ in range(2000):
    prompt = torch.randint(3, 8000, (16, width), device=device)
    model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        min_new_tokens=NEW_TOKENS,
        max_new_tokens=NEW_TOKENS,
        pad_token_id=0,
    )
