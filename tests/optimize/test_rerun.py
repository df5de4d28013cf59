"""Real reruns. A search starts dozens, so none may compile more than it must, or crash now and then."""

import pytest

from tests.capturing import SCRIPTS, capture, write_script
from workbench.model.changes import Change
from workbench.model.job import Job
from workbench.optimize.rerun import Conditions
from workbench.services.replay import CapturedRun
from workbench.services.verify import rerunner_for
from workbench.store.session import Session
from workbench.transport.interpreter import InterpreterChoice
from workbench.transport.messages.script import Measure
from workbench.transport.stdin import ReplayedInput

SCRIPT = """
    import os
    from torch._dynamo.utils import counters

    class Layer(torch.nn.Linear):
        def __call__(self, x):  # as in transformers; Dynamo then guards on Module.__call__
            return torch.nn.functional.dropout(super().__call__(x))

    model = torch.nn.Sequential(Layer(8, 8), Layer(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(50):
        model(torch.rand(4, 8)).sum().backward()
        optimizer.step()
        assert counters["stats"]["unique_graphs"] <= 1, "it compiled again"
        assert counters["aot_autograd"]["autograd_cache_hit"] or not os.path.exists("warm"), "it missed the cache"
"""


def rerunner_of(captured):
    run = CapturedRun.load(Session.open(captured.path), None, trust=True)
    return rerunner_for(run, InterpreterChoice(), Job(), real_writes=False, stdin=ReplayedInput(None))


@pytest.mark.slow
def test_ranks_survive_being_weighed_right_after_a_collective(tmp_path, monkeypatch):
    checked_malloc = {"LD_PRELOAD": "libc_malloc_debug.so.0", "MALLOC_CHECK_": "3", "MALLOC_PERTURB_": "165"}
    for name, value in checked_malloc.items():  # so that a use of freed memory crashes
        monkeypatch.setenv(name, value)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    rerunner = rerunner_of(capture(tmp_path, *launcher, SCRIPTS.parent / "frameworks" / "train.py", "ddp"))
    changes = [  # these leave little time between the collective and the end of the step
        Change("workers", "loader_workers", {"workers": 4, "datasets": ["Samples"]}),
        Change("fused", "fused_optimizer", {}),
        Change("views", "ddp_buckets", {"as_views": True}),
    ]
    with rerunner.start(changes, Conditions(), "Rerun") as rerun:
        for _ in range(40):
            rerun.measure(Measure(lead_in=1, samples=1, steps_per_sample=1, weighs=True))
            assert rerun.live_bytes


@pytest.mark.slow
@pytest.mark.capture
@pytest.mark.parametrize("equal_random", [False, True])
def test_a_rerun_compiles_once_and_the_next_finds_it_in_the_cache(tmp_path, equal_random):
    rerunner = rerunner_of(capture(tmp_path, write_script(tmp_path, SCRIPT)))
    compiling, fusing = (Change(kind, kind, {}) for kind in ("compile_model", "fused_optimizer"))
    for changes in ([compiling], [fusing, compiling]):
        with rerunner.start(changes, Conditions(equal_random=equal_random), "Rerun") as rerun:
            assert "compile_model" in rerun.check().applied
            assert None not in rerun.measure(Measure(lead_in=0, samples=3, steps_per_sample=1))
        (tmp_path / "warm").touch()
