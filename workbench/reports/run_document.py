"""What a report says about one run."""

import json
from collections.abc import Iterator
from typing import Any

from workbench import __version__
from workbench.model.units import UNKNOWN, format_bytes, format_share, format_time
from workbench.reports import charts, facts
from workbench.reports.data import MemoryReport, RunReport
from workbench.reports.document import (
    Block,
    Card,
    Chart,
    Charts,
    Document,
    Facts,
    Figure,
    Line,
    Text,
    sections,
    tables_in,
)
from workbench.reports.job_history import job_blocks, job_title
from workbench.reports.measured import by_hand_lines, optimization_lines, verification_lines
from workbench.reports.render.summary_json import render_json
from workbench.reports.tables import run as tables
from workbench.reports.tables.environment import environment_table
from workbench.reports.tables.findings import finding_table
from workbench.reports.tables.options import change_table
from workbench.reports.tables.table import Table

_TIME_METHOD = {
    "Step time": "The profiler can double a step, so a time measured under it must not be compared with one measured"
    " without it.",
    "Kernel time": "The sum of the kernels' durations in one step. On a CPU, it counts Inductor's generated"
    " and extern kernels. Device busy is the union of kernels, copies and memsets, so overlapping work counts once.",
    "Bandwidth": "Estimated bytes read and written, divided by measured time, in decimal gigabytes. Data that stays in"
    " a cache can put a kernel above the memory's own rate.",
    "Of roof": "The time that the kernel's bytes or FLOPs would take at the device's peak rate, whichever is longer,"
    " over the time that it took. Recoverable is what a step would save if it ran at the roof.",
    "Findings": "Savings are estimates for one step. They overlap, so they do not add up.",
}
_MEMORY_METHOD = (
    "Bytes requested and not yet freed, before the allocator rounds them, grouped by the innermost line outside torch."
)
_TUNING_METHOD = (
    "Each config runs on the kernel's captured arguments, and its outputs are checked against the original's. Brackets"
    " give the 95% interval. The saving a step assumes that each kernel gains as much there as it did on its own."
)


def describe_run(report: RunReport) -> Document:
    info, environment = report.info, facts.environment(report.info)
    verification = verification_lines(report.verification) if report.verification else []
    parts = sections(
        ("notes", "", list(_notes(report))),
        ("job", job_title(report.job) if report.job else "", job_blocks(report.job) if report.job else []),
        ("kinds", "Kinds of step", [tables.step_kinds(report)]),
        ("findings", "Findings", list(_findings(report))),
        ("time", "Where the time goes", list(_time_charts(report)) if report.kernels else []),
        ("phases", "Phases and idle time", [tables.phases(report), tables.idle(report)]),
        ("layers", "Layers", [tables.layers(report)]),
        ("kernels", "Kernels", [tables.kernels(report)]),
        ("ops", "Ops", [tables.ops(report)]),
        ("measured", "Kernels on their own", [tables.benchmarks(report), tables.counters(report)]),
        *(_memory(memory, place) for place, memory in enumerate(report.memory)),
        ("options", "Changes", list(_changes(report))),
        ("tuning", "Tuning", [tables.tuning(report)]),
        ("verification", "Verification", list(map(Text, verification))),
        ("environment", "Environment", [Facts(environment)]),
        ("method", "Method", [Facts(_method(report))]),
    )
    extras: list[Table[Any]] = [
        finding_table(report.findings),
        tables.categories(report),
        environment_table(environment),
    ]
    device = f" on {info.device.name}" if info.device else ""
    return Document(
        info.name,
        f"Run {report.id}{device} · " * (report.id is not None or report.job is None)
        + f"Kernel Workbench {__version__}",
        list(_figures(report)),
        parts,
        sorted([*tables_in(parts), *(table for table in extras if table.rows)], key=_is_of_owners),
        json.loads(render_json([report], [report.job] if report.job else [])),
    )


def _is_of_owners(table: Table[Any]) -> bool:
    """These come last in data files, since a CSV file holds only the first table."""
    return table.key in ("step_kinds", "phases", "idle", "layers") or table.key.endswith("_roles")


