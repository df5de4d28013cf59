"""`optimize --goal memory` on real scripts."""

import json

import pytest

from tests.capturing import PYTHON, write_script
from tests.support import run_workbench

BLOCKS = """
    import ctypes, resource, sys

    def block():
        layers = (torch.nn.Linear(32, 32), torch.nn.Tanh(), torch.nn.Dropout(0.1))
        return torch.nn.Sequential(*layers, *layers[1:], torch.nn.Sigmoid())

    model = torch.nn.Sequential(*(block() for _ in range(12)))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    x = torch.randn(int(sys.argv[1]), 32)
    if sys.argv[2:]:
        ctypes.CDLL(None).mallopt(-3, 1 << 20)  # M_MMAP_THRESHOLD: freed tensors then stop counting
        used = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmData"))
        resource.setrlimit(resource.RLIMIT_DATA, (1024 * used + int(sys.argv[2]),) * 2)
    for _ in range(12):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
"""
ONLY_ALL = ["--skip=half", "--skip=quarter", "--skip=budget", "--budget", 1]


def optimize(tmp_path, *words):
    done = run_workbench("optimize", "--goal", "memory", "--json", "--python", PYTHON, "-o", tmp_path / "s.kwb", *words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_stack_of_equal_blocks_with_dropout_halves_its_peak(tmp_path):
    script = write_script(tmp_path, BLOCKS)
    result = optimize(tmp_path, *ONLY_ALL, "--max-slowdown", 500, script, 4096)
    verified = result["verification"]
    assert (result["changes"], verified["accepted"], verified["outputs"]) == (["checkpoint-all"], True, "identical")
    shown = json.loads(run_workbench("show", f"{tmp_path}/s.kwb:1", "--json").stdout)["runs"][0]
    assert verified["peak_before_bytes"] == pytest.approx(shown["memory"][0]["peak_requested_bytes"], rel=0.03)
    assert verified["peak_after_bytes"] < verified["peak_before_bytes"] / 2

    assert run_workbench("export", tmp_path / "s.kwb", "-o", tmp_path / "r.html").returncode == 0
    report = (tmp_path / "r.html").read_text()
    assert "Memory against time" in report and report.count("Peak of live tensors:") == 1
    assert "Changes      checkpoint-all" in run_workbench("show", f"{tmp_path}/s.kwb:2").stdout

    for words in ([], ["--candidate", "checkpoint-all"]):
        assert run_workbench("export", tmp_path / "s.kwb", "-o", tmp_path / "tuned.py", *words).returncode == 0
        assert "CheckpointBlocks(" in (tmp_path / "tuned.py").read_text()
    refused = run_workbench("export", tmp_path / "s.kwb", "-o", tmp_path / "tuned.py", "--candidate", "other")
    assert (refused.returncode, "checkpoint-all" in refused.stderr) == (2, True)


@pytest.mark.slow
def test_a_script_that_runs_out_of_memory_in_its_first_step_is_made_to_run(tmp_path):
    result = optimize(tmp_path, *ONLY_ALL, write_script(tmp_path, BLOCKS), 1 << 15, 200_000_000)
    verified = result["verification"]
    assert (result["changes"], verified["accepted"]) == (["checkpoint-all"], True)
    assert (verified["before_us"], verified["peak_before_bytes"]) == (None, None)
    assert verified["compared_with"] == ["checkpoint-all"] and verified["peak_after_bytes"] < 200e6


@pytest.mark.slow
def test_a_verified_result_is_kept_if_the_profiler_does_not_fit_beside_it(tmp_path):
    script = f"""{BLOCKS}
        if "_tuned_checkpoint" in vars(model[0]) and any(name.endswith("record.recorder") for name in sys.modules):
            raise MemoryError
    """
    result = optimize(tmp_path, *ONLY_ALL, "--max-slowdown", 500, write_script(tmp_path, script), 4096)
    assert (result["changes"], result["run"], result["verification"]["accepted"]) == (["checkpoint-all"], 1, True)
    assert run_workbench("export", tmp_path / "s.kwb", "-o", tmp_path / "tuned.py").returncode == 0
    assert "CheckpointBlocks(" in (tmp_path / "tuned.py").read_text()
    assert "no run of its own" in run_workbench("verify", tmp_path / "s.kwb").stderr


@pytest.mark.slow
def test_the_peak_is_that_of_an_evaluation_that_comes_every_few_steps(tmp_path):
    script = """
        model = torch.nn.Sequential(torch.nn.Linear(32, 32), *(torch.nn.Tanh() for _ in range(12)))
        optimizer = torch.optim.SGD(model.parameters(), fused=True)
        x, held_out = torch.randn(1 << 10, 32), torch.randn(1 << 14, 32)
        for step in range(100_000):
            model.train()(x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            if step % 3 == 1:
                score = model.eval()(held_out).mean()
    """
    result = optimize(tmp_path, "--skip=check", "--skip=budget", "--max-slowdown=500", write_script(tmp_path, script))
    verified, activation = result["verification"], 4 * 32 << 14
    assert "no-autograd-in-evaluation" in result["changes"] and verified["accepted"]
    assert verified["peak_before_bytes"] == pytest.approx(25 * activation, rel=0.1), "the last score keeps its graph"
    assert verified["peak_after_bytes"] == pytest.approx(3 * activation, rel=0.1)
