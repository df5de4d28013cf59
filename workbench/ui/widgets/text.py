"""Labels, tooltips and bars. Names come from users' files, so none of them is ever read as markup."""

import html
import textwrap
from collections.abc import Callable

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QComboBox,
    QFrame,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QSizePolicy,
    QStyle,
    QStyleOptionComboBox,
    QStylePainter,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

TOOLTIP_COLUMNS = 100
TOOLTIP_CHARACTERS = 1500
_CONTROLS = dict.fromkeys((*range(32), 127, 0x85, 0x2028, 0x2029), " ")


def one_line(text: str) -> str:
    return text if text.isprintable() else text.translate(_CONTROLS)


def plain_tooltip(text: str) -> str:
    """Qt guesses whether a tooltip is HTML, so always give it HTML that shows exactly `text`."""
    if not text:
        return ""
    if len(text) > TOOLTIP_CHARACTERS:
        text = text[:TOOLTIP_CHARACTERS] + "…"
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, TOOLTIP_COLUMNS) or [""]]
    return "<p style='white-space:pre'>" + html.escape("\n".join(lines)) + "</p>"


class Label(QLabel):
    """`role` is one of style.qss's: muted, heading, title, figure, good, warning or error."""

    def __init__(self, text: str = "", role: str = "", *, wrap: bool = False, selectable: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setText(text)
        self.setWordWrap(wrap)
        self.setProperty("role", role)
        if selectable:
            self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)


class ElidedLabel(Label):
    """One line that gives way when room is short, and has its whole text as a tooltip."""

    def __init__(self, text: str = "", role: str = "") -> None:
        super().__init__(text, role)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)

    def setText(self, text: str) -> None:
        super().setText(one_line(text))
        self.setToolTip(plain_tooltip(text))

    def minimumSizeHint(self) -> QSize:
        return QSize(20, super().minimumSizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        area = self.contentsRect()
        with QPainter(self) as painter:
            text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, area.width())
            painter.drawText(area, self.alignment(), text)


class ElidedComboBox(QComboBox):
    """Shortens the chosen text in the middle, where a plain one cuts it off."""

    def shown_text(self) -> str:
        option = QStyleOptionComboBox()
        self.initStyleOption(option)
        field = self.style().subControlRect(
            QStyle.ComplexControl.CC_ComboBox, option, QStyle.SubControl.SC_ComboBoxEditField, self
        )
        return self.fontMetrics().elidedText(self.currentText(), Qt.TextElideMode.ElideMiddle, field.width() - 2)

    def paintEvent(self, event: QPaintEvent) -> None:
        option = QStyleOptionComboBox()
        self.initStyleOption(option)
        option.currentText = self.shown_text()
        painter = QStylePainter(self)
        with painter:
            painter.drawComplexControl(QStyle.ComplexControl.CC_ComboBox, option)
            painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)


def button(text: str, on_click: Callable[[], object], role: str = "", tip: str = "") -> QPushButton:
    result = QPushButton(text)
    result.setProperty("role", role)
    result.setToolTip(plain_tooltip(tip))
    result.setAutoDefault(False)
    result.clicked.connect(lambda: on_click())
    return result


def flat_button(text: str, on_click: Callable[[], object], tip: str = "", *, checkable: bool = False) -> QToolButton:
    result = QToolButton()
    result.setText(text)
    result.setToolTip(plain_tooltip(tip))
    result.setCheckable(checkable)
    result.clicked.connect(lambda: on_click())
    return result


class Bar(QFrame):
    """A row of controls above a view. None stands for a stretch."""

    def __init__(self, *widgets: QWidget | None, role: str = "bar") -> None:
        super().__init__()
        self.setProperty("role", role)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self.row = QHBoxLayout(self)
        self.row.setContentsMargins(8, 5, 8, 5)
        self.row.setSpacing(6)
        for widget in widgets:
            if widget is None:
                self.row.addStretch(1)
            else:
                self.row.addWidget(widget)


def stack_vertically(parent: QWidget, *widgets: QWidget) -> QVBoxLayout:
    """Lays the widgets out edge to edge."""
    layout = QVBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(0)
    for widget in widgets:
        layout.addWidget(widget)
    return layout
