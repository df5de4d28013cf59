"""What the window remembers between launches."""

import os
from pathlib import Path

import msgspec
import platformdirs
from PySide6.QtCore import QByteArray, QSettings

MOST_RECENT = 10


class Settings:
    """A value that is missing or damaged reads as its default."""

    def __init__(self) -> None:
        path = platformdirs.user_config_path("kernel-workbench", appauthor=False) / "window.ini"
        self._store = QSettings(str(path), QSettings.Format.IniFormat)

    def text(self, key: str, default: str = "") -> str:
        value = self._store.value(key)
        return value if isinstance(value, str) else default

    def data(self, key: str) -> QByteArray:
        value = self._store.value(key)
        return value if isinstance(value, QByteArray) else QByteArray()

    def remember(self, key: str, value: str | QByteArray) -> None:
        self._store.setValue(key, value)
        self._store.sync()

    def recent_files(self) -> list[Path]:
        try:
            return [Path(os.fsdecode(name)) for name in msgspec.json.decode(self.text("recent"), type=list[bytes])]
        except msgspec.DecodeError:
            return []

    def add_recent(self, path: Path) -> None:
        paths = list(dict.fromkeys([path.absolute(), *self.recent_files()]))[:MOST_RECENT]
        self.remember("recent", msgspec.json.encode([os.fsencode(each) for each in paths]).decode())
