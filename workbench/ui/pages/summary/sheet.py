"""One report, laid out."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QAbstractButton, QFrame, QHBoxLayout, QPushButton, QVBoxLayout, QWidget

from workbench.model.results import Verification
from workbench.model.run import RunInfo
from workbench.reports.data import RunReport
from workbench.reports.facts import no_findings
from workbench.ui.pages.summary.findings import FindingCard, ProvenCard, paragraph
from workbench.ui.pages.summary.job_history import JobPanel
from workbench.ui.pages.summary.panels import headlines, top_costs
from workbench.ui.pages.summary.recording import Recording, troubles
from workbench.ui.state import State
from workbench.ui.widgets.empty import profile_remedy
from workbench.ui.widgets.text import ElidedLabel, Label, button, flat_button

MARGIN = 18
GAP = 10
WIDEST = 1400  # longer lines are hard to read
_RUN_ACTIONS = {"rename_run": "Rename…", "note_run": "Note…", "delete_run": "Delete Run…"}


def _sentence(report: RunReport) -> str:
    """The note on the step is left out where it would only repeat the figure above."""
    needs_note = report.headline is not None and report.info.step_time_source != "unprofiled"
    parts = [report.headline, report.step_note if needs_note else None]
    if (doubt := report.info.step_doubt) and not (needs_note and doubt in report.step_note):
        parts.append(doubt)
    return " ".join(filter(None, parts))


class Sheet(QFrame):
    def __init__(
        self, report: RunReport, proof: Verification | None, state: State, show_troubles: Callable[[], None]
    ) -> None:
        super().__init__()
        self.report, self.proof, self.state = report, proof, state
        self.setProperty("role", "page")
        info = report.info
        self.proven = None if proof is None else ProvenCard(proof, state)
        self.figures = {panel.title: panel for panel in headlines(report, state)}
        self.lists = {panel.title: panel for panel in top_costs(report, state)}
        self.cards = [FindingCard(rank, each, report, state) for rank, each in enumerate(report.findings, 1)]
        self.job_panel = JobPanel(state)
        self.recording = Recording(info)
        self.troubles = flat_button(f"⚠ {troubles(info)}", show_troubles)
        self.run_buttons = {id: flat_button(text, partial(state.trigger, id)) for id, text in _RUN_ACTIONS.items()}
        self.note = paragraph(_sentence(report))

        content = QWidget()
        content.setMaximumWidth(WIDEST)
        centre = QHBoxLayout(self)
        centre.setContentsMargins(0, 0, 0, 0)
        centre.addWidget(content)
        column = QVBoxLayout(content)
        column.setContentsMargins(MARGIN, GAP, MARGIN, MARGIN)
        column.setSpacing(GAP)
        column.addLayout(self._header(info))
        if info.note:
            column.addWidget(paragraph(info.note, "muted"))
        if self.proven is not None:
            column.addWidget(self.proven)
        figures = QHBoxLayout()
        for panel in self.figures.values():
            figures.addWidget(panel, 1)
        column.addLayout(figures)
        column.addWidget(self.note)
        column.addWidget(self.job_panel)
        self.job_panel.refresh()
        column.addLayout(self._body())
        column.addWidget(self.recording)
        column.addStretch(1)
        self.note.setVisible(bool(self.note.text()))
        self.troubles.setVisible(bool(troubles(info)))
        for each in self.findChildren(QPushButton):
            each.setAutoDefault(True)  # so that Enter presses it
        state.jobs.changed.connect(self._follow_jobs)
        self._follow_jobs()

    def _follow_jobs(self) -> None:
        self.run_buttons["delete_run"].setEnabled(not self.state.jobs.titled)

    def controls(self) -> list[QWidget]:
        """In the order of Tab: the answers first, and housekeeping last."""
        parts = [self.proven, *self.figures.values(), *self.cards, *self.lists.values()]
        ordered = [each for part in parts if part is not None for each in part.findChildren(QAbstractButton)]
        rest = [each for each in self.findChildren(QAbstractButton) if each not in ordered]
        return [*ordered, *rest, self.recording.text]

    def _header(self, info: RunInfo) -> QHBoxLayout:
        row = QHBoxLayout()
        row.setSpacing(2)
        row.addWidget(ElidedLabel(f"{info.name} on {info.device.name}" if info.device else info.name, "title"), 1)
        for each in (self.troubles, *self.run_buttons.values()):
            row.addWidget(each)
        return row

    def _body(self) -> QHBoxLayout:
        costs = QVBoxLayout()
        costs.setSpacing(MARGIN)
        for panel in self.lists.values():
            costs.addWidget(panel)
        costs.addStretch(1)
        row = QHBoxLayout()
        row.setContentsMargins(0, 4, 0, 0)
        row.setSpacing(MARGIN)
        row.addLayout(self._findings(), 3)
        if self.lists:
            row.addLayout(costs, 2)
        return row

    def _findings(self) -> QVBoxLayout:
        report, column = self.report, QVBoxLayout()
        column.setSpacing(8)
        column.addWidget(Label("What can be won", "title"))
        for card in self.cards:
            column.addWidget(card)
        if not self.cards:
            column.addWidget(paragraph(no_findings(report.info), "muted"))
        elif sum(each.saving_ns is not None for each in report.findings) > 1:
            column.addWidget(paragraph("Savings overlap, so they do not add up.", "muted"))
        if report.info.command is not None:
            text = "A search tries the changes that fit this script, and proves the best."
            self.next_step = button("Speed Up…", partial(self.state.trigger, "speed_up"))
        else:
            text = "Profile the script here to try remedies and prove their gain."
            self.next_step = button(*profile_remedy(self.state))
        row = QHBoxLayout()
        row.addWidget(self.next_step)
        row.addWidget(Label(text, "muted", wrap=True), 1)
        column.addLayout(row)
        column.addStretch(1)
        return column
