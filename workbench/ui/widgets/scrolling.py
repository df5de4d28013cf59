"""A scroll bar beside a widget that paints its own part of something taller."""

from PySide6.QtWidgets import QHBoxLayout, QScrollBar, QWidget


def with_scroll_bar(content: QWidget, bar: QScrollBar) -> QWidget:
    """The bar keeps its room when there is nothing to scroll, so that the content never jumps."""
    frame = QWidget()
    row = QHBoxLayout(frame)
    row.setContentsMargins(0, 0, 0, 0)
    row.setSpacing(0)
    row.addWidget(content, 1)
    row.addWidget(bar)
    bar.rangeChanged.connect(lambda least, most: bar.setEnabled(most > least))
    return frame
