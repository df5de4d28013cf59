"""`workbench [FILE...]`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from workbench.model.errors import InputError, SetupError


def has_display() -> bool:
    """Asked beforehand, because Qt aborts the process when it finds none."""
    if sys.platform in ("win32", "darwin"):
        return True
    chosen = os.environ.get("QT_QPA_PLATFORM", "")
    needs_no_server = bool(chosen) and not chosen.startswith(("xcb", "wayland"))
    return needs_no_server or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def open_window(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="Sessions, traces or memory snapshots.")
    ] = None,
) -> None:
    """Open the window. This is what runs when no command is given."""
    from workbench.services.targets import parse_target

    for file in files or []:
        if not os.path.exists(parse_target(str(file))[0]):
            raise InputError(f"{file} does not exist. Check the path, or see `workbench --help` for the commands.")
    if not has_display():
        raise SetupError(
            "There is no display to open the window on. Use `workbench show FILE` or"
            " `workbench export FILE -o report.html` here, or copy the file to a desktop."
        )
    try:
        from workbench.ui.app import run_window
    except ImportError as error:
        from workbench.ui.libraries import install_advice

        raise SetupError(f"Qt cannot be loaded: {error}. It needs system libraries: {install_advice()}") from error
    raise typer.Exit(run_window(files or []))
