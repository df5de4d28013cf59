"""Chooses which candidates to measure, round by round, and which result is best. It knows nothing of processes."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Protocol

from workbench.model.changes import SETTINGS_KIND, Change, effect_of, settings_of
from workbench.model.results import NO_TIME_TO_START, Optimization, OptionTrial
from workbench.optimize.budget import Budget
from workbench.optimize.candidate import Candidate
from workbench.optimize.catalogue import Option
from workbench.optimize.plans import Edit, Planner
from workbench.optimize.verdict import is_no_slower

_GAIN_TO_RETRY = 1.2  # after it, a change that added nothing may have stopped being hidden by another bottleneck
_GAIN_TO_CONFIRM = 1.05
_GAIN_TO_CONFIRM_AT_ONCE = 2
_WIDE = 4  # with room for this many, alternatives are compiled at once
_SPARE = 6  # with this many, so are a change that a likely one may bring out, and the lossy offer
_LARGE_GAIN = 0.5
_ADDITIONS_FIRST = 2  # in each round, before the changes of the best are left out one by one
_SLOW_COMPILE = 4  # a cost that would keep the others of its round waiting
_LOSSY = "it trades precision; --allow-lossy tries it"


class Measurer(Protocol):
    """The Evaluator."""

    result: Optimization
    budget: Budget

    @property
    def settings_now(self) -> Mapping[str, object]: ...

    @property
    def width(self) -> int: ...

    def evaluate(
        self, candidates: Sequence[Candidate], best: OptionTrial | None, limit_s: float | None, *, insists: bool = False
    ) -> list[OptionTrial]: ...

    def record(self, trial: OptionTrial) -> OptionTrial: ...

    def confirm(self, best: OptionTrial, *, is_last: bool) -> None: ...


class Search:
    """`compile_s` is that of the profiled build."""

    def __init__(
        self,
        measurer: Measurer,
        options: Sequence[Option],
        traits: Collection[str],
        device_type: str,
        *,
        allow_lossy: bool,
        compile_s: float = 0,
    ) -> None:
        self.best: OptionTrial | None = None
        self._measurer = measurer
        self._options = list(options)
        self._own = [option for option in options if option.is_own]
        self._planner = Planner(options, traits)
        self._device_type = device_type
        self._allow_lossy = allow_lossy
        self._compile_s = compile_s
        self._has_tried = False
        self._confirmed = 1.0
        self._seen: list[object] = [effect_of([])]
        self._grouped: set[Option] = set()  # they have been tried together with others
        self._added_at: dict[Option, float] = {}  # the best gain at the time when each was tried by itself
        self._left_out: set[Option] = set()
        self._runners_up: list[Edit] = []

    def find_best(self, earlier: Sequence[Change] = ()) -> OptionTrial | None:
        """`earlier` are the changes that an earlier search proved. The others are then tried on top of them."""
        if earlier:
            [trial] = self._measurer.evaluate([Candidate("earlier result", list(earlier))], None, None)
            self.best = trial if trial.status in ("faster", "no_gain") and trial.outputs else None
            self._left_out.update(self._planner.options_in(earlier))
            self._confirmed = self._gain
        self._options = [option for option in self._options if not self._is_skipped(option)]
        while True:
            edits = self._next_round()
            if self._should_confirm(edits) and not self._survives_confirming(is_last=not edits):
                continue  # the edits were made for it
            if not edits:
                break
            self._play(edits)
        self._measurer.evaluate([], self.best, None)  # the baselines, should nothing have been tried
        for option in self._untried(self._options):
            if self._planner.can_add(option, self._changes):
                is_barred = option.entry.lossy and not self._allow_lossy
                self._skip(option, _LOSSY if is_barred else NO_TIME_TO_START)
        own = {option.entry.name: place for place, option in enumerate(self._own)}
        self._measurer.result.trials.sort(
            key=lambda trial: (trial.status != "baseline", own.get(trial.name, len(own) + (trial.status == "skipped")))
        )
        return self.best

    def _should_confirm(self, edits: Sequence[Edit]) -> bool:
        """Before a round if there is time for both. A first gain never waits for tuning, nor a large one at all."""
        if self._gain <= _GAIN_TO_CONFIRM * self._confirmed:
            return False
        if self._confirmed == 1 and (not edits or self._gain > _GAIN_TO_CONFIRM_AT_ONCE):
            return True
        return bool(edits) and self._left_s > self._measurer.budget.confirming_s + self._time_for(edits[0])

    def _survives_confirming(self, *, is_last: bool) -> bool:
        """The best is given up if fresh runs refute it."""
        assert self.best is not None
        self._confirmed = self._gain
        self._measurer.confirm(self.best, is_last=is_last)
        if not self.best.is_proven:
            self.best, self._confirmed, self._runners_up = None, 1, []
        return self.best is not None

    @property
    def _changes(self) -> list[Change]:
        return self.best.changes if self.best else []

    @property
    def _gain(self) -> float:
        return self.best.speedup or 1 if self.best else 1

    @property
    def _left_s(self) -> float:
        """Time is kept for tuning kernels only if there are compiled ones."""
        budget = self._measurer.budget
        return budget.for_options_s if "compiled" in self._planner.traits_with(self._changes) else budget.for_likely_s

    def _next_round(self) -> list[Edit]:
        own = [Edit.adding([each]) for each in self._untried(self._options) if each.is_own]
        if own := self._fitting(own, self._measurer.budget.for_likely_s):
            return own
        if groups := self._fitting(list(self._groups()), self._measurer.budget.for_likely_s):
            # A large gain that needs no compiling must not wait for the candidates that do.
            is_urgent = not _cost(groups[0]) and any(option.is_main_remedy for option in groups[0].added)
            return groups if self._measurer.width >= _WIDE and not is_urgent else groups[:1]
        edits = self._fitting(list(self._refinements()), self._left_s)
        quick = [edit for edit in edits if _cost(edit) < _SLOW_COMPILE]
        return (quick or edits)[: self._measurer.width]

    def _groups(self) -> Iterator[Edit]:
        """The likely changes together: first those that need no compiling, then all, then their alternatives."""
        untried = self._untried(self._options)
        likely = [each for each in untried if each.is_likely]
        lossless = [each for each in likely if not each.entry.lossy]
        lossy = [each for each in likely if each.entry.lossy]
        allowed = lossy if self._allow_lossy else []
        choices = [
            [each for each in lossless if not each.entry.cost],
            lossless,
            *([each, *lossless] for each in allowed),
            *([each, *lossless] for each in lossless if each.entry.group),
        ]
        # A round of compiling can take half the budget, so spare cores try now what the next round would.
        if lossless and self._measurer.width >= _SPARE:
            later = [each for each in untried if not each.is_likely and not each.entry.lossy]
            promising = [each for each in later if each.entry.gain >= _LARGE_GAIN]
            choices += [[*allowed[:1], *lossless, *promising[:1]], [*lossy[:1], *lossless, *promising[:1]]]
        return (edit for options in choices if (edit := self._planner.together(options, self._changes)).added)

    def _refinements(self) -> Iterator[Edit]:
        if self._runners_up:
            added = [option for edit in self._runners_up for option in edit.added]
            removed = tuple(option for edit in self._runners_up for option in edit.removed)
            taken = {option.entry.group for option in self._planner.options_in(self._changes)} - {""}
            added = [option for option in added if option.entry.group not in taken]
            yield Edit("combined", self._planner.together(added, self._changes).added, removed)
        pending = [each for each in self._options if self._is_due(each) and self._planner.can_add(each, self._changes)]
        if not self._allow_lossy:  # the most promising lossy change is timed all the same, so that it can be offered
            lossy = [each for each in pending if each.entry.lossy]
            offers = [each for each in self._measurer.result.trials if each.lossy and each.status == "faster"]
            is_due = [each for each in lossy if each in self._added_at or not offers]
            pending = [each for each in pending if not each.entry.lossy or each in is_due[:1]]
        additions = [Edit.adding([option]) for option in pending]
        yield from additions[:_ADDITIONS_FIRST]
        for option in self._planner.options_in(self._changes) if len(self._changes) > 1 else ():
            if option not in self._left_out:
                yield Edit(f"without {option.entry.name}", removed=(option,))
        yield from additions[_ADDITIONS_FIRST:]

    def _fitting(self, edits: Sequence[Edit], left_s: float) -> list[Edit]:
        """Those that are new and have time. The first of all is tried whatever the budget."""
        fitting: list[Edit] = []
        seen = list(self._seen)
        for edit in edits:
            effect = effect_of(self._planner.candidate(edit, self._changes).changes)
            if effect not in seen and (self._time_for(edit) < left_s or not (self._has_tried or fitting)):
                fitting.append(edit)
                seen.append(effect)
        return fitting

    def _time_for(self, edit: Edit) -> float:
        budget = self._measurer.budget
        compile_s = max(self._compile_s, *(trial.compile_s or 0 for trial in self._measurer.result.trials), 0)
        return budget.rerun_s + 2 * budget.timing_s + _cost(edit) * max(compile_s, budget.rerun_s) / 2

    def _play(self, edits: Sequence[Edit]) -> None:
        budget, gain = self._measurer.budget, self._gain
        candidates = [self._planner.candidate(edit, self._changes) for edit in edits]
        is_likely = all(option.is_own or option.is_likely for edit in edits for option in edit.added) and edits[0].added
        limit_s = (budget.for_likely_s if is_likely else self._left_s) - len(edits) * budget.timing_s
        trials = self._measurer.evaluate(candidates, self.best, limit_s, insists=not self._has_tried)
        self._has_tried |= any(trial.status != "skipped" for trial in trials)
        self._seen += [effect_of(each.changes) for each in candidates] + [effect_of(each.changes) for each in trials]
        winners = []
        for edit, trial in zip(edits, trials, strict=True):
            self._grouped.update(edit.added)
            self._left_out.update(edit.removed)
            if len(edit.added) == 1:
                may_help_later = trial.status in ("faster", "no_gain", "slower")
                self._added_at[edit.added[0]] = gain if may_help_later else math.inf
            for option in self._planner.options_in(trial.idle):
                self._added_at[option] = gain
            if self._wins(edit, trial, gain):
                winners.append((edit, trial))
        self._runners_up = []
        if winners:
            fastest = max(trial.speedup or 0 for _, trial in winners)
            near = [each for each in winners if is_no_slower((each[1].speedup or 0) / fastest, self._device_type)]
            edit, self.best = min(near, key=lambda each: (each[1].lossy, len(each[1].changes), _cost(each[0])))
            self._runners_up = [other for other, _ in winners if other is not edit and len(other.added) < 2]

    def _wins(self, edit: Edit, trial: OptionTrial, gain: float) -> bool:
        if not trial.is_proven or (trial.lossy and not self._allow_lossy):
            return False
        return trial.status == "faster" if edit.added else is_no_slower((trial.speedup or 0) / gain, self._device_type)

    def _is_due(self, option: Option) -> bool:
        if option in self._left_out:
            return False
        return option not in self._added_at or self._gain > _GAIN_TO_RETRY * self._added_at[option]

    def _untried(self, options: Sequence[Option]) -> list[Option]:
        new = (each for each in options if each not in self._added_at and each not in self._grouped)
        return [each for each in new if each.change.name not in {change.name for change in self._changes}]

    def _is_skipped(self, option: Option) -> bool:
        settings = settings_of([option.change])
        current = {**self._measurer.settings_now, **settings_of(self._changes)}
        before = self._options[: self._options.index(option)]
        if any(change.name == option.change.name for change in self._changes):
            return False
        if missing := [name for name in settings if name not in current]:
            return self._skip(option, f"this torch has no {missing[0]}, or the script sets it in another way")
        if option.change.kind == SETTINGS_KIND and all(current[name] == value for name, value in settings.items()):
            return self._skip(option, "the script already runs that way")
        if any(effect_of([other.change]) == effect_of([option.change]) for other in before):
            return self._skip(option, "the same as an earlier candidate")
        if option.entry.lossy and not self._allow_lossy and (option.is_own or option.entry.group != "precision"):
            return self._skip(option, _LOSSY)
        return False

    def _skip(self, option: Option, reason: str) -> bool:
        self._measurer.record(Candidate(option.entry.name, [option.change]).trial("skipped", reason))
        return True


def _cost(edit: Edit) -> float:
    return max((option.entry.cost for option in edit.added), default=0)
