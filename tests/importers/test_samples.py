"""Real recordings against their known values."""

import json
import tarfile

import pytest

from tests.importers.builders import RECORDINGS
from workbench.importers.files import read_runs
from workbench.model.errors import InputError
from workbench.model.job import Job
from workbench.model.kernel import Category


def reported(run):
    info = run.info
    values = {"warns": bool(info.warnings)}
    if run.timeline is not None:
        values |= {
            "kernel_launches": info.kernel_launches,
            "kernel_time_us": pytest.approx(info.kernel_time_ns / 1000, abs=0.001),
            "device_busy_us": pytest.approx(info.device_busy_ns / 1000, abs=0.001),
            "top_kernel": run.kernels[0].name if run.kernels else None,
        }
    for memory in info.memory[:1]:
        values |= {key: getattr(memory, key) for key in ("device", "peak_requested_bytes", "reserved_bytes")}
    return values


@pytest.mark.parametrize("folder", ["awkward", "h100", "public"])
def test_every_sample_gives_its_expected_values(samples, folder):
    expected = json.loads((samples / folder / "expected.json").read_text())
    expected = {name: {k: v for k, v in values.items() if v is not None} for name, values in expected.items()}
    found = {}
    for name, wanted in expected.items():
        try:
            (run,) = read_runs(samples / folder / name, Job())
        except InputError:
            found[name] = {"refused": True}
        else:
            found[name] = {key: reported(run).get(key) for key in wanted}
            assert folder == "awkward" or not run.info.repairs, name
            assert sum(kernel.total_ns for kernel in run.kernels) == (run.info.kernel_time_ns or 0), name
    assert found == expected


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    with tarfile.open(RECORDINGS / "gpt2_train.generated.tar.gz") as archive:
        archive.extractall(cache, filter="data")
    (run,) = read_runs(RECORDINGS / "gpt2_train.trace.json.gz", Job(), cache)
    return run


def test_a_real_trace_gives_its_totals_device_and_steps(gpt2):
    info = gpt2.info
    assert (info.kernel_launches, info.kernel_time_ns, info.device_busy_ns) == (678, 59_946_704, 60_134_545)
    assert (info.device.name, info.device.processors, info.device.capability) == ("NVIDIA H100 80GB HBM3", 132, "9.0")
    assert len(info.steps) == 3
    assert info.device_busy_ns / 3 < info.step_time_ns < 1.15 * info.device_busy_ns / 3
    assert info.warnings == []


def test_no_event_of_a_real_trace_goes_missing(gpt2):
    assert len(gpt2.timeline) + sum(gpt2.info.other_events.values()) == 5600


def test_generated_kernels_get_their_source_config_and_ops(gpt2):
    generated = [kernel for kernel in gpt2.kernels if kernel.name.startswith("triton_")]
    assert len(generated) > 30
    assert all(f"def {kernel.name}(" in kernel.code and kernel.config and kernel.ops for kernel in generated)
    assert sorted(kernel.backward for kernel in generated if kernel.name == "triton_poi_fused__to_copy_5") == [
        False,
        True,
    ]


def test_no_rate_exceeds_what_the_device_can_do(gpt2):
    costed = [kernel for kernel in gpt2.kernels if kernel.bytes and kernel.bytes > 50e6]  # too large for its L2
    assert len(costed) > 15
    assert max(kernel.gb_per_s for kernel in costed) < 3350
    matmuls = [kernel for kernel in gpt2.kernels if kernel.category == Category.MATMUL and kernel.flops]
    assert len(matmuls) > 8
    assert all(400 < kernel.flops / kernel.mean_ns / 1000 < 990 for kernel in matmuls)
