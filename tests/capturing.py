"""Profiles real scripts, in the interpreter that WORKBENCH_TEST_PYTHON names or else in this one."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pytest

from workbench.model.job import Job, Notice, Output
from workbench.model.run import Command, Device, RunInfo
from workbench.reports.codegen.tuned_script import render_changes
from workbench.services.profile import ProfileOptions, profile
from workbench.store.session import Session

PYTHON = os.environ.get("WORKBENCH_TEST_PYTHON") or sys.executable
SCRIPTS = Path(__file__).parent / "fixtures" / "scripts"
# Collecting garbage among torch's own objects would be a quarter of a small script's time.
QUICK_IMPORT = "import gc; gc.disable(); import torch; gc.freeze(); gc.enable()"


@dataclass
class Captured:
    path: Path
    events: list = field(default_factory=list)

    @property
    def runs(self):
        session = Session.open(self.path)
        return [session.load_run(run_id) for run_id in session.runs()]

    @property
    def run(self):
        return self.runs[-1]

    @property
    def output(self):
        return "".join(event.text for event in self.events if isinstance(event, Output))

    @property
    def notices(self):
        return [event.text for event in self.events if isinstance(event, Notice)]

    def copy_to(self, folder):
        return Path(shutil.copy(self.path, folder))


def capture(folder, *argv, is_launcher=False, **options):
    captured = Captured(folder / "session.kwb")
    command = Command(tuple(map(str, argv)), str(folder), PYTHON, is_launcher)
    profile(command, captured.path, ProfileOptions(**options), Job(captured.events.append))
    return captured


def write_script(folder, text, name="script.py"):
    path = folder / name
    path.write_text(f"{QUICK_IMPORT}\n\ntorch.set_num_threads(1)\n" + textwrap.dedent(text))
    return path


def line_of(script, comment):
    [line] = [number for number, text in enumerate(script.read_text().split("\n"), 1) if text.endswith(f"# {comment}")]
    return line


@cache
def _runs(code):
    return not subprocess.run([PYTHON, "-c", code], capture_output=True, check=False).returncode


def require(module):
    if not _runs(f"import {module}"):
        pytest.skip(f"{PYTHON} has no {module}")


def require_interpreter():
    require("triton")
    require("numpy")  # which Triton's interpreter imports


def _follows_lines():
    return _runs("import sys; assert sys.version_info >= (3, 11)")


def require_eager_lines():
    if not _follows_lines():
        pytest.skip("eager source lines need Python 3.11")


def unexpected(warnings):
    """Leaves out a stall or a very short step, which depend on the machine, and what an older Python cannot record."""
    expected = ["One timed step took", "can read high", *([] if _follows_lines() else ["needs Python 3.11"])]
    return [warning for warning in warnings if not any(text in warning for text in expected)]


def processes_marked(mark):
    """Living processes that inherited an environment variable with this text."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            if mark.encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return [pid for pid in found if pid != os.getpid()]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


@cache
def _device_and_torch(device_type):
    program = (
        "import json, torch; from workbench.agent.device import describe_device; "
        f"print(json.dumps([describe_device({device_type!r})['name'], torch.__version__]))"
    )
    return json.loads(subprocess.check_output([PYTHON, "-c", program], cwd=Path(__file__).parent.parent))


def write_tuned(folder, changes, device_type="cpu"):
    """A tuned.py with those changes, for this machine and the interpreter under test."""
    name, version = _device_and_torch(device_type)
    info = RunInfo("script", "captured", device=Device(name, device_type), versions={"torch": version})
    (folder / "tuned.py").write_text(render_changes(info, changes))


def run_with_tuned(folder, text):
    """Runs a script that imports tuned.py, with no workbench. It compiles into the tests' shared cache."""
    script = write_script(folder, "import tuned\n" + textwrap.dedent(text))
    cache = Path(os.environ["XDG_CACHE_HOME"], "plain-scripts")
    environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(cache)}
    done = subprocess.run([PYTHON, script], capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout
