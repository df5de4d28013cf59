"""What `show` prints for a run."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from workbench.model.units import format_bandwidth, format_bytes, format_share, format_time
from workbench.reports import facts
from workbench.reports.data import MemoryReport, RunReport
from workbench.reports.measured import optimization_lines, untried_line, verification_lines
from workbench.reports.render.text import paragraph, table_lines
from workbench.reports.tables import run as tables
from workbench.reports.tables.table import Table

_HOLDERS_SHOWN = 5
_OPS_BESIDE_KERNELS = 5
_INDENT = "  "


def render_text(report: RunReport, width: int | None = None, top: int | None = 15) -> str:
    """`top` limits the rows of the tables."""
    measured: list[Table[Any]] = [tables.benchmarks(report), tables.counters(report), tables.options(report)]
    owners: list[Table[Any]] = [tables.phases(report), tables.idle(report)]
    sections: list[Iterable[str]] = [
        _summary(report, width),
        table_lines(tables.step_kinds(report), width, None, _INDENT),
        _findings(report, width),
    ]
    sections += [table_lines(table, width, None, _INDENT) for table in owners]
    sections += [_layers(report, width, top), _kernels(report, width, top)]
    sections += [_ops(report, width, top), _tuning(report, width, top)]
    sections += [_verification(report, width), *(table_lines(table, width, top, _INDENT) for table in measured)]
    sections += [_memory(memory, width) for memory in report.memory]
    sections.append(line for warning in report.info.warnings for line in paragraph(f"Warning: {warning}", width))
    return "\n\n".join(text for section in sections if (text := "\n".join(section)))


def _summary(report: RunReport, width: int | None) -> Iterator[str]:
    info = report.info
    yield f"Run {report.id}: {info.name}" + (f" on {info.device.name}" if info.device else "")
    if info.note:
        yield f"  Note         {info.note}"
    if info.changes:
        yield from paragraph(f"Changes      {', '.join(change.name for change in info.changes)}", width, "  ", 13)
    if info.step_time_ns is not None:
        yield f"  Step time    {format_time(info.step_time_ns)}, {facts.step_time_note(info)}"
    if report.has_kernel_totals:
        kernel_time, launches, busy = facts.kernel_work(report)
        yield f"  Kernel time  {kernel_time} in {launches}"
        if info.device_busy_ns is not None:
            yield f"  Device busy  {busy}"
    if report.mfu is not None:
        yield from paragraph(f"MFU          {format_share(report.mfu.value)}. {report.mfu.method}", width, "  ", 13)
    if report.roof is not None:
        yield f"  Roof         {format_bandwidth(report.roof.gb_per_s)}, {report.roof.source}"
    if info.error and info.error.strip():
        yield f"  Failed with  {info.error.strip().splitlines()[-1]}"


def _findings(report: RunReport, width: int | None) -> Iterator[str]:
    if not (report.findings or report.rated or report.memory):
        return
    if report.headline:
        yield from paragraph(f"{report.headline} {report.step_note}", width, hang=0)
        yield ""
    yield "Findings"
    for rank, finding in enumerate(report.findings, 1):
        heading = f"{rank}. {finding.title} [{finding.kind}, {facts.saving(finding)}]"
        yield from paragraph(heading, width, "  ", hang=3)
        for text in (" ".join(finding.evidence), f"Where: {finding.place.label}", f"Next: {finding.advice}"):
            yield from paragraph(text, width, "     ", hang=0)
    if not report.findings:
        yield f"  {facts.no_findings(report.info)}"


def _layers(report: RunReport, width: int | None, top: int | None) -> Iterator[str]:
    table = tables.layers(report)
    rows = table.first(top)
    yield from table_lines(replace(table, rows=rows), width, None, _INDENT)
    if len(rows) < len(table.rows):
        yield f"  and {len(table.rows) - len(rows):,} smaller layers"
    if any(row.is_split for row in rows):
        yield f"  {table.note}"


def _verification(report: RunReport, width: int | None) -> Iterator[str]:
    lines = verification_lines(report.verification) if report.verification else []
    if report.optimization.run is None:  # an unfinished search has no run of its own to show what it proved
        lines += optimization_lines(report.optimization)
    if lines:
        yield "Verification"
    for line in lines:
        yield from paragraph(line, width, _INDENT)


def _kernels(report: RunReport, width: int | None, top: int | None) -> Iterator[str]:
    table = tables.kernels(report)
    yield from table_lines(table, width, top, _INDENT)
    if any(row.efficiency.is_above_roof for row in table.rows[:top]):
        yield f"  {table.note}"


def _ops(report: RunReport, width: int | None, top: int | None) -> list[str]:
    if report.rated and top is not None:
        top = min(top, _OPS_BESIDE_KERNELS)
    table = tables.ops(report)
    return [*lines, f"  {table.note}"] if (lines := table_lines(table, width, top, _INDENT)) else []


def _tuning(report: RunReport, width: int | None, top: int | None) -> Iterator[str]:
    table = tables.tuning(report)
    tried = [row for row in table.rows if row.outcome and not row.outcome.ran_out_of_time]
    yield from table_lines(replace(table, rows=tried), width, top, _INDENT)
    if untried := len(report.tuning) - len(tried):
        yield f"  {untried_line(untried)}"
    if report.tuning_saving_ns:
        yield f"  Estimated saving: {format_time(report.tuning_saving_ns)} a step, from {report.trials:,} trials"


def _memory(memory: MemoryReport, width: int | None) -> Iterator[str]:
    reserved = "" if memory.reserved_bytes is None else f", {format_bytes(memory.reserved_bytes)} reserved at the end"
    yield f"Memory on {memory.device}: {format_bytes(memory.peak_bytes)} at the peak{reserved}"
    if memory.note:
        yield from paragraph(memory.note, width, indent="  ")
    if roles := table_lines(tables.roles(memory), width, None, _INDENT):
        yield from (*roles, "")
    yield from table_lines(tables.holders(memory), width, _HOLDERS_SHOWN, _INDENT)
    for alert in memory.alerts:
        if alert.is_failure:  # growth is among the findings
            yield from paragraph(f"{alert.headline}. {alert.text}", width, indent="  ")
