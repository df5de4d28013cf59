"""Triton's Config objects as the plain dictionaries that the app stores."""

from __future__ import annotations

from typing import Any

import torch

LAUNCH_OPTIONS = ("num_warps", "num_stages")


def config_to_dict(config: Any) -> dict[str, Any]:
    plain = {key: value for key, value in config.kwargs.items() if isinstance(value, (bool, int, float, str))}
    return {**plain, **{option: getattr(config, option) for option in LAUNCH_OPTIONS}}


def config_from_dict(values: dict[str, Any]) -> Any:
    import triton

    knobs = {key: value for key, value in values.items() if key not in LAUNCH_OPTIONS}
    return triton.Config(knobs, **{option: values[option] for option in LAUNCH_OPTIONS if option in values})


def describe_resources(loaded: Any, warps: int) -> dict[str, Any]:
    """`loaded` is one of Inductor's launchers or one of Triton's compiled kernels."""
    shared = getattr(loaded, "shared", None)
    return {
        "registers": getattr(loaded, "n_regs", None),
        "spills": getattr(loaded, "n_spills", None),
        "shared_bytes": shared if shared is not None else getattr(getattr(loaded, "metadata", None), "shared", None),
        "threads": warps * torch.cuda.get_device_properties(torch.cuda.current_device()).warp_size,
    }
