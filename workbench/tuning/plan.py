"""Where the trials go: to the kernels with the most time to recover, and first to what worked on their like."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from workbench.model.kernel import Config, Kernel
from workbench.model.run import Roof
from workbench.tuning.space import Space

_LEAST_HEADROOM = 0.04  # even a kernel at the roof may gain this much
_UNKNOWN_HEADROOM = 0.3
_MOST_HEADROOM = 0.5
_SHORTEST_KERNEL_NS = 1500  # what a GPU kernel that does nothing takes
# Trials for a kernel that holds a tenth of what can be recovered, and the fewest for any.
_TRIALS = {"cuda": (42, 3), "cpu": (5, 1)}
_MOST_TRIALS = 64


def recoverable_ns(kernel: Kernel, roof: Roof | None, device_type: str) -> float:
    """A guess, and used only to share out trials."""
    achieved = kernel.gb_per_s
    headroom = _UNKNOWN_HEADROOM if achieved is None or roof is None else 1 - achieved / roof.gb_per_s
    if device_type == "cuda":
        headroom = min(headroom, 1 - _SHORTEST_KERNEL_NS / max(kernel.mean_ns or 0, 1))
    return kernel.total_ns * min(_MOST_HEADROOM, max(_LEAST_HEADROOM, headroom))


def allowance(share: float, space: Space, device_type: str) -> int:
    """By the square root of the share: a kernel's first trials win the most, so the long tail gets a few each."""
    typical, fewest = _TRIALS[device_type]
    # One block and the warps make a small space, whose valley a few batches find.
    most = _MOST_TRIALS if len(space.configs) > 80 else max(16, len(space.configs) // 3)
    return max(fewest, min(most, round(typical * math.sqrt(share / 0.1))))


@dataclass
class Experience:
    """What has won so far in this tuning run."""

    _wins: list[tuple[Kernel, Config, float]] = field(default_factory=list)

    def add(self, kernel: Kernel, config: Config, speedup: float) -> None:
        self._wins = [win for win in self._wins if win[0] is not kernel] + [(kernel, config, speedup)]

    def guesses(self, kernel: Kernel) -> Sequence[Config]:
        alike = [
            (_distance(kernel, other) - min(speedup - 1, 0.2) * 5, config)
            for other, config, speedup in self._wins
            if other is not kernel
            and other.category == kernel.category
            and config.keys() == (kernel.config or {}).keys()
        ]
        return [config for _, config in sorted(alike, key=lambda pair: pair[0])]


def _distance(kernel: Kernel, other: Kernel) -> float:
    assert kernel.replay is not None and other.replay is not None
    mine, theirs = kernel.replay.facts, other.replay.facts
    sizes, other_sizes = mine.get("size_hints") or {}, theirs.get("size_hints") or {}
    apart = sum(abs(math.log2(max(size, 1) / max(other_sizes.get(name, 1), 1))) for name, size in sizes.items())
    loads = abs(math.log2((1 + mine.get("num_load", 0)) / (1 + theirs.get("num_load", 0))))
    return float(apart + loads + 4 * (mine.get("reduction_hint") != theirs.get("reduction_hint")))
