"""Profiles a callable in a child process, like a script, so the caller's torch is neither hooked nor crashed."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.api.sessions import Run, open_session
from workbench.model.errors import InputError, ScriptError
from workbench.model.job import Job, Output
from workbench.model.run import Command
from workbench.services import profile as service

_DRIVER = "import sys; sys.path[:] = sys.argv[2:]; from workbench.api.shipping import run_call; run_call(sys.argv[1])"


def profile(
    function: Callable[..., Any],
    /,
    *args: Any,
    session: str | os.PathLike[str] | None = None,
    steps: int = 5,
    name: str | None = None,
) -> Run:
    """Calls `function(*args)` again and again, each call a step. With `session`, the run is added to that file."""
    from workbench.api.shipping import STEP_NAME, pack_call

    if not callable(function):
        raise InputError(f"profile() takes something to call, not a {type(function).__name__}.")
    name = name or getattr(function, "__name__", type(function).__name__)
    options = service.ProfileOptions(steps=steps, step_name=STEP_NAME, call_name=name)
    with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
        call, path = Path(folder, "call.pickle"), Path(session or Path(folder, "call.kwb"))
        pack_call(function, args, call)
        command = Command(("-c", _DRIVER, str(call), *map(str, sys.path)), os.getcwd(), sys.executable)
        try:
            run_ids = service.profile(command, path, options, Job(_pass_output_on))
        except ScriptError as error:
            cause = error.details.strip().rpartition("\n")[2] or str(error)
            raise ScriptError(f"{name} failed: {cause}", error.details) from None
        return open_session(path).run(run_ids[-1])


def _pass_output_on(event: object) -> None:
    if isinstance(event, Output):
        print(event.text, end="", file=sys.stderr if event.is_error_stream else sys.stdout)