def _figures(report: RunReport) -> Iterator[Figure]:
    info = report.info
    if info.kernel_launches is not None:
        yield Figure("Step time", format_time(info.step_time_ns), facts.step_time_note(info))
    if report.has_kernel_totals:
        kernel_time, launches, busy = facts.kernel_work(report)
        yield Figure("Kernel time", kernel_time, launches)
        yield Figure("Device busy", busy, "kernels, copies and memsets")
    if report.mfu is not None:
        yield Figure("MFU", format_share(report.mfu.value), "of the data sheet's peak")
    for memory in report.memory:
        reserved = memory.reserved_bytes
        note = "requested by tensors" if reserved is None else f"{format_bytes(reserved)} reserved at the end"
        yield Figure(f"Peak memory on {memory.device}", format_bytes(memory.peak_bytes), note)
    if report.tuning_saving_ns is not None:
        yield Figure("Saving from tuning", format_time(report.tuning_saving_ns), "a step, estimated")


def _notes(report: RunReport) -> Iterator[Text]:
    yield Text(report.info.note)
    yield Text(report.info.step_doubt or "", "warning", "Unsteady.")
    yield Text(report.info.error or "", "bad", "The script failed.", is_code=True)
    for memory in report.memory:
        yield from (Text(alert.text, "bad", f"{alert.headline}.") for alert in memory.alerts if alert.is_failure)
    yield from (Text(warning, "warning", "Warning.") for warning in report.info.warnings)


def _findings(report: RunReport) -> Iterator[Block]:
    yield Text(report.headline or "")
    for rank, finding in enumerate(report.findings, 1):
        place = finding.place
        anchor = f"kernel-{place.kernel}" if place.kernel is not None else "" if place.device is None else "memory"
        lines = [
            Line("", " ".join(finding.evidence)),
            Line("Where", place.label, anchor),
            Line("Next", finding.advice, marks_code=True),
        ]
        yield Card(f"{rank}. {finding.title}", facts.saving(finding), "good" if finding.saving_ns else "muted", lines)
    if not report.findings and (report.kernels or report.memory):
        yield Text(facts.no_findings(report.info))


def _changes(report: RunReport) -> Iterator[Block]:
    yield tables.options(report)
    if trade := charts.trade_chart(report.optimization.trials):
        yield Charts(
            [Chart("Memory against time", "The dashed line joins the fastest candidate for each peak.", trade)]
        )
    yield change_table(report.optimization)
    proof = report.optimization.verification
    elsewhere = verification_lines(proof) if proof and report.verification else []  # the newest has its own section
    yield from (Text(line) for line in optimization_lines(report.optimization) if line not in elsewhere)
    yield Text("\n".join(by_hand_lines(report.optimization.changes)), "", "By hand.", is_code=True)


def _time_charts(report: RunReport) -> Iterator[Block]:
    drawn = [Chart("Busy against idle", report.step_note, charts.step_chart(report))] if report.parts else []
    drawn.append(Chart("Kernel time by category", "", charts.category_chart(report)))
    if (bandwidth := charts.bandwidth_chart(report)).bars:
        drawn.append(Chart("Bandwidth of the costliest kernels", bandwidth.limit_label, bandwidth))
    if roofline := charts.roofline_chart(report):
        source = "measured" if report.roof and report.roof.source == "measured" else "from the data sheet"
        note = "Kernels whose FLOPs are known" + (f"; the dashed roof is {source}" if roofline.lines else "")
        drawn.append(Chart("Roofline", f"{note}.", roofline))
    yield Charts(drawn)
    if not bandwidth.bars:
        yield Text("The recording does not say how many bytes its kernels move; a profile made here does.", "muted")


def _memory(memory: MemoryReport, place: int) -> tuple[str, str, list[Block]]:
    key = f"memory_{place + 1}" if place else "memory"
    note = "The dot is the peak" + (", and the dashed line what is reserved" if memory.reserved else "")
    chart = Chart("Requested by tensors", f"{note}, over {memory.events:,} events.", charts.memory_chart(memory))
    notes = [Text(memory.note, "muted")] if memory.note else []
    return (
        key,
        f"Memory on {memory.device}",
        [Charts([chart]), *notes, tables.roles(memory, key), tables.holders(memory, key)],
    )


def _method(report: RunReport) -> list[tuple[str, str]]:
    return [
        *(_TIME_METHOD.items() if report.info.kernel_launches is not None else ()),
        *([("MFU", report.mfu.method)] if report.mfu else []),
        *([("Memory", _MEMORY_METHOD)] if report.memory else []),
        *([("Tuning", _TUNING_METHOD)] if report.tuning else []),
        (UNKNOWN, "Not known."),
    ]
