"""Jobs whose steps differ or run in threads, checked against the scripts' own clocks and counts."""

import re
from statistics import fmean

import pytest

from tests.capturing import capture, line_of, require_eager_lines, unexpected, write_script
from workbench import api
from workbench.analysis.step.breakdown import Breakdown
from workbench.analysis.step.kinds import only_kind
from workbench.analysis.step.phases import phases_ns
from workbench.model.memory import Role

pytestmark = pytest.mark.capture

# A sleep stands for each model's work, so that a busy machine changes little. Each call prints its own time.
MODEL = """
import itertools, time

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(50, 8), torch.nn.Linear(8, 50)

    def forward(self, tokens, seconds):
        time.sleep(seconds)
        return self.head(self.embed(tokens))  # model

model, last = Model(), time.perf_counter()

def tell(name):
    global last
    before, last = last, time.perf_counter()
    print(f"{name} {last - before}\\n", end="")  # in one write, since threads call this
"""


def profiled(folder, loop, **options):
    script = write_script(folder, MODEL + loop)
    captured = capture(folder, script, **options)
    return script, captured, {kind.name: kind for kind in captured.run.info.step_kinds}


def own_clock_ns(captured, name):
    """The median, since the script also timed the steps that were being recorded."""
    times = sorted(map(float, re.findall(rf"^{name} (\S+)$", captured.output, re.M)))
    return times[len(times) // 2] * 1e9


def test_generation_shows_prefill_and_decode_apart(tmp_path):
    loop = """
with torch.no_grad():
    while True:
        model(torch.ones(2, 100, dtype=torch.int64), 0.12)
        tell("prefill")
        cache = []
        for _ in range(12):
            cache.append(model(torch.ones(2, 1, dtype=torch.int64), 0.02).repeat(1, 99, 1))
            tell("decode")
"""
    _, captured, kinds = profiled(tmp_path, loop)
    run, prefill, decode = captured.run, kinds.pop("prefill"), kinds.pop("decode")
    assert (kinds, decode.count, run.info.step_doubt) == ({}, 12 * prefill.count, None)
    for kind, tokens in ((prefill, 200), (decode, 2)):
        assert kind.p50_ns == pytest.approx(own_clock_ns(captured, kind.name), rel=0.2)
        assert kind.p50_ns <= kind.p99_ns
        assert kind.tokens_per_s == pytest.approx(tokens / kind.step_time_ns * 1e9)
    assert run.info.step_time_ns == pytest.approx((prefill.step_time_ns + 12 * decode.step_time_ns) / 13)
    assert prefill.share == pytest.approx(prefill.step_time_ns / 13 / run.info.step_time_ns)
    assert [step.name for step in run.info.steps] == ["prefill #1", "decode #1", "decode #2", "decode #3"]
    for shown in (run, only_kind(run, "prefill"), only_kind(run, "decode")):  # nearly all of each is its sleep
        assert phases_ns(Breakdown(shown))["forward"] == pytest.approx(shown.info.step_time_ns, rel=0.2)
    summary = api.open_session(captured.path).run()
    assert [(kind.name, kind.count) for kind in summary.step_kinds] == [
        ("decode", decode.count),
        ("prefill", prefill.count),
    ]
    assert "memory_growth" not in [finding.kind for finding in summary.findings]
    [history] = run.memory
    assert history.allocations.size[history.roles == Role.PARAMETERS].sum() == 4 * (400 + 400 + 50)


@pytest.mark.slow
def test_varying_lengths_give_the_jobs_mean_and_not_that_of_its_first_steps(tmp_path):
    loop = """
import random
optimizer, lengths = torch.optim.SGD(model.parameters()), random.Random(0)
for step in itertools.count():
    length = 150 if step < 16 else lengths.randint(50, 150)
    model(torch.ones(4, length, dtype=torch.int64), length / 2000).sum().backward()
    optimizer.step()
    tell("step")
"""
    _, captured, kinds = profiled(tmp_path, loop)
    info = captured.run.info
    own = fmean(map(float, re.findall(r"^step (\S+)$", captured.output, re.M)[30:]))
    assert info.step_time_ns == pytest.approx(own * 1e9, rel=0.15)
    assert (list(kinds), info.step_doubt) == (["training"], None)
    assert kinds["training"].p99_ns > 1.2 * kinds["training"].p50_ns
    assert kinds["training"].samples_per_s == pytest.approx(4e9 / info.step_time_ns)


def test_an_evaluation_between_training_steps_is_a_kind_of_its_own(tmp_path):
    loop = """
optimizer, tokens = torch.optim.SGD(model.parameters()), torch.ones(4, 9, dtype=torch.int64)
while True:
    for _ in range(20):
        model.train()(tokens, 0.02).sum().backward()
        optimizer.step()
    with torch.no_grad():
        for _ in range(10):
            model.eval()(tokens, 0.01)
"""
    _, captured, kinds = profiled(tmp_path, loop)
    info, training, evaluation = captured.run.info, kinds["training"], kinds["evaluation"]
    assert (len(kinds), training.count, training.per_loop_step) == (2, 2 * evaluation.count, 1)
    assert info.step_time_ns == pytest.approx(training.step_time_ns + evaluation.step_time_ns / 2)
    assert [step.kind for step in info.steps] == ["evaluation"] * 3 + ["training"] * 3
    timeline = captured.run.timeline
    assert list(map(timeline.name_of, range(len(timeline)))).count("aten::embedding") == 6


def test_validating_a_moving_average_is_evaluation_but_a_teacher_is_part_of_training(tmp_path):
    loop = """
import copy
teacher, average = (copy.deepcopy(model).eval() for _ in range(2))
optimizer, tokens = torch.optim.SGD(model.parameters()), torch.ones(4, 9, dtype=torch.int64)
while True:
    for _ in range(10):
        with torch.no_grad():
            teacher(tokens, 0.005)
        model(tokens, 0.015).sum().backward()
        optimizer.step()
    with torch.no_grad():
        for _ in range(5):
            average(tokens, 0.01)
"""
    kinds = profiled(tmp_path, loop)[2]
    assert {name: kind.per_loop_step for name, kind in kinds.items()} == {"training": 1, "evaluation": 0.5}


@pytest.mark.parametrize("workers", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_a_model_in_worker_threads_has_steps_ops_and_lines(tmp_path, workers):
    require_eager_lines()
    loop = f"""
from concurrent.futures import ThreadPoolExecutor

def serve(tokens):
    with torch.no_grad():
        model(tokens, 0.03)
    tell("request")

with ThreadPoolExecutor({workers}) as pool:
    while True:
        list(pool.map(serve, [torch.ones(3, 7, dtype=torch.int64)] * 30))
"""
    script, captured, kinds = profiled(tmp_path, loop)
    run = captured.run
    assert (len(run.info.steps), list(kinds), run.info.step_time_source) == (5, ["inference"], "unprofiled")
    own = sorted(map(float, re.findall(r"^request (\S+)$", captured.output, re.M)))
    assert run.info.step_time_ns == pytest.approx(fmean(own[:-3]) * 1e9, rel=0.3)
    assert [warning.partition(":")[0] for warning in unexpected(run.info.warnings)] == ["Memory is unknown"]
    timeline = run.timeline
    assert abs(list(map(timeline.name_of, range(len(timeline)))).count("aten::embedding") - 5) < workers
    lines = {share.frame.line for owner in timeline.owners.table for share in owner.shares if share.frame}
    assert line_of(script, "model") in lines
