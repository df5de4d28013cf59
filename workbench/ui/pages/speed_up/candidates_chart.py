"""A search's candidates: each one's step time beside the baseline's or, for memory, against its peak."""

import math
from typing import NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt, Signal

from workbench.analysis.changes.trade import best_for_each_peak
from workbench.model.results import CandidateStatus, Optimization, OptionTrial
from workbench.model.units import format_bytes, format_time
from workbench.ui.theme import theme
from workbench.ui.widgets.chart import Chart
from workbench.ui.widgets.text import plain_tooltip


class Mark(NamedTuple):
    meaning: str
    symbol: str  # pyqtgraph's
    glyph: str  # the same in a legend
    color_name: str

    @property
    def color(self) -> str:
        return str(getattr(theme.colors, self.color_name))


MARKS: dict[CandidateStatus, Mark] = {
    "baseline": Mark("baseline", "s", "■", "muted"),
    "faster": Mark("faster", "o", "●", "good"),
    "no_gain": Mark("no gain", "d", "◆", "accent"),
    "slower": Mark("slower", "t1", "▲", "accent"),
    "unproven": Mark("unproven", "t", "▼", "warning"),
    "wrong": Mark("wrong", "x", "✖", "error"),
    "failed": Mark("failed", "+", "✚", "error"),
    "out_of_memory": Mark("out of memory", "+", "✚", "error"),
}


def _is_plotted(trial: OptionTrial, for_memory: bool) -> bool:
    return trial.status in MARKS and bool(trial.live_bytes or not for_memory)


def legend_html(result: Optimization) -> str:
    shown = {trial.status for trial in result.trials if _is_plotted(trial, result.goal is not None)}
    marks = (mark for status, mark in MARKS.items() if status in shown)
    return "&nbsp;&nbsp; ".join(
        f"<span style='color:{mark.color}'>{mark.glyph}</span> {mark.meaning}" for mark in marks
    )


class CandidatesChart(Chart):
    """A candidate that never reached its steps has no figures. It is marked on the axis, but not on that of peaks."""

    picked = Signal(int)  # a place among the trials

    def __init__(self, *, for_memory: bool) -> None:
        super().__init__(
            "candidates",
            x_label="Peak of live tensors" if for_memory else "Candidate",
            y_label="Step time",
            x_format=format_bytes if for_memory else lambda value: f"{value:.0f}" if value == int(value) else "",
            y_format=lambda value: format_time(value) if value > 0 else "0" if value == 0 else "",
        )
        self._for_memory = for_memory
        self._result = Optimization()
        self._selected: int | None = None
        self.baseline, self.frontier = pg.InfiniteLine(angle=0), pg.PlotCurveItem()
        self.intervals, self.ring = pg.ErrorBarItem(), pg.ScatterPlotItem(size=20, brush=None)
        self.points = pg.ScatterPlotItem(size=11, pen=None, hoverable=True, tip=self._tip)
        for item in (self.baseline, self.frontier, self.intervals, self.ring, self.points):
            self.addItem(item)
        self.points.sigClicked.connect(lambda _, points, __: self.picked.emit(points[0].data()))
        self.setMouseEnabled(False, False)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # the table has the same rows

    def show_result(self, result: Optimization, selected: int | None) -> None:
        self._result, self._selected = result, selected
        self.restyle()

    def restyle(self) -> None:
        colors, trials = theme.colors, self._result.trials
        spots = {
            place: ((trial.live_bytes or 0) if self._for_memory else place + 1, trial.step_ns or 0)
            for place, trial in enumerate(trials)
            if _is_plotted(trial, self._for_memory)
        }
        marks = [MARKS[trials[place].status] for place in spots]
        xs, ys = np.array(list(spots.values()), float).reshape(-1, 2).T
        symbols, brushes = [mark.symbol for mark in marks], [pg.mkBrush(mark.color) for mark in marks]
        self.points.setData(xs, ys, symbol=symbols, brush=brushes, data=list(spots))
        ends = [trials[place].interval_ns or (y, y) for place, (_, y) in spots.items()]
        lows, highs = np.array(ends, float).reshape(-1, 2).T
        self.intervals.setData(x=xs, y=ys, top=highs - ys, bottom=ys - lows, pen=pg.mkPen(colors.muted, width=1.5))
        baseline = self._result.baseline
        self.baseline.setVisible(baseline is not None)
        self.baseline.setPos(baseline.step_ns or 0 if baseline else 0)
        self.baseline.setPen(pg.mkPen(colors.muted, style=Qt.PenStyle.DashLine))
        best = best_for_each_peak(trials) if self._for_memory else []
        self.frontier.setData([each.live_bytes for each in best], [each.step_ns for each in best], pen=colors.muted)
        right, top = max([*xs, 1 if self._for_memory else 6]), max([*highs, *ys, 1])
        self.setRange(xRange=(-0.03 * right, 1.06 * right) if self._for_memory else (0.5, right + 0.5), padding=0)
        if self._for_memory:  # a power of two, so that sizes in MiB and GiB are round
            self.getAxis("bottom").setTickSpacing(levels=[(2 ** round(math.log2(right / 5)), 0)])
        self.setRange(yRange=(-0.07 * top, 1.08 * top), padding=0)
        ringed = [spot for place, spot in spots.items() if place == self._selected]
        self.ring.setData([x for x, _ in ringed], [y for _, y in ringed], pen=pg.mkPen(colors.text))

    def _tip(self, x: float, y: float, data: int) -> str:
        trial = self._result.trials[data]
        return plain_tooltip(f"{trial.name}: {MARKS[trial.status].meaning}\n{trial.message}")
