"""Estimates with intervals, from few and noisy samples. None of them assumes a normal distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from statistics import fmean, median

_OUTLIER_FACTOR = 3
_MOST_OUTLIERS = 0.05


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def typical_step_ns(samples: Sequence[float]) -> float:
    """The mean, as a script's own timer gives it, but without the odd step that saved a checkpoint.

    A median would hide a slow step that comes round regularly, such as one that logs.
    """
    ordered = sorted(samples)
    limit = _OUTLIER_FACTOR * median(ordered)
    outliers = min(sum(sample > limit for sample in ordered), max(1, int(_MOST_OUTLIERS * len(ordered))))
    return fmean(ordered[: len(ordered) - outliers])


def median_interval(samples: Sequence[float], confidence: float = 0.95) -> Estimate:
    """From order statistics. With too few samples for that confidence, the interval is their whole range."""
    ordered, count = sorted(samples), len(samples)
    skipped, tail = 0, 1
    while (tail := tail + comb(count, skipped + 1)) / 2**count <= (1 - confidence) / 2:
        skipped += 1
    return Estimate(median(ordered), ordered[skipped], ordered[count - 1 - skipped])


def paired_speedup(before: Sequence[float], after: Sequence[float], confidence: float = 0.95) -> Estimate:
    """For samples taken in turns: the ratio within each pair cancels any drift between pairs."""
    return median_interval([old / new for old, new in zip(before, after, strict=True)], confidence)
