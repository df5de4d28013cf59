"""Finding the runs that a command is about."""

from workbench.model.errors import InputError
from workbench.services.targets import parse_target
from workbench.store.session import Session

__all__ = ["parse_target", "pick_run"]


def pick_run(session: Session, run_id: int | None) -> int:
    """The run with that id, or with None the newest."""
    if run_id is not None:
        session.info(run_id)
        return run_id
    if not (runs := session.runs()):
        raise InputError(f"{session.path} has no runs. Add one with `workbench profile` or `workbench import`.")
    return max(runs)
