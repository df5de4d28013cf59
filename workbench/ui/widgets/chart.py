"""The base of every pyqtgraph chart: themed, with units on its axes, and savable."""

from collections.abc import Callable, Sequence

import pyqtgraph as pg
from PySide6.QtGui import QContextMenuEvent

from workbench.ui.theme import theme
from workbench.ui.widgets.images import image_menu

Format = Callable[[float], str]


class UnitAxis(pg.AxisItem):  # type: ignore[misc]
    """Ticks that carry their own unit, from a function such as format_time."""

    def __init__(self, orientation: str, format: Format) -> None:
        super().__init__(orientation)
        self._format = format
        self.enableAutoSIPrefix(False)
        self.setStyle(maxTextLevel=0, maxTickLevel=0)

    def tickStrings(self, values: Sequence[float], scale: float, spacing: float) -> list[str]:
        return list(map(self._format, values))


class Chart(pg.PlotWidget):  # type: ignore[misc]
    """Override `restyle` to recolour your own items. pyqtgraph reads labels as HTML: keep users' text out of them."""

    def __init__(
        self,
        name: str,
        *,
        x_label: str = "",
        y_label: str = "",
        x_format: Format | None = None,
        y_format: Format | None = None,
    ) -> None:
        formats = {"bottom": x_format, "left": y_format}
        super().__init__(axisItems={side: UnitAxis(side, each) for side, each in formats.items() if each})
        self.chart_name = name
        self._labels = {"bottom": x_label, "left": y_label}
        self.setAntialiasing(True)
        plot = self.getPlotItem()
        plot.setMenuEnabled(False)
        plot.hideButtons()
        plot.layout.setContentsMargins(6, 10, 14, 4)
        self._style_frame()
        theme.changed.connect(self._theme_changed)

    def restyle(self) -> None:
        """Called after the theme changes."""

    def _theme_changed(self) -> None:
        self._style_frame()
        self.restyle()

    def _style_frame(self) -> None:
        colors = theme.colors
        self.setBackground(colors.base)
        for side, label in self._labels.items():
            axis = self.getPlotItem().getAxis(side)
            axis.setPen(colors.border)
            axis.setTextPen(colors.muted)
            if label:
                axis.setLabel(label, color=colors.muted)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        image_menu(self, self.chart_name).popup(event.globalPos())
