"""Panes with a handle between them."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QSplitter, QWidget


def split(orientation: Qt.Orientation, first: QWidget, second: QWidget, share: int) -> QSplitter:
    """`share` is the first pane's, in percent."""
    splitter = QSplitter(orientation, childrenCollapsible=False)
    splitter.addWidget(first)
    splitter.addWidget(second)
    splitter.setSizes([100 * share, 100 * (100 - share)])
    return splitter
