"""Where a step's time and memory go. Every figure is the report's, and every row leads to its page."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from PySide6.QtWidgets import QFrame, QVBoxLayout

from workbench.analysis.findings import Place
from workbench.analysis.memory.usage import Holder
from workbench.analysis.step.breakdown import is_tunable
from workbench.analysis.step.idle import IdleCause
from workbench.analysis.step.mfu import why_no_mfu
from workbench.analysis.step.roofline import is_on_cpu
from workbench.analysis.step.top_layers import top_layers
from workbench.model.run import RunInfo
from workbench.model.units import UNKNOWN, format_bytes, format_share, format_time
from workbench.reports import facts
from workbench.reports.data import MemoryReport, RunReport
from workbench.reports.tables import run as tables
from workbench.reports.tables.kernels import KernelRow
from workbench.reports.tables.step import module_time_ns
from workbench.reports.tables.table import Column, Table, Where
from workbench.ui.pages.summary.rows import PADDING, Entry, LinkRow, ShareBar
from workbench.ui.state import Group, State
from workbench.ui.theme import theme
from workbench.ui.widgets.bars import part_color
from workbench.ui.widgets.text import ElidedLabel, Label, plain_tooltip

MOST_ROWS = 5
_LEAST_SHARE = 0.0005  # a smaller one would read as 0.0%
_STEP_SOURCES = {"unprofiled": "with the profiler off", "profiled": "slowed by the profiler"}


class Panel(QFrame):
    def __init__(self, title: str, role: str = "") -> None:
        super().__init__()
        self.title = title
        self.rows: list[LinkRow] = []
        self.setProperty("role", role)
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(0, 0, 0, 0)
        self.column.setSpacing(0)

    def add_label(self, label: Label, top: int = 0, bottom: int = 0) -> Label:
        label.setContentsMargins(PADDING, top, PADDING, bottom)
        label.setIndent(0)
        self.column.addWidget(label)
        return label

    def add_rows(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self.rows.append(LinkRow(entry))
            self.column.addWidget(self.rows[-1])

    def add_shares(self, entries: Sequence[Entry]) -> None:
        self.column.addWidget(ShareBar([(each.share or 0, each.color) for each in entries if each.color is not None]))
        self.add_rows(entries)

    def explain(self, text: str) -> None:
        self.add_label(Label(text, "muted", wrap=True), top=8)


class Headline(Panel):
    """A large figure, with what makes it up below it. An unknown one says why in its note."""

    def __init__(self, title: str, value: str, note: str, tip: str = "") -> None:
        super().__init__(title, "card")
        self.column.setContentsMargins(8, 10, 8, 8)
        self.add_label(Label(title, "muted"))
        self.value = self.add_label(Label("Unknown" if value == UNKNOWN else value, "headline", selectable=True))
        self.value.setEnabled(value != UNKNOWN)
        self.value.setToolTip(plain_tooltip(tip))
        self.note = self.add_label(ElidedLabel(note, "muted"))


def headlines(report: RunReport, state: State) -> list[Headline]:
    panels = [_step(report, state), _utilisation(report, state), _peak(report, state)]
    for panel in panels:
        panel.column.addStretch(1)
    return panels


def _column(table: Table[Any], key: str) -> Column[Any]:
    return next(column for column in table.columns if column.key == key)


def _step_note(report: RunReport) -> str:
    info = report.info
    if info.step_doubt:
        return "unsteady: see below"
    if report.estimated_step_ns:
        return f"under the profiler; about {format_time(report.estimated_step_ns)} without it"
    if len(info.step_kinds) > 1:
        return "for the mix of its kinds, with the profiler off"
    return _STEP_SOURCES[info.step_time_source] if info.step_time_source else facts.step_time_note(info)


def _step(report: RunReport, state: State) -> Headline:
    panel = Headline("Step time", format_time(report.info.step_time_ns), _step_note(report), report.step_note)
    table = tables.phases(report)
    time, share = _column(table, "time"), _column(table, "share")
    entries = [
        Entry(
            phase.capitalize(),
            time.text(phase),
            share.value(phase),
            partial(state.show_group, Group("phase", phase)),
            theme.phase_color(phase),
        )
        for phase in table.rows
        if time.value(phase) >= 1
    ]
    if entries:
        panel.add_shares(entries)
    else:
        panel.explain(_why_no_phases(report.info))
    if len(report.info.step_kinds) == 1 and (rates := facts.step_rates(report.info.step_kinds[0])):
        panel.add_label(ElidedLabel(rates, "muted"), 6)
    return panel


def _why_no_phases(info: RunInfo) -> str:
    if info.origin == "nsys" and not info.steps:
        return "Put an NVTX range named “step” around each iteration, and record two or more."
    if info.origin != "captured":
        return "Profile the script here to see its step by phase and by layer."
    if info.failed_in_first_step:
        return "The script failed in its first step."
    if not info.steps:
        return "Phases need a loop. Profile again, and name the range that marks a step."
    if info.is_from_format_1:
        return "An older version recorded this run. Profile again to see its phases and layers."
    return "No forward or backward pass of a model was seen, so the step has no phases."


def _utilisation(report: RunReport, state: State) -> Headline:
    if report.mfu is None:
        panel = Headline("MFU", UNKNOWN, why_no_mfu(report.info))
    else:
        panel = Headline("MFU", format_share(report.mfu.value), "of the GPU’s peak arithmetic", report.mfu.method)
    table = tables.idle(report)
    if report.idle is None:
        panel.explain("This run does not show when the device was idle, or why.")
        return panel
    share = _column(table, "share")
    what = "Outside ops" if is_on_cpu(report.info) else "Device idle"
    period = "a step" if report.info.step_time_ns else "in the recording"
    period += ", without the profiler" if report.estimated_step_ns else ""
    idle = format_time(sum(cause.time_ns for cause in table.rows))
    panel.add_label(ElidedLabel(f"{what}: {idle} {period}" if table.rows else f"{what}: none found", "heading"), 6, 2)
    panel.add_rows(
        [
            Entry(
                cause.label,
                format_time(cause.time_ns),
                share.value(cause),
                partial(state.go_to, _idle_place(cause)),
                tip=cause.detail,
            )
            for rank, cause in enumerate(table.rows[:MOST_ROWS])
            if not rank or (share.value(cause) or 0) >= _LEAST_SHARE
        ]
    )
    return panel


def _idle_place(cause: IdleCause) -> Place:
    return Place("timeline", cause.label, cause.frame, time_range=cause.time_range)


def _fullest(report: RunReport) -> MemoryReport | None:
    """A GPU's memory matters more than the host's."""
    return max(report.memory, key=lambda each: (each.device_number >= 0, each.peak_bytes), default=None)


def _peak(report: RunReport, state: State) -> Headline:
    if (memory := _fullest(report)) is None:
        peak = max((each.peak_requested_bytes for each in report.info.memory), default=None)
        panel = Headline("Peak memory", format_bytes(peak), "it was not recorded" if peak is None else "requested")
        panel.explain("Profile a script, or open a memory snapshot, to see what holds the memory.")
        return panel
    reserved = "" if memory.reserved_bytes is None else f", {format_bytes(memory.reserved_bytes)} reserved at the end"
    panel = Headline("Peak memory", format_bytes(memory.peak_bytes), f"on {memory.device}{reserved}")
    table, peak_place = tables.roles(memory), _memory_place(memory)
    size, share = _column(table, "size"), _column(table, "share")
    roles = [
        Entry(
            role.capitalize(),
            size.text(role),
            share.value(role),
            partial(state.go_to, peak_place),
            theme.role_color(role),
        )
        for role in table.rows
        if size.value(role)
    ]
    if roles:
        panel.add_shares(roles)
    if memory.note:
        panel.explain(memory.note)
    if holders := memory.holders[: 1 if roles else MOST_ROWS]:
        panel.add_label(Label("Largest holder" if len(holders) == 1 else "Largest holders", "heading"), 6, 2)
        panel.add_rows([_holder(holder, memory, state) for holder in holders])
    return panel


def _memory_place(memory: MemoryReport, holder: Holder | None = None) -> Place:
    line = None if holder is None else holder.line
    return Place("memory", "the peak", device=memory.device_number, tick=memory.peak_tick, line=line, is_peak=True)


def _holder(holder: Holder, memory: MemoryReport, state: State) -> Entry:
    share = holder.bytes / memory.peak_bytes if memory.peak_bytes else None
    follow = partial(state.go_to, _memory_place(memory, holder))
    return Entry(holder.label, format_bytes(holder.bytes), share, follow, tip=holder.frame.text if holder.frame else "")


def top_costs(report: RunReport, state: State) -> Iterator[Panel]:
    """Only the lists that have rows."""
    lists = {
        "Kinds of step": _kinds(report, state),
        "Costliest layers": _layers(report, state),
        "Top kernels": _kernels(report, state),
        "Top ops": _ops(report, state),
        "Kinds of work": _parts(report, state),
    }
    for title, (entries, note) in lists.items():
        if entries:
            panel = Panel(title)
            panel.add_label(Label(title, "title"))
            panel.add_label(ElidedLabel(note, "muted"), 1, 4)
            panel.add_rows(entries)
            yield panel


def _layers(report: RunReport, state: State) -> tuple[list[Entry], str]:
    table = tables.layers(report)
    entries = [
        Entry(
            row.label if any(map(str.isalpha, row.label)) else f"{row.label} ({row.class_name})",  # in a Sequential
            format_time(module_time_ns(row)),
            _column(table, "share").value(row),
            partial(state.show_group, Group("layer", row.label)),
            tip="\n".join([f"{row.count} × {row.class_name}", *([table.note.lstrip("* ")] if row.is_split else [])]),
        )
        for row in top_layers(table.rows)[:MOST_ROWS]
    ]
    return entries, "Forward and backward, in one step"


def _kernels(report: RunReport, state: State) -> tuple[list[Entry], str]:
    def time_ns(row: KernelRow) -> float:
        return row.total_ns if row.step_ns is None else row.step_ns

    entries = [
        Entry(
            row.label or row.kernel.short_name,
            format_time(time_ns(row)),
            row.share if row.step_share is None else row.step_share,
            partial(state.go_to, Place("kernel", row.kernel.short_name, kernel=row.index)),
            tip=row.kernel.name,
        )
        for row in sorted(tables.kernels(report).rows, key=time_ns, reverse=True)[:MOST_ROWS]
        if time_ns(row)
    ]
    if not report.has_kernel_totals:
        return entries, "In the whole recording"
    time, launches, _ = facts.kernel_work(report)
    return entries, f"Of {time} in {launches}"


def _ops(report: RunReport, state: State) -> tuple[list[Entry], str]:
    table = tables.ops(report)
    keys = ("self", "share") if report.op_steps is None else ("step", "step_share")
    time, share = (_column(table, key) for key in keys)
    entries = [
        Entry(row.op.name, time.text(row), share.value(row), partial(state.show_group, Group("op", row.op.name)))
        for row in table.rows[:MOST_ROWS]
        if time.value(row)
    ]
    return entries, table.note.rstrip(".") if report.op_steps is None else "In one step, without the ops inside each"


def _kinds(report: RunReport, state: State) -> tuple[list[Entry], str]:
    table = tables.step_kinds(report)
    entries = [
        Entry(
            kind.name,
            format_time(kind.step_time_ns),
            kind.share,
            partial(state.show_group, Group("layer", kind=kind.name)),
            tip="\n".join(f"{column.title}: {column.text(kind)}" for column in table.shown(Where.WINDOW)[1:]),
        )
        for kind in table.rows
    ]
    return entries if len(entries) > 1 else [], "One step of each, and its kind’s share of the time"


def _parts(report: RunReport, state: State) -> tuple[list[Entry], str]:
    def follow(key: str) -> None:
        if key in ("tunable", "library"):
            fitting = (each.index for each in report.rated if is_tunable(each.kernel) == (key == "tunable"))
            state.go_to(Place("kernel", "", kernel=next(fitting, None)))
        elif key == "communication":
            state.show_group(Group("category", key))
        else:
            state.show_page("timeline")

    entries = [
        Entry(part.label, format_time(part.time_ns), part.share, partial(follow, part.key), part_color(part))
        for part in report.parts
    ]
    if not report.has_kernel_totals:
        return entries, ""
    whole = f" of about {format_time(report.estimated_step_ns)}" if report.estimated_step_ns else ""
    return entries, f"The device is busy for {facts.kernel_work(report)[2]}{whole}"
