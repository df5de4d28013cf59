"""The second stage: the candidates as they arrive, and what the search came to."""

from dataclasses import replace

import msgspec
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QStackedWidget, QWidget

from workbench.model.changes import joined_names
from workbench.model.results import Optimization, OptionTrial
from workbench.model.tuning import QueueChanged, WorkerChanged
from workbench.optimize.choices import key_of
from workbench.reports.measured import gain_line, offer_line, optimization_lines, verification_lines
from workbench.reports.tables.options import option_table
from workbench.ui.pages.speed_up.candidates_chart import MARKS, CandidatesChart, legend_html
from workbench.ui.pages.speed_up.flow import SEARCH_TITLE, Flow
from workbench.ui.pages.speed_up.parts import MARGIN, RerunProgress, footer, scrolling_column, stage_button
from workbench.ui.pages.speed_up.verdicts import headline
from workbench.ui.pages.speed_up.workers import WorkerStrip
from workbench.ui.theme import theme
from workbench.ui.widgets.empty import ContentOrEmpty
from workbench.ui.widgets.report_table import window_columns
from workbench.ui.widgets.split import split
from workbench.ui.widgets.table import Table
from workbench.ui.widgets.table_model import Column
from workbench.ui.widgets.text import Bar, ElidedComboBox, ElidedLabel, Label, button, one_line, stack_vertically


def _without_flags(trial: OptionTrial) -> OptionTrial:
    """The reason for skipping a candidate may end in advice for the command line."""
    return msgspec.structs.replace(trial, message=trial.message.partition("; --")[0])


def _describe(trial: OptionTrial) -> str:
    settings = (f"{name} = {value!r}" for name, value in trial.settings.items())
    changes = [f"Changes: {joined_names(trial.changes)}"] if trial.changes else []
    return "\n".join([trial.name, *changes, *settings])


