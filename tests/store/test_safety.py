"""Whatever goes wrong, the file stays as it was."""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing

import pytest

from tests.support import ROOT, make_run
from workbench.model.errors import CancelledError, InputError
from workbench.store.session import Session, is_session

PRELUDE = """
import os, sys
from pathlib import Path
from tests.support import make_run
from workbench.model.errors import WorkbenchError
from workbench.store.session import Session
path = Path(sys.argv[1])
"""


@pytest.fixture
def path(tmp_path):
    Session.open_or_create(tmp_path / "s.kwb").add_run(make_run())
    return tmp_path / "s.kwb"


def start(code, path, **options):
    return subprocess.Popen([sys.executable, "-c", PRELUDE + code, path], cwd=ROOT, text=True, **options)


def output_of(code, path):
    return start(code, path, stdout=subprocess.PIPE).communicate()[0]


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def assert_refused(path, reason):
    before = path.read_bytes()
    with pytest.raises(InputError, match=reason):
        Session.open(path).load_run(1)
    with pytest.raises(InputError, match=reason):
        Session.open_or_create(path).add_run(make_run())
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_a_newer_file_is_refused(path):
    execute(path, "PRAGMA user_version = 99")
    assert is_session(path)
    assert_refused(path, "newer Kernel Workbench: it has format 99")


def test_foreign_files_are_refused(tmp_path):
    path = tmp_path / "other.kwb"
    execute(path, "CREATE TABLE runs (id)")
    assert not is_session(path)
    assert_refused(path, "another program's SQLite database")
    path.write_text('{"traceEvents": []}')
    assert not is_session(path)
    assert_refused(path, "some other kind of file")


@pytest.mark.parametrize("keep", [80, 5000, -4096, -1])
def test_a_file_cut_short_is_refused(path, keep):
    path.write_bytes(path.read_bytes()[:keep])
    assert is_session(path)
    assert_refused(path, "is damaged")


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE blobs SET data = zeroblob(length(data)) WHERE name = 'events/start_ns'",
        "UPDATE kernels SET data = 'text'",
        "DROP TABLE blobs",
    ],
)
def test_damage_that_sqlite_cannot_see_is_refused(path, statement):
    execute(path, statement)
    assert_refused(path, "is damaged")


def test_a_changed_byte_never_gives_a_wrong_number(path):
    def contents():
        run = Session.open(path).load_run(1)
        return run.info, run.kernels, run.timeline.start_ns.tolist(), run.memory[0].allocations.size.tolist()

    sound, expected, refused = path.read_bytes(), contents(), 0
    for position in random.Random(0).sample([index for index, byte in enumerate(sound) if byte], 120):
        path.write_bytes(sound[:position] + bytes([sound[position] ^ 0x84]) + sound[position + 1 :])
        try:
            assert contents() == expected
        except InputError:
            refused += 1
    assert refused > 40


def test_a_read_only_file_in_a_read_only_folder_opens(path):
    code = """
Session.open(path).load_run(1)  # loads every module while they can still be read
os.chdir(path.parent)
if os.getuid() == 0:
    os.setgid(65534), os.setuid(65534)
session = Session.open(Path(path.name))
print(session.read_only, len(session.load_run(1).kernels))
try:
    session.delete_run(1)
except WorkbenchError as error:
    print(error)
"""
    # pytest's own folders are closed to other users, and root can write anywhere.
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(path, folder)
        os.chmod(copy, 0o444)
        os.chmod(folder, 0o555)
        assert output_of(code, copy).splitlines() == [
            "True 2",
            "s.kwb or its folder is read-only. Save a copy elsewhere, and use that.",
        ]


def test_a_cancelled_write_changes_nothing_and_creates_nothing(path):
    def runs():
        yield make_run()
        raise CancelledError

    before = path.read_bytes()
    for target in (path, path.with_name("new.kwb")):
        with pytest.raises(CancelledError):
            Session.open_or_create(target).add_runs(runs())
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == ["s.kwb"]


KILLED_MID_WRITE = """
from workbench.store.staging import StagedRun
insert = StagedRun.insert
StagedRun.insert = lambda *arguments: (insert(*arguments), os.kill(os.getpid(), 9))
Session.open_or_create(path).add_run(make_run(), {"too large for the page cache": os.urandom(8 << 20)})
"""


def test_a_killed_write_is_undone(path):
    before = path.read_bytes()
    assert start(KILLED_MID_WRITE, path).wait() == -signal.SIGKILL
    assert path.read_bytes() != before
    assert list(Session.open(path).runs()) == [1]
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == ["s.kwb"]


def test_a_killed_first_write_makes_no_session(tmp_path):
    assert start(KILLED_MID_WRITE, tmp_path / "new.kwb").wait() == -signal.SIGKILL
    assert not (tmp_path / "new.kwb").exists()


def test_a_killed_write_does_not_haunt_the_next_file_of_that_name(path):
    start(KILLED_MID_WRITE, path).wait()
    path.unlink()
    Session.open_or_create(path).add_runs([make_run("a"), make_run("b")])
    assert [info.name for info in Session.open(path).runs().values()] == ["a", "b"]


@pytest.mark.parametrize("megabytes", [4, 40])  # the second fails while it is still being staged
def test_a_full_disk_loses_nothing(path, megabytes):
    code = f"""
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
for target in (path, path.with_name("new.kwb")):
    try:
        Session.open_or_create(target).add_run(make_run(), {{"t": os.urandom({megabytes} << 20)}})
    except WorkbenchError as error:
        print(error)
"""
    before = path.read_bytes()
    assert ["disk" in line for line in output_of(code, path).splitlines()] == [True, True]
    assert list(Session.open(path).runs()) == [1]
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == ["s.kwb"]


def test_writers_that_start_together_lose_nothing(tmp_path):
    code = """
session = Session.open_or_create(path)
print(flush=True), input()
for number in range(10):
    session.add_run(make_run(f"{os.getpid()} {number}"))
"""
    writers = [start(code, tmp_path / "s.kwb", stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    for writer in writers:
        writer.communicate()
    assert len({info.name for info in Session.open(tmp_path / "s.kwb").runs().values()}) == 30
    assert os.listdir(tmp_path) == ["s.kwb"]


def test_a_bad_destination_is_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        Session.open_or_create(tmp_path / "missing" / "s.kwb")
    with pytest.raises(InputError, match="is a folder"):
        Session.open_or_create(tmp_path)
