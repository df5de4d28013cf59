"""`optimize -o` on unmodified eager scripts. Their loaders sleep, so that no verdict depends on this machine."""

import json
import subprocess
import sys

import pytest

from tests.capturing import PYTHON, line_of, write_script
from tests.support import run_workbench
from workbench.cli.app import run
from workbench.model.errors import CancelledError
from workbench.model.job import Job, Notice
from workbench.model.run import Command
from workbench.optimize.catalogue import choose_options, parse_candidate
from workbench.services.export import export
from workbench.services.optimize import OptimizeOptions, profile_and_optimize
from workbench.services.profile import ProfileOptions
from workbench.store.session import Session

SLOW_LOADER = """
    import random, sys, time

    torch.backends.cuda.matmul.fp32_precision = "ieee"  # after which torch refuses to read the older flags

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 2 * int(sys.argv[1])

        def __getitem__(self, index):
            time.sleep(0.02)
            return torch.full([4], index / 100) + torch.randn(4) * random.random()

    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    print("starting")
    for batch in torch.utils.data.DataLoader(Samples(), batch_size=2, shuffle=True):  # the loader
        torch.nn.functional.dropout(model(batch)).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        workers = len(__import__("multiprocessing").active_children())
    print("workers:", workers)
    torch.save(model.state_dict(), "last.pt")
"""


def test_a_shuffled_loader_with_random_augmentation_gets_proven_workers(tmp_path):
    script, session = write_script(tmp_path, SLOW_LOADER), tmp_path / "s.kwb"
    options = ["--python", PYTHON, "--cwd", tmp_path, "--skip=thread", "--skip=many", "--skip=bf16", "--budget", 900]
    done = run_workbench("optimize", "--json", "-o", session, *options, script, 100, "--json", input="")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert [each["status"] for each in result["candidates"]] == ["baseline", "baseline", "faster"]
    assert (result["changes"], result["verification"]["outputs"]) == (["loader-workers"], "identical")
    [added] = result["contributions"]
    assert (added["file"], added["line"]) == (str(script), line_of(script, "the loader"))
    assert not (tmp_path / "last.pt").exists()
    shown = json.loads(run_workbench("show", f"{session}:1", "--json").stdout)["runs"][0]
    assert "loader-workers" in next(each for each in shown["findings"] if each["kind"] == "data_loading")["changes"]
    options = choose_options(Session.open(session).load_run(1), [], ["many"])
    assert [each.entry.name for each in options if each.is_main_remedy] == ["loader-workers"]

    assert run(["export", str(session), "-o", str(tmp_path / "tuned.py")]) == 0
    script.write_text(f"import tuned\n{script.read_text()}")
    printed = subprocess.check_output([PYTHON, script, "50"], cwd=tmp_path, text=True)
    assert f"num_workers={printed.split()[-1]})" in added["by_hand"]


@pytest.mark.slow
def test_an_interrupted_search_keeps_what_it_proved_and_losses_can_be_compared(tmp_path):
    script, path = write_script(tmp_path, SLOW_LOADER), tmp_path / "s.kwb"

    def interrupt(event):
        if isinstance(event, Notice):
            notices.append(event.text)
            if event.text.startswith("Proven so far"):
                job.cancel()

    job, notices = Job(interrupt), []
    options = OptimizeOptions(900, extra=[parse_candidate("torch.backends.cudnn.allow_tf32=false")], skip=["bf16"])
    with pytest.raises(CancelledError):
        profile_and_optimize(Command((str(script), "300"), str(tmp_path), PYTHON), path, ProfileOptions(), options, job)
    assert "is kept: workbench export" in notices[-1]
    export(Session.open(path), None, tmp_path / "tuned.py")
    assert "LoaderWorkers(" in (tmp_path / "tuned.py").read_text()
    assert "has proven this" in run_workbench("show", path).stdout
    assert "was interrupted" in run_workbench("verify", path).stderr

    assert run_workbench("optimize", path, "--skip=thread", "--skip=many", "--budget", 1).returncode == 0
    done = run_workbench("verify", path, "--pairs", 2, "--steps", 1000, "--json")
    losses = json.loads(done.stdout)["losses"]
    assert len(losses["before"]) == 300 and losses["after"] == pytest.approx(losses["before"])
    assert len(set(losses["before"])) > 200


@pytest.mark.slow
def test_two_ranks_gain(tmp_path):
    benchmark = "tests/benchmarks/frameworks.py"
    printed = subprocess.check_output([sys.executable, benchmark, "ddp", "--budget", "1"], text=True)
    assert json.loads(printed.splitlines()[-1])["ddp"] is not None, printed


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("train.py --budget 5", "optimize -o SESSION SCRIPT"),
        ("train.py -o s.kwb", "Options go before the script"),
        ("s.kwb --steps 3", "need -o"),
        ("", "Name one session"),
        ("-o s.kwb", "Nothing to profile"),
    ],
)
def test_a_wrong_form_of_the_command_is_explained(tmp_path, monkeypatch, capsys, words, said):
    monkeypatch.chdir(tmp_path)
    assert run(["optimize", *words.split()]) == 2
    assert said in " ".join(capsys.readouterr().err.split())
    assert list(tmp_path.iterdir()) == []
