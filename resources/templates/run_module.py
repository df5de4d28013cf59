"""Calls a module that Inductor generated, in a loop, on the inputs that the module makes up for itself."""

import sys
from pathlib import Path

import torch
from torch._inductor.codecache import PyCodeCache

module = PyCodeCache.load(Path(sys.argv[1]).read_text("utf-8"))
arguments = module.get_args()
for _ in range(20):
    with torch.profiler.record_function("call"):
        module.call(list(arguments))
