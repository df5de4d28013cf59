"""An import adds all of its runs or leaves the session as it was."""

import signal
import subprocess
import sys

import pytest

from tests.importers.builders import RECORDINGS, everything, simple_events, trace_text
from workbench.importers.files import read_runs
from workbench.model.errors import CancelledError, InputError
from workbench.model.job import Job
from workbench.services.importing import import_files
from workbench.store.session import Session

TRACE, SNAPSHOT = RECORDINGS / "gpt2_train.trace.json.gz", RECORDINGS / "gpt2_train.snapshot.pickle.gz"


@pytest.fixture
def session_path(tmp_path):
    (tmp_path / "first.json").write_bytes(trace_text(simple_events()))
    import_files([tmp_path / "first.json"], tmp_path / "session.kwb", Job())
    return tmp_path / "session.kwb"


def test_the_session_gives_back_what_was_read(session_path):
    assert import_files([TRACE, SNAPSHOT], session_path, Job()) == [2, 3]
    session = Session.open(session_path)
    for run_id, path in ((2, TRACE), (3, SNAPSHOT)):
        stored = session.load_run(run_id)
        stored.info.created = ""
        assert everything(stored) == everything(next(read_runs(path, Job())))


def test_one_refused_file_adds_nothing(session_path, tmp_path):
    before = session_path.read_bytes()
    (tmp_path / "config.json").write_text('{"layers": 2}')
    for target in (session_path, tmp_path / "new.kwb"):
        with pytest.raises(InputError, match=r"config\.json"):
            import_files([TRACE, tmp_path / "config.json"], target, Job())
    assert session_path.read_bytes() == before
    assert not (tmp_path / "new.kwb").exists()


def test_cancelling_at_any_report_adds_nothing(session_path, tmp_path):
    before = session_path.read_bytes()
    files, reports = [tmp_path / "first.json", SNAPSHOT], []
    (tmp_path / "whole").mkdir()
    import_files(files, tmp_path / "whole" / session_path.name, Job(reports.append))
    assert len(reports) > 5
    for last in reports:
        job = Job(lambda report, last=last: report == last and job.cancel())  # noqa: B023
        with pytest.raises(CancelledError):
            import_files(files, session_path, job)
        assert session_path.read_bytes() == before


@pytest.mark.parametrize("moment", ["Reading gpt2_train.snapshot", "Writing"])
def test_a_killed_import_adds_nothing(session_path, moment):
    before = session_path.read_bytes()
    script = """
import os, signal, sys
from pathlib import Path
from workbench.model.job import Job
from workbench.services.importing import import_files
moment, session, *files = sys.argv[1:]
job = Job(lambda event: event.text.startswith(moment) and os.kill(os.getpid(), signal.SIGKILL))
import_files(list(map(Path, files)), Path(session), job)
"""
    process = subprocess.run([sys.executable, "-c", script, moment, session_path, TRACE, SNAPSHOT], check=False)
    assert process.returncode == -signal.SIGKILL
    assert session_path.read_bytes() == before
    assert sorted(path.name for path in session_path.parent.iterdir()) == ["first.json", "session.kwb"]
