import os
import subprocess
import sys

import pytest

from tests.support import ROOT, run_workbench

START = """
import pathlib, subprocess, sys
from workbench.agent.bytecode import keep_bytecode

keep_bytecode(pathlib.Path(sys.argv[1]))
subprocess.run([sys.executable, "-c", "import torch; print(torch.VERSION)"], check=True)
"""


@pytest.fixture
def package(tmp_path):
    path = tmp_path / "packages" / "torch" / "__init__.py"
    path.parent.mkdir(parents=True)
    path.write_text("VERSION = 1")
    return path


def start(folder, may_write=False):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    variables = {"PYTHONPATH": f"{folder / 'packages'}:{ROOT}", "PYTHONDONTWRITEBYTECODE": "" if may_write else "1"}
    command = [sys.executable, "-c", START, folder / "cache"]
    return subprocess.run(command, env=inherited | variables, capture_output=True, text=True, check=True).stdout.strip()


def kept(folder):
    return [path.relative_to(folder).parts[0] for path in folder.rglob("*.pyc") if "torch" in path.parts]


def test_bytecode_that_python_may_not_write_goes_to_the_cache(tmp_path, package):
    start(tmp_path)
    assert kept(tmp_path) == ["cache"]


def test_an_interpreter_that_writes_or_has_bytecode_is_left_alone(tmp_path, package):
    start(tmp_path, may_write=True)
    start(tmp_path)
    assert kept(tmp_path) == ["packages"]


def test_a_new_install_with_the_same_dates_is_not_run_from_old_bytecode(tmp_path, package):
    before = package.stat()
    assert start(tmp_path) == "1"
    package.write_text("VERSION = 2")
    os.utime(package, ns=(before.st_atime_ns, before.st_mtime_ns))
    (tmp_path / "packages" / "torch-2.dist-info").mkdir()
    assert (start(tmp_path), kept(tmp_path)) == ("2", ["cache"])


def test_a_cache_that_cannot_be_made_changes_nothing(tmp_path, package):
    (tmp_path / "cache").touch()
    assert (start(tmp_path), kept(tmp_path)) == ("1", [])


def test_the_agent_keeps_it(tmp_path, package):
    variables = {"PYTHONPATH": str(tmp_path / "packages"), "PYTHONDONTWRITEBYTECODE": "1"}
    run_workbench("doctor", env=variables | {"XDG_CACHE_HOME": str(tmp_path / "cache")})
    assert kept(tmp_path) == ["cache"]
