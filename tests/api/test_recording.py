"""Blocks recorded in a stand-in for a notebook."""

import os
import sys
from types import SimpleNamespace

import pytest

from tests.api.test_calls import run_cell
from workbench import api
from workbench.agent.hooks.line_map import _current_frames
from workbench.agent.hooks.lines import describe_frame
from workbench.model.job import Job
from workbench.model.source import Frame
from workbench.services.bench import BenchOptions, bench

STATE = """
import gc, linecache, os, signal, sys, torch._dynamo, warnings
torch.set_num_threads(1)

def state():
    "Whatever a hook could have replaced, and whatever still leads to the agent."
    gc.collect()
    modules = [each for name, each in list(sys.modules.items()) if name.startswith(("torch", "gc")) and each]
    owners = [*modules, *(value for each in modules for value in list(vars(each).values()) if type(value) is type)]
    values = [getattr(value, "__func__", value) if type(value) is classmethod else value
              for owner in owners for value in list(vars(owner).values())]
    return {
        "hooks": [value.__qualname__ for value in values
                  if type(value) is type(state) and "workbench/agent" in value.__code__.co_filename],
        "alive": sorted(type(each).__name__ for each in gc.get_objects()
                        if type(each).__name__ in ("Recorder", "StepFinder", "CallLog")),
        "environment": dict(os.environ),
        "signals": [str(signal.getsignal(number)) for number in signal.valid_signals()],
        "python": str([sys.gettrace(), sys.excepthook, sys.getswitchinterval(), gc.callbacks, sys.meta_path]),
        "profiling": torch.autograd._profiler_enabled(),
    }

def text_at(source):
    file, line = source.rsplit(":", 1)
    return linecache.getline(file, int(line)).strip()
"""


def test_eager_blocks_are_recorded_again_and_again_and_change_nothing(tmp_path):
    results, whole, failed, refusals, states = run_cell(
        tmp_path,
        STATE
        + """
def train(steps):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Dropout(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    yield model
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(32, 64)).square().mean().backward()
        optimizer.step()
    yield model[0].weight.sum().item()

_, plain = train(40)
before, training = state(), train(40)
model = next(training)
with api.record("s.kwb", steps=3, name="<b>&") as recording:
    recorded = next(training)
print(json.dumps([plain, recorded, recording._repr_html_() == recording.run._repr_html_()]))

x = torch.ones(8, 64)
with api.record() as recording:
    model(x)
    signals = state()["signals"]
calls = {op.name: op.calls for op in recording.run.ops}
print(json.dumps([recording.run.steps, calls["aten::addmm"], "Call the model in a loop" in recording.run.html]))

try:
    with api.record() as recording:
        for _ in range(8):
            model(x)
        raise KeyError("mine")
except KeyError:
    print(json.dumps([recording.run.steps, recording.run.summary["error"]]))

with warnings.catch_warnings(record=True) as warned:
    with api.record() as empty:
        pass
    with torch.profiler.profile() as own, api.record() as inner:
        model(x)
print(json.dumps([[str(each.message) for each in warned if each.filename == "<ipython-input-1>"], len(own.events())]))
print(json.dumps([before, state(), signals]))
""",
    )
    assert results == [results[1], results[0], True]
    run = api.open_session(tmp_path / "s.kwb").run()
    assert (run.steps, run.step_time_source) == (3, "unprofiled")
    assert {op.name: op.calls for op in run.ops}["aten::addmm"] == 2 * 3
    assert all(run.phases_us[phase] > 0 for phase in ("forward", "backward", "optimizer"))
    assert {module.path for module in run.modules if module.forward_us and module.backward_us} >= {"0", "2"}
    assert run.peak_bytes > 2 * 64 * 64 * 4
    assert "&lt;b&gt;&amp;" in run.html and "<b>" not in run.html and "aten::" in run.html
    assert not [warning for warning in run.warnings if "failed" in warning]
    assert whole == [None, 2, True]
    assert failed[0] == 5 and "KeyError: 'mine'" in failed[1]
    (no_work, no_profiler), own_events = refusals
    assert "ran no torch operation" in no_work and "Another recording or profiler" in no_profiler and own_events
    before, after, signals = states
    assert (after, signals) == (before, before["signals"])


