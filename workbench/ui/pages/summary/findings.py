"""What can be won: a card for each finding, and one for a gain that is already proven."""

import re

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QHBoxLayout, QVBoxLayout

from workbench.analysis.findings import Finding
from workbench.model.results import Verification
from workbench.model.run import RunInfo
from workbench.model.units import format_share, format_time
from workbench.reports.data import RunReport
from workbench.reports.facts import saving
from workbench.reports.measured import verification_lines
from workbench.ui.state import State
from workbench.ui.widgets.text import ElidedLabel, Label, button, one_line, plain_tooltip

_LONG_NAME = re.compile(r"\w{45,}")
_PAGES = {"timeline": "Timeline", "kernel": "Breakdown", "compiler": "Breakdown", "memory": "Memory"}


def _breakable(name: re.Match[str]) -> str:
    """A label wraps only at spaces, and would cut such a name off."""
    return name[0].replace("_", "_\N{ZERO WIDTH SPACE}")


def paragraph(text: str, role: str = "") -> Label:
    label = Label(_LONG_NAME.sub(_breakable, one_line(text)), role, wrap=True, selectable=True)
    label.setMinimumWidth(100)  # or a long name would widen the page
    label.setAlignment(Qt.AlignmentFlag.AlignTop | Qt.AlignmentFlag.AlignLeft)
    return label


def why_not_try(finding: Finding, info: RunInfo) -> str | None:
    if not (finding.changes or finding.is_tunable):
        return "This needs a change by hand."
    if finding.is_tunable:
        return None  # tuning replays the kernel, and needs no script
    if info.command is None:
        return "To try it, profile the script here first: this run has no script to rerun."
    if not info.steps and finding.place.view != "memory":
        return "It cannot be tried: no steps were found, so there is nothing to time."
    return None


def _saving(finding: Finding, step_ns: float | None) -> str:
    if finding.saving_ns is None or not step_ns:
        return saving(finding).capitalize()
    verb = "Measured to save" if finding.is_measured else "Could save"
    return f"{verb} {format_time(finding.saving_ns)}, {format_share(finding.saving_ns / step_ns)} of a step"


class FindingCard(QFrame):
    def __init__(self, rank: int, finding: Finding, report: RunReport, state: State) -> None:
        super().__init__()
        self.finding = finding
        self.setProperty("role", "card")
        place = finding.place
        self.link = button("Show", lambda: state.go_to(place), tip=f"{_PAGES[place.view]}: {place.label}")
        self.try_button = button("Try it", lambda: state.try_remedy(finding), "primary" if rank == 1 else "")
        step_ns = sum(part.time_ns for part in report.parts) or report.info.step_time_ns
        self.saving = ElidedLabel(_saving(finding, step_ns), "muted" if finding.saving_ns is None else "good")
        words = QVBoxLayout()
        words.setSpacing(2)
        words.addWidget(paragraph(f"{rank}. {finding.title}", "heading"))
        words.addWidget(self.saving)
        top = QHBoxLayout()
        top.addLayout(words, 1)
        for each in (self.try_button, self.link):
            top.addWidget(each, alignment=Qt.AlignmentFlag.AlignTop)
        column = QVBoxLayout(self)
        column.setContentsMargins(14, 10, 14, 10)
        column.addLayout(top)
        column.addWidget(paragraph(" ".join(finding.evidence), "muted"))
        column.addWidget(paragraph(finding.window_action or finding.action))
        if frame := place.frame:
            column.addWidget(ElidedLabel(f"{frame.label}   {frame.text}".strip(), "muted"))
        self._offer_trial(why_not_try(finding, report.info), column)

    def _offer_trial(self, refusal: str | None, column: QVBoxLayout) -> None:
        finding = self.finding
        tries = f"Measures {', '.join(finding.changes)}" if finding.changes else "Searches this kernel’s configs"
        self.try_button.setToolTip(plain_tooltip(refusal or tries))
        self.try_button.setEnabled(refusal is None)
        if not (finding.changes or finding.is_tunable):
            self.try_button.hide()
        elif refusal is not None:
            column.addWidget(paragraph(refusal, "muted"))


class ProvenCard(QFrame):
    def __init__(self, result: Verification, state: State) -> None:
        super().__init__()
        self.setProperty("role", "proven")
        lines = verification_lines(result)
        self.text = paragraph(lines[0])
        self.setToolTip(plain_tooltip("\n".join(lines)))
        self.link = button("See the Proof", state.show_proof)
        row = QHBoxLayout(self)
        row.setContentsMargins(14, 6, 8, 6)
        row.setSpacing(12)
        row.addWidget(Label("✓ Fits in reruns" if result.is_its_own_baseline else "✓ Proven in reruns", "good"))
        self.text.setAlignment(Qt.AlignmentFlag.AlignVCenter)
        row.addWidget(self.text, 1)
        row.addWidget(self.link)
