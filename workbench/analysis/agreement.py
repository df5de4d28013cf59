"""Judges whether reruns with tuned kernels computed what reruns without them did."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np

Results = Mapping[str, Sequence[Sequence[float]]]  # by kind, a sample of each tensor's values
Grade = Literal["identical", "within_noise", "different", "not_comparable"]

_SPREAD_MARGIN = 4
_HOPELESS_SPREAD = 0.05
_WORST_FIRST: tuple[Grade, ...] = ("different", "within_noise", "identical", "not_comparable")


@dataclass(frozen=True)
class Agreement:
    grade: Grade
    detail: str


def judge_agreement(baselines: Sequence[Results], tuned: Sequence[Results], rounding: float) -> Agreement:
    """`rounding` is the relative difference that summing in another order may cause at the run's precision."""
    judged = {kind: _judge(kind, baselines, tuned, rounding) for kind, tensors in baselines[0].items() if tensors}
    if not judged:
        return Agreement("not_comparable", "The script shows no loss, output or gradient to compare.")
    grade = min((agreement.grade for agreement in judged.values()), key=_WORST_FIRST.index)
    return Agreement(grade, " ".join(agreement.detail for agreement in judged.values()))


def _judge(kind: str, baselines: Sequence[Results], tuned: Sequence[Results], rounding: float) -> Agreement:
    name = kind.capitalize()
    if not any(math.isfinite(value) and value for tensor in baselines[0][kind] for value in tensor):
        return Agreement("not_comparable", f"{name} are all zero or not finite, so they prove nothing.")
    spread = max(_distance(left[kind], right[kind]) for left, right in combinations(baselines, 2))
    if spread > _HOPELESS_SPREAD:
        return Agreement("not_comparable", f"{name} differ between untuned runs too much to judge by.")
    apart = max(_distance(baselines[0][kind], other[kind]) for other in tuned)
    if not apart:
        return Agreement("identical", f"{name} are identical.")
    allowed = max(_SPREAD_MARGIN * spread, rounding)
    detail = f"{name} differ by {apart:.1e} (untuned runs by {spread:.1e}; {allowed:.1e} is allowed)."
    return Agreement("within_noise" if apart <= allowed else "different", detail)


def _distance(left: Sequence[Sequence[float]], right: Sequence[Sequence[float]]) -> float:
    """The largest relative difference of any tensor. One that is only rounding dust is set against the others' size."""
    if [len(tensor) for tensor in left] != [len(tensor) for tensor in right]:
        return math.inf
    sizes, gaps = [], []
    for ours, theirs in ((np.array(a), np.array(b)) for a, b in zip(left, right, strict=True) if len(a)):
        finite = np.isfinite(ours)
        if (finite != np.isfinite(theirs)).any():
            return math.inf
        sizes.append(math.sqrt(np.square(ours[finite]).sum() / len(ours)))
        gaps.append(math.sqrt(np.square(ours[finite] - theirs[finite]).sum() / len(ours)))
    floor = max(0.1 * float(np.mean(sizes)), 1e-300)
    return max(gap / max(size, floor) for gap, size in zip(gaps, sizes, strict=True))
