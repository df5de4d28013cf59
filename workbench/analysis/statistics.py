"""Estimates with intervals, from few and noisy samples.

The intervals of medians come from order statistics, and assume no distribution. `speedup_between_runs` and
`mean_interval` are t intervals, which assume that the logarithms of run times, or the batch means, are about normal.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median, quantiles, stdev
from typing import NamedTuple

_STALL_FACTOR = 3
_SLOW_FACTOR = 1.5
_LEAST_SHARE_IN_PERIODS = 1 / 3
_BATCHES = 5
_MOST_UNCERTAINTY = 1 / 6
_T_975 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)  # by degrees of freedom


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def steady_step_ns(samples: Sequence[float]) -> float:
    """The mean, as a timer around a long run gives it.

    A stall that came once is left out. Stalls that recur count, over a whole number of their periods.
    """
    if stall := one_off_stall_ns(samples):
        return (sum(samples) - stall) / (len(samples) - 1)
    return fmean([sample for period in _periods(samples) for sample in period] or samples)


def _periods(samples: Sequence[float]) -> list[Sequence[float]]:
    """Each ends with a slow sample. Empty if they would leave out most of the samples."""
    limit = _SLOW_FACTOR * fmean(samples)
    ends = [at + 1 for at, sample in enumerate(samples) if sample > limit]
    periods = [samples[start:end] for start, end in pairwise(ends)]
    return periods if sum(map(len, periods)) >= _LEAST_SHARE_IN_PERIODS * len(samples) else []


def one_off_stall_ns(samples: Sequence[float]) -> float | None:
    """The slowest sample, if it is far slower than the usual one and no other comes near it."""
    if len(samples) < 4:
        return None
    second, slowest = sorted(samples)[-2:]
    usual = median(samples)
    return slowest if slowest > _STALL_FACTOR * usual and slowest - usual > _STALL_FACTOR * (second - usual) else None


def median_interval(samples: Sequence[float], confidence: float = 0.95) -> Estimate:
    """From order statistics. With too few samples for that confidence, the interval is their whole range."""
    ordered, count = sorted(samples), len(samples)
    skipped, tail = 0, 1
    while (tail := tail + math.comb(count, skipped + 1)) / 2**count <= (1 - confidence) / 2:
        skipped += 1
    return Estimate(median(ordered), ordered[skipped], ordered[count - 1 - skipped])


def paired_speedup(before: Sequence[float], after: Sequence[float], confidence: float = 0.95) -> Estimate:
    """For samples taken in turns: the ratio within each pair cancels any drift between pairs."""
    return median_interval([old / new for old, new in zip(before, after, strict=True)], confidence)


def speedup_between_runs(before: Sequence[float], after: Sequence[float]) -> Estimate:
    """A 95% t interval on the logarithms, from one figure for each process: steps within one are not independent."""
    groups = [[math.log(value) for value in group] for group in (before, after)]
    freedom = len(before) + len(after) - 2
    pooled = sum((value - fmean(group)) ** 2 for group in groups for value in group) / freedom
    margin = _t_quantile(freedom) * math.sqrt(pooled * (1 / len(before) + 1 / len(after)))
    gain = fmean(groups[0]) - fmean(groups[1])
    return Estimate(math.exp(gain), math.exp(gain - margin), math.exp(gain + margin))


class TimedPair(NamedTuple):
    before_ns: float
    after_ns: float
    error: float = 0.0  # the standard error of their ratio's logarithm, as far as the pair itself shows it


def speedup_within_pairs(pairs: Sequence[TimedPair]) -> Estimate:
    """A 95% t interval on the logarithms of the pairs' ratios. Drift between pairs cancels within each.

    A few noisy pairs can agree by chance, so their spread is taken as no less than the noise within them.
    """
    logs = [math.log(pair.before_ns / pair.after_ns) for pair in pairs]
    spread = max(stdev(logs), math.sqrt(fmean(pair.error**2 for pair in pairs)))
    gain, margin = fmean(logs), _t_quantile(len(logs) - 1) * spread / math.sqrt(len(logs))
    return Estimate(math.exp(gain), math.exp(gain - margin), math.exp(gain + margin))


def mean_interval(samples: Sequence[float], mean: float) -> Estimate:
    """A 95% t interval from the means of up to five consecutive batches, since neighbouring steps are correlated."""
    count = min(_BATCHES, len(samples))
    batches = [fmean(samples[len(samples) * at // count : len(samples) * (at + 1) // count]) for at in range(count)]
    margin = _t_quantile(count - 1) * stdev(batches) / math.sqrt(count) if count > 1 else mean
    return Estimate(mean, max(0, mean - margin), mean + margin)


def is_unsteady(samples: Sequence[float]) -> bool:
    """Whether a step time from these samples is uncertain by more than a sixth.

    Loader workers deliver in bursts, so stalls that recur often are judged by the mean step of each period.
    """
    if samples and len(periods := _periods(samples)) >= _BATCHES:
        samples = [fmean(period) for period in periods]
    if len(samples) < _BATCHES:
        return False
    estimate = mean_interval(samples, fmean(samples))
    return estimate.high > (1 + _MOST_UNCERTAINTY) * estimate.value and _is_spread(samples)


def _is_spread(samples: Sequence[float]) -> bool:
    """Whether the quartiles differ widely, which a few outliers cannot cause."""
    low, _, high = quantiles(samples, n=4)
    return high > (1 + _MOST_UNCERTAINTY) * low


def _t_quantile(freedom: int) -> float:
    return _T_975[freedom - 1] if freedom <= len(_T_975) else 1.96 + 2.7 / freedom
