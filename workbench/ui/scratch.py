"""Where a window keeps the sessions that have no name yet."""

import shutil
import tempfile
from pathlib import Path

from PySide6.QtCore import QLockFile

from workbench.services.folders import cache_folder

PREFIX = "scratch-"


def _lock(folder: Path) -> QLockFile:
    lock = QLockFile(str(folder / "lock"))
    lock.setStaleLockTime(0)  # stale only once its process is gone, however old
    return lock


def remove_abandoned(parent: Path) -> None:
    """A window that was killed may have left gigabytes."""
    for held in parent.glob(f"{PREFIX}*/lock"):
        lock = _lock(held.parent)
        if lock.tryLock(0):
            lock.unlock()
            shutil.rmtree(held.parent, ignore_errors=True)


class Scratch:
    def __init__(self) -> None:
        # In the cache, because the temporary folder is often memory itself.
        try:
            self.folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=cache_folder()))
            self._in_cache = True
        except OSError:
            self.folder = Path(tempfile.mkdtemp(prefix="workbench-"))
            self._in_cache = False
        self._lock = _lock(self.folder)
        self._lock.tryLock(0)
        self._count = 0

    def new_path(self) -> Path:
        self._count += 1
        return self.folder / f"{self._count}.kwb"

    def sweep(self) -> None:
        if self._in_cache:
            remove_abandoned(self.folder.parent)

    def remove(self) -> None:
        self._lock.unlock()
        shutil.rmtree(self.folder, ignore_errors=True)
