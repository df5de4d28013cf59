"""Sessions that earlier releases saved. Each is read twice: as docs/session-format.md says, and by today's code."""

import json
import shutil
import sqlite3
from contextlib import closing

import msgspec
import numpy as np
import pytest
import zstandard

from tests.support import ROOT, run_workbench
from workbench.model import results
from workbench.model.changes import settings_of
from workbench.model.loop import Loop
from workbench.store import schema
from workbench.store.session import Session

KEPT = ROOT / "tests" / "fixtures" / "sessions"
RESULTS = {kind.KIND: kind for kind in vars(results).values() if hasattr(kind, "KIND")}
ORIGINS = {
    "format_1": ["captured", "captured", "trace", "snapshot", "counters", "captured"],
    "format_2": ["captured"] * 6,
}
KINDS_OF_RESULT = {"format_1": 6, "format_2": 3}
COLUMN_VALUES = {"format_1": 8013, "format_2": 117092}


@pytest.fixture
def session(tmp_path):
    return Session.open(shutil.copy(KEPT / "format_1.kwb", tmp_path))


@pytest.fixture(params=range(1, schema.FORMAT_VERSION + 1))
def kept(request, tmp_path):
    return Session.open(shutil.copy(KEPT / f"format_{request.param}.kwb", tmp_path))


def stored(path, query, *values):
    with closing(sqlite3.connect(f"{(KEPT / path.name).as_uri()}?immutable=1", uri=True)) as connection:
        return connection.execute(query, values).fetchall()


def documents(path, query, *values):
    return [json.loads(zstandard.decompress(data)) for (data,) in stored(path, query, *values)]


def assert_holds(loaded, saved):
    """Today's records may have more fields, but none fewer."""
    if isinstance(loaded, msgspec.Struct):
        for name, value in (
            saved.items() if isinstance(saved, dict) else zip(loaded.__struct_fields__, saved, strict=False)
        ):
            assert_holds(getattr(loaded, name), value)
    elif isinstance(saved, list):
        for pair in zip(loaded, saved, strict=True):
            assert_holds(*pair)
    else:
        assert msgspec.to_builtins(loaded, str_keys=True) == saved


def test_each_format_has_a_kept_session():
    assert sorted(path.name for path in KEPT.glob("format_*")) == [
        f"format_{version + 1}.kwb" for version in range(schema.FORMAT_VERSION)
    ]


def test_the_kept_sessions_hold_every_kind_of_record():
    kinds = {kind for path in KEPT.glob("format_*") for (kind,) in stored(path, "SELECT kind FROM results")}
    assert kinds == RESULTS.keys()
    assert stored(KEPT / "format_1.kwb", "SELECT key FROM tensors")


def test_every_record_comes_back(kept):
    assert [info.origin for info in kept.runs().values()] == ORIGINS[kept.path.stem]
    assert_holds(list(kept.runs().values()), documents(kept.path, "SELECT data FROM runs ORDER BY id"))
    kinds = [kind for (kind,) in stored(kept.path, "SELECT DISTINCT kind FROM results")]
    assert len(kinds) == KINDS_OF_RESULT[kept.path.stem]
    for run in kept.runs():
        for table in ("kernels", "trials", "outcomes"):
            saved = documents(kept.path, f"SELECT data FROM {table} WHERE run_id = ? ORDER BY rowid", run)
            assert_holds(getattr(kept, table)(run), saved)
        for kind in kinds:
            saved = documents(
                kept.path, "SELECT data FROM results WHERE run_id = ? AND kind = ? ORDER BY id", run, kind
            )
            assert_holds(kept.results(run, kind, RESULTS[kind]), saved)
    tensors = stored(kept.path, "SELECT key, data FROM tensors")
    assert all(kept.tensor(key) == data for key, data in tensors)


def test_every_column_comes_back(kept):
    compared = 0
    for run_id in kept.runs():
        run = kept.load_run(run_id)
        [layout] = documents(kept.path, "SELECT data FROM blobs WHERE run_id = ? AND name = 'layout'", run_id)
        for name, column in layout["columns"].items():
            loaded = {"events": run.timeline, "memory": run.memory, "counters": run.timeline and run.timeline.counters}
            loaded["owners"] = run.timeline and run.timeline.owners
            for part in name.split("/"):
                is_index = isinstance(loaded, dict | list)
                loaded = loaded[int(part) if part.isdigit() else part] if is_index else getattr(loaded, part)
            dtype = np.dtype(column["dtype"])
            chunks = stored(kept.path, "SELECT data FROM blobs WHERE run_id = ? AND name = ?", run_id, name)
            planes = np.frombuffer(b"".join(zstandard.decompress(data) for (data,) in chunks), np.uint8)
            values = planes.reshape(dtype.itemsize, -1).T.copy().view(dtype).ravel()
            np.testing.assert_array_equal(loaded, values.cumsum(dtype=dtype) if column["delta"] else values)
            compared += len(values)
        if run.timeline is not None:
            assert run.timeline.names == layout["timeline"]["names"]
            assert any([run.timeline.args_of(event) for event in range(len(run.timeline))])  # noqa: C419
    assert compared == COLUMN_VALUES[kept.path.stem]


def test_it_can_be_shown_and_exported(session, tmp_path):
    shown = json.loads(run_workbench("show", session.path, "--json").stdout)["runs"]
    assert (shown[0]["step_time_us"], shown[1]["verification"]["speedup"]) == pytest.approx((960.6, 1.996), abs=0.05)
    assert run_workbench("export", f"{session.path}:2", "-o", tmp_path / "tuned.py").returncode == 0
    assert "use_decompose_tanh" in (tmp_path / "tuned.py").read_text()


def test_an_older_format_is_left_as_it_is_until_it_is_written_to(session):
    session.load_run(1)
    assert session.path.read_bytes() == (KEPT / "format_1.kwb").read_bytes()
    before = session.runs()
    session.update_info(1, before[1])
    with closing(sqlite3.connect(session.path)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (schema.FORMAT_VERSION,)
    assert Session.open(session.path).runs() == before


def test_format_1_names_its_loop_and_its_changes_in_other_fields(session):
    info = session.info(2)
    assert (info.loop, info.steps_loop.label) == (None, info.step_marker)
    assert settings_of(info.all_changes) == info.applied != {}


def test_format_2_keeps_changes_and_unproven_results(tmp_path):
    session = Session.open(shutil.copy(KEPT / "format_2.kwb", tmp_path))
    [search] = session.results(1, results.Optimization.KIND, results.Optimization)
    assert [trial.status for trial in search.trials] == ["baseline", "baseline", "wrong", "faster"]
    assert [change.name for change in session.info(search.run).changes] == ["combo_kernels=true"]
    assert session.info(1).loop == Loop("optimizer", "AdamW")
    assert session.results(3, results.Optimization.KIND, results.Optimization)[0].trials[2].status == "unproven"


def test_format_2_keeps_a_memory_goal_and_a_jobs_history(tmp_path):
    session = Session.open(shutil.copy(KEPT / "format_2.kwb", tmp_path))
    [job] = session.job_histories()
    assert_holds([job], documents(session.path, "SELECT data FROM jobs"))
    assert session.info(6).trigger.job == job.key
    assert run_workbench("export", f"{session.path}:5", "-o", tmp_path / "tuned.py").returncode == 0
    assert "CheckpointBlocks(" in (tmp_path / "tuned.py").read_text()
