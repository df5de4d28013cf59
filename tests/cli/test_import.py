"""`workbench import`."""

import json
import os

from tests.importers.builders import simple_events, trace_text
from workbench.cli.app import run


def test_runs_go_to_standard_output_and_repairs_to_standard_error_and_to_show(tmp_path, capsys):
    trace, session = tmp_path / os.fsdecode(b"cut\x1b\xff.json"), tmp_path / "s.kwb"
    trace.write_bytes(trace_text(simple_events())[:-10])
    assert run(["import", str(trace), "-o", str(session)]) == 0
    printed = capsys.readouterr()
    assert printed.out == f"{session}:1  cut\\x1b?.json: kernel launches 4, kernel time 46.00 µs\n"
    assert "cut short" in printed.err
    assert run(["show", str(session), "--json"]) == 0
    (shown,) = json.loads(capsys.readouterr().out)["runs"]
    assert shown["kernel_time_us"] == 46
    assert "cut short" in shown["warnings"][0]


def test_a_file_of_another_kind_is_status_2(tmp_path, capsys):
    (tmp_path / "paper.json").write_bytes(b"%PDF-1.7")
    assert run(["import", str(tmp_path / "paper.json"), "-o", str(tmp_path / "s.kwb")]) == 2
    assert "seems to be a PDF document" in capsys.readouterr().err
    assert not (tmp_path / "s.kwb").exists()
