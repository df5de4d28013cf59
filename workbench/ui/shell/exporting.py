"""File → Export, with every format that has something to say about the run."""

from pathlib import Path
from typing import TYPE_CHECKING

from workbench.ui.widgets.files import ask_save_path

if TYPE_CHECKING:
    from workbench.ui.window import MainWindow


def export(window: "MainWindow") -> None:
    from workbench.reports.formats import FORMATS

    run = window.state.run
    assert run is not None
    endings = {each.title: each.endings[0] for each in FORMATS if each.suits(run)}
    ask_save_path(window, "Export", Path(run.info.name).name.split(".")[0], endings, window.workspace.export)
