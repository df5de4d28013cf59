import json
import subprocess
import sys

import pytest

from tests.support import ROOT, run_workbench
from workbench import api
from workbench.store.session import Session

TUNED = ROOT / "tests/fixtures/sessions/gpt2_train.kwb"


def test_runs_kernels_and_trials_are_those_that_the_command_shows():
    session = api.open_session(str(TUNED))
    shown = json.loads(run_workbench("show", TUNED, "--json").stdout)["runs"]
    assert [json.loads(json.dumps(run.summary)) for run in session.runs] == shown
    run = session.run(1)
    assert (run.step_time_us, run.peak_bytes) == (
        shown[0]["step_time_us"],
        shown[0]["memory"][0]["peak_requested_bytes"],
    )
    assert [(kernel.name, kernel.total_us) for kernel in run.kernels] == [
        (kernel["name"], kernel["total_us"]) for kernel in shown[0]["kernels"]
    ]
    stored = Session.open(TUNED).trials(1)
    assert len(run.trials) == len(stored) > 100
    assert (run.trials[0].kernel, run.trials[0].time_us) == (
        run.kernels[stored[0].kernel],
        pytest.approx(stored[0].time_ns / 1e3, abs=1e-3),
    )


def test_what_is_not_there_is_an_input_error(tmp_path):
    with pytest.raises(api.InputError, match="Cannot read"):
        api.open_session(tmp_path / "absent.kwb")
    with pytest.raises(api.InputError, match="has no run 9"):
        api.open_session(TUNED).run(9)


def test_reading_loads_neither_torch_nor_qt():
    program = "import sys; from workbench import api; api.open_session(sys.argv[1]).runs; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program, TUNED], text=True).split()
    assert {"sqlalchemy", "torch", "PySide6"} & set(loaded) == {"sqlalchemy"}
