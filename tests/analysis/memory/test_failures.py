"""Situations from users' reports: failures with the wrong cause, and leaks that were none."""

import pickle

import pytest

from tests.capturing import Captured, capture, write_script
from tests.support import ROOT, replay
from workbench.analysis.findings import Kind, find
from workbench.analysis.memory.overview import MemoryOverview
from workbench.analysis.step.breakdown import Breakdown
from workbench.importers.snapshot.reader import read_snapshot
from workbench.model.errors import ScriptError
from workbench.model.job import Job
from workbench.store.session import Session

MIB = 1 << 20


def findings_for(folder, used_mib, **segment):
    """A request for 60 MiB fails, beside three segments of 100 MiB."""
    block = {"size": used_mib * MIB, "state": "active_allocated"}
    segments = [{"address": at << 30, "total_size": 100 * MIB, "blocks": [block], **segment} for at in (1, 2, 3)]
    trace = [{"action": "oom", "size": 60 * MIB, "device_free": 10 * MIB}]
    (folder / "s.pickle").write_bytes(pickle.dumps({"segments": segments, "device_traces": [trace]}))
    return find(Breakdown(read_snapshot(folder / "s.pickle", Job())))


@pytest.mark.parametrize(
    ("used_mib", "segment", "kind", "words"),
    [
        (100, {}, Kind.OUT_OF_MEMORY, "At least 50.00 MiB was missing"),
        (50, {}, Kind.FRAGMENTATION, "expandable_segments:True"),
        (50, {"is_expandable": True}, Kind.FRAGMENTATION, "already on"),
        (50, {"segment_pool_id": (1, 0)}, Kind.OUT_OF_MEMORY, "Private pools held 150.0 MiB"),
    ],
)
def test_each_failure_is_a_finding_with_its_own_cause(tmp_path, used_mib, segment, kind, words):
    [finding] = findings_for(tmp_path, used_mib, **segment)
    assert finding.kind == kind and words in finding.text
    assert ("expandable_segments" in finding.text) == ("expandable_segments" in words)


def test_one_training_step_with_large_gradients_is_no_leak():
    forward = [("alloc", layer, MIB, 0) for layer in range(20)]
    backward = [action for layer in range(20) for action in [("alloc", -1 - layer, 9 * MIB, 1), ("free", layer)]]
    assert MemoryOverview(replay(forward + backward), []).alerts == []


@pytest.mark.capture
def test_releases_in_another_thread_are_no_leak_but_a_real_one_is_found(tmp_path):
    script = write_script(
        tmp_path,
        """
        import queue, threading

        results, kept, model = queue.Queue(), [], torch.nn.Linear(4, 4)

        def consume():
            while True:
                results.get()
                results.task_done()

        threading.Thread(target=consume, daemon=True).start()
        for step in range(14):
            model(torch.ones(4))
            results.put(torch.ones(2_000_000 + 4096 * step))
            results.join()
            kept.append(torch.ones(500_000))
        """,
    )
    leaks = [each for each in find(Breakdown(capture(tmp_path, script).run)) if each.kind == Kind.MEMORY_GROWTH]
    assert [("kept" in each.place.frame.text, "more line" in each.text) for each in leaks] == [(True, False)]


@pytest.mark.capture
@pytest.mark.parametrize("passes", [1, 20])
def test_a_failure_in_the_first_forward_pass_is_no_leak_but_one_after_many_is(tmp_path, passes):
    script = write_script(
        tmp_path,
        f"""
        model, kept = torch.nn.Sequential(*(torch.nn.Tanh() for _ in range({40 // passes}))), []
        model.insert(0, torch.nn.Linear(8, 8))
        for _ in range({passes}):
            kept.append(model(torch.ones(1 << 16, 8)))
        raise MemoryError
        """,
    )
    with pytest.raises(ScriptError):
        capture(tmp_path, script, warmup=50)
    run = Captured(tmp_path / "session.kwb").run
    assert MemoryOverview(run.memory[0], []).alerts, "the history alone looks like a leak"
    assert (Kind.MEMORY_GROWTH in [each.kind for each in find(Breakdown(run))]) == (passes > 1)


def test_the_times_of_a_failed_first_step_give_no_findings():
    run = Session.open(ROOT / "tests/fixtures/sessions/gpt2_train.kwb").load_run(1)
    assert find(Breakdown(run))
    run.info.failed_in_first_step = True
    assert find(Breakdown(run)) == []


@pytest.mark.capture
def test_a_script_that_fills_its_memory_limit_is_still_recorded(tmp_path):
    script = write_script(
        tmp_path,
        """
        import ctypes, resource

        ctypes.CDLL(None).mallopt(-3, 1 << 20)  # M_MMAP_THRESHOLD: freed tensors then stop counting

        class Model(torch.nn.Module):
            def forward(self, x):
                while True:
                    x = x.tanh()
                    for _ in range(100):
                        x.view(-1)  # more for the profiler to save

        x = torch.ones(1 << 18, requires_grad=True)
        used = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmData"))
        resource.setrlimit(resource.RLIMIT_DATA, (1024 * used + 100_000_000,) * 2)
        Model()(x)
        """,
    )
    with pytest.raises(ScriptError, match="What was recorded until then"):
        capture(tmp_path, script)
    assert [each.kind for each in find(Breakdown(Captured(tmp_path / "session.kwb").run))] == [Kind.OUT_OF_MEMORY]
