"""Starts a job that runs code stored in the session, asking first if the run was made elsewhere."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from PySide6.QtWidgets import QWidget

from workbench.model.errors import CancelledError, UntrustedError, WorkbenchError
from workbench.model.job import Job
from workbench.ui.state import State
from workbench.ui.widgets.dialogs import confirm

T = TypeVar("T")

QUESTION = (
    "This session, or a part of it, was not made by your workbench. This runs code that is stored in it, with your"
    " permissions. Go on only if you trust where it came from."
)


def start_trusted(
    parent: QWidget,
    state: State,
    title: str,
    work: Callable[[Path, int, Job, bool], T],
    on_done: Callable[[T], None],
    on_event: Callable[[object], None] | None = None,
) -> None:
    """`work` takes the session's path, the run's id, the job and the trust. `on_done` is for the same run only."""
    run, session = state.run, state.session
    if run is None or run.id is None or session is None or state.jobs.titled:
        return
    path, run_id = session.path, run.id
    is_trusted = (path, run_id) in state.trusted

    def done(result: T) -> None:
        state.session_edited.emit()
        if state.run is not None and state.run.id == run_id:
            on_done(result)

    def retry() -> None:
        start_trusted(parent, state, title, work, on_done, on_event)

    failed = failure_handler(parent, state, retry)
    state.jobs.start(
        lambda job: work(path, run_id, job, is_trusted), done, title=title, on_event=on_event, on_error=failed
    )


def failure_handler(parent: QWidget, state: State, retry: Callable[[], None]) -> Callable[[WorkbenchError], None]:
    """For a job that starts now, on the run on show. If it lacked trust, the user is asked, and it is tried again."""
    run, session = state.run, state.session
    assert run is not None and run.id is not None and session is not None
    subject = session.path, run.id

    def trust_and_retry() -> None:
        state.trusted.add(subject)
        if state.run is run:
            retry()

    def failed(error: WorkbenchError) -> None:
        if isinstance(error, UntrustedError) and subject not in state.trusted:
            confirm(parent, QUESTION, "Trust and Run", trust_and_retry)
        elif not isinstance(error, CancelledError):
            state.report(error)

    return failed
