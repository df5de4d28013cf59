"""Convolutions that convert their tensors' layout at each call, or run with algorithms that nobody timed."""

import re
from collections.abc import Iterator

from workbench.analysis.findings.finding import Finding, Kind
from workbench.analysis.findings.kernels import costliest_place, time_taken
from workbench.analysis.step.breakdown import Breakdown
from workbench.analysis.step.roofline import is_on_cpu
from workbench.model.kernel import Category
from workbench.model.units import format_time

_LEAST_CONVERSION_SHARE = 0.03
_LEAST_CONVOLUTION_SHARE = 0.25
_CONVERSION = re.compile(r"nchwToNhwc|nhwcToNchw|batched_transpose", re.IGNORECASE)
_CHANNELS_FIRST_NORM = re.compile(r"bn_[fb]w_\w*1C11|batch_norm_(?!\w*channels_last)\w*kernel")
_NORM_GAIN = 0.4  # batch norm's kernels are that much faster with channels last
_BENCHMARK_GAIN = 0.04


def find(breakdown: Breakdown) -> Iterator[Finding]:
    if not is_on_cpu(breakdown.run.info) and breakdown.whole_ns:
        yield from list(_conversions(breakdown)) or _untimed_algorithms(breakdown)


def _conversions(breakdown: Breakdown) -> Iterator[Finding]:
    kernels = breakdown.run.kernels
    converts = [bool(_CONVERSION.search(kernel.name)) for kernel in kernels]
    time_ns = float(breakdown.kernel_ns[converts].sum())
    if time_ns < _LEAST_CONVERSION_SHARE * breakdown.whole_ns:
        return
    norms_ns = float(breakdown.kernel_ns[[bool(_CHANNELS_FIRST_NORM.search(each.name)) for each in kernels]].sum())
    evidence = [f"The library computes with channels last, and converting takes {time_taken(breakdown, time_ns)}."]
    if norms_ns:
        evidence.append(f"Batch norm takes another {format_time(norms_ns)}, and is faster in that layout too.")
    yield Finding(
        Kind.LAYOUT_CONVERSION,
        "Convolutions convert their tensors' layout at each call",
        evidence,
        "Call model.to(memory_format=torch.channels_last) before the optimizer is made.",
        costliest_place(breakdown, converts),
        breakdown.per_step(time_ns + _NORM_GAIN * norms_ns),
        time_ns / breakdown.whole_ns,
    )


def _untimed_algorithms(breakdown: Breakdown) -> Iterator[Finding]:
    info = breakdown.run.info
    if info.settings.get("cudnn_benchmark") != "False" or {"varying_shapes", "deterministic"} & info.traits.keys():
        return
    convolves = [kernel.category == Category.CONVOLUTION for kernel in breakdown.run.kernels]
    time_ns = float(breakdown.kernel_ns[convolves].sum())
    if not breakdown.has_steps or time_ns < _LEAST_CONVOLUTION_SHARE * breakdown.whole_ns:
        return
    yield Finding(
        Kind.UNTUNED_CONVOLUTION,
        "cuDNN picks its convolution algorithms without timing them",
        [f"Convolutions take {time_taken(breakdown, time_ns)}.", "Timing them usually wins a few percent of that."],
        "Set torch.backends.cudnn.benchmark = True, unless the shapes keep changing.",
        costliest_place(breakdown, convolves),
        breakdown.per_step(_BENCHMARK_GAIN * time_ns),
        time_ns / breakdown.whole_ns,
    )