class SearchStage(QWidget):
    def __init__(self, flow: Flow) -> None:
        super().__init__()
        self._flow = flow
        self.result = Optimization()
        self._title: str | None = None
        self._latest_title: str | None = None
        self.progress, self.workers = RerunProgress(flow), WorkerStrip()
        self.workers.hide()
        upper = split(Qt.Orientation.Horizontal, self._make_verdict(), self._make_charts(), 40)
        self.table = Table(filterable=False, empty_text="Each candidate gets a rerun of the script, and a row here.")
        self.table.row_selected.connect(self._show_selection)
        self.table.row_activated.connect(self._choose_selected)
        self.choose_button = button("&Use This Candidate", self._choose_selected, tip="Ticks its changes.")
        self.next_button = stage_button(flow, "&Next: Changes and Proof", "changes")
        buttons = footer(self.choose_button, None, stage_button(flow, "&Tune Kernels", "tuning", ""), self.next_button)
        content, panes = QWidget(), split(Qt.Orientation.Vertical, upper, self.table, 56)
        stack_vertically(content, self.progress, self.workers, panes, buttons).setStretch(2, 1)
        self.body = ContentOrEmpty(content)
        stack_vertically(self, self.body)
        flow.changed.connect(self._show)
        flow.worker_changed.connect(self._show_worker)
        theme.changed.connect(self._show)

    def _make_verdict(self) -> QWidget:
        area, column = scrolling_column()
        self.shown = ElidedComboBox()
        self.shown.setSizeAdjustPolicy(ElidedComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.shown.setAccessibleName("The search on show")
        self.shown.activated.connect(self._show_another)
        self.verdict, self.notes = Label(role="title", wrap=True), Label(wrap=True, selectable=True)
        self.gain = Label(wrap=True, selectable=True)
        self.offer = Label(role="warning", wrap=True)
        self.offer_button = button("Use the &Lossy Change", lambda: self._choose(self.result.offer))
        for widget in (self.shown, self.verdict, self.gain, self.offer):
            column.addWidget(widget)
        column.addWidget(self.offer_button, alignment=Qt.AlignmentFlag.AlignLeft)
        column.addWidget(self.notes)
        column.addStretch(1)
        area.setMinimumWidth(260)
        return area

    def _make_charts(self) -> QWidget:
        self._charts, self._legend, pane = QStackedWidget(), QLabel(textFormat=Qt.TextFormat.RichText), QWidget()
        self._legend.setMinimumWidth(50)
        self._selected_name = ElidedLabel()
        for for_memory in (False, True):
            chart = CandidatesChart(for_memory=for_memory)
            chart.picked.connect(self._select)
            self._charts.addWidget(chart)
        legend = Bar(self._selected_name, self._legend, role="page")
        legend.row.setStretch(0, 1)
        legend.row.setContentsMargins(MARGIN, 10, MARGIN, 0)
        self._charts_or_empty = ContentOrEmpty(self._charts)
        stack_vertically(pane, legend, self._charts_or_empty)
        return pane

    @property
    def chart(self) -> CandidatesChart:
        chart = self._charts.currentWidget()
        assert isinstance(chart, CandidatesChart)
        return chart

    def _show(self) -> None:
        flow, searches = self._flow, self._flow.searches
        if not searches:
            advice = "Each candidate gets a rerun of the script, and arrives here as it is measured."
            remedy = "Choose a Goal", lambda: flow.stage_requested.emit("goal")
            self.body.show_empty("No search has run yet", advice, remedy)
            return
        self.body.show_content()
        live = flow.live.search if flow.live else None
        if flow.latest_title != self._latest_title or (live is not None and not live.result.trials):
            self._title = self._latest_title = flow.latest_title
        place = next((place for place, each in enumerate(searches) if each.title == self._title), 0)
        self.shown.clear()
        self.shown.addItems([one_line(each.title) for each in searches])
        self.shown.setCurrentIndex(place)
        self.shown.setVisible(any(each.title != SEARCH_TITLE for each in searches))
        if searches[place].result is not self.result:
            self.table.selected_row = None
        self.result = searches[place].result
        if live is None:
            self.workers.reset()
            self.workers.hide()
        self._show_verdict(is_live=searches[place] is live)
        self._show_trials()
        self.next_button.setEnabled(bool(flow.choices.offered))

    def _show_verdict(self, *, is_live: bool) -> None:
        result, proof = self.result, self.result.verification
        lines = optimization_lines(result, names_commands=False)
        if is_live:
            title = "Searching…"
            lines = ["Each candidate is timed in turns with the best so far, and its results are checked."]
        elif result.run is None:
            title = "The search was stopped"
            lines = ["What it finished is kept."]
        elif proof is not None:
            title = headline(proof)  # the next stage has the whole proof
            lines = [line for line in lines if line not in verification_lines(proof)]
        else:
            title = "No proven gain" if result.goal is None else "Nothing to apply"
        offer = None if is_live else result.offer
        self.verdict.setText(title)
        if proof is not None:  # beside a stand-in, the time says nothing about the script
            self.gain.setText(verification_lines(proof)[0] if proof.has_stand_in else gain_line(proof))
        self.gain.setVisible(proof is not None)
        self.offer.setText(f"If precision may drop: {offer_line(offer)}" if offer else "")
        for widget in (self.offer, self.offer_button):
            widget.setVisible(offer is not None)
        self.notes.setText("\n\n".join(line for line in lines if not offer or line != offer_line(offer)))

    def _show_trials(self) -> None:
        trials = self.result.trials
        colors = [MARKS[trial.status].color if trial.status in MARKS else None for trial in trials]
        numbers = Column("#", range(1, len(trials) + 1), "{:.0f}".format)
        names, *figures = window_columns(option_table(list(map(_without_flags, trials))), colors)
        names = replace(names, stretch=True, tooltips=[_describe(trial) for trial in trials])
        self.table.set_columns([numbers, names, *figures])
        if self.table.selected_row is None and self.result.changes:
            wanted = key_of(self.result.changes)
            self.table.select_row(next((n for n, each in enumerate(trials) if key_of(each.changes) == wanted), None))
        self._charts.setCurrentIndex(self.result.goal is not None)
        if any(trial.step_ns for trial in trials):
            self._charts_or_empty.show_content()
        else:
            self._charts_or_empty.show_empty("", "Each candidate gets a point here once it is timed.")
        self._legend.setText(legend_html(self.result))
        self._show_selection()

    def _show_another(self, place: int) -> None:
        self._title = self._flow.searches[place].title
        self._show()

    def _show_worker(self, event: WorkerChanged | QueueChanged) -> None:
        self.workers.take(event)
        self.workers.setVisible(self._flow.live is not None)

    def _select(self, row: int) -> None:
        self.table.select_row(row)
        self._show_selection()

    def _selected(self) -> OptionTrial | None:
        """If it can be chosen."""
        row = self.table.selected_row
        trial = None if row is None or self._flow.live else self.result.trials[row]
        return trial if trial is not None and trial.is_proven and trial.changes else None

    def _show_selection(self) -> None:
        row = self.table.selected_row
        self.chart.show_result(self.result, row)
        self._selected_name.setText("" if row is None else f"{row + 1}: {self.result.trials[row].name}")
        self.choose_button.setEnabled(self._selected() is not None)

    def _choose_selected(self) -> None:
        self._choose(self._selected())

    def _choose(self, trial: OptionTrial | None) -> None:
        if trial is not None:
            self._flow.tick_only(trial.changes)
            self._flow.stage_requested.emit("changes")
