"""Findings, counters and checks that need a real GPU."""

import shutil

import pytest

from tests.capturing import PYTHON, capture, line_of, unexpected, write_script
from workbench import api
from workbench.analysis.findings import find
from workbench.analysis.step.breakdown import Breakdown
from workbench.model.job import Job
from workbench.model.kernel import Category
from workbench.services.doctor import check_setup
from workbench.services.ncu import NcuOptions, collect_counters
from workbench.transport.interpreter import InterpreterChoice

pytestmark = pytest.mark.gpu


def findings_of(captured):
    return {finding.kind: finding for finding in find(Breakdown(captured.run))}


def test_the_doctor_finds_the_gpu():
    checks = {check.name: check for check in check_setup(InterpreterChoice(PYTHON), Job())}
    assert [checks[name].status for name in ("torch", "Triton", "Devices")] == ["ok"] * 3
    assert "GiB" in checks["Devices"].found


def test_a_slow_loader_is_found(tmp_path):
    script = write_script(
        tmp_path,
        """
        import time

        class Slow(torch.utils.data.Dataset):
            def __len__(self):
                return 4000

            def __getitem__(self, index):
                time.sleep(0.005)
                return torch.ones(256)

        model = torch.nn.Linear(256, 256).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for batch in torch.utils.data.DataLoader(Slow(), batch_size=8):
            model(batch.cuda()).mean().backward()
            optimizer.step()
        """,
    )
    assert "num_workers" in findings_of(capture(tmp_path, script))["data_loading"].action


def test_a_wait_for_the_device_leads_to_its_line(tmp_path):
    script = write_script(
        tmp_path,
        """
        import time

        model, x = torch.nn.Linear(8192, 8192).cuda(), torch.randn(4096, 8192, device="cuda")
        for _ in range(300):
            with torch.no_grad():
                total = model(x).sum()
            total.item()  # the wait
            time.sleep(0.01)
        """,
    )
    assert findings_of(capture(tmp_path, script))["host_sync"].place.frame.line == line_of(script, "the wait")


@pytest.mark.skipif(not shutil.which("ncu"), reason="there is no ncu")
def test_counters_agree_with_the_count_of_bytes(tmp_path):
    script = write_script(
        tmp_path,
        """
        compiled, x = torch.compile(lambda x: x.sin() + 1), torch.randn(1 << 27, device="cuda")
        for _ in range(300):
            compiled(x)
        """,
    )
    [counters] = collect_counters(capture(tmp_path, script).path, None, NcuOptions(), Job())
    assert counters.estimated_bytes == 1 << 30
    assert counters.dram_bytes == pytest.approx(1 << 30, rel=0.1)


def test_a_callable_is_profiled_with_its_tensors_on_the_gpu():
    import torch

    x = torch.randn(1 << 22, device="cuda")
    run = api.profile(torch.compile(lambda x: x.cos() * 2), x, steps=3)
    [kernel] = run.kernels
    assert (kernel.name.startswith("triton_poi"), kernel.calls, kernel.bytes) == (True, 3, 32 << 20)
    assert run.peak_bytes >= 32 << 20


def test_a_job_under_torchrun_with_nccl_is_captured(tmp_path):
    script = write_script(
        tmp_path,
        """
        torch.distributed.init_process_group("nccl")
        model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.GELU(), torch.nn.Linear(512, 8)).cuda()
        compiled = torch.compile(torch.nn.parallel.DistributedDataParallel(model))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(300):
            compiled(torch.randn(64, 512, device="cuda")).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        """,
    )
    run = capture(
        tmp_path, "-m", "torch.distributed.run", "--rdzv-backend=static", "--master-addr=127.0.0.1", script
    ).run
    assert (len(run.info.steps), unexpected(run.info.warnings)) == (5, [])
    assert {Category.MATMUL, Category.POINTWISE} <= {kernel.category for kernel in run.kernels}


def test_autograds_thread_is_left_without_a_tracer(tmp_path):
    script = write_script(
        tmp_path,
        """
        import sys
        model, x = torch.nn.Linear(96, 40).cuda(), torch.randn(8, 96, device="cuda")
        compiled, optimizer, tracers = torch.compile(lambda x: model(x).tanh()), torch.optim.SGD(model.parameters()), []
        model.bias.register_hook(lambda _: tracers.append(sys.gettrace()))
        while True:
            compiled(x).sum().backward()
            assert tracers.pop() is None
            optimizer.step()
        """,
    )
    assert capture(tmp_path, script).run.info.step_time_source == "unprofiled"


def test_forked_workers_a_compiled_hook_and_a_graph_for_evaluation_survive_the_capture(tmp_path):
    script = write_script(
        tmp_path,
        """
        model, x = torch.nn.Linear(96, 40).cuda(), torch.randn(8, 96, device="cuda")
        optimizer, clip = torch.optim.SGD(model.parameters()), torch.compile(lambda each: each.clamp(-1, 1))
        for weight in model.parameters():
            weight.register_hook(clip)
        for epoch in range(4):
            for batch in torch.utils.data.DataLoader(torch.randn(200, 96), 8, num_workers=1, pin_memory=True):
                model.train()(batch.cuda()).sum().backward()
                optimizer.step()
            with torch.no_grad():
                expected, graph = model.eval()(x), torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    found = model(x)
            graph.replay()
            torch.testing.assert_close(found, expected)
        """,
    )
    info = capture(tmp_path, script, keep_running=True).run.info
    assert (info.step_marker, info.step_time_source, info.error) == ("steps of SGD", "unprofiled", None)
    assert not any("thread" in warning or "failed" in warning for warning in info.warnings)
