import json

import pytest

from tests.support import make_run
from workbench.cli.app import run
from workbench.model.run import Run, RunInfo
from workbench.model.tuning import Outcome, Trial, TrialStatus, Verdict
from workbench.store.session import Session


@pytest.fixture
def path(tmp_path):
    session = Session.open_or_create(tmp_path / "s.kwb")
    session.add_runs([make_run(), Run(RunInfo("caf\udce9\x1b[2J", "snapshot", warnings=["Nothing was recorded."]))])
    session.add_trial(1, Trial(0, {"XBLOCK": 512}, TrialStatus.OK, 1500.0))
    session.set_outcome(1, Outcome(0, Verdict.FASTER, {"XBLOCK": 512}, 2000.0, 1500.0))
    return session.path


@pytest.fixture
def shown(capsys):
    def runs(target):
        assert run(["show", str(target), "--json"]) == 0
        document = json.loads(capsys.readouterr().out)
        assert document["schema"] == 1
        return document["runs"]

    return runs


def has(actual, **expected):
    return {key: actual[key] for key in expected} == expected


def test_json_has_the_published_fields(path, shown):
    first, _ = shown(path)
    assert has(first, id=1, name="train.py", device="Test GPU", steps=1, step_time_us=6.0, step_time_source="profiled")
    assert has(first, kernel_launches=3, kernel_time_us=5.0, device_busy_us=5.0, findings=[], warnings=[])
    assert first["memory"] == [{"device": 0, "peak_requested_bytes": 3500, "reserved_bytes": 5120}]
    assert has(first["kernels"][0], name="triton_poi_fused_add_0", category="pointwise", calls=2, total_us=4.0)
    assert has(first["kernels"][0], bytes=1_000_000, gb_per_s=500.0, source="model.py:41")
    assert has(first["tuning"][0], verdict="faster", before_us=2.0, after_us=1.5, config={"XBLOCK": 512}, trials=1)


def test_what_is_unknown_is_null(path, shown):
    assert has(shown(path)[0]["kernels"][1], bytes=None, gb_per_s=None, source=None)
    (second,) = shown(f"{path}:2")
    assert has(second, device=None, steps=None, step_time_us=None, kernel_launches=None, device_busy_us=None)


def test_text(path, capsys):
    assert run(["show", str(path), "--top", "1"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    for part in (
        "triton_poi_fused_add_0 pointwise 2 4.00 µs 80.0% 500 GB/s – model.py:41 and 1 more, with 1.00 µs",
        "1.33× faster XBLOCK=512 Estimated saving: 1.00 µs a step",
        "3.42 KiB at the peak",
        r"Run 2: caf\udce9\x1b[2J Warning: Nothing was recorded.",
    ):
        assert part in text


def test_a_trace_is_shown_directly_and_leaves_no_file(tmp_path, shown):
    event = {"ph": "X", "cat": "kernel", "name": "add", "pid": 0, "tid": 7, "ts": 1, "dur": 2.5, "args": {"stream": 7}}
    (trace := tmp_path / "odd:1").write_text(json.dumps({"traceEvents": [event]}))
    assert shown(trace) == shown(f"{trace}:1")
    assert has(shown(trace)[0], id=1, kernel_launches=1, kernel_time_us=2.5)
    assert run(["show", f"{trace}:2"]) == 2
    assert list(tmp_path.iterdir()) == [trace]


def test_failures_are_one_message(path, capsys):
    assert run(["show", f"{path}:7"]) == 2
    assert capsys.readouterr() == ("", f"Error: {path} has no run 7. Its runs are 1, 2.\n")
    path.write_bytes(path.read_bytes()[:9000])
    assert run(["show", str(path)]) == 2
    assert "is damaged" in capsys.readouterr().err
