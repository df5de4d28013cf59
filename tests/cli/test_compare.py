import json
import shutil

import pytest

from tests.support import ROOT, make_run, run_workbench
from workbench.cli.app import run
from workbench.store.session import Session

RECORDINGS = ROOT / "tests" / "fixtures" / "recordings"
SLOW, FAST = (str(RECORDINGS / f"launch_bound{part}.trace.json.gz") for part in ("", "_cuda_graphs"))
SNAPSHOT = str(RECORDINGS / "gpt2_train.snapshot.pickle.gz")


@pytest.mark.parametrize(("before", "after", "status"), [(SLOW, SLOW, 0), (SLOW, FAST, 0), (FAST, SLOW, 1)])
def test_the_gate_sets_the_exit_status(before, after, status):
    result = run_workbench("compare", before, after, "--fail-above", 3)
    assert (result.returncode, result.stderr) == (status, "")
    assert ("Gate failed" if status else "Gate passed") in result.stdout


def test_json_and_a_report_come_with_a_failed_gate(tmp_path, capsys):
    assert run(["compare", FAST, SLOW, "--fail-above", "3", "--json", "-o", str(tmp_path / "c.md")]) == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["schema"], found["measure"], found["significant"]) == (1, "profiled_step", True)
    assert (found["before_us"], found["after_us"]) == (378.399, 2130.346)
    assert found["gate"] == {"limit_percent": 3, "passed": False}
    gone = found["tables"]["kernels"][0]
    assert (gone["status"], gone["after_us"], gone["calls_before"]) == ("gone", None, 1)
    assert "Gate failed" in (tmp_path / "c.md").read_text()


def test_runs_of_a_session_are_picked_by_id(tmp_path, capsys):
    slower = make_run("second")
    slower.info.step_time_ns = 9000.0
    path = tmp_path / "s.kwb"
    Session.open_or_create(path).add_runs([make_run("first"), slower])
    assert run(["compare", f"{path}:1", str(path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["before"]["name"], found["after"]["name"], found["change_percent"]) == ("first", "second", 50)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([SNAPSHOT, SNAPSHOT, "--fail-above", "3"], "cannot judge"),
        ([SLOW, SLOW, "--fail-above", "nan"], "needs a percentage"),
        ([SLOW, "missing.json"], "missing.json"),
        ([SLOW, f"{SLOW}:2"], "no run 2"),
        ([SLOW], "several ranks"),
        ([SLOW, FAST, "-o", "c.trace.json"], "cannot be written as trace"),
        ([SLOW, FAST, "-o", "c.csv", "--table", "nothing"], "The tables are: kernels, summary, categories"),
    ],
)
def test_bad_input_is_a_message_and_status_2(arguments, reason, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(["compare", *arguments]) == 2
    printed = capsys.readouterr()
    assert (printed.out, reason in printed.err, list(tmp_path.iterdir())) == ("", True, [])


def test_a_folder_gives_all_its_ranks_and_none_is_overwritten(tmp_path, capsys):
    for rank in range(3):
        shutil.copy(SLOW, tmp_path / f"rank{rank}.json")
    assert run(["compare", str(tmp_path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert ([row["rank"] for row in found["tables"]["ranks"]], found["straggler"]) == ([0, 1, 2], None)
    assert run(["compare", str(tmp_path), "-o", str(tmp_path / "rank1.json")]) == 2
    assert "would be lost" in capsys.readouterr().err


def test_the_ranks_of_a_real_job(samples, tmp_path, capsys):
    ranks = [str(samples / "public" / f"nccl_sampled_rank{rank}.json.gz") for rank in (0, 1)]
    assert run(["import", *ranks, "-o", str(tmp_path / "s.kwb")]) == 0
    capsys.readouterr()
    assert run(["compare", str(tmp_path / "s.kwb"), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["straggler"], found["after"]["rank"]) == (1, 1)
    assert all(0 < row["exposed_us"] < row["communication_us"] for row in found["tables"]["ranks"])
