"""`workbench import`."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.importers.builders import RECORDINGS, simple_events, trace_text
from tests.support import run_workbench
from workbench.cli.app import run
from workbench.store.session import Session


def test_runs_go_to_standard_output_and_repairs_to_standard_error_and_to_show(tmp_path, capsys):
    trace, session = tmp_path / os.fsdecode(b"cut\x1b\xff.json"), tmp_path / "s.kwb"
    trace.write_bytes(trace_text(simple_events())[:-10])
    assert run(["import", str(trace), "-o", str(session)]) == 0
    printed = capsys.readouterr()
    assert printed.out == f"{session}:1  cut\\x1b?.json: kernel launches 4, kernel time 46.00 µs\n"
    assert "cut short" in printed.err
    assert run(["show", str(session), "--json"]) == 0
    (shown,) = json.loads(capsys.readouterr().out)["runs"]
    assert shown["kernel_time_us"] == 46
    assert "cut short" in shown["warnings"][0]


def test_a_file_of_another_kind_is_status_2(tmp_path, capsys):
    (tmp_path / "paper.json").write_bytes(b"%PDF-1.7")
    assert run(["import", str(tmp_path / "paper.json"), "-o", str(tmp_path / "s.kwb")]) == 2
    assert "seems to be a PDF document" in capsys.readouterr().err
    assert not (tmp_path / "s.kwb").exists()


def test_two_commands_that_write_one_session_at_once_both_succeed(tmp_path):
    files = [RECORDINGS / "gpt2_train.trace.json.gz", RECORDINGS / "launch_bound.trace.json.gz"]
    for expected in (2, 4):  # a new session, then one that is there
        with ThreadPoolExecutor() as threads:
            done = list(threads.map(lambda file: run_workbench("import", file, "-o", tmp_path / "s.kwb"), files))
        assert [each.returncode for each in done] == [0, 0]
        session = Session.open(tmp_path / "s.kwb")
        assert len([session.load_run(run_id) for run_id in session.runs()]) == expected
    assert len({info.kernel_launches for info in session.runs().values()}) == 2


FULL_DISK = """
mount -t tmpfs -o size=1m none disk || exit 77
"$@" import "$FIRST" -o disk/s.kwb && cp disk/s.kwb before.kwb
head -c 2000000 /dev/zero > disk/filler
for spare in 0 40000; do
    truncate -s -$spare disk/filler
    for session in s.kwb new.kwb; do "$@" import "$SECOND" -o disk/$session; echo "status $?"; done
done
cmp disk/s.kwb before.kwb && ls -A disk
"""


def test_importing_on_a_disk_that_is_really_full_changes_nothing(tmp_path):
    (tmp_path / "disk").mkdir()
    files = {"FIRST": RECORDINGS / "launch_bound.trace.json.gz", "SECOND": RECORDINGS / "gpt2_train.trace.json.gz"}
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private_mounts, "true"], check=False).returncode:
        pytest.skip("a private file system cannot be mounted here")
    argv = [*private_mounts, "sh", "-c", FULL_DISK, "sh", sys.executable, "-m", "workbench"]
    done = subprocess.run(argv, cwd=tmp_path, env=os.environ | files, capture_output=True, text=True, check=False)
    if done.returncode == 77:
        pytest.skip("a private file system cannot be mounted here")
    assert done.stdout.splitlines()[1:] == [*["status 3"] * 4, "filler", "s.kwb"], done.stderr
    assert done.stderr.count("There is no room on the disk") == 4
