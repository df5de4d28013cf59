"""The configs that are worth trying for a kernel, within its own limits and the device's."""

import itertools
import math
import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.model.errors import InputError
from workbench.model.kernel import Backend, Config, Kernel
from workbench.model.run import Device

Axes = dict[str, Sequence[Any]]

# Inductor drops a kernel's masks when its size is a multiple of these, so no block may be larger.
_LARGEST_BLOCK = {"XBLOCK": 4096, "YBLOCK": 1024, "ZBLOCK": 1024, "R0_BLOCK": 16384, "R1_BLOCK": 2048}
_MOST_THREADS = 1024
# Elements for each thread; beyond these, compiling takes long and the registers spill.
_MOST_PER_THREAD = {"pointwise": 32, "hand_written": 256}
_MOST_PER_THREAD_OTHERWISE = 64
_MOST_CONFIGS = 4000
_LAUNCH_KNOBS = ("num_warps", "num_stages")
_ROCM_KNOBS: Axes = {"waves_per_eu": (0, 1, 2, 4)}
_ROCM_MATMUL_KNOBS: Axes = {"kpack": (1, 2), "matrix_instr_nonkdim": (0, 16, 32)}
CPU_FLAGS = ("", "-funroll-loops", "-ffp-contract=fast", "-ftree-loop-vectorize")


class NotTunableError(Exception):
    """The message completes "Not tuned: …"."""


@dataclass
class Space:
    original: Config
    configs: list[Config]  # without the original
    listed: list[Config]  # those that the kernel's author named
    template: str | None = None  # code that every config but the original runs, in place of the kernel's


def config_key(config: Config) -> tuple[tuple[str, Any], ...]:
    return tuple(sorted(config.items()))


def block_knobs(config: Config) -> list[str]:
    """Inductor's blocks, and the usual names for a hand-written kernel's."""
    return [knob for knob, value in config.items() if re.search(r"BLOCK|TILE|^B[A-Z]$", knob) and type(value) is int]


def parse_axes(texts: Sequence[str]) -> dict[str, list[int]]:
    """Reads KNOB=1,2,4 as the command line and the window take it."""
    axes = {}
    for text in texts:
        if not re.fullmatch(r"\w+=\d+(,\d+)*", text):
            raise InputError(f"{text!r} is not a search space. Write a knob and its values, such as BLOCK=64,128,256.")
        knob, values = text.split("=")
        axes[knob] = [int(value) for value in values.split(",")]
    return axes


def build_space(kernel: Kernel, device: Device, given: Mapping[str, Sequence[int]] | None = None) -> Space:
    """`given` replaces the space of a hand-written kernel that has at least one of its knobs."""
    replay, original = kernel.replay, kernel.config
    if replay is None:
        raise NotTunableError(kernel.refusal or "it is a library's kernel, which has no config to change")
    if replay.backend == Backend.EXTERN:
        raise NotTunableError("it is a library's kernel, which has no config to change")
    if replay.backend == Backend.GENERATED or original is None:
        raise NotTunableError("its back end fixes the schedule when the kernel is generated")
    listed: list[Config] = []
    if replay.backend == Backend.CPP:
        configs = _cpu_configs(original)
    elif replay.facts["heuristic"] in ("hand_written", "user_autotune"):
        listed, configs = _hand_written_configs(kernel, original, device, given)
    else:
        configs = _inductor_configs(replay.facts, original, device, kernel.code or "")
    distinct = {config_key(config): config for config in (*listed, *configs)}
    distinct.pop(config_key(original), None)
    if not distinct:
        raise NotTunableError("its limits leave no other config")
    return Space(original, list(distinct.values()), [config for config in listed if config != original])


def _powers(low: int, high: int) -> list[int]:
    return [1 << power for power in range(high.bit_length()) if low <= 1 << power]


def _product(original: Config, axes: Axes, is_allowed: Callable[[Config], bool] = lambda _: True) -> list[Config]:
    """A space too large to list is sampled, the same way each time."""
    if math.prod(map(len, axes.values())) <= 25 * _MOST_CONFIGS:
        combinations: Any = itertools.product(*axes.values())
    else:
        draw = random.Random(0)
        combinations = ([draw.choice(values) for values in axes.values()] for _ in range(25 * _MOST_CONFIGS))
    configs = [
        config for values in combinations if is_allowed(config := {**original, **dict(zip(axes, values, strict=True))})
    ]
    return configs if len(configs) <= _MOST_CONFIGS else random.Random(0).sample(configs, _MOST_CONFIGS)


