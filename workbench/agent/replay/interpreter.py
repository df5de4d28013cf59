"""Lets Inductor's Triton kernels run under Triton's interpreter, on a machine with no GPU."""

from __future__ import annotations

from typing import Any

_IN_BOTH = ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "erf", "sin", "cos", "floor", "ceil", "fma")


def prepare_interpreter() -> None:
    import triton.language as tl
    from torch._inductor.runtime import triton_helpers

    triton_helpers.set_driver_to_cpu = triton_helpers.set_driver_to_gpu = lambda: None

    # The interpreter has no libdevice. It patches tl for each launch, so names are looked up at the call.
    def through_tl(name: str) -> Any:
        return lambda *args: getattr(tl.math, name)(*args)

    for name in _IN_BOTH:
        setattr(triton_helpers.libdevice, name, through_tl(name))
    triton_helpers.libdevice.tanh = lambda x: 1 - 2 / (tl.math.exp(2 * x) + 1)
