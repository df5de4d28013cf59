"""What to do first, and what it would win. A module for each family of troubles; see docs/numbers.md."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.analysis.changes.catalogue import Entry, entries_for
from workbench.analysis.changes.evidence import traits_of
from workbench.analysis.findings import (
    attention,
    communication,
    compiler,
    convolution,
    copies,
    fusion,
    gpus,
    host,
    kernels,
    loading,
    matmul,
    memory,
    stalls,
)
from workbench.analysis.findings.finding import Finding, Kind, Place
from workbench.analysis.findings.results import after_optimizing, after_tuning
from workbench.analysis.findings.summary import headline
from workbench.analysis.memory.overview import MemoryOverview
from workbench.analysis.step.breakdown import Breakdown
from workbench.analysis.step.idle import idle_causes
from workbench.model.results import Verification
from workbench.model.tuning import Outcome
from workbench.model.units import format_time

__all__ = ["Finding", "Kind", "Place", "find", "headline", "step_note"]

_HIDDEN_BY_HOST = "The device waits for the host, so this shortens the step only once that is mended."


def find(
    breakdown: Breakdown,
    overviews: list[MemoryOverview] | None = None,
    outcomes: Sequence[Outcome] = (),
    measured: Mapping[str, float] | None = None,
    verification: Verification | None = None,
) -> list[Finding]:
    """By saving, largest first, and then those whose saving is unknown. Savings overlap, so they do not add up.

    `measured` holds what `optimize` found each change to save in a step, or 0 for no gain.
    """
    run = breakdown.run
    if overviews is None:
        overviews = [MemoryOverview.of(run.info, history) for history in run.memory]
    causes = idle_causes(breakdown)
    on_host = [
        *host.find(breakdown),
        *loading.find(breakdown, causes),
        *copies.find(breakdown),
        *compiler.find(breakdown),
    ]
    on_host += list(stalls.find(breakdown, causes or [], on_host))
    on_device = [after_tuning(each, breakdown, outcomes, verification) for each in kernels.find(breakdown)]
    on_device += [each for family in (matmul, attention, convolution, fusion) for each in family.find(breakdown)]
    if "eager_model" in run.info.traits:
        on_device = fusion.with_layout_saving(on_device)
    if any(each.kind == Kind.LAUNCH_BOUND and each.weight >= 0.5 for each in on_host):
        on_device = list(map(_hidden_by_host, on_device))
    found = [*on_host, *on_device, *communication.find(breakdown), *gpus.find(breakdown), *memory.find(overviews)]
    if run.info.failed_in_first_step:  # its times are those of starting up
        found = [each for each in found if each.place.view == "memory"]
    entries = entries_for(run.info.device.type, traits_of(run)) if run.info.device else []
    found = [replace(each, changes=_answers(each, entries)) for each in found]
    found = [after_optimizing(each, measured or {}) for each in found]
    return sorted(found, key=lambda each: (each.saving_ns is None, -(each.saving_ns or 0), -each.weight))


def _hidden_by_host(finding: Finding) -> Finding:
    return replace(finding, saving_ns=None, is_measured=False, evidence=[*finding.evidence, _HIDDEN_BY_HOST])


def _answers(finding: Finding, entries: list[Entry]) -> list[str]:
    """The one that should win most comes first."""
    fitting = [entry for entry in entries if finding.kind in entry.findings and entry.name not in finding.ruled_out]
    return [entry.name for entry in sorted(fitting, key=lambda entry: -entry.gain)]


def step_note(breakdown: Breakdown) -> str:
    """Which step the shares and savings are of."""
    if not breakdown.has_steps:
        return "No steps were found, so this is the whole recording, from the first launch to the end of the last."
    if breakdown.profiler_ns:
        return (
            f"The step is taken as {format_time(breakdown.step_ns)}: the {format_time(breakdown.recorded_ns)} recorded,"
            " less an estimate of the profiler's own cost."
        )
    doubt = breakdown.run.info.step_doubt or ""
    how = "without" if breakdown.run.info.step_time_source == "unprofiled" else "under"
    return f"The step takes {format_time(breakdown.step_ns)}, measured {how} the profiler. {doubt}".strip()
