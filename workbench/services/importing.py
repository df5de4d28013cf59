"""Adding traces and memory snapshots to a session."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from workbench.importers.files import Share, check_readable, read_runs
from workbench.model.job import Job
from workbench.model.run import Run
from workbench.store.session import Session


def import_files(paths: Sequence[Path], session_path: Path, job: Job, inductor_cache: Path | None = None) -> list[int]:
    """Gives the ids of the new runs. If any file is refused, or the job is cancelled, the session stays as it was."""
    for path in paths:
        check_readable(path)

    def runs() -> Iterator[Run]:
        for index, path in enumerate(paths):
            yield from read_runs(path, Share(job, index, len(paths)), inductor_cache)
        job.progress(f"Writing {session_path.name}", 1.0)
        job.raise_if_cancelled()

    with Session.open_or_create(session_path) as session:
        return session.add_runs(runs())
