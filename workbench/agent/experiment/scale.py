"""Weighs the live tensors at the peak of a step, or of one mix of steps."""

from __future__ import annotations

import contextlib
import gc
from itertools import accumulate
from typing import Any

import torch

from ..hooks import marks
from ..hooks.ending import let_collectives_end


class Scale:
    """Make it a step early, since torch's profiler sees a CPU tensor freed only if it saw it made."""

    def __init__(self) -> None:
        self._profile: Any = None
        if not torch.cuda.is_initialized() and not torch.autograd._profiler_enabled():
            self._profile = torch.autograd.profiler.profile(use_kineto=True, profile_memory=True).__enter__()

    def start_step(self) -> None:
        if self._profile is not None:
            marks.point(marks.STEP)
        elif torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()

    def peak_bytes(self) -> int | None:
        """None with CUDA graphs, whose replays allocate nothing that could be counted."""
        if self._profile is not None:
            return self._cpu_peak_bytes()
        if not torch.cuda.is_initialized():
            return None
        if any(any(segment.get("segment_pool_id", ())) for segment in torch.cuda.memory_snapshot()):
            return None
        return int(torch.cuda.memory_stats()["requested_bytes.all.peak"]) or None

    def _cpu_peak_bytes(self) -> int | None:
        let_collectives_end()
        self._profile.__exit__(None, None, None)
        events = sorted(self._profile.kineto_results.events(), key=lambda event: event.start_ns())
        names = [event.name() for event in events]
        if (mark := f"kwb:{marks.STEP}0") not in names:
            return None
        sizes = (event.nbytes() for event in events[names.index(mark) :] if event.name() == "[memory]")
        levels = list(accumulate(sizes, initial=0))
        return int(_live_cpu_bytes() + max(levels) - levels[-1])


def _live_cpu_bytes() -> int:
    tensors = [each for each in gc.get_objects() if type(each) in (torch.Tensor, torch.nn.Parameter)]
    tensors += _saved_for_backward(tensors)
    tensors += [each.grad for each in tensors if each.is_leaf and type(each.grad) is torch.Tensor]
    dense = (each for each in tensors if each.is_cpu and each.layout is torch.strided and torch._C._has_storage(each))
    return sum({storage._cdata: storage.nbytes() for storage in map(torch.Tensor.untyped_storage, dense)}.values())


def _saved_for_backward(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """An output that never went backward keeps its activations, which Python's collector cannot see."""
    saved: list[Any] = []
    waiting: list[Any] = [each.grad_fn for each in tensors]
    seen = {None}
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        waiting += [earlier for earlier, _ in node.next_functions]
        for name in dir(node):
            if name.startswith("_raw_saved_"):  # unpacking would rerun a checkpointed block
                with contextlib.suppress(RuntimeError):  # it was freed
                    slots = getattr(node, name)
                    saved += [slot.data for slot in (slots if isinstance(slots, tuple) else [slots])]
    return [each for each in saved if type(each) is torch.Tensor]