def _warps(device: Device) -> list[int]:
    return _powers(1, _MOST_THREADS // (device.warp_size or 32))


def _backend_axes(device: Device, code: str) -> Axes:
    if not (device.capability or "").startswith("gfx"):
        return {}
    return {**_ROCM_KNOBS, **(_ROCM_MATMUL_KNOBS if "tl.dot" in code else {})}


def _cpu_configs(original: Config) -> list[Config]:
    axes: Axes = {"flags": CPU_FLAGS}
    if "threads" in original:  # never more: the kernel sizes its per-thread arrays for the original count
        axes["threads"] = sorted({*_powers(1, int(original["threads"])), int(original["threads"])})
    return _product(original, axes)


def _inductor_configs(facts: dict[str, Any], original: Config, device: Device, code: str) -> list[Config]:
    heuristic, hints = facts["heuristic"], facts.get("size_hints")
    if facts.get("is_foreach"):
        raise NotTunableError("a foreach or combo kernel has its blocks written into its code")
    if heuristic == "template":  # its blocks are in its code too, but how they are pipelined is not
        return _product(
            original, {"num_warps": (2, 4, 8), "num_stages": (1, 2, 3, 4, 5), **_backend_axes(device, code)}
        )
    if heuristic == "fixed" or not hints:
        raise NotTunableError("it was generated for one fixed config")
    if facts.get("deterministic") and heuristic != "pointwise":
        raise NotTunableError("deterministic mode fixes the order of a reduction")

    blocks = [knob for knob in original if knob in _LARGEST_BLOCK]
    axes: Axes = {knob: _block_sizes(knob, facts, original) for knob in blocks}
    axes["num_warps"] = _warps(device)
    if "NUM_STAGES" in original:
        axes["NUM_STAGES"] = (1, 2, 3, 4)
    if facts.get("native_matmul"):
        axes["num_stages"] = (1, 2, 3, 4)
    axes.update(_backend_axes(device, code))

    # A persistent reduction holds a whole row, which is no knob but fills the threads all the same.
    row = math.prod(size for name, size in hints.items() if name[0] == "r" and f"{name.upper()}BLOCK" not in original)
    row = max(1, row // int(original.get("RSPLIT", 1)))
    warp_size = device.warp_size or 32
    most = _MOST_PER_THREAD.get(heuristic, _MOST_PER_THREAD_OTHERWISE)

    def per_thread(config: Config) -> float:
        return row * math.prod(int(config[knob]) for knob in blocks) / (int(config["num_warps"]) * warp_size)

    def is_allowed(config: Config) -> bool:
        has_idle_warps = per_thread(config) < min(1, per_thread(original)) and config["num_warps"] != 1
        is_tiny = per_thread(config) < min(1, per_thread(original), math.prod(hints.values()) / 2**16)
        return not has_idle_warps and not is_tiny and per_thread(config) <= max(most, per_thread(original))

    return _product(original, axes, is_allowed)


def _block_sizes(knob: str, facts: dict[str, Any], original: Config) -> list[int]:
    prefix = knob.removesuffix("BLOCK").lower()
    own = int(original[knob])
    high = min(_LARGEST_BLOCK[knob], facts["size_hints"].get(prefix, own))
    low = max(
        facts.get("tma_min_block_sizes", {}).get(knob, 1),
        facts.get(f"min_{prefix[0]}block") or 1,
        16 if facts.get("native_matmul") and prefix != "z" else 1,
    )
    if facts["heuristic"] == "split_scan":  # its workspace is sized for the smallest block
        low, high = (1, 1) if prefix == "x" else (facts.get("min_split_scan_rblock", 256), high)
    elif prefix == "x" and "RSPLIT_SIZE" in original:  # the caller's workspace fixes the split
        high = min(high, int(original["RSPLIT_SIZE"]))
    elif prefix == "x" and "RSPLIT" in original:  # every block of a cooperative grid must be resident at once
        low = own
    elif prefix in ("y", "z") and "Overflow" not in facts.get("grid_type", ""):
        low = max(low, -(-facts["size_hints"].get(prefix, 1) // 65535))  # the most blocks along those axes
    return sorted({*_powers(low, high), own})


def _hand_written_configs(
    kernel: Kernel, original: Config, device: Device, given: Mapping[str, Sequence[int]] | None
) -> tuple[list[Config], list[Config]]:
    assert kernel.replay is not None
    facts, code = kernel.replay.facts, kernel.code or ""
    if facts.get("has_pre_hook"):
        raise NotTunableError("its configs have a pre_hook, which cannot be replayed")
    listed = [{**original, **config} for config in facts.get("listed", [])]
    mine = {
        knob: values
        for knob, values in (given or {}).items()
        if knob in original or knob in _backend_axes(device, code)
    }
    if mine:
        return [], _product(original, dict(mine))

    axes: Axes = {"num_warps": _warps(device)[:5], **_backend_axes(device, code)}
    if re.search(r"\bfor\b", facts.get("function_code", code)):  # only a loop is pipelined
        axes["num_stages"] = (1, 2, 3, 4, 5)
    if facts["heuristic"] == "user_autotune":
        # Under torch.compile, the grid was worked out for the listed configs only.
        return listed, [] if listed else _product(original, axes)

    grids = [case.launch["grids"] for case in kernel.replay.cases]
    fixed = {*facts.get("derived", []), *(name for grid in grids for name in grid.get("fixed", []))}
    named = {knob for config in facts.get("listed", []) for knob in config if knob not in _LAUNCH_KNOBS}
    tiles = sorted({knob for grid in grids for knob in grid["knobs"]})
    loops = "\n".join(re.findall(r"\bfor\b.*\bin\b.*", facts["function_code"]))
    strides = {knob for knob in block_knobs(original) if re.search(rf"\b{re.escape(knob)}\b", loops)}
    # Unless a list, the grid or a loop follows it, a block's size may be what makes the kernel right.
    for knob in sorted((named | strides | {*tiles}) - fixed):
        values = {config[knob] for config in (original, *listed)}
        sizes = [value for value in values if type(value) is int and value > 0 and value & (value - 1) == 0]
        if len(sizes) == len(values) and not facts.get("derived"):
            reach = 2 if listed else 4 if len(tiles) > 1 else 16
            smallest = 16 if "tl.dot" in code and min(sizes) >= 16 else 1
            values.update(_powers(max(smallest, min(sizes) // reach), min(16384, max(sizes) * reach)))
        axes[knob] = sorted(values)

    def per_thread(config: Config) -> float:
        return math.prod(int(config[knob]) for knob in tiles) / (int(config["num_warps"]) * (device.warp_size or 32))

    most = max(_MOST_PER_THREAD["hand_written"], per_thread(original))
    return listed, _product(original, axes, lambda config: per_thread(config) <= most)
