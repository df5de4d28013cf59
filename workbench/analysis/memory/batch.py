"""Estimates the largest batch that would fit."""

from workbench.analysis.memory.roles import highest_peak_by_role
from workbench.model.results import Verification
from workbench.model.run import Run


def largest_batch(run: Run, verified: Verification) -> int | None:
    """Takes all but the weights, their gradients and the optimizer's state to grow in proportion to the batch."""
    info, peak = run.info, verified.peak_after_bytes
    batch = info.traits["model"].values.get("batch") if "model" in info.traits else None
    room = (verified.goal and verified.goal.fit_bytes) or (info.device and info.device.total_bytes)
    roles = highest_peak_by_role(run.memory)
    if verified.has_stand_in and verified.goal and not verified.goal.fit_bytes:
        return None  # the script may have had less than the whole device
    if not (batch and room and peak and roles):
        return None
    fixed = roles["parameters"] + roles["optimizer"] + roles["gradients"]
    usable = room * peak / (verified.reserved_after_bytes or peak)
    return int(batch * (usable - fixed) / (peak - fixed)) if peak - fixed > fixed / 10 and usable > fixed else None
