"""Arguments and options that several commands share."""

import os
import shutil
from typing import Annotated

import typer

SessionTarget = Annotated[str, typer.Argument(metavar="SESSION[:RUN]", help="Without RUN, the newest run.")]
KernelPattern = Annotated[
    str | None, typer.Option("--kernel", metavar="REGEX", help="Only the kernels whose names match.")
]
Python = Annotated[str | None, typer.Option("--python", metavar="EXE", help="The interpreter that has torch.")]
Trust = Annotated[bool, typer.Option("--trust", help="Run the code of a session that was made elsewhere.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of text.")]


def absolute_python(python: str | None) -> str | None:
    """Links are left alone: a virtual environment's interpreter is one, and works only by that name."""
    return python and os.path.abspath(shutil.which(python) or python)
