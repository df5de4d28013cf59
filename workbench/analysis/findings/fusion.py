"""Eager kernels that each read and write whole tensors, in the model or in the optimizer, where one could do."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.findings.finding import Finding, Kind, counted
from workbench.analysis.findings.kernels import costliest_place, time_taken
from workbench.analysis.step.breakdown import Breakdown, is_tunable
from workbench.analysis.step.roofline import does_products, is_on_cpu
from workbench.analysis.step.spans import Spans
from workbench.analysis.step.timeline import launch_time_ns, named, on_device
from workbench.model.kernel import Category, Kernel
from workbench.model.timeline import Timeline
from workbench.model.units import format_time

_LEAST_SHARE = 0.02
_LEAST_CALLS = 20  # in a step. A few kernels are unlikely to be neighbours
_TORCHS_OWN = re.compile(r"at::native|2at6native|cudnn|MIOpen")
# The share of its time that fusing saves. A pointwise kernel can vanish into another, but a reduction stays.
_GAINS = {Category.POINTWISE: 0.55, Category.REDUCTION: 0.25}
_OPTIMIZER_GAIN = 0.6  # Adam passes over its tensors 7 times when fused, and about 20 times otherwise
_FUSABLE_STEP = re.compile(r"Optimizer\.step#(AdamW?|SGD)\.")
_ANY_STEP = re.compile(r"Optimizer\.step#")
_FUSED = re.compile(r"Fused|AdamFunctor|SGDFunctor|^triton_")


def find(breakdown: Breakdown) -> Iterator[Finding]:
    timeline = breakdown.run.timeline
    if timeline is None or not breakdown.has_steps or is_on_cpu(breakdown.run.info):
        return
    calls = breakdown.work[timeline.kernel[breakdown.work] >= 0]
    launched = launch_time_ns(timeline)[calls]
    yield from _eager_kernels(breakdown, timeline, calls[~_ranges(timeline, _ANY_STEP).holds(launched)])
    yield from _optimizer(breakdown, timeline, calls[_ranges(timeline, _FUSABLE_STEP).holds(launched)])


def with_layout_saving(findings: list[Finding]) -> list[Finding]:
    """Inductor also keeps a model's convolutions channels last, so compiling saves their conversions too."""
    layout_ns = sum(each.saving_ns or 0 for each in findings if each.kind == Kind.LAYOUT_CONVERSION)
    note = f"Compiling also ends the layout conversions, which is {format_time(layout_ns)} of the saving."
    return [
        replace(each, saving_ns=each.saving_ns + layout_ns, evidence=[*each.evidence, note])
        if each.kind == Kind.UNFUSED_KERNELS and each.saving_ns and layout_ns
        else each
        for each in findings
    ]


def _ranges(timeline: Timeline, pattern: re.Pattern[str]) -> Spans:
    events = np.flatnonzero(~on_device(timeline))
    return Spans.of(timeline, events[named(timeline, events, pattern)])


def _gain(kernel: Kernel) -> float:
    is_eager = not is_tunable(kernel) and _TORCHS_OWN.search(kernel.name)
    category = Category.POINTWISE if "elementwise" in kernel.name else kernel.category  # casts count as copies
    return _GAINS.get(category, 0.0) if is_eager else 0.0


def _eager_kernels(breakdown: Breakdown, timeline: Timeline, calls: NDArray[np.intp]) -> Iterator[Finding]:
    gains = np.array([_gain(kernel) for kernel in breakdown.run.kernels])
    calls = calls[gains[timeline.kernel[calls]] > 0]
    durations = timeline.duration_ns[calls] * breakdown.weights[calls] / breakdown.steps
    time_ns, saving = float(durations.sum()), float(durations @ gains[timeline.kernel[calls]])
    if breakdown.count(calls) < _LEAST_CALLS or saving < _LEAST_SHARE * breakdown.step_ns:
        return
    evidence = [
        f"Pointwise ops and reductions run as {counted(breakdown.count(calls), 'separate kernel')} a step,"
        f" which take {time_taken(breakdown, time_ns)}.",
        "Each reads its inputs from memory and writes its result back.",
    ]
    yield Finding(
        Kind.UNFUSED_KERNELS,
        "Eager kernels are not fused",
        evidence,
        "Put that code under torch.compile, which fuses neighbouring ops into one kernel.",
        costliest_place(breakdown, np.isin(np.arange(len(gains)), timeline.kernel[calls]).tolist()),
        breakdown.per_step(saving),
        time_ns / breakdown.step_ns,
    )


def _optimizer(breakdown: Breakdown, timeline: Timeline, calls: NDArray[np.intp]) -> Iterator[Finding]:
    kernels = breakdown.run.kernels
    used = np.isin(np.arange(len(kernels)), timeline.kernel[calls]).tolist()
    own = [kernel for kernel, is_used in zip(kernels, used, strict=True) if is_used]
    # One kernel is as fused as it gets. Matmuls mean that the step ran a closure, with the model in it.
    if len(own) < 2 or any(_FUSED.search(kernel.name) or does_products(kernel) for kernel in own):
        return
    time_ns = breakdown.total(calls, timeline.duration_ns[calls])
    if _OPTIMIZER_GAIN * time_ns < _LEAST_SHARE * breakdown.step_ns:
        return
    place = costliest_place(breakdown, used)
    if (trait := breakdown.run.info.traits.get("unfused_optimizer")) and trait.line:
        place = replace(place, label=trait.line.label, frame=trait.line)
    yield Finding(
        Kind.UNFUSED_OPTIMIZER,
        "The optimizer passes over the weights many times",
        [f"Its {counted(breakdown.count(calls), 'kernel')} a step take {time_taken(breakdown, time_ns)}."],
        "Pass fused=True to the optimizer.",
        place,
        breakdown.per_step(_OPTIMIZER_GAIN * time_ns),
        time_ns / breakdown.step_ns,
    )