@pytest.mark.slow
def test_compiled_models_are_followed_and_neither_recompiled_nor_cached_differently(tmp_path):
    cell = """
class Layer(torch.nn.Linear):
    def __call__(self, x):  # as in transformers; Dynamo then guards on Module.__call__
        return super().__call__(x)

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = Layer(64, 64)

    def forward(self, x):
        x = x.sin()
        x = self.layer(x)
        return x.cos()

def record(model):
    with api.record("s.kwb", steps=3) as recording:
        for _ in range(20):
            model(x)
    return {kernel.name: [kernel.calls, text_at(kernel.source)] for kernel in recording.run.kernels}

def cached():
    return sorted(name for _, _, names in os.walk("cache") for name in names if not name.endswith(".lock"))

torch.set_grad_enabled(False)
x, model = torch.ones(8, 64), torch.compile(Net())
expected = model(x)
before, files = state(), cached()
with torch.compiler.set_stance("fail_on_recompile"):
    print(json.dumps([record(model), record(model)]))
print(json.dumps([before, state(), torch.equal(model(x), expected)]))

torch.compiler.reset()
model = torch.compile(Net())
print(json.dumps(record(model)))
with torch.compiler.set_stance("fail_on_recompile"):
    model(x)
print(json.dumps([files, cached(), state()["hooks"]]))
"""
    twice, (before, after, is_equal), inside, (files, files_after, hooks) = run_cell(
        tmp_path, STATE + cell, TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "cache"), TORCHINDUCTOR_COMPILE_THREADS="1"
    )
    assert twice == [inside, inside]
    lines = {word: found for name, found in inside.items() for word in ("sin", "addmm", "cos") if word in name}
    assert lines == {
        "sin": [3, "x = x.sin()"],
        "addmm": [3, "return super().__call__(x)"],
        "cos": [3, "return x.cos()"],
    }
    assert (after, is_equal, files_after, hooks) == (before, True, files, [])
    for run in api.open_session(tmp_path / "s.kwb").runs:
        net, layer = run.modules
        assert net.forward_us > 0 and (layer.forward_us, layer.activation_bytes) == (None, None)
        assert "Linear" not in run.html
    assert {result.status for result in bench(tmp_path / "s.kwb", None, BenchOptions(), Job())} == {"ok"}


def test_a_line_in_a_cell_is_named_as_ipython_names_it(monkeypatch):
    compiler = SimpleNamespace(format_code_name={"/tmp/ipykernel_1/817.py": ("Cell", "In[3]")}.get)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(compile=compiler)))
    frames = [Frame(**describe_frame(file, 10, "f")) for file in ("/tmp/ipykernel_1/817.py", "/home/model.py")]
    assert [(frame.label, frame.is_users) for frame in frames] == [("In[3]:10", True), ("model.py:10", True)]


def test_lines_cached_by_an_earlier_jupyter_kernel_are_found_unless_they_changed(tmp_path):
    cell = tmp_path / f"ipykernel_{os.getpid()}" / "817.py"
    cell.parent.mkdir()
    cell.write_text("x.sin()\n")
    trace = f'File "{tmp_path}/ipykernel_0/817.py", line 1, in f\n    x.sin()'
    assert _current_frames(trace) == [(str(cell), "1", "f")]
    assert _current_frames(trace.replace("x.sin", "x.cos")) == []


def test_bad_arguments_are_refused_before_the_block():
    with pytest.raises(api.InputError, match="at least 1"):
        api.record(steps=0)
    with pytest.raises(api.InputError, match="once the `with` block has ended"):
        _ = api.record().run
