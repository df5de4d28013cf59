"""`optimize --allow-lossy` on one CPU thread: on a model with tanh-GELU, and on one with nothing to gain."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPT = """
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
layers = [torch.nn.Linear(64, 1024), {activation}torch.nn.Linear(1024, 64)]
model, x = torch.compile(torch.nn.Sequential(*layers)), torch.randn(1024, 64)
with torch.no_grad():
    for _ in range(100_000):
        model(x)
"""
MODELS = {"tanh_gelu": 'torch.nn.GELU(approximate="tanh"), ', "linear_only": ""}


def workbench(*arguments):
    done = subprocess.run([sys.executable, "-m", "workbench", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def main():
    results = {}
    for name, activation in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            script, session = Path(folder, "model.py"), Path(folder, "s.kwb")
            script.write_text(SCRIPT.format(activation=activation))
            workbench("profile", "-o", session, script)
            result = json.loads(workbench("optimize", session, "--allow-lossy", "--skip", "thread", "--json"))
        for candidate in result["candidates"]:
            print(
                f"{name:<14}{candidate['name']:<24}{candidate['status']:<10}{candidate['step_time_us'] or 0:>10.0f} us"
            )
        results[name] = {"settings": result["settings"], "verification": result["verification"]}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
