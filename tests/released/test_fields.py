"""The end-to-end tests of `tune`, `optimize` and `doctor` check their JSON with `assert_released_fields`."""

import json

import pytest

from tests.released.documents import copy_session, csv_header, printed_json, report_commands, written, xlsx_headers
from tests.released.promises import assert_all_released_fields, assert_released_fields, released
from workbench.model.results import Benchmark, Counters, Verification
from workbench.store.session import Session

SHOWN = ("format_1", "format_2", "gpt2_train", "gpt2_layers")


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    return report_commands(tmp_path_factory.mktemp("released"))


def test_show(tmp_path):
    shown = [printed_json("show", copy_session(name, tmp_path)) for name in SHOWN]
    assert_all_released_fields("show", shown)
    assert [document["schema"] for document in shown] == [1] * len(SHOWN)


def test_json_exports(commands, tmp_path):
    exported = [json.loads(written(command, tmp_path / "out.json").read_text()) for command in commands["export"]]
    assert_all_released_fields("export", exported)
    for document in exported:
        assert_released_fields("show", document)


def test_trace_exports(commands, tmp_path):
    trace = written(commands["export"][-1], tmp_path / "out.trace.json")
    assert_all_released_fields("trace export", [json.loads(trace.read_text())])


def test_comparisons(commands, tmp_path):
    out = tmp_path / "out.json"
    printed = []
    for command in commands["compare"]:
        printed.append(printed_json(*command, "-o", out))
        assert json.loads(out.read_text()) == printed[-1]
    assert_all_released_fields("compare", printed)


@pytest.mark.parametrize("name", ["export", "compare"])
def test_csv_and_xlsx_columns(commands, name, tmp_path):
    columns, seen = released("columns")[name], set()
    for command in commands[name]:
        for table, header in xlsx_headers(written(command, tmp_path / "out.xlsx")).items():
            assert set(columns.get(table, ())) <= set(header), table
            if table not in seen:
                assert csv_header(written(command, tmp_path / "out.csv", "--table", table)) == header
                seen.add(table)
    assert columns.keys() <= seen
    assert set(columns["kernels"]) <= set(csv_header(written(commands[name][0], tmp_path / "out.csv")))


@pytest.mark.usefixtures("qapp")  # or a PDF would start a Qt application that cannot hold widgets
@pytest.mark.parametrize(("name", "endings"), released("export_formats").items())
def test_a_format_keeps_its_name_and_endings(commands, name, endings, tmp_path):
    command = commands["export"][1]
    start = written(command, tmp_path / "named", "--format", name).read_bytes()[:20]
    for ending in endings:
        # A zip's header has the time, and a PDF's second line may vary.
        length = 4 if name in ("xlsx", "pdf") else 20
        assert written(command, tmp_path / f"out{ending}").read_bytes()[:length] == start[:length]


@pytest.mark.parametrize(
    ("command", "service", "session", "kind"),
    [
        ("bench", "workbench.services.bench.bench", "gpt2_train", Benchmark),
        ("ncu", "workbench.services.ncu.collect_counters", "gpt2_train", Counters),
        ("verify", "workbench.services.verify.verify", "format_1", Verification),
    ],
)
def test_commands_that_measure(command, service, session, kind, tmp_path, monkeypatch):
    """Stored results stand in for the measurement, which is slow or needs a GPU."""
    path = copy_session(session, tmp_path)
    opened = Session.open(path)
    results = [result for run_id in opened.runs() for result in opened.results(run_id, kind.KIND, kind)]
    monkeypatch.setattr(service, lambda *_: results[0] if kind is Verification else results)
    assert_all_released_fields(command, [printed_json(command, path)])


CHECK = {"name": "torch", "status": "ok", "found": "2.14", "fix": None}


def test_the_check_lets_fields_be_added():
    assert_all_released_fields("doctor", [{"schema": 1, "new": [], "checks": [CHECK | {"new": 1}]}])


@pytest.mark.parametrize(
    ("checks", "complaint"),
    [
        ([{"label" if key == "name" else key: value for key, value in CHECK.items()}], "name .* now absent"),
        ([CHECK | {"found": 2.14}], "found .* now number"),
        ({"torch": CHECK}, "checks .* now object"),
        ([], "are gone"),
    ],
)
def test_the_check_refuses_other_changes(checks, complaint):
    with pytest.raises(AssertionError, match=complaint):
        assert_all_released_fields("doctor", [{"schema": 1, "checks": checks}])
