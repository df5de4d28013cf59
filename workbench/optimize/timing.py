"""Times reruns in short turns, so that a change in the machine's speed falls on all of them alike."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import Protocol

from workbench.analysis.statistics import steady_step_ns
from workbench.transport.messages.script import Measure, Measured

_TURN_NS = 100e6
_RECOVERY_SHARE = 1 / 6  # of a turn, in which caches, clocks and the GPU's queue recover from the wait
_SHORTEST_SAMPLE_NS = 2e6
_LEAST_NS, _MOST_NS = 1e9, 4e9  # for each rerun
_LONGEST_NS = 30e9  # for the slower one, however few its steps
_LEAST_TURNS, _LEAST_STEPS = 4, 16
_MOST_TURNS = 200  # ends the timing of a script that compiles in every step
_WANTED_ERROR = 0.01  # the standard error of the ratio, at which timing ends early
_LIKE_PACE = 1.5
_MOST_SETTLING_TURNS = 20


class Timeable(Protocol):
    @property
    def has_ended(self) -> bool: ...

    @property
    def latest(self) -> Measured | None: ...

    def measure(self, command: Measure) -> list[float | None]: ...


@dataclass
class Timing:
    warm_up_ns: list[float] = field(default_factory=list)
    turns_ns: list[list[float]] = field(default_factory=list)
    steps: int = 0
    queued_batches: int = 0  # that its loaders can hold
    spent_s: float = 0.0
    each_warm_up_ns: list[float | None] = field(default_factory=list)  # None for a step that compiled
    is_mixed: bool = False  # its steps differ in work, so a slow one is no stall

    def up_to(self, turns: int) -> "Timing":
        return replace(self, turns_ns=self.turns_ns[:turns])

    @property
    def samples_ns(self) -> list[float]:
        return [sample for turn in self.turns_ns for sample in turn] or self.warm_up_ns

    @property
    def step_ns(self) -> float:
        return fmean(self.samples_ns) if self.is_mixed else steady_step_ns(self.samples_ns)

    @property
    def total_ns(self) -> float:
        return self.steps * fmean(self.samples_ns)


def time_in_turns(
    reruns: Sequence[Timeable], mix_steps: int = 0, *, is_quick: bool = False, starts_reversed: bool = False
) -> list[Timing]:
    """The first is the reference for the others. A timing has no samples if its script ended too soon.

    If the steps differ, `mix_steps` of them in a row hold the whole mix. All then time the same steps, in whole mixes.
    """
    timings = [Timing() if rerun.has_ended else _warm_up(rerun, mix_steps) for rerun in reruns]
    if not timings[0].warm_up_ns:
        return timings
    if mix_steps:
        _catch_up(reruns, timings)
    # Those of a like pace time the same steps, with the same data and the same stalls.
    pace = timings[0].step_ns
    sides = [
        (rerun, timing, pace if mix_steps or 1 / _LIKE_PACE < timing.step_ns / pace < _LIKE_PACE else timing.step_ns)
        for rerun, timing in zip(reruns, timings, strict=True)
        if timing.warm_up_ns
    ]
    turn = 0
    while not reruns[0].has_ended:
        sides = [side for side in sides if not side[0].has_ended]
        if len(sides) < min(2, len(reruns)) or _is_enough([timing for _, timing, _ in sides], is_quick):
            break
        for rerun, timing, pace in reversed(sides) if (turn + starts_reversed) % 2 else sides:
            _take_turn(rerun, timing, pace, mix_steps)
        turn += 1
    if mix_steps:
        for timing in timings:  # what counts if no turn was left, so it must be the same steps on each side
            last_mix = timing.each_warm_up_ns[-mix_steps:]
            timing.warm_up_ns = [] if None in last_mix else [each for each in last_mix if each is not None]
    return timings


def _catch_up(reruns: Sequence[Timeable], timings: Sequence[Timing]) -> None:
    furthest = max(len(timing.each_warm_up_ns) for timing in timings)
    for rerun, timing in zip(reruns, timings, strict=True):
        if (behind := furthest - len(timing.each_warm_up_ns)) and not rerun.has_ended:
            timing.each_warm_up_ns += _measure(rerun, timing, Measure(0, behind, 1))


def _measure(rerun: Timeable, timing: Timing, command: Measure) -> list[float | None]:
    began = time.monotonic()
    samples = rerun.measure(command)
    timing.spent_s += time.monotonic() - began
    return samples


def _take_turn(rerun: Timeable, timing: Timing, pace_ns: float, mix_steps: int) -> None:
    command = _plan_mixed_turn(pace_ns, mix_steps) if mix_steps else _plan_turn(pace_ns, timing.queued_batches)
    samples = [sample for sample in _measure(rerun, timing, command) if sample is not None]
    if pace_ns < _TURN_NS and not timing.queued_batches and not mix_steps and len(samples) > 1:
        samples = samples[math.ceil(_RECOVERY_SHARE * len(samples)) :]
    if rerun.has_ended and timing.queued_batches and not mix_steps:  # its workers had finished, so these ran free
        samples = samples[: -timing.queued_batches]
    timing.turns_ns.append(samples)
    timing.steps += len(samples) * command.steps_per_sample


def _warm_up(rerun: Timeable, mix_steps: int) -> Timing:
    """Runs until it has stopped compiling and its loaders' queues have settled. They fill while a script starts."""
    timing, command = Timing(is_mixed=mix_steps > 0), Measure(lead_in=1, samples=mix_steps or 2, steps_per_sample=1)
    ready: list[int] = []  # batches in the queues, after each turn
    for turn in range(_MOST_SETTLING_TURNS):
        samples = _measure(rerun, timing, command)
        timing.each_warm_up_ns += samples
        # They are the result if the script ends here. One turn alone may hold none of a loader's waits.
        kept = timing.warm_up_ns if len(ready) > 1 else []
        timing.warm_up_ns = [*kept, *(sample for sample in samples if sample is not None)] or timing.warm_up_ns
        if rerun.has_ended:
            break
        backlog = rerun.latest.backlog if rerun.latest else None
        if mix_steps:
            command = Measure(0, mix_steps, 1)
        if backlog is not None:
            timing.queued_batches = backlog.capacity
            command = Measure(0, max(backlog.capacity, mix_steps * (None in samples)), 1)
            ready.append(backlog.ready)
        is_level = len(ready) > 3 and ready[-1] >= ready[-3]  # with many workers, some batch is always ready
        is_settled = backlog is None or (turn > 0 and backlog.has_run_dry) or is_level or (turn > 2 and backlog.is_full)
        if is_settled and None not in samples:
            break
    return timing


