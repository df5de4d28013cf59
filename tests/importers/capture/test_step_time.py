import json

import pytest

from workbench.importers.capture.step_time import add_step_time
from workbench.model.run import Device, RunInfo


def timed(folder, step_ns, waited_ns=0, device="cuda", recorded_ns=None):
    costs = {"loader_ns": [waited_ns] * 8, "collection_ns": [0] * 8}
    (folder / "timing.json").write_text(json.dumps({"samples_ns": [step_ns] * 8, "host_costs": costs}))
    info = RunInfo("script", "captured", device=Device("any", device), step_samples_ns=[recorded_ns or step_ns] * 5)
    add_step_time(info, folder)
    assert info.step_time_ns == step_ns
    return info


@pytest.mark.parametrize(("waited_ns", "is_in_doubt"), [(200e6, False), (0, True)])
def test_steps_far_slower_than_the_recorded_ones_are_in_doubt_unless_they_wait_for_data(
    tmp_path, waited_ns, is_in_doubt
):
    assert (timed(tmp_path, 270e6, waited_ns, recorded_ns=80e6).step_doubt is not None) == is_in_doubt


@pytest.mark.parametrize(("device", "step_ns", "count"), [("cuda", 150e3, 1), ("cuda", 1e6, 0), ("cpu", 150e3, 0)])
def test_a_very_short_gpu_step_is_said_to_read_high(tmp_path, device, step_ns, count):
    assert sum("can read high" in each for each in timed(tmp_path, step_ns, device=device).warnings) == count
