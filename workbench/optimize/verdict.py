"""From step times and a check of the results to a verdict."""

import time
from collections.abc import Sequence
from statistics import fmean

from workbench.analysis.statistics import TimedPair, speedup_within_pairs
from workbench.model.changes import Change
from workbench.model.goal import MemoryGoal
from workbench.model.kernel import Backend
from workbench.model.results import Grade, Judgement, Verification
from workbench.optimize.proof import Agreement
from workbench.transport.messages.script import Checked
from workbench.tuning.winners import Winner

# Two processes of the same script can differ by about this much, from where their memory happens to lie.
_LEAST_GAIN_IN_ONE_PAIR = {"cuda": 0.01, "cpu": 0.05}
_LEAST_VERIFIED_GAIN = {"cuda": 0.003, "cpu": 0.02}
LEAST_SAVING = 0.01  # of the peak
_GAIN_WORTH_MORE_PAIRS = 0.03
_BY_GRADE: dict[Grade, Judgement] = {"different": "wrong", "not_comparable": "unproven"}


def candidate_status(speedup: float, grade: Grade, device_type: str, noise: float) -> Judgement:
    margin = 1 + max(_LEAST_GAIN_IN_ONE_PAIR[device_type], noise)
    return _BY_GRADE.get(grade) or ("faster" if speedup > margin else "slower" if speedup < 1 / margin else "no_gain")


def is_no_slower(speedup: float, device_type: str) -> bool:
    return speedup * (1 + _LEAST_GAIN_IN_ONE_PAIR[device_type]) > 1


def fits(reserved_bytes: int | None, live_bytes: int | None, size: int, device_type: str) -> bool:
    """A CPU's allocator reserves nothing that can be told from the rest of the process."""
    used = reserved_bytes if device_type == "cuda" else live_bytes
    return used is not None and used <= size


def meets(goal: MemoryGoal, result: Verification, device_type: str) -> bool:
    before, after = result.peak_before_bytes, result.peak_after_bytes
    # The stand-in is its own baseline, so any slowdown against it is noise.
    allowed = None if goal.is_stand_in(result.changes) else goal.max_slowdown
    if allowed == 0 and result.verdict == "slower":
        return False
    if allowed and result.speedup * (1 + allowed) < 1:
        return False
    if goal.fit_bytes is not None:
        return fits(result.reserved_after_bytes, after, goal.fit_bytes, device_type)
    return bool(goal.stand_in or (before and after and after < (1 - LEAST_SAVING) * before))


def is_worth_another_pair(steps: Sequence[TimedPair], goal: MemoryGoal | None = None) -> bool:
    speedup = speedup_within_pairs(steps)
    if goal is not None:
        return goal.is_in_doubt((speedup.low, speedup.high))
    return speedup.low <= 1 and speedup.value > 1 + _GAIN_WORTH_MORE_PAIRS


def conclude(
    steps: Sequence[TimedPair],
    checks: Sequence[Checked],
    agreement: Agreement,
    changes: Sequence[Change],
    winners: Sequence[Winner],
    device_type: str,
) -> Verification:
    """`steps` are the step times of each pair, without and with the changes."""
    speedup = speedup_within_pairs(steps)
    ran = [all(_really_ran(winner, check) for check in checks) for winner in winners]
    # With nothing in effect, both sides ran the same code, and any difference is chance.
    is_changed = any(ran) or any("kernels" not in change.options for change in changes)
    margin = 1 + _LEAST_VERIFIED_GAIN[device_type]
    verdict: Judgement = "no_gain"
    if is_changed and speedup.low > 1 and speedup.value > margin:
        verdict = "faster"
    elif is_changed and speedup.high < 1 and speedup.value < 1 / margin:
        verdict = "slower"
    before_ns = fmean(pair.before_ns for pair in steps)
    return Verification(
        _BY_GRADE.get(agreement.grade, verdict),
        before_ns,
        before_ns / speedup.value,
        speedup.value,
        (speedup.low, speedup.high),
        len(steps),
        [winner.kernel.name for winner, did in zip(winners, ran, strict=True) if did],
        [winner.kernel.name for winner, did in zip(winners, ran, strict=True) if not did],
        agreement.grade,
        agreement.detail,
        is_blank=not changes,
        difference=agreement.difference,
        changes=list(changes),
        finished_at=time.time(),
    )


def _really_ran(winner: Winner, check: Checked) -> bool:
    """For Triton, the config is read off the launch itself, whatever tuned.py believes."""
    if winner.key not in check.applied:
        return False
    if winner.backend not in (Backend.INDUCTOR_TRITON, Backend.TRITON):
        return True
    configs = [kernel.config for kernel in check.kernels if kernel.name == winner.kernel.name]
    return any(winner.config.items() <= config.items() for config in configs)
