"""Memory that runs out, keeps growing, or is reserved but fragmented. None of these has a saving in time."""

from collections.abc import Iterator

import numpy as np

from workbench.analysis.findings.finding import Finding, Kind, Place, counted
from workbench.analysis.memory.allocator import Cause, explain_failure, segment_map
from workbench.analysis.memory.growth import notable
from workbench.analysis.memory.overview import MemoryOverview, device_label
from workbench.model.units import format_bytes, format_share

_LEAST_STRANDED_SHARE = 0.25
_LEAST_STRANDED_BYTES = 256 << 20
_EXPANDABLE = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, and allocate long-lived tensors first."


def find(overviews: list[MemoryOverview]) -> Iterator[Finding]:
    for overview in overviews:
        leaks = list(_growth(overview))  # such a finding names the failure too
        yield from leaks
        yield from (
            each for each in _failure_or_fragmentation(overview) if not leaks or each.kind != Kind.OUT_OF_MEMORY
        )


def _growth(overview: MemoryOverview) -> Iterator[Finding]:
    history = overview.history
    if not (growing := notable(history, overview.growth)):
        return
    worst = growing[0]
    pace = "and was still rising" if worst.per_step_bytes is None else f"or {format_bytes(worst.per_step_bytes)} a step"
    evidence = [
        f"On {device_label(history.device)} it went from {format_bytes(worst.first_bytes)} to"
        f" {format_bytes(worst.last_bytes)}, {pace}."
    ]
    if len(growing) > 1:
        rest = format_bytes(sum(row.change_bytes for row in growing[1:]))
        evidence.append(f"Another {rest} comes from {counted(len(growing) - 1, 'more line')}.")
    if history.out_of_memory:
        evidence.append(f"{explain_failure(history, history.out_of_memory[-1]).headline}.")
    if worst.per_step_bytes is None:
        evidence.append("With no steps marked, one long forward pass would look the same.")
    yield Finding(
        Kind.MEMORY_GROWTH,
        worst.headline,
        evidence,
        "Look for tensors that are kept between steps, such as a loss stored without .item() or .detach().",
        Place("memory", worst.label, worst.frame, device=history.device, line=worst.line),
        weight=3 if history.out_of_memory else 1,
    )


def _failure_or_fragmentation(overview: MemoryOverview) -> Iterator[Finding]:
    history, label = overview.history, device_label(overview.history.device)
    failure = explain_failure(history, history.out_of_memory[-1]) if history.out_of_memory else None
    if failure is not None:
        place = Place("memory", f"the failure on {label}", device=history.device, tick=failure.event.tick)
        kind = Kind.FRAGMENTATION if failure.cause == Cause.FRAGMENTATION else Kind.OUT_OF_MEMORY
        holders = overview.lines.holders_at(failure.event.tick)[:3]
        held = [f"The largest holders: {', '.join(f'{each.label} ({format_bytes(each.bytes)})' for each in holders)}."]
        yield Finding(
            kind, failure.headline, [failure.evidence, *held[: len(holders)]], failure.advice, place, weight=2
        )
        return
    # Judge only at the peak: between steps, memory freed by activations would look like fragmentation.
    if not np.any(history.allocations.born >= 0) or (segments := segment_map(history, overview.peak_tick)) is None:
        return
    stranded = segments.stranded_bytes
    largest = int(segments.largest_gap[segments.used > 0].max(initial=0))
    if stranded < max(_LEAST_STRANDED_BYTES, _LEAST_STRANDED_SHARE * segments.reserved_bytes) or 4 * largest > stranded:
        return
    evidence = [
        f"Even at the peak, {format_bytes(stranded)} of the {format_bytes(segments.reserved_bytes)} reserved"
        f" ({format_share(segments.fragmentation)}) lies unused between live tensors, and cannot be given back.",
        f"The largest such gap is {format_bytes(largest)}.",
    ]
    place = Place("memory", f"the peak on {label}", device=history.device, tick=overview.peak_tick)
    yield Finding(Kind.FRAGMENTATION, f"Memory on {label} is fragmented", evidence, _EXPANDABLE, place, weight=0.1)
