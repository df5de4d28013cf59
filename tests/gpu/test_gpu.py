"""What only a real GPU can show."""

import pytest

from tests.capturing import Captured, capture, line_of, unexpected, write_script
from workbench.model.errors import ScriptError
from workbench.model.job import Job
from workbench.model.kernel import Category
from workbench.model.tuning import Outcome, TrialStatus, Verdict
from workbench.services.bench import BenchOptions, bench
from workbench.services.kernel_tools import fetch_assembly
from workbench.services.tune import TuneOptions, tune
from workbench.services.verify import VerifyOptions, verify
from workbench.store.session import Session

pytestmark = pytest.mark.gpu

SCALE = """
        import triton
        import triton.language as tl

        @triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], key=["count"])
        @triton.jit
        def scale(source, out, count, BLOCK: tl.constexpr):
            offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            if BLOCK == 256:
                tl.store(out + offsets.to(tl.int64) + (1 << 42), 0.0)
            tl.store(out + offsets, tl.load(source + offsets, mask=offsets < count) * 2, mask=offsets < count)

        def double(x):
            out = torch.empty_like(x)
            scale[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel())
            return out
"""


def quick(**options):
    return TuneOptions(compilers=2, use_cache=False, **options)


def test_an_illegal_access_is_recorded_and_tuning_goes_on(tmp_path):
    loop = """
        x = torch.randn(1 << 24, device="cuda")
        for _ in range(3000):
            double(x)
    """
    path = capture(tmp_path, write_script(tmp_path, SCALE + loop)).path
    summary = tune(path, None, quick(space={"BLOCK": [256, 1024]}), Job())
    trials = {trial.config["BLOCK"]: trial for trial in Session.open(path).trials(1)}
    assert (trials[256].status, "illegal" in trials[256].message) == (TrialStatus.CRASH, True)
    assert [outcome.config["BLOCK"] for _, outcome in summary.kernels] == [1024]
    result = verify(path, None, VerifyOptions(pairs=2), Job())
    assert (result.applied, result.outputs) == (["scale"], "identical")


def test_running_out_of_memory_keeps_the_snapshot_and_eager_kernels_have_lines(tmp_path):
    script = write_script(
        tmp_path,
        """
        torch.cuda.set_per_process_memory_fraction((2 << 30) / torch.cuda.mem_get_info()[1])
        model, kept = torch.nn.Linear(4096, 4096).cuda(), []
        while True:
            kept.append(model(torch.ones(4096, 4096, device="cuda")))  # the leak
        """,
    )
    with pytest.raises(ScriptError):
        capture(tmp_path, script)
    run = Captured(tmp_path / "session.kwb").run
    assert "OutOfMemoryError" in run.info.error
    assert [event.requested_bytes for event in run.memory[0].out_of_memory] == [64 << 20]
    assert (run.kernels[0].category, run.kernels[0].source.line) == (Category.MATMUL, line_of(script, "the leak"))


def test_kernels_inside_cuda_graphs_are_joined_and_replayed(tmp_path):
    script = write_script(
        tmp_path,
        """
        model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Linear(256, 8)).cuda()
        compiled, optimizer = torch.compile(model, mode="reduce-overhead"), torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(100):
            compiled(torch.randn(64, 256, device="cuda")).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        """,
    )
    captured = capture(tmp_path, script)
    run = captured.run
    generated = [kernel for kernel in run.kernels if kernel.name.startswith("triton_")]
    assert ("cudaGraphLaunch" in run.timeline.names, unexpected(run.info.warnings)) == (True, [])
    assert {kernel.backward for kernel in generated} == {False, True}
    assert all(kernel.calls == 5 and kernel.bytes and kernel.replay for kernel in generated)
    for options in (BenchOptions(cache="graph", all_configs=True), BenchOptions(graphs=True, cache="cold")):
        assert {(result.status, result.message) for result in bench(captured.path, None, options, Job())} == {
            ("ok", "")
        }
    assert fetch_assembly(captured.path, None, run.kernels.index(generated[0]), Job()).binary.startswith(b"\x7fELF")


def test_every_kind_of_kernel_is_searched_within_its_limits(tmp_path):
    loop = """
        x, long, wide = (torch.randn(shape, device="cuda") for shape in ((2048, 2048), (1 << 22,), (2, 1 << 20)))

        @torch.compile
        def kinds(x, long):
            return x + x.t(), x.sum(0), long.cumsum(0), double(x), torch._foreach_mul([x, long], 3.0)

        cooperative = torch.compile(lambda wide: wide.sum(1), options={"triton.cooperative_reductions": True})
        for _ in range(40):
            kinds(x, long), cooperative(wide)
    """
    captured = capture(tmp_path, write_script(tmp_path, SCALE + loop))
    summary = tune(captured.path, None, quick(trials=4), Job())
    assert [
        (trial.config, trial.message)
        for trial in Session.open(captured.path).trials(1)
        if trial.status not in ("ok", "slow")
    ] == []
    tuned = [kernel for kernel, outcome in summary.kernels if outcome.verdict in (Verdict.FASTER, Verdict.NO_GAIN)]
    assert {Category.POINTWISE, Category.REDUCTION, Category.SPLIT_SCAN, Category.HAND_WRITTEN} <= {
        kernel.category for kernel in tuned
    }
    assert any("RSPLIT" in kernel.config for kernel in tuned)
    assert [
        "foreach" in outcome.reason for kernel, outcome in summary.kernels if kernel.category == Category.FOREACH
    ] == [True]


def test_a_matmul_template_competes_and_winners_apply_with_parallel_compile(tmp_path):
    script = write_script(
        tmp_path,
        """
        layer = torch.nn.Linear(250, 500).cuda().half()
        compiled, x = torch.compile(lambda x: layer(x).cumsum(1)), torch.randn(300, 250, device="cuda").half()
        for _ in range(300):
            with torch.no_grad():
                compiled(x)
        """,
    )
    captured = capture(tmp_path, script)
    tune(captured.path, None, quick(kernel_pattern=".", trials=2), Job())
    session, kernels = Session.open(captured.path), captured.run.kernels
    trials = [
        trial
        for trial in session.trials(1)
        if trial.status == "ok" and trial.config != (kernels[trial.kernel].config or {})
    ]
    assert any("BLOCK_K" in trial.config and trial.checked for trial in trials)
    for trial in trials:  # whether or not it won
        session.set_outcome(1, Outcome(trial.kernel, Verdict.FASTER, trial.config, 2.0, 1.0))
    result = verify(captured.path, None, VerifyOptions(pairs=2), Job())
    assert (len(result.applied), result.missed) == (len({trial.kernel for trial in trials}), [])
    assert result.outputs in ("identical", "within_noise"), result.outputs_detail
