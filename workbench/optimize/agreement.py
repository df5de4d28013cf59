"""Measures how far the results of two reruns are apart, and says how far rounding may put them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from workbench.transport.messages.script import Checked, TensorSummary

FORWARD_KINDS = ("outputs", "losses")
_DUST = 1e-3  # a gradient this far below the typical one is zero but for rounding, as that of a key's bias is
_MASK_FACTOR = 1e4
_OPTION_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Precision:
    name: str
    rounding: float  # the relative error of one operation, with some room for long sums
    forward_tolerance: float
    gradient_tolerance: float

    @property
    def jitter(self) -> float:
        """Gradients jump when rounding tips a ReLU. In float32 that is so rare that one run may show no jump."""
        return 25 * self.rounding if self.name == "float32" else self.rounding


_PRECISIONS = {
    each.name: each
    for each in (
        Precision("float64", 1e-14, 1e-10, 1e-9),
        Precision("float32", 2e-6, 1e-4, 1e-3),
        Precision("tf32", 5e-4, 4e-3, 8e-3),
        Precision("float16", 5e-4, 4e-3, 8e-3),
        Precision("bfloat16", 4e-3, 2e-2, 3e-2),
    )
}
_SPACING = {"float64": 2.3e-16, "float32": 1.2e-7, "float16": 1e-3, "bfloat16": 7.9e-3}  # between stored values


def coarsest(dtypes: Iterable[str]) -> Precision:
    """8-bit floats count as bfloat16: two runs round to them alike unless an earlier error tips the rounding."""
    names = ["bfloat16" if dtype.startswith(("float8", "float4")) else dtype for dtype in dtypes]
    found = [_PRECISIONS[name] for name in names if name in _PRECISIONS]
    return max(found, key=lambda each: each.rounding, default=_PRECISIONS["float32"])


@dataclass(frozen=True)
class Gap:
    kind: str  # as in TensorSummary, or "updates"
    name: str
    step: int
    distance: float  # relative; infinite if the two cannot be set side by side
    tolerance: float
    depends_on_rounding: bool  # of the model's arithmetic, which a sensitive model amplifies
    mismatch: str = ""  # why it is infinite

    @property
    def is_too_wide(self) -> bool:
        return self.distance > self.tolerance


def has_evidence(check: Checked) -> bool:
    """Results that are all zero or not finite would agree with anything."""
    telling = (*FORWARD_KINDS, "gradients")
    return any(each.kind in telling and any(each.sketch) for each in check.tensors)


def find_gaps(reference: Checked, other: Checked, precision: Precision) -> list[Gap]:
    return list(_Comparison(reference, other, precision).gaps())


class _Comparison:
    def __init__(self, reference: Checked, other: Checked, precision: Precision) -> None:
        self._precision = precision
        self._has_equal_gradients = reference.has_equal_gradients
        self._ours, self._theirs = (
            {(each.kind, each.name, each.step): each for each in check.tensors} for check in (reference, other)
        )
        self._is_lossy = precision.rounding > coarsest(reference.dtypes).rounding
        self._largest_in_layer: dict[tuple[str, int], float] = defaultdict(float)
        sizes = defaultdict(list)
        for each in reference.tensors:
            if each.kind == "gradients" and any(each.sketch):
                sizes[each.step].append(size := _norm(each.sketch) / math.sqrt(each.count))
                self._largest_in_layer[_layer(each)] = max(self._largest_in_layer[_layer(each)], size)
        self._typical_gradient = {step: median(values) for step, values in sizes.items()}

    def gaps(self) -> Iterator[Gap]:
        for key, ours in self._ours.items():
            theirs = self._theirs.get(key)
            if theirs is None:
                yield Gap(*key, math.inf, 0, False, "is missing")
            elif theirs.count != ours.count:
                yield Gap(*key, math.inf, 0, False, "has another size")
            elif theirs.non_finite != ours.non_finite:
                yield Gap(*key, math.inf, 0, False, "differs in which values are finite")
            else:
                yield self._gap(ours, theirs)
        for key in self._theirs.keys() - self._ours.keys():
            if key[0] in (*FORWARD_KINDS, "gradients"):
                yield Gap(*key, math.inf, 0, False, "is new")

    def _gap(self, ours: TensorSummary, theirs: TensorSummary) -> Gap:
        kind, where, precision = ours.kind, (ours.name, ours.step), self._precision
        before = (kind, ours.name, ours.step - 1)
        if kind in ("weights", "buffers") and before in self._ours and before in self._theirs:
            return self._update_gap(ours, theirs)
        floor = self._gradient_floor(ours) if kind == "gradients" else 0.0
        distance = _relative(_norm(np.subtract(ours.sketch, theirs.sketch)), max(_norm(ours.sketch), floor))
        if kind == "optimizer_options":
            return Gap(kind, *where, distance, _OPTION_TOLERANCE, False)
        if kind == "optimizer_state" and self._has_equal_gradients:
            return Gap(
                kind, *where, distance, coarsest([ours.dtype, theirs.dtype, "float32"]).gradient_tolerance, False
            )
        if kind in ("gradients", "optimizer_state"):
            return Gap(kind, *where, distance, precision.gradient_tolerance, True)
        if kind == "outputs":
            distance = max(distance, _distance_beside_masks(np.array(ours.sample), np.array(theirs.sample)))
        return Gap(kind, *where, distance, precision.forward_tolerance, True)

    def _gradient_floor(self, ours: TensorSummary) -> float:
        """In a narrower type, a gradient that cancels to zero keeps the rounding errors of its layer's others."""
        dust = _DUST * self._typical_gradient.get(ours.step, 0) * math.sqrt(ours.count)
        beside = self._largest_in_layer[_layer(ours)] * math.sqrt(ours.count)
        return max(dust, beside) if self._is_lossy and _norm(ours.sketch) < _DUST * beside else dust

    def _update_gap(self, ours: TensorSummary, theirs: TensorSummary) -> Gap:
        """A step changes a tensor so little that only the change itself shows a wrong one."""
        before = (ours.kind, ours.name, ours.step - 1)
        our_update = np.subtract(ours.sketch, self._ours[before].sketch)
        their_update = np.subtract(theirs.sketch, self._theirs[before].sketch)
        is_exact = ours.kind == "weights" and self._has_equal_gradients
        tolerance = (coarsest([ours.dtype, "float32"]) if is_exact else self._precision).gradient_tolerance
        size = _norm(our_update)
        storing_error = _SPACING.get(ours.dtype, 0) * _norm(ours.sketch)
        if _SPACING.get(ours.dtype, 0) > _SPACING["float32"]:  # an update's error tips only a few values' rounding
            storing_error = min(storing_error, math.sqrt(tolerance * size * storing_error))
        distance = _relative(_norm(our_update - their_update), size + storing_error / tolerance)
        kind = "updates" if ours.kind == "weights" else ours.kind
        return Gap(kind, ours.name, ours.step, distance, tolerance, not is_exact)


def _layer(gradient: TensorSummary) -> tuple[str, int]:
    return gradient.name.rpartition(".")[0], gradient.step


def _norm(sketch: Iterable[float]) -> float:
    return math.hypot(*sketch)


def _relative(difference: float, size: float) -> float:
    if math.isnan(difference):
        return math.inf
    return difference / size if size else 1.0 if difference else 0.0


def _distance_beside_masks(ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> float:
    """The huge values of a mask hide the real ones in any sum, so each sampled value is set against its own size."""
    is_finite = np.isfinite(ours) & np.isfinite(theirs)
    ours, theirs = ours[is_finite], theirs[is_finite]
    sizes = np.abs(ours[ours != 0])
    if not len(sizes) or ours.min() > -_MASK_FACTOR / 2:
        return 0.0
    ordinary = sizes[sizes < _MASK_FACTOR * np.quantile(sizes, 0.05, method="lower")]
    typical = _norm(ordinary) / math.sqrt(len(ordinary))
    return _norm((ours - theirs) / np.maximum(np.abs(ours), typical)) / math.sqrt(len(ours))
