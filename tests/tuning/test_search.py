"""Spaces, strategies and the final, on recorded kernels and with no worker."""

import asyncio
import math
import random

import msgspec
import pytest

from tests.support import ROOT
from workbench.model.errors import InputError
from workbench.model.run import Device
from workbench.store.session import Session
from workbench.tuning import final
from workbench.tuning.fingerprint import fingerprint
from workbench.tuning.space import NotTunableError, Space, build_space, config_key, parse_axes
from workbench.tuning.strategies import STRATEGIES, make_strategy


@pytest.fixture(scope="module")
def gpt2():
    return Session.open(ROOT / "tests/fixtures/sessions/gpt2_train.kwb").load_run(1)


def kernel_with(run, wanted):
    return next(kernel for kernel in run.kernels if kernel.config and wanted(kernel))


def changed(kernel, config=None, **facts):
    replay = msgspec.structs.replace(kernel.replay, facts=kernel.replay.facts | facts)
    return msgspec.structs.replace(kernel, replay=replay, config=kernel.config | (config or {}))


def test_spaces_keep_within_hints_and_the_device(gpt2):
    for kernel in (kernel for kernel in gpt2.kernels if kernel.replay and kernel.code):
        hints = kernel.replay.facts["size_hints"]
        for config in build_space(kernel, gpt2.info.device).configs:
            assert config.keys() == kernel.config.keys()
            assert config["num_warps"] <= 32
            assert config["XBLOCK"] <= max(min(4096, hints["x"]), kernel.config["XBLOCK"])
            assert config.get("R0_BLOCK", 1) <= hints.get("r0_", 1)


def test_kinds_with_a_workspace_keep_what_sizes_it(gpt2):
    device = gpt2.info.device
    mixed = kernel_with(gpt2, lambda kernel: "RSPLIT_SIZE" in kernel.config)
    configs = build_space(mixed, device).configs
    assert {config["RSPLIT_SIZE"] for config in configs} == {16}
    assert {config["NUM_STAGES"] for config in configs} == {1, 2, 3, 4}
    reduction = kernel_with(gpt2, lambda kernel: "R0_BLOCK" in kernel.config)
    scans = build_space(changed(reduction, heuristic="split_scan"), device).configs
    assert ({config["XBLOCK"] for config in scans}, min(config["R0_BLOCK"] for config in scans)) == ({1}, 256)
    cooperative = build_space(changed(reduction, {"RSPLIT": 8, "XBLOCK": 4}), device).configs
    assert ({config["RSPLIT"] for config in cooperative}, min(config["XBLOCK"] for config in cooperative)) == ({8}, 4)


def test_rocm_has_its_own_knobs_and_wider_warps(gpt2):
    kernel = kernel_with(gpt2, lambda kernel: kernel.category == "pointwise")
    configs = build_space(kernel, Device("MI300", "cuda", capability="gfx942", warp_size=64)).configs
    assert ({config["waves_per_eu"] for config in configs}, max(c["num_warps"] for c in configs)) == ({0, 1, 2, 4}, 16)


@pytest.mark.parametrize(
    ("facts", "reason"),
    [({"is_foreach": True}, "foreach"), ({"heuristic": "fixed"}, "fixed"), ({"deterministic": True}, "deterministic")],
)
def test_a_kernel_that_is_not_tuned_says_why(gpt2, facts, reason):
    with pytest.raises(NotTunableError, match=reason):
        build_space(
            changed(kernel_with(gpt2, lambda kernel: kernel.category == "reduction"), **facts), gpt2.info.device
        )


def test_a_space_from_the_command_line():
    assert parse_axes(["BLOCK=64,128", "num_warps=4"]) == {"BLOCK": [64, 128], "num_warps": [4]}
    with pytest.raises(InputError, match="BLOCK=64,128,256"):
        parse_axes(["BLOCK"])


def test_a_fingerprint_ignores_names_devices_and_cache_options_but_not_code(gpt2):
    kernel = kernel_with(gpt2, lambda kernel: kernel.category == "pointwise")
    elsewhere = kernel.code
    for ours, theirs in (
        (kernel.name, "triton_poi_fused_x_99"),
        ("index=0", "index=3"),
        ("_cache': False", "_cache': None"),
    ):
        assert ours in elsewhere
        elsewhere = elsewhere.replace(ours, theirs)
    assert fingerprint(elsewhere) == fingerprint(kernel.code)
    assert fingerprint(kernel.code.replace("*bf16", "*fp16")) != fingerprint(kernel.code)


def valley(config):
    """Best where block size and warps move together, which one knob at a time cannot follow."""
    per_thread = math.log2(config["XBLOCK"] / config["num_warps"])
    return 1 + 0.3 * abs(per_thread - 8) + 0.03 * math.log2(config["num_warps"])


def search(name, trials):
    original = {"XBLOCK": 2048, "num_warps": 8}
    configs = [{"XBLOCK": 1 << block, "num_warps": 1 << warps} for block in range(5, 13) for warps in range(6)]
    strategy = make_strategy(name, Space(original, [config for config in configs if config != original], configs[:3]))
    batch, seen = [original], []
    while batch and len(seen) < trials:
        for config in batch:
            strategy.tell(config, None if config["num_warps"] == 32 else valley(config))
        seen += map(config_key, batch)
        batch = strategy.ask(4)
    assert len(seen) == len(set(seen))
    return strategy.configs[strategy.best], len(seen)


def test_the_model_follows_the_valley_in_which_coordinate_descent_stalls():
    assert search("model", 17)[0] == search("exhaustive", 999)[0] == {"XBLOCK": 256, "num_warps": 1}
    assert search("coordinate", 999)[0] == {"XBLOCK": 2048, "num_warps": 8}
    assert {name: search(name, 999)[1] for name in STRATEGIES} == {
        "model": 48,
        "exhaustive": 48,
        "heuristic": 4,
        "coordinate": 5,
    }


def claims_a_gain(seed, device, true_speedup):
    """Twenty candidates. Noise has drift, outliers and, on a CPU, a lasting bias for each build."""
    draw = random.Random(seed)
    jitter, build_spread = (0.01, 0) if device == "cuda" else (0.05, 0.02)
    bias = [draw.lognormvariate(0, build_spread) / (true_speedup if 0 < index <= 20 else 1) for index in range(22)]

    def sample(index, drift):
        return bias[index] * drift * draw.lognormvariate(0, jitter) * (1.5 if draw.random() < 0.03 else 1)

    trials = {index: sorted(sample(index, 1) for _ in range(5))[2] for index in range(1, 21)}
    entrants = [0, *sorted(trials, key=trials.get)[:3], 21]

    async def race(positions, fresh_inputs):
        drifts = [draw.lognormvariate(0, jitter) for _ in range(final.ROUNDS)]
        return [[sample(entrants[position], drift) for drift in drifts] for position in positions]

    return asyncio.run(final.decide(race, 3, final.LEAST_GAIN[device], has_control=device == "cpu")).winner is not None


@pytest.mark.parametrize(("device", "real_gain"), [("cuda", 1.04), ("cpu", 1.3)])
def test_identical_candidates_are_rarely_called_faster_and_real_gains_are_found(device, real_gain):
    assert sum(claims_a_gain(seed, device, 1) for seed in range(400)) <= 20
    assert sum(claims_a_gain(seed, device, real_gain) for seed in range(100)) >= 90
