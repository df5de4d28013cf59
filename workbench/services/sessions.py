"""Finding the runs that a command is about, in a session or straight from a trace or snapshot."""

from collections.abc import Iterator
from pathlib import Path

from workbench.analysis.job_history import JobReport, job_beside, job_reports
from workbench.model.errors import InputError
from workbench.model.job import Job
from workbench.model.results import Attempt, Benchmark, Counters, Optimization, Verification
from workbench.model.run import Run, RunInfo
from workbench.reports.data import RunResults
from workbench.services.targets import parse_target
from workbench.store.session import Session, is_session

__all__ = [
    "jobs_in",
    "load_results",
    "parse_target",
    "pick_run",
    "read_jobs",
    "read_results",
    "results_of",
    "results_to_export",
]


def pick_run(session: Session, run_id: int | None) -> int:
    """The run with that id, or with None the newest."""
    if run_id is not None:
        session.info(run_id)
        return run_id
    if not (runs := session.runs()):
        raise InputError(f"{session.path} has no runs. Add one with `workbench profile` or `workbench import`.")
    return max(runs)


def load_results(session: Session, run_id: int, with_timeline: bool = True) -> RunResults:
    return results_of(session, session.load_run(run_id, with_timeline))


def results_of(session: Session, run: Run) -> RunResults:
    """For a run that is already loaded."""
    run_id = run.id
    assert run_id is not None
    return RunResults(
        run,
        session.trials(run_id),
        session.outcomes(run_id),
        session.results(run_id, Benchmark.KIND, Benchmark),
        session.results(run_id, Counters.KIND, Counters),
        session.results(run_id, Verification.KIND, Verification),
        session.results(run_id, Optimization.KIND, Optimization),
        session.results(run_id, Attempt.KIND, Attempt),
        job_beside(run.info, jobs_in(session)),
        _search_that_made(session, run),
    )


def _search_that_made(session: Session, run: Run) -> Optimization | None:
    if (origin := run.info.optimized_from) is None or origin not in session.runs():
        return None
    searches = session.results(origin, Optimization.KIND, Optimization)
    return next((each for each in reversed(searches) if each.run == run.id), None)


def jobs_in(session: Session) -> list[JobReport]:
    histories = session.job_histories()
    return job_reports(histories, session.runs()) if histories else []


def read_jobs(path: Path, run_id: int | None) -> list[JobReport]:
    """The job of that run, or with None all of them."""
    jobs = jobs_in(Session.open(path)) if is_session(path) else []
    return [job for job in jobs if run_id is None or any(run_id in mark.run_ids for mark in job.marks)]


def results_to_export(session: Session, run_id: int | None) -> RunResults:
    """A session with only a job's history gives an empty run, which carries that."""
    if run_id is None and not session.runs() and (jobs := jobs_in(session)):
        return RunResults(Run(RunInfo(jobs[-1].history.name, "captured")), job=jobs[-1])
    return load_results(session, pick_run(session, run_id))


def read_results(path: Path, run_id: int | None, job: Job, with_timeline: bool = True) -> Iterator[RunResults]:
    """That run, or with None all of them, one at a time. Runs read from other files are numbered from 1."""
    if is_session(path):
        session = Session.open(path)
        session.verify()
        for each in session.runs() if run_id is None else [run_id]:
            job.raise_if_cancelled()
            yield load_results(session, each, with_timeline)
        return

    from workbench.importers.files import read_runs

    count = 0
    for count, run in enumerate(read_runs(path, job), start=1):
        run.id = count
        if run_id in (None, count):
            yield RunResults(run, counters=run.counters)
        if run_id == count:
            return
    if run_id is not None:
        raise InputError(f"{path} has no run {run_id}. It has {count}, numbered from 1.")
