"""Compares a candidate's outputs with those of the original config."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .inputs import FLOAT_POISON, Inputs

# Relative. Another config sums in another order, which can move the last place or two of a narrow type.
_TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
_NARROWEST_TOLERANCE = 0.13
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_CHUNK = 1 << 25
_SAMPLE = 1 << 20
_QUANTILE_SAMPLE = 4096
_SAME_RUN_MARGIN = 4


@dataclass
class _Expected:
    values: Any
    floor: float  # the absolute part of the tolerance
    is_telling: bool
    is_blind: bool = False  # it is written, but holds nothing finite to compare


class Reference:
    def __init__(self, inputs: Inputs, launch: Callable[[], Any]) -> None:
        self._inputs = inputs
        first = [output.clone() for output in self.produce(launch)]
        # With atomic adds, even the original differs from itself.
        again = self.produce(launch)
        self._expected = [_expect(*pair, inputs.reads_floats) for pair in zip(first, again, strict=True)]
        self.is_telling = any(expected.is_telling for expected in self._expected)
        self.is_telling &= not any(expected.is_blind for expected in self._expected)

    def produce(self, launch: Callable[[], Any]) -> list[Any]:
        self._inputs.restore()
        self._inputs.poison()
        launch()
        return self._inputs.outputs

    def compare(self) -> tuple[bool, str | None]:
        """Whether the outputs just produced are identical, and what is wrong with them, if anything."""
        identical = True
        for number, (actual, expected) in enumerate(zip(self._inputs.outputs, self._expected, strict=True)):
            if _same_bits(actual, expected.values):
                continue
            identical = False
            if wrong := _count_wrong(actual, expected):
                return False, f"{wrong:,} of {actual.numel():,} values differ in output {number}"
        return identical, None


def _same_bits(left: Any, right: Any) -> bool:
    bits = _BITS.get(left.element_size(), torch.int64)
    return bool(torch.equal(left.view(bits), right.view(bits)))


def _widened(*tensors: Any) -> Iterator[list[Any]]:
    """In pieces, so that checking needs little memory."""
    for parts in zip(*(tensor.split(_CHUNK) for tensor in tensors), strict=True):
        yield [part if part.element_size() >= 4 else part.float() for part in parts]


def _expect(values: Any, again: Any, reads_floats: bool) -> _Expected:
    sample = values[:: values.numel() // _SAMPLE | 1]
    if not values.is_floating_point():
        sample = sample.view(torch.uint8) if sample.dtype is torch.bool else sample
        is_constant = sample.numel() > 1 and bool((sample == sample[0]).all())
        return _Expected(values, 0.0, bool(sample.numel()) and not (is_constant and reads_floats))
    sample = sample.double()
    finite = sample[sample.isfinite()]
    if not finite.numel():
        return _Expected(values, 0.0, False, is_blind=bool((values.view(torch.uint8) != FLOAT_POISON).any()))
    floor = _TOLERANCE.get(values.dtype, _NARROWEST_TOLERANCE) * _typical_size(finite)
    if not _same_bits(values, again):
        spread = max(float((a - b).abs().nan_to_num(0, 0, 0).max()) for a, b in _widened(values, again))
        floor += _SAME_RUN_MARGIN * spread
    # A kernel that only fills is meant to be constant, and the poison shows whether it did.
    is_constant = bool(finite.min() == finite.max()) and (finite.numel() > 1 or not finite[0])
    return _Expected(values, floor, not (is_constant and reads_floats))


def _typical_size(values: Any) -> float:
    """The mean magnitude, unless a mask's huge values would make that hide every real one."""
    sizes = values[:: values.numel() // _QUANTILE_SAMPLE | 1].abs().cpu()
    nonzero = sizes[sizes > 0]
    # Among ordinary values, a couple of hundred times the first percentile is more than the mean.
    return min(float(values.abs().mean()), 200 * float(nonzero.quantile(0.01))) if nonzero.numel() else 0.0


def _count_wrong(actual: Any, expected: _Expected) -> int:
    if not actual.is_floating_point():
        bits = _BITS.get(actual.element_size(), torch.int64)
        return int((actual.view(bits) != expected.values.view(bits)).sum())
    tolerance = _TOLERANCE.get(actual.dtype, _NARROWEST_TOLERANCE)
    wrong = 0
    for got, wanted in _widened(actual, expected.values):
        is_close = (got - wanted).abs_() <= wanted.abs().mul_(tolerance).add_(expected.floor).nan_to_num_(0, 0, 0)
        wrong += (~(is_close | (got == wanted) | (got.isnan() & wanted.isnan()))).sum()
    return int(wrong)
