"""Runs the script with and without changes. The reruns compile side by side, and are then timed one at a time."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from workbench.analysis.statistics import TimedPair
from workbench.model.changes import Change
from workbench.optimize.rerun import Conditions, Rerun, RerunError, Rerunner
from workbench.optimize.timing import Timeable, Timing, ratio_error, time_in_turns
from workbench.transport.messages.script import Checked, Measure, Measured, Room

Changes = Sequence[Change]
_CORES_EACH = 2
_CORES_EACH_WITH_CHECKS = 4 / 3  # a check that had to wait would cost a whole compile later
_LEAST_WIDTH, _MOST_WIDTH = 2, 12


@dataclass
class Side:
    """What one rerun showed."""

    conditions: Conditions
    check: Checked
    timing: Timing
    usage: Measured
    live_bytes: int | None


@dataclass
class Pair:
    before: Side
    after: Side

    @property
    def speedup(self) -> float:
        return self.before.timing.step_ns / self.after.timing.step_ns

    @property
    def timed(self) -> TimedPair:
        before, after = self.before.timing, self.after.timing
        return TimedPair(before.step_ns, after.step_ns, ratio_error(before, after))


Outcome = Pair | RerunError | TimeoutError


@dataclass(frozen=True)
class Request:
    reference: Changes
    conditions: Conditions
    deadline: float | None = None  # for the changed scripts to reach their steps
    unlimited: int = 0  # how many of the first ones have no deadline
    is_final: bool = False  # each gets a fresh reference of its own, and is timed at length
    weighs: bool = False


class Pairing:
    """Where the machine has no room for two reruns, or they get in each other's way, one runs after the other."""

    def __init__(self, rerunner: Rerunner) -> None:
        self._rerunner = rerunner
        self._room: Room | None = None
        self._is_company_safe = False
        self._waiting: Rerun | None = None  # the first baseline, until it is timed
        self._lone_reference: tuple[Request, Side] | None = None
        self._checking: dict[str, Rerun] = {}  # reruns that are only checked, by their changes and conditions
        self._checked: dict[str, Checked] = {}
        self._pairs = 0

    @property
    def width(self) -> int:
        """How many reruns can be alive beside one reference."""
        return self._width_with(_CORES_EACH)

    def _width_with(self, cores_each: float) -> int:
        if self._room is None or self._rerunner.real_writes:
            return 0
        for_cores = min(_MOST_WIDTH, max(_LEAST_WIDTH, int(self._room.cores / cores_each)))
        return min(for_cores, self._room.on_host, self._room.on_device * len(self._gpus))

    def begin(self, conditions: Conditions) -> Checked:
        """Runs the unchanged script as far as its results, which shows how much room there is."""
        self._waiting = self._rerunner.start([], conditions, "Baseline")
        self._room = self._waiting.check().room
        return self._waiting.check()

    def release(self) -> None:
        reruns = [*([self._waiting] if self._waiting else []), *self._checking.values()]
        self._waiting, self._checking = None, {}
        _close_all(reruns)

    def start_checks(self, wanted: Sequence[tuple[Changes, Conditions]], beside: int) -> None:
        """Starts as many as fit beside that many other reruns. `check_alone` then finds them done."""
        for changes, conditions in wanted:
            key = repr((list(changes), conditions))
            fits = self.width and len(self._checking) + beside <= self._width_with(_CORES_EACH_WITH_CHECKS)
            if fits and key not in self._checking and key not in self._checked:
                self._checking[key] = self._rerunner.start(changes, conditions, "Checking results")

    def check_alone(self, changes: Changes, conditions: Conditions) -> Checked:
        if (key := repr((list(changes), conditions))) in self._checked:
            return self._checked.pop(key)
        with self._checking.pop(key, None) or self._rerunner.start(changes, conditions, "Checking results") as rerun:
            return rerun.check()

    def compare(self, request: Request, others: Sequence[Changes]) -> Iterator[Outcome]:
        """An outcome for each of the others, in order. It raises if the reference fails."""
        while others:
            count = max(1, (self.pairs_at_once if request.is_final else self.width))
            wave, others = others[:count], others[count:]
            yield from self._in_company(request, wave) if self.width else [self._alone(request, wave[0])]

    @property
    def _gpus(self) -> Sequence[str | None]:
        return [None, *(self._room.spare_gpus if self._room else ())]

    @property
    def pairs_at_once(self) -> int:
        on_device = self._room.on_device if self._room else 0
        return min((self.width + 1) // 2, (on_device + 1) // 2 * len(self._gpus))

    def _in_company(self, request: Request, wave: Sequence[Changes]) -> Iterator[Outcome]:
        assert self._room is not None
        try:
            outcomes = self._run_wave(request, wave)
        except RerunError as error:  # the reference failed, perhaps for want of memory, a port or a lock
            self._room.on_host = self.width // 2 if error.is_out_of_memory else 0
            self.release()
            yield from self.compare(request, wave)
            return
        for changes, outcome in zip(wave, outcomes, strict=True):
            if isinstance(outcome, RerunError) and (outcome.is_out_of_memory or not self._is_company_safe):
                was_out_of_memory, outcome = outcome.is_out_of_memory, self._alone(request, changes)
                if isinstance(outcome, Pair):
                    self._room.on_host = self.width // 2 if was_out_of_memory else 0
            yield outcome

    def _run_wave(self, request: Request, wave: Sequence[Changes]) -> list[Outcome]:
        assert self._room is not None
        size = 1 if request.is_final else math.ceil(len(wave) / math.ceil(len(wave) / self._room.on_device))
        reruns: list[Rerun] = []
        groups: list[tuple[Rerun, list[_Member]]] = []
        try:
            for number, start in enumerate(range(0, len(wave), size)):
                gpu = self._gpus[number % len(self._gpus)]
                reruns.append(self._reference(request, gpu))
                groups.append((reruns[-1], []))
                for changes in wave[start : start + size]:
                    reruns.append(self._rerunner.start(changes, request.conditions, _label(changes), gpu))
                    groups[-1][1].append(_Member(reruns[-1]))
            for number, member in enumerate(member for _, members in groups for member in members):
                member.get_ready(None if number < request.unlimited else request.deadline)
                self._is_company_safe |= member.failure is None
            for reference, _ in groups:
                reference.check()
                reference.freeze()
            self._finish_checks(request.deadline)
            return [outcome for group in groups for outcome in self._time(request, *group)]
        finally:
            _close_all(reruns)

    def _time(self, request: Request, reference: Rerun, members: list["_Member"]) -> list[Outcome]:
        timings: list[Timing] = []
        if ready := [member for member in members if member.failure is None]:
            sides: list[Timeable] = [reference, *ready]
            for each in sides if request.weighs else ():
                each.measure(_weighing(self._rerunner.mix_steps))
            self._pairs += request.is_final
            is_reversed = request.is_final and self._pairs % 2 == 0
            timings = time_in_turns(
                sides, self._rerunner.mix_steps, is_quick=not request.is_final, starts_reversed=is_reversed
            )
        outcomes: list[Outcome] = []
        for member in members:
            if member.failure is not None:
                outcomes.append(member.failure)
                continue
            timing = timings[1 + ready.index(member)]
            before = _side(reference, timings[0].up_to(len(timing.turns_ns)))
            try:
                outcomes.append(Pair(before, _side(member.rerun, timing)))
            except RerunError as error:
                outcomes.append(error)
        return outcomes

    def _finish_checks(self, deadline: float | None) -> None:
        """Nothing may compile while a step is timed. One that fails here is run again if it is needed."""
        for key in list(self._checking):
            with self._checking.pop(key) as rerun, suppress(RerunError, TimeoutError):
                self._checked[key] = rerun.check(deadline)

    def _reference(self, request: Request, gpu: str | None = None) -> Rerun:
        waiting, self._waiting = self._waiting, None
        if waiting is not None:
            if not request.reference and gpu is None and waiting.conditions == request.conditions:
                return waiting
            waiting.close()
        return self._rerunner.start(request.reference, request.conditions, _label(request.reference), gpu)

    def _alone(self, request: Request, changes: Changes) -> Outcome:
        def time_one(rerun: Rerun, deadline: float | None = None) -> Side:
            with rerun:
                rerun.check(deadline)
                if request.weighs:
                    rerun.measure(_weighing(self._rerunner.mix_steps))
                [timing] = time_in_turns([rerun], self._rerunner.mix_steps, is_quick=not request.is_final)
                return _side(rerun, timing)

        def time_reference() -> Side:
            wanted = Request(request.reference, request.conditions, weighs=request.weighs)
            if request.is_final or self._lone_reference is None or self._lone_reference[0] != wanted:
                self._lone_reference = wanted, time_one(self._reference(request))
            return self._lone_reference[1]

        self._finish_checks(request.deadline)
        self._pairs += request.is_final
        goes_first = request.is_final and self._pairs % 2 == 0 and self._waiting is None
        before = None if goes_first else time_reference()
        try:
            rerun = self._rerunner.start(changes, request.conditions, _label(changes))
            after = time_one(rerun, None if request.unlimited else request.deadline)
        except (RerunError, TimeoutError) as error:
            return error
        return Pair(before or time_reference(), after)


@dataclass(eq=False)
class _Member:
    """A rerun whose failure is its own result, and does not end the timing of the others."""

    rerun: Rerun
    failure: RerunError | TimeoutError | None = None

    @property
    def has_ended(self) -> bool:
        return self.failure is not None or self.rerun.has_ended

    @property
    def latest(self) -> Measured | None:
        return self.rerun.latest

    def get_ready(self, deadline: float | None) -> None:
        try:
            self.rerun.check(deadline)
            self.rerun.freeze()
        except (RerunError, TimeoutError) as error:
            self._fail(error)

    def measure(self, command: Measure) -> list[float | None]:
        try:
            return self.rerun.measure(command)
        except RerunError as error:
            self._fail(error)
            return []

    def _fail(self, error: RerunError | TimeoutError) -> None:
        self.failure = error
        self.rerun.close()


def _label(changes: Changes) -> str:
    return f"The rerun with {', '.join(change.name for change in changes)}" if changes else "Baseline"


def _close_all(reruns: Sequence[Rerun]) -> None:
    with ExitStack() as closing:
        for rerun in reruns:
            closing.enter_context(rerun)
        for rerun in reruns:
            rerun.stop()


def _side(rerun: Rerun, timing: Timing) -> Side:
    if not timing.samples_ns or rerun.latest is None:
        raise rerun.too_few_steps()
    return Side(rerun.conditions, rerun.check(), timing, rerun.latest, rerun.live_bytes)


def _weighing(mix_steps: int) -> Measure:
    """If the steps differ, the peak is that of the whole mix."""
    return Measure(lead_in=1, samples=1, steps_per_sample=mix_steps or 1, weighs=True, counts_compiles=mix_steps > 0)
