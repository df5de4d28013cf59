"""Keeps Python's bytecode for an interpreter that cannot: many containers compile torch's source at every start."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import os
import shutil
import sys
from pathlib import Path


def keep_bytecode(cache: Path) -> None:
    """For this process and its children. The user's own folders stay as clean as they asked for."""
    with contextlib.suppress(OSError, ImportError, ValueError):  # it only saves time
        spec = importlib.util.find_spec("torch")
        if spec is None or not spec.origin or not spec.cached or os.path.exists(spec.cached):
            return
        torch_folder = Path(spec.origin).parent
        if not sys.dont_write_bytecode and (sys.pycache_prefix or os.access(torch_folder, os.W_OK)):
            return
        sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = str(_folder_for(torch_folder.parent, cache))
        sys.dont_write_bytecode = False
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def _folder_for(packages: Path, cache: Path) -> Path:
    """A new one after each install, since Python goes by files' dates and some images give all files the same date."""
    parent = cache / "bytecode" / hashlib.sha256(os.fsencode(packages)).hexdigest()[:12]
    folder = parent / str(packages.stat().st_ctime_ns)
    folder.mkdir(parents=True, exist_ok=True)
    for outdated in set(parent.iterdir()) - {folder}:
        shutil.rmtree(outdated, ignore_errors=True)
    return folder
