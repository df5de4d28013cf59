"""Turns sets of changes into measurements. It owns the processes, the baselines, the budget and the stored results."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import msgspec

from workbench.analysis.statistics import TimedPair, mean_interval
from workbench.model.changes import SETTINGS_KIND, Change, effect_of, settings_of
from workbench.model.goal import MemoryGoal
from workbench.model.job import Job, Notice
from workbench.model.results import (
    NO_TIME_TO_FINISH,
    NO_TIME_TO_START,
    LossCurves,
    Optimization,
    OptionTrial,
    OptionTried,
    Verification,
)
from workbench.model.units import format_bytes
from workbench.optimize.budget import Budget
from workbench.optimize.candidate import Candidate
from workbench.optimize.pairing import Outcome, Pair, Pairing, Request, Side
from workbench.optimize.proof import Agreement, Prover, worst
from workbench.optimize.rerun import RerunError, Rerunner
from workbench.optimize.verdict import candidate_status, conclude, is_no_slower, is_worth_another_pair, meets
from workbench.transport.messages.script import Checked, SettingValue
from workbench.tuning.winners import Winner

_CONTROL = Candidate("control", [])
_OVERRUN_TO_MENTION_S = 10


class Evaluator:
    """Use it in a `with` block, since it keeps reruns waiting.

    `store` is called with the search so far after each candidate. `earlier` are those of an interrupted search.
    """

    def __init__(
        self,
        rerunner: Rerunner,
        job: Job,
        budget: Budget | None = None,
        store: Callable[[Optimization], None] = lambda _: None,
        earlier: Sequence[OptionTrial] = (),
        goal: MemoryGoal | None = None,
    ) -> None:
        self.result = Optimization(goal=goal)
        self.settings_now: dict[str, SettingValue | None] = {}  # in the unchanged script
        self.budget = budget or Budget(float("inf"))
        self._rerunner = rerunner
        self._device_type = rerunner.device_type
        self._job = job
        self._store = store
        self._earlier = [trial for trial in earlier if trial.status not in ("baseline", "skipped")]
        self._pairing = Pairing(rerunner)
        self._prover = Prover(self._pairing.check_alone, lambda wanted: self._pairing.start_checks(wanted, 0))

    def __enter__(self) -> "Evaluator":
        which = "the variant that may fit" if self._stand_in else "the unchanged script"
        self._job.progress(f"Running {which}", self.budget.fraction)
        started = time.monotonic()
        self._rerunner.stand_in = self._stand_in
        try:
            baseline = self._pairing.begin(self._prover.conditions)
        except BaseException:
            self.release()
            raise
        if self.goal is not None:  # drop the stand-in's changes that found nothing to act on
            acting = [each for each in self._stand_in if each.kind in (SETTINGS_KIND, *baseline.applied)]
            self.result.goal = msgspec.structs.replace(self.goal, stand_in=acting)
            self._rerunner.stand_in = acting
        self._prover.add_baseline(baseline, self._prover.conditions)
        self.settings_now = baseline.settings
        self.budget.rerun_s, self.budget.at_once = time.monotonic() - started, self._pairing.width + 1
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def goal(self) -> MemoryGoal | None:
        return self.result.goal

    @property
    def _stand_in(self) -> list[Change]:
        return self.goal.stand_in if self.goal else []

    @property
    def width(self) -> int:
        """How many candidates can be compiled side by side."""
        return max(1, self._pairing.width)

    def release(self) -> None:
        """Frees the device for other work."""
        self._pairing.release()

    def evaluate(
        self, candidates: Sequence[Candidate], best: OptionTrial | None, limit_s: float | None, *, insists: bool = False
    ) -> list[OptionTrial]:
        """Sets each beside the best so far, or the unchanged script. If it `insists`, the first has no limit."""
        resumed = [self._resumed(candidate) for candidate in candidates]
        new = [candidate for candidate, trial in zip(candidates, resumed, strict=True) if trial is None]
        has_control = self.result.baseline is not None
        if new:
            self._job.progress(f"Trying {', '.join(each.name for each in new)}", self.budget.fraction)
        deadline = None if limit_s is None else time.monotonic() + limit_s
        if not has_control and best is not None:  # it was resumed, so nothing has yet been set beside the script
            self._evaluate_wave([_CONTROL], None, None, 1)
        pending = new if has_control or best is not None else [_CONTROL, *new]
        measured: list[OptionTrial] = []
        while pending:
            wave, pending = pending[: self.width], pending[self.width :]
            unlimited = (wave[0] is _CONTROL) + (insists and not measured)
            if unlimited or deadline is None or time.monotonic() < deadline:
                measured += self._evaluate_wave(wave, best, deadline, unlimited)
            else:
                measured += [self.record(each.trial("skipped", NO_TIME_TO_START)) for each in wave]
        return [self.record(trial) if trial else measured.pop(0) for trial in resumed]

    def record(self, trial: OptionTrial) -> OptionTrial:
        self.result.trials.append(trial)
        self._earlier = [each for each in self._earlier if each is not trial]
        self._save()
        self._job.emit(OptionTried(trial))
        if trial.speedup is not None:
            peak = f"{format_bytes(trial.live_bytes)}, " if trial.live_bytes else ""
            self._job.emit(Notice(f"{trial.name}: {peak}{trial.speedup:.2f}×, {trial.status.replace('_', ' ')}"))
        return trial

    def confirm(self, best: OptionTrial, *, is_last: bool) -> None:
        """Verifies it now, so that an interrupted search has something to export. The last verdict stands."""
        verification = self.verify_trial(best, self.budget.most_pairs if is_last else 0)
        if verification is not None and verification.accepted:
            self.result.keep(best.changes, verification, self.budget.elapsed_s)
            self._save()
            low, high = verification.speedup_interval
            gain = f"{verification.speedup:.2f}× (95% interval {low:.2f} to {high:.2f})"
            self._job.emit(Notice(f"Proven so far: {gain}. Stopping now keeps it."))
        elif is_last and not self.result.is_proved:
            self.result.verification = verification

    def has_verified(self, changes: Sequence[Change]) -> bool:
        """Whatever the verdict. A second try would double the chance of a false gain."""
        proof = self.result.verification
        return proof is not None and effect_of(proof.changes) == effect_of(changes)

    def verify_trial(self, trial: OptionTrial, most_pairs: int = 0) -> Verification | None:
        """None if the changed script fails this time, which becomes the trial's result."""
        try:
            return self.verify(trial.changes, [], self.budget.pairs_to_verify, most_pairs)
        except RerunError as error:
            if not error.has_changes:
                raise
            trial.status, trial.outputs, trial.message = "failed", None, error.cause
            return None

    def verify(self, changes: Sequence[Change], winners: Sequence[Winner], pairs: int, most_pairs: int) -> Verification:
        """On fresh reruns only. `changes` include those that apply the winners' configs."""
        self._prover.forget(changes)
        if (over_s := self.budget.overrun_s(pairs)) >= _OVERRUN_TO_MENTION_S:
            self._job.emit(
                Notice(f"A result is always verified. That will end at least {over_s:.0f} s past the budget.")
            )
        done: list[Pair] = []
        steps: list[TimedPair] = []
        while len(done) < pairs or (len(done) < most_pairs and changes and is_worth_another_pair(steps, self.goal)):
            count = max(1, min(pairs - len(done), self._pairing.pairs_at_once))
            total = max(pairs, len(done) + count)
            if self._prover.has_needed_equal_random:
                self._pairing.start_checks(self._prover.wanted_checks([changes]), 2 * count)
            which = f"pairs {len(done) + 1} to {len(done) + count}" if count > 1 else f"pair {len(done) + 1}"
            self._job.progress(f"Verifying: {which} of {total}", self.budget.fraction or len(done) / total)
            request = Request([], self._prover.conditions, is_final=True, weighs=not done or self.goal is not None)
            for outcome in self._pairing.compare(request, [changes] * count):
                if not isinstance(outcome, Pair):
                    raise outcome
                self._prover.add_baseline(outcome.before.check, outcome.before.conditions)
                done.append(outcome)
                steps.append(outcome.timed)
                self._job.progress(
                    f"Verifying: {len(done)} of {total} pairs", self.budget.fraction or len(done) / total
                )
        agreement = worst([self._judge(changes, pair.after) for pair in done])
        result = conclude(steps, [pair.after.check for pair in done], agreement, changes, winners, self._device_type)
        if result.verdict in ("wrong", "unproven"):
            for trial in (each for each in self.result.trials if each.outputs and each.changes == list(changes)):
                trial.status, trial.outputs, trial.message = result.verdict, result.outputs, result.outputs_detail
        result.peak_before_bytes = max(pair.before.live_bytes or 0 for pair in done) or None
        result.peak_after_bytes = max(pair.after.live_bytes or 0 for pair in done) or None
        if self._device_type == "cuda":
            result.reserved_after_bytes = max(pair.after.usage.peak_bytes for pair in done)
        if self.goal is not None:
            result.goal, result.meets_goal = self.goal, meets(self.goal, result, self._device_type)
        return result

    def loss_curves(self, changes: Sequence[Change], steps: int) -> LossCurves:
        """With real gradients, and with equal random numbers on both sides."""
        self._job.progress(f"Running {steps:,} steps on each side")
        conditions = replace(self._prover.conditions, equal_random=True, curve_steps=steps)
        self._pairing.start_checks([([], conditions), (changes, conditions)], 0)
        before, after = (_losses(self._pairing.check_alone(each, conditions)) for each in ([], changes))
        return LossCurves(steps, before[: len(after)], after[: len(before)])

    def _save(self) -> None:
        self._store(msgspec.structs.replace(self.result, trials=[*self.result.trials, *self._earlier]))

    def _resumed(self, candidate: Candidate) -> OptionTrial | None:
        wanted = (candidate.name, effect_of(candidate.changes), candidate.lossy)
        for trial in self._earlier:
            if (trial.name, effect_of([*trial.changes, *trial.idle]), trial.lossy) == wanted:
                return trial
        return None

    def _evaluate_wave(
        self, wave: Sequence[Candidate], best: OptionTrial | None, deadline: float | None, unlimited: int
    ) -> list[OptionTrial]:
        reference = best.changes if best else []
        # The largest sets go first, since they are the likeliest to win and not all checks may fit.
        if redrawing := sorted((each.changes for each in wave if each.redraws), key=len, reverse=True):
            self._pairing.start_checks(self._prover.wanted_checks(redrawing), len(wave) + 1)
        request = Request(reference, self._prover.conditions, deadline, unlimited, weighs=self.goal is not None)
        outcomes = list(zip(wave, self._pairing.compare(request, [each.changes for each in wave]), strict=True))
        pairs = [outcome for _, outcome in outcomes if isinstance(outcome, Pair)]
        if pairs:
            self.budget.timing_s = fmean(pair.after.timing.spent_s for pair in pairs)
        if wave[0] is _CONTROL:
            self._record_baselines(outcomes.pop(0)[1])
        self._start_further_checks([(each, pair) for each, pair in outcomes if isinstance(pair, Pair)])
        return [self.record(self._conclude(candidate, outcome, best)) for candidate, outcome in outcomes]

    def _start_further_checks(self, timed: Sequence[tuple[Candidate, Pair]]) -> None:
        """Side by side, since each may have to compile. The fastest go first."""
        unsettled = [
            candidate.changes
            for candidate, pair in sorted(timed, key=lambda each: -each[1].speedup)
            if self._needs_proof(candidate, pair)
            and self._prover.judge(candidate.changes, pair.after.check, pair.after.conditions, may_rerun=False) is None
        ]
        if len(unsettled) > 1:
            self._pairing.start_checks(self._prover.wanted_checks(unsettled), 0)

    def _needs_proof(self, candidate: Candidate, pair: Pair) -> bool:
        is_faster = candidate_status(pair.speedup, "identical", self._device_type, self.result.noise) == "faster"
        is_as_fast = is_no_slower(pair.speedup, self._device_type)
        return is_faster or (candidate.is_simpler and is_as_fast) or candidate.needs_proof

    def _record_baselines(self, outcome: Outcome) -> None:
        """The script beside itself shows the noise."""
        if not isinstance(outcome, Pair):
            raise outcome
        self._prover.add_baseline(outcome.after.check, outcome.after.conditions)
        for name, side in (("baseline", outcome.before), ("control", outcome.after)):
            self.record(_with_figures(OptionTrial(name, "baseline", changes=self._stand_in), side))

    def _conclude(self, candidate: Candidate, outcome: Outcome, best: OptionTrial | None) -> OptionTrial:
        if isinstance(outcome, TimeoutError):
            return candidate.trial("skipped", NO_TIME_TO_FINISH)
        if isinstance(outcome, RerunError):
            return candidate.trial("out_of_memory" if outcome.is_out_of_memory else "failed", outcome.cause)
        after, base = outcome.after, best.changes if best else self._stand_in
        idle = {change.name: why for change in candidate.changes if (why := _why_idle(change, candidate, after))}
        acting = replace(candidate, changes=[change for change in candidate.changes if change.name not in idle])
        if idle and effect_of(acting.changes) == effect_of(base):
            return candidate.trial("skipped", next(iter(idle.values())))
        status = candidate_status(outcome.speedup, "identical", self._device_type, self.result.noise)
        trial = acting.trial(status, candidate.summary)
        try:
            agreement = self._prover.judge(
                candidate.changes, after.check, after.conditions, may_rerun=self._needs_proof(candidate, outcome)
            )
        except RerunError as error:
            if error.has_changes:
                return candidate.trial("failed", error.cause)
            agreement = Agreement("not_comparable", f"The unchanged script failed in a further check: {error.cause}.")
        if agreement is not None:
            trial.status = candidate_status(outcome.speedup, agreement.grade, self._device_type, self.result.noise)
            trial.outputs, trial.difference = agreement.grade, agreement.difference
            trial.message = agreement.detail if trial.status in ("wrong", "unproven") else trial.message
        trial.idle = [change for change in candidate.changes if change.name in idle]
        trial.speedup = outcome.speedup * (best.speedup or 1 if best else 1)
        return _with_figures(trial, after)

    def _judge(self, changes: Sequence[Change], side: Side) -> Agreement:
        agreement = self._prover.judge(changes, side.check, side.conditions)
        assert agreement is not None
        return agreement


def _why_idle(change: Change, candidate: Candidate, side: Side) -> str | None:
    if change.kind != SETTINGS_KIND:
        return None if change.kind in side.usage.applied else "it found nothing to act on"
    wanted = candidate.settings
    undone = [name for name in settings_of([change]) if side.check.settings.get(name) != wanted[name]]
    return f"the script sets {undone[0]} itself" if undone else None


def _losses(check: Checked) -> list[float]:
    """One for each step: the mean over its backward passes and ranks."""
    steps: dict[int, list[float]] = {}
    for each in check.tensors:
        steps.setdefault(each.step, []).append(fmean(each.sample or [0]))
    return [fmean(values) for _, values in sorted(steps.items())]


def _with_figures(trial: OptionTrial, side: Side) -> OptionTrial:
    estimate = mean_interval(side.timing.samples_ns, side.timing.step_ns)
    trial.step_ns = estimate.value
    trial.interval_ns = (estimate.low, estimate.high) if len(side.timing.samples_ns) > 1 else None
    trial.compile_s, trial.peak_bytes = side.usage.compile_s, side.usage.peak_bytes
    trial.live_bytes = side.live_bytes
    return trial