def _plan_turn(pace_ns: float, queued_batches: int) -> Measure:
    """With loaders, a turn is a whole number of queues: their workers deliver in bursts.

    A frozen worker's read from a disk or a network still completes. The lead-in uses up those free batches.
    """
    steps = math.ceil(_TURN_NS / pace_ns)
    if queued_batches:
        return Measure(math.ceil(queued_batches / 2), queued_batches * max(2, steps // queued_batches), 1)
    steps_per_sample = max(1, min(8, int(_SHORTEST_SAMPLE_NS / pace_ns), steps))
    return Measure(0, max(1, steps // steps_per_sample), steps_per_sample)


def _plan_mixed_turn(pace_ns: float, mix_steps: int) -> Measure:
    """A change that still compiles after the warm-up will go on doing so for new shapes, so that time counts."""
    return Measure(0, math.ceil(_TURN_NS / pace_ns / mix_steps), mix_steps, counts_compiles=True)


def _is_enough(timings: Sequence[Timing], is_quick: bool) -> bool:
    turns = len(timings[0].turns_ns)
    if turns and all(each.is_mixed and each.total_ns > _MOST_NS for each in timings):  # a turn can be a whole epoch
        return True
    if turns < 2 or turns % 2:  # an even number, so that each goes first as often
        return False
    if max(timing.total_ns for timing in timings) > _LONGEST_NS or turns > _MOST_TURNS:
        return True
    if any(each.steps < _LEAST_STEPS or each.total_ns < _LEAST_NS for each in timings):
        return False
    if turns < _LEAST_TURNS and not is_quick and not _are_far_apart(timings):
        return False
    most_ns = 2 * _MOST_NS / max(2, len(timings)) if is_quick else _MOST_NS
    return min(timing.total_ns for timing in timings) > most_ns or all(
        _is_precise(timing, timings[0] if len(timings) > 1 else None) for timing in timings[1:] or timings
    )


def _are_far_apart(timings: Sequence[Timing]) -> bool:
    """By more than a drift of the machine's speed could explain."""
    steps_ns = [timing.step_ns for timing in timings]
    return max(steps_ns) > _LIKE_PACE**2 * min(steps_ns)


def ratio_error(first: Timing, second: Timing) -> float:
    """From rounds of two turns, in which a steady drift cancels. 0 with too few to tell."""
    rounds = [
        [[*each.turns_ns[turn], *each.turns_ns[turn + 1]] for each in (first, second)]
        for turn in range(0, min(len(first.turns_ns), len(second.turns_ns)) - 1, 2)
    ]
    logs = [math.log(fmean(ours) / fmean(theirs)) for ours, theirs in rounds if ours and theirs]
    return stdev(logs) / math.sqrt(len(logs)) if len(logs) > 2 else 0.0


def _is_precise(timing: Timing, reference: Timing | None) -> bool:
    """A single timing is judged by the spread of its turns, and one with a reference by that of their ratio."""
    others = reference.turns_ns if reference else [[1.0]] * len(timing.turns_ns)
    logs = [math.log(fmean(a) / fmean(b)) for a, b in zip(timing.turns_ns, others, strict=True) if a and b]
    if len(logs) <= 2:
        return False
    is_far_apart = reference is not None and abs(fmean(logs)) > math.log(_LIKE_PACE)
    return stdev(logs) / math.sqrt(len(logs)) < _WANTED_ERROR * (2 if is_far_apart else 1)
