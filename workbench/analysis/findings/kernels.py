"""Single kernels that could be faster: far below the memory roof, or spilling registers."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from workbench.analysis.findings.finding import Finding, Kind, Place, counted
from workbench.analysis.step.breakdown import Breakdown, is_tunable
from workbench.analysis.step.data_sheets import roof_of
from workbench.analysis.step.occupancy import occupancy
from workbench.analysis.step.roofline import Efficiency, does_products, efficiency, is_on_cpu, recoverable_share
from workbench.model.kernel import Backend, Kernel
from workbench.model.run import RunInfo
from workbench.model.units import format_bandwidth, format_bytes, format_share, format_time

_MOST_FINDINGS = 5
_LEAST_SHARE = 0.01  # of the step
_REACHABLE = 0.8  # of the roof: what a good kernel gets
_LOW = 0.5
_LEAST_BYTES = 1 << 20  # with less, a kernel cannot fill the device
_LOW_ON_CPU = 0.25
_LEAST_SHARE_ON_CPU = 0.1
_HARMLESS_SPILLS = 16  # sin and cos keep a small table in local memory, which is counted as spills


def find(breakdown: Breakdown) -> Iterator[Finding]:
    times = breakdown.kernel_ns
    costly = [index for index in np.argsort(-times).tolist() if times[index] > _LEAST_SHARE * breakdown.whole_ns]
    for look in (_spills, _below_roof):
        yield from islice(filter(None, (look(breakdown, index) for index in costly)), _MOST_FINDINGS)


def kernel_place(kernel: Kernel, index: int) -> Place:
    label = f"{kernel.short_name} at {kernel.source.label}" if kernel.source else kernel.short_name
    return Place("kernel", label, kernel.source, kernel=index)


def costliest_place(breakdown: Breakdown, marked_kernels: list[bool]) -> Place:
    index = int(np.where(marked_kernels, breakdown.kernel_ns, -1).argmax())
    return kernel_place(breakdown.run.kernels[index], index)


def time_taken(breakdown: Breakdown, time_ns: float) -> str:
    period = "the step" if breakdown.has_steps else "the device's work"
    return f"{format_time(time_ns)}, {format_share(min(time_ns / breakdown.whole_ns, 1))} of {period}"


def _spilled(kernel: Kernel) -> int:
    spills = kernel.resources.spills if kernel.resources else None
    return spills if spills is not None and spills > _HARMLESS_SPILLS else 0


def _gain_ns(breakdown: Breakdown, index: int, rates: Efficiency) -> float | None:
    share = recoverable_share(breakdown.run.kernels[index], rates.least_ns and rates.least_ns / _REACHABLE)
    return None if share is None else share * float(breakdown.kernel_ns[index])


def _spills(breakdown: Breakdown, index: int) -> Finding | None:
    kernel, info = breakdown.run.kernels[index], breakdown.run.info
    if not _spilled(kernel):
        return None
    rates, time_ns = efficiency(kernel, info), float(breakdown.kernel_ns[index])
    gain = _gain_ns(breakdown, index, rates)
    if gain is not None and gain < _LEAST_SHARE * breakdown.whole_ns / 2:
        return None
    evidence = [
        f"Each thread keeps {counted(_spilled(kernel), 'value')} in local memory, for lack of registers.",
        f"It takes {time_taken(breakdown, time_ns)}.",
    ]
    if rates.share is not None:
        evidence.append(f"It reaches {format_share(rates.share)} of the {rates.bound} roof.")
    action = "Give each thread less to hold: more warps, or a smaller block."
    title, place = f"{kernel.short_name} spills registers", kernel_place(kernel, index)
    weight = time_ns / breakdown.whole_ns
    finding = Finding(Kind.REGISTER_SPILLS, title, evidence, action, place, breakdown.per_step(gain), weight)
    return _with_next_step(finding, kernel, info)


def _below_roof(breakdown: Breakdown, index: int) -> Finding | None:
    kernel, info = breakdown.run.kernels[index], breakdown.run.info
    rates, roof, time_ns = efficiency(kernel, info), roof_of(info), float(breakdown.kernel_ns[index])
    if roof is None or rates.share is None or does_products(kernel) or _spilled(kernel):
        return None
    on_cpu, gain = is_on_cpu(info), _gain_ns(breakdown, index, rates) or 0.0
    least_gain = (_LEAST_SHARE_ON_CPU if on_cpu else _LEAST_SHARE) * breakdown.whole_ns
    if rates.share >= (_LOW_ON_CPU if on_cpu else _LOW) or gain < least_gain or (kernel.bytes or 0) < _LEAST_BYTES:
        return None
    evidence = [
        f"It moves {format_bytes(kernel.bytes)} a call at {format_bandwidth(rates.gb_per_s)}, and the roof is"
        f" {format_bandwidth(roof.gb_per_s)} ({roof.source}).",
        f"It takes {time_taken(breakdown, time_ns)}.",
    ]
    resident = occupancy(kernel.resources, info.device)
    if resident is not None and resident.fraction <= _LOW:
        evidence.append(f"Occupancy is at most {resident.fraction:.0%}, limited by {resident.limit}.")
    if on_cpu:
        evidence.append("On a CPU, arithmetic is often the limit, so the saving cannot be told from the roof.")
    else:
        evidence.append(f"At best it could reach {_REACHABLE:.0%} of the roof; gathers or heavy arithmetic allow less.")
    title = f"{kernel.short_name} reaches {format_share(rates.share)} of the memory roof"
    saving, place = None if on_cpu else breakdown.per_step(gain), kernel_place(kernel, index)
    finding = Finding(Kind.BELOW_ROOF, title, evidence, "", place, saving, gain / breakdown.whole_ns)
    return _with_next_step(finding, kernel, info)


def _with_next_step(finding: Finding, kernel: Kernel, info: RunInfo) -> Finding:
    can_tune, in_window = False, None
    is_from_template = kernel.replay is not None and kernel.replay.backend == Backend.GENERATED
    if not is_tunable(kernel) and not is_from_template:
        step = "This is one of torch's own kernels. Make its tensors contiguous, or let torch.compile fuse it."
    elif kernel.replay is not None and not is_from_template:
        step, can_tune = "Search its configs with `workbench tune`, or edit it on its page.", True
        in_window = "Search its configs, or edit its source under Breakdown."
    elif info.origin != "captured":
        step = "Record the script with `workbench profile`, and then search its configs with `workbench tune`."
        in_window = "Profile the script here, and then its configs can be searched."
    else:
        step = "It cannot be tuned here, so look at its source for strided or scattered accesses."
    window_action = in_window and f"{finding.action} {in_window}".strip()
    return replace(finding, action=f"{finding.action} {step}".strip(), window_action=window_action, is_tunable=can_tune)
