"""Writing a run as a report or as data."""

import os
import re
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from workbench.importers.formats import find_importer
from workbench.model.changes import Change
from workbench.model.errors import InputError
from workbench.model.job import Job
from workbench.model.results import Optimization
from workbench.model.run import RunInfo
from workbench.reports.codegen.tuned_script import render_changes
from workbench.reports.data import RunResults
from workbench.reports.formats import FORMATS, choose_format, tuned_candidate
from workbench.services.choices import load_choices
from workbench.services.sessions import load_results, pick_run, read_results, results_to_export
from workbench.store import files
from workbench.store.session import Session, is_session

__all__ = [
    "FORMATS",
    "check_output",
    "export",
    "export_bytes",
    "export_candidate",
    "export_file",
    "export_proven",
    "export_results",
    "refuse_inputs_of",
]

_PYTHON_ENDINGS = (".py", ".pyi", ".pyw")
# How a tuned.py, one from the first release, and a reproducer begin.
_OWN_PYTHON = (
    b'"""Changes that Kernel Workbench found to save time or memory.',
    b'"""Settings and kernel configs that Kernel Workbench found to be faster.',
    b'"""Runs a kernel as Kernel Workbench captured it,',
)


def export(session: Session, run_id: int | None, out: Path, format: str | None = None, job: Job | None = None) -> None:
    check_output(out, [session.path])
    export_results(results_to_export(session, run_id), out, format, job=job)


def export_file(
    path: Path, run_id: int | None, out: Path, format: str | None, job: Job, table: str | None = None
) -> None:
    """`path` is a session, a trace or a snapshot. With no id, the newest run is taken."""
    check_output(out, [path])
    choose_format(out, format, table)
    if is_session(path):
        results = results_to_export(Session.open(path), run_id)
    else:
        results = deque(read_results(path, run_id, job), maxlen=1).pop()
    job.progress(f"Writing {out.name}")
    export_results(results, out, format, table, job)


def export_candidate(path: Path, run_id: int | None, out: Path, format: str | None, name: str, job: Job) -> None:
    """The run may be the one that was searched, or the one that the search made."""
    check_output(out, [path])
    if choose_format(out, format).name != "tuned":
        raise InputError("--candidate is for tuned.py. Give the output a name that ends in .py.")
    session = Session.open(path)
    results = load_results(session, pick_run(session, run_id))
    searches = results.optimizations
    if not searches and (origin := results.run.info.optimized_from) in session.runs():
        searches = session.results(origin, Optimization.KIND, Optimization)
    chosen = tuned_candidate(searches[-1] if searches else None, name)
    with files.replacing(out) as draft:
        chosen.write(results, draft, job)


def export_proven(session: Session, run_id: int, changes: Sequence[Change], out: Path) -> None:
    """Writes a tuned.py, but only if the newest verification of that very set was accepted."""
    check_output(out, [session.path])
    proof = load_choices(session, run_id).proof_of(changes)
    if proof is None or not proof.accepted:
        raise InputError("These changes have not been proven together. Verify them first.")
    export_bytes(session.info(run_id), render_changes(session.info(run_id), proof.changes).encode(), out)


def export_results(
    results: RunResults, out: Path, format: str | None = None, table: str | None = None, job: Job | None = None
) -> None:
    job = job or Job()
    refuse_inputs_of(results.run.info, out)
    chosen = choose_format(out, format, table)
    with files.replacing(out) as draft:
        chosen.write(results, draft, job)
        job.raise_if_cancelled()


def export_bytes(info: RunInfo, data: bytes, out: Path) -> None:
    refuse_inputs_of(info, out)
    with files.replacing(out) as draft:
        draft.write_bytes(data)


def refuse_inputs_of(info: RunInfo, out: Path) -> None:
    _refuse_inputs(out, _inputs(info))
    _refuse_session_or_code(out)


def _refuse_session_or_code(out: Path) -> None:
    if is_session(out):
        raise InputError(f"{out} is a session, and would be lost. Choose another name.")
    if _is_users_python(out):
        raise InputError(
            f"{out} is a Python file that Workbench did not write, and would be lost. Choose another name."
        )


def _is_users_python(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    first_line = b""
    with suppress(OSError), path.open("rb") as file:
        first_line = file.readline(200)
    has_ending = any(name.lower().endswith(_PYTHON_ENDINGS) for name in (path.name, os.path.realpath(path)))
    is_python = has_ending or (first_line.startswith(b"#!") and b"python" in first_line)
    return is_python and not first_line.startswith(_OWN_PYTHON)


def check_output(out: Path, sources: Iterable[Path]) -> None:
    """Refuses the files that are being read, the recordings in those folders, and the inputs of those sessions."""
    for source in sources:
        _refuse_inputs(out, [source])
        if is_session(source):
            session = Session.open(source)
            _refuse_inputs(out, [path for info in session.runs().values() for path in _inputs(info)])
        elif _is_recording_in(source, out):
            _refuse_inputs(out, [out])
    _refuse_session_or_code(out)
    files.check_destination(out)


def _is_recording_in(folder: Path, file: Path) -> bool:
    if not os.path.isfile(file) or Path(os.path.realpath(folder)) not in Path(os.path.realpath(file)).parents:
        return False
    try:
        find_importer(file)
    except InputError:
        return False
    return True


def _inputs(info: RunInfo) -> list[Path]:
    """The imported file, or the script, the files that it read and any that its command line names."""
    inputs = [Path(name) for name in (*info.input_files, info.file) if name]
    if command := info.command:
        inputs += [Path(command.cwd, os.path.expanduser(name)) for word in command.argv for name in _names_in(word)]
    return inputs


def _names_in(argument: str) -> set[str]:
    """Such as `--config=a.json`, `-ca.json`, `a.csv,b.csv`, `@arguments.txt` or a whole line for `sh -c`."""
    quoted = re.findall(r"""(?<=")[^"]+(?=")|(?<=')[^']+(?=')""", argument)
    words = re.split(r"""[\s=,:;@<>|&()\[\]"']+""", argument)
    return {argument, argument.partition("=")[2], *quoted, *words, *(word[2:] for word in words if word[:1] == "-")}


def _refuse_inputs(out: Path, inputs: list[Path]) -> None:
    if any(files.same_file(out, path) for path in inputs):
        raise InputError(f"{out} is an input of this run, and would be lost. Choose another name.")
