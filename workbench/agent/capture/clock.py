"""Times steps without slowing them: on a GPU by events in the stream, so that the host never waits."""

from __future__ import annotations

import time
from itertools import pairwise
from typing import Any

import torch

_ENOUGH = ((500, 0.2), (12, 2.0), (4, 20.0))  # (steps, seconds): any pair that is reached will do
_MOST_STEPS = 5000
_MOST_SETTLING_STEPS = 10


class StepClock:
    def __init__(self) -> None:
        self._on_gpu = torch.cuda.is_initialized()
        self._ticks: list[tuple[int, Any]] = []
        self._spoiled: set[int] = set()

    def tick(self, *, step_was_disturbed: bool) -> None:
        if step_was_disturbed:
            self._spoiled.add(len(self._ticks) - 1)
        event = None
        if self._on_gpu:
            event = torch.cuda.Event(enable_timing=True)
            event.record()
        self._ticks.append((time.perf_counter_ns(), event))

    @property
    def has_enough(self) -> bool:
        steps = len(self._ticks) - 1 - len(self._spoiled)
        seconds = (self._ticks[-1][0] - self._ticks[0][0]) / 1e9
        return steps >= _MOST_STEPS or any(steps >= count and seconds >= least for count, least in _ENOUGH)

    def samples_ns(self) -> list[float]:
        """Leaves out the first steps, in which caches and clocks recover from the pause before them."""
        if self._on_gpu:
            torch.cuda.synchronize()
        samples = [
            start[1].elapsed_time(end[1]) * 1e6 if self._on_gpu else float(end[0] - start[0])
            for step, (start, end) in enumerate(pairwise(self._ticks))
            if step not in self._spoiled
        ]
        return samples[min(_MOST_SETTLING_STEPS, (len(samples) + 3) // 5) :]
