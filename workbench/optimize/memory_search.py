"""Searches for the changes that meet a memory goal. Each candidate is set beside the unchanged script."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from workbench.model.changes import Change, effect_of
from workbench.model.goal import MemoryGoal
from workbench.model.results import OptionTrial
from workbench.optimize.candidate import Candidate
from workbench.optimize.catalogue import Option
from workbench.optimize.plans import Edit, Planner
from workbench.optimize.search import Measurer
from workbench.optimize.verdict import LEAST_SAVING, fits, is_no_slower

_MOST_GROWTH = 1.02  # of the peak, for changes that only win back time
_LIKE_PEAK = 0.03  # a share of the peak, which is not worth a clearly slower step
_CLEARLY_FASTER = 1.05


class Ladder:
    """The changes that save memory, from those that cost no time to those that cost most."""

    def __init__(self, options: Sequence[Option], traits: Collection[str], *, allow_lossy: bool) -> None:
        self.planner = Planner(options, traits)
        self._options = [each for each in options if allow_lossy or not each.entry.lossy]
        self.free = [each for each in self._options if each.is_own or each.entry.saves_memory == "free"]
        self.recomputing = [each for each in self._options if each.entry.saves_memory == "recompute"]
        self._rungs = sorted(self.recomputing, key=lambda each: len(each.change.options.get("paths", ())))
        self.last_resorts = [each for each in self._options if each.entry.saves_memory == "last"]
        self.speedups = [each for each in self._options if each.entry.saves_memory == "wins_time" and each.is_likely]

    def candidate(self, options: Sequence[Option], base: Sequence[Change] = ()) -> Candidate:
        """With a change that makes another possible, as compiling does for fused attention."""
        edit = self.planner.together(options, base)
        if blocked := [each for each in options if each not in edit.added and not self.planner.can_add(each, base)]:
            needed = {name for each in blocked for name in each.entry.needed} - self.planner.traits_with(base)
            bringers = [each for each in self._options if needed.intersection(each.entry.brings)]
            edit = self.planner.together([*bringers[:1], *options], base)
        made = self.planner.candidate(Edit(edit.name, edit.added), base)
        return replace(made, name=" + ".join(change.name for change in made.changes), needs_proof=True)

    def compiled_recomputing(self, base: Sequence[Change]) -> list[Candidate]:
        """For an eager model, whose checkpoints can cost the host more time than the device."""
        compilers = [each for each in self._options if "compiled" in each.entry.brings]
        if "compiled" in self.planner.traits_with(base) or not compilers or not self._rungs:
            return []
        return [self.candidate([compilers[0], self._rungs[-1]], base)]

    def stand_ins(self) -> Iterator[Candidate]:
        """For a script that cannot run unchanged, the plainest first. Nothing proves them, so all are bundled."""
        bundled = [each for each in self.free if not each.is_own]
        free = [each for each in bundled if not each.entry.lossy and self.planner.can_add(each, [])]
        most = self._rungs[-1:]
        choices = [
            free,
            *([*free, each] for each in self._rungs[len(self._rungs) // 2 :]),
            most,
            [*free, *most, *self.last_resorts],
        ]
        choices.append([*bundled, *most])
        seen = [effect_of([])]
        for candidate in map(self.candidate, choices):
            if effect_of(candidate.changes) not in seen:
                seen.append(effect_of(candidate.changes))
                yield candidate


class MemorySearch:
    def __init__(self, measurer: Measurer, ladder: Ladder, goal: MemoryGoal, device_type: str) -> None:
        self._measurer = measurer
        self._ladder = ladder
        self._goal = goal
        self._device_type = device_type
        self._seen = [effect_of(goal.stand_in)]
        self._has_tried = False

    def find_best(self) -> list[OptionTrial]:
        """Those that seem to meet the goal, the best first."""
        ladder, base = self._ladder, list(self._goal.stand_in)
        singles = [ladder.candidate([option], base) for option in ladder.free]
        faster = ladder.candidate(ladder.speedups, base)
        trials = self._try([*singles, faster])
        proven = [each for each in trials if each.is_proven]
        winning = [each for each in proven if each.name == faster.name and self._wins_time(each)]
        won = max((each.speedup or 1 for each in winning), default=1)
        helpful = [each for each in proven if each.name != faster.name and self._helps(each, won)] + winning
        base = ladder.candidate(ladder.planner.options_in(c for each in helpful for c in each.changes), base).changes
        joined = ladder.candidate([], base)
        if self._goal.fit_bytes:
            self._try([joined])
        if not (self._goal.fit_bytes and self._ranked()):  # recomputing would only be slower
            rungs = [joined, *(ladder.candidate([option], base) for option in ladder.recomputing)]
            has_spare_place = len(rungs) < self._measurer.width
            self._try([*rungs, *(ladder.compiled_recomputing(base) if has_spare_place else ())])
        # A lower peak lies elsewhere in the step, so a change that saved nothing before may now.
        proven = [each for each in self._measurer.result.trials if each.is_proven and each.live_bytes]
        lowest = min(proven, key=lambda each: each.live_bytes or 0, default=None)
        if not (self._goal.fit_bytes and self._ranked()) and (best := next(iter(self._ranked()), lowest)):
            failed = {each.name for each in trials if not each.is_proven}
            again = [each for each, single in zip(ladder.free, singles, strict=True) if single.name not in failed]
            self._try([ladder.candidate([option], best.changes) for option in (*again, *ladder.last_resorts)])
        return self._ranked()

    @property
    def _baseline(self) -> OptionTrial:
        assert self._measurer.result.baseline is not None
        return self._measurer.result.baseline

    def _try(self, candidates: Sequence[Candidate]) -> list[OptionTrial]:
        new = []
        for candidate in candidates:
            if effect_of(candidate.changes) not in self._seen:
                self._seen.append(effect_of(candidate.changes))
                new.append(candidate)
        budget = self._measurer.budget
        trials = self._measurer.evaluate(new, None, budget.for_likely_s - budget.timing_s, insists=not self._has_tried)
        # Until something is saved, the search is not over, whatever the budget.
        self._has_tried = any(self._saves(each) for each in self._measurer.result.trials if each.is_proven)
        self._seen += [effect_of(trial.changes) for trial in trials if trial.step_ns]
        return trials

    def _saves(self, trial: OptionTrial) -> bool:
        before = self._baseline.live_bytes
        return bool(trial.live_bytes and before and trial.live_bytes < (1 - LEAST_SAVING) * before)

    def _wins_time(self, trial: OptionTrial) -> bool:
        return trial.status == "faster" and (trial.live_bytes or 0) <= _MOST_GROWTH * (self._baseline.live_bytes or 0)

    def _helps(self, trial: OptionTrial, won: float) -> bool:
        """It may spend the speedup that other changes have `won`."""
        baseline = self._baseline
        reserves_less = self._device_type == "cuda" and (trial.peak_bytes or 0) < 0.95 * (baseline.peak_bytes or 0)
        return (self._saves(trial) or reserves_less) and self._is_fast_enough(trial, won)

    def _is_fast_enough(self, trial: OptionTrial, won: float = 1) -> bool:
        allowed = self._goal.max_slowdown
        return allowed is None or is_no_slower((trial.speedup or 1) * won * (1 + allowed), self._device_type)

    def _ranked(self) -> list[OptionTrial]:
        trials, baseline, size = self._measurer.result.trials, self._baseline, self._goal.fit_bytes
        found = [each for each in trials if each.is_proven and self._is_fast_enough(each)]
        if size is not None:
            found = [
                each for each in (baseline, *found) if fits(each.peak_bytes, each.live_bytes, size, self._device_type)
            ]
            return sorted(found, key=lambda each: -(each.speedup or 1) if each.status != "no_gain" else -1)
        found = [each for each in found if self._saves(each)]
        ranked = []
        while found:
            ranked.append(_best_of(found))
            found.remove(ranked[-1])
        return [*ranked, baseline] if self._goal.stand_in else ranked


def _best_of(trials: Sequence[OptionTrial]) -> OptionTrial:
    """The lowest peak, unless one that is nearly as low is clearly faster. Among equal peaks, the fewest changes."""
    near = _lowest_peaks(trials, _LIKE_PEAK)
    fastest = max(each.speedup or 1 for each in near)
    fast = [each for each in near if (each.speedup or 1) * _CLEARLY_FASTER >= fastest]
    return min(_lowest_peaks(fast, LEAST_SAVING), key=lambda each: (len(each.changes), -(each.speedup or 1)))


def _lowest_peaks(trials: Sequence[OptionTrial], margin: float) -> list[OptionTrial]:
    lowest = min(each.live_bytes or 0 for each in trials)
    return [each for each in trials if (each.live_bytes or 0) * (1 - margin) <= lowest]
