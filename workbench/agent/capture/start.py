"""Waits for the script to import torch, and costs nothing until it does."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from types import ModuleType

from .patching import when_imported
from .spool import Spool


def start(settings_path: str) -> None:
    if any("compile_worker" in word for word in sys.orig_argv[:2]):
        return  # one of Inductor's own helpers
    settings = json.loads(Path(settings_path).read_text())
    spool = Spool(Path(settings_path).parent)

    def attach(_: ModuleType) -> None:
        if settings["mode"] == "profile":
            from .recorder import Recorder

            Recorder(settings, spool).attach()
        else:
            from .rerun import Rerun

            Rerun(settings, spool).attach()

    when_imported("torch", attach, spool.feature("Capture"))
