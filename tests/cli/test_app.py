import json
import os
import pty
import signal
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from tests.support import make_run, run_workbench
from workbench import __version__
from workbench.cli.app import run
from workbench.cli.console import console_job
from workbench.cli.verbatim import VerbatimCommand
from workbench.model.job import Notice, Output
from workbench.store.session import Session

NO_DISPLAY = {"DISPLAY": None, "WAYLAND_DISPLAY": None, "QT_QPA_PLATFORM": None}


def test_version(capsys):
    assert run(["--version"]) == 0
    assert capsys.readouterr().out == f"kernel-workbench {__version__}\n"


@pytest.mark.parametrize("arguments", [["shwo"], ["show"], ["show", "--nonsense", "x"], ["missing.kwb"]])
def test_bad_usage_exits_with_2(arguments, capsys):
    assert run(arguments) == 2
    assert "Error" in capsys.readouterr().err


def test_with_no_display_the_window_says_what_to_do_instead():
    done = run_workbench(env=NO_DISPLAY)
    assert (done.returncode, len(done.stderr.splitlines())) == (3, 1)
    assert "workbench show" in done.stderr


@pytest.mark.parametrize("command", [["show"], ["export", "-o", "report.html"]])
def test_commands_import_neither_qt_nor_torch_nor_alembic(tmp_path, command):
    Session.open_or_create(tmp_path / "s.kwb").add_run(make_run())
    done = run_workbench(*command, "s.kwb", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert imported & {"PySide6", "pyqtgraph", "torch", "triton", "alembic", "sqlalchemy"} == {"sqlalchemy"}


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_that_cannot_be_written_is_not_a_failed_gate(unbuffered):
    def run_into(file):
        command, env = [sys.executable, "-m", "workbench", "--version"], {**os.environ, "PYTHONUNBUFFERED": unbuffered}
        done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, env=env, check=False)
        return done.returncode, len(done.stderr.splitlines())

    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed_pipe, open("/dev/full", "w") as full_disk:
        assert (run_into(closed_pipe), run_into(full_disk)) == ((141, 0), (3, 1))


@pytest.mark.parametrize(
    "theirs",
    [["train.py", "-o", "x", "--help", "--", "y"], ["--", "torchrun", "--", "-o"], ["-m", "pkg", "--quiet"], []],
)
def test_a_scripts_arguments_pass_through_untouched(theirs):
    app = typer.Typer()

    @app.command(cls=VerbatimCommand)
    def profile(context: typer.Context, out: str = typer.Option("", "-o"), quiet: bool = False):
        print(json.dumps([out, quiet, context.args]))

    assert json.loads(CliRunner().invoke(app, ["--quiet", "-o", "s.kwb", *theirs]).output) == ["s.kwb", True, theirs]


def test_the_scripts_output_keeps_its_stream_and_notices_stay_text(capsys):
    with console_job() as job:
        job.emit(Output("[red]loss\n", False))
        job.emit(Output("50%", True))
        job.emit(Notice("\x1b[2Jname"))
    assert capsys.readouterr() == ("[red]loss\n", "50%\n\\x1b[2Jname\n")


def test_a_terminal_gets_a_bar_and_ctrl_c_exits_with_130():
    code = """
import time
from workbench.cli import app, console, main

@app.app.command("wait")
def wait():
    with console.console_job() as job:
        job.progress("Starting")
        while True:
            job.progress("Reading [bold]", 0.5)
            time.sleep(0.01)
main()
"""
    reader, terminal = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-c", code, "wait"], stderr=terminal, env={**os.environ, "TERM": "xterm"}
    )
    os.close(terminal)
    seen = b""
    while b"50%" not in seen:
        seen += os.read(reader, 4096)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert b"Reading [bold]" in seen
    os.close(reader)
