"""Shows a program's output as plain text, and keeps up with a flood of it."""

import re

from PySide6.QtCore import QTimer
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QPlainTextEdit

from workbench.ui.theme import monospace

MOST_LINES = 5000
MOST_PENDING = 100_000
LONGEST_LINE = 2000
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")


class Console(QPlainTextEdit):
    def __init__(self, placeholder: str) -> None:
        super().__init__(readOnly=True, placeholderText=placeholder, maximumBlockCount=MOST_LINES)
        self.setFont(monospace())
        self._pending = self._open_line = ""
        self._timer = QTimer(self, singleShot=True, interval=40)
        self._timer.timeout.connect(self._flush)

    def write(self, text: str) -> None:
        self._pending = (self._pending + text)[-MOST_PENDING:]
        if not self._timer.isActive():
            self._timer.start()

    def write_line(self, text: str) -> None:
        mid_line = (self._pending or self._open_line)[-1:] not in ("", "\n")
        self.write("\n" * mid_line + text + "\n")

    def clear(self) -> None:
        self._pending = self._open_line = ""
        super().clear()

    def _flush(self) -> None:
        """The last line is written anew each time, because a carriage return may have replaced it."""
        lines = _TERMINAL_CODES.sub("", self._open_line + self._pending).split("\n")
        self._pending, self._open_line = "", lines[-1][-LONGEST_LINE:]
        bar = self.verticalScrollBar()
        following = bar.value() == bar.maximum()
        cursor = QTextCursor(self.document())
        cursor.movePosition(QTextCursor.MoveOperation.End)
        cursor.movePosition(QTextCursor.MoveOperation.StartOfBlock, QTextCursor.MoveMode.KeepAnchor)
        cursor.insertText("\n".join(line.rstrip("\r").rpartition("\r")[2][:LONGEST_LINE] for line in lines))
        if following:
            bar.setValue(bar.maximum())
