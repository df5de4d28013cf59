"""Searches for changes that make the step faster, tunes the kernels of the best build, and verifies the whole."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from workbench.analysis.changes.catalogue import Entry
from workbench.analysis.step.breakdown import is_tunable
from workbench.model.changes import Change, effect_of, settings_of
from workbench.model.errors import CancelledError, InputError
from workbench.model.goal import MemoryGoal
from workbench.model.job import Job, Notice, QuietJob
from workbench.model.results import Optimization, OptionTrial, Verification
from workbench.model.run import Command
from workbench.model.units import format_time
from workbench.optimize.budget import Budget
from workbench.optimize.catalogue import DEFAULT_BUDGET_S, Option, all_traits, choose_options
from workbench.optimize.contributions import add_contributions
from workbench.optimize.evaluator import Evaluator
from workbench.optimize.memory_search import Ladder
from workbench.optimize.own_candidates import check_own_candidates
from workbench.optimize.rerun import Rerunner
from workbench.optimize.search import Search
from workbench.reports.codegen.tuned_script import render_changes
from workbench.services.fit import find_and_verify, finish_fitting, start_fitting
from workbench.services.profile import ProfiledScriptError, ProfileOptions, profile
from workbench.services.replay import CapturedRun
from workbench.services.tune import TuneOptions, tune
from workbench.services.verify import rerunner_for, verify_run
from workbench.store import files
from workbench.store.session import Session
from workbench.transport.interpreter import Interpreter, InterpreterChoice
from workbench.transport.stdin import ReplayedInput, file_behind
from workbench.tuning.winners import find_winners

_MOST_DISAGREEMENT = 1.2
_NO_ROOM_TO_PROFILE = (
    "Warning: the result ran out of memory under the profiler, which needs some of its own. It has little room to "
    "spare, so a candidate with a lower peak may be safer."
)


@dataclass(frozen=True)
class OptimizeOptions:
    budget_s: float = DEFAULT_BUDGET_S
    allow_lossy: bool = False
    extra: list[Entry] = field(default_factory=list)  # the user's own, which go first
    skip: list[str] = field(default_factory=list)  # words: a candidate whose name has one is left out
    trust: bool = False
    interpreter: InterpreterChoice = field(default_factory=InterpreterChoice)
    real_writes: bool = False
    stdin: int | None = None  # a file descriptor whose content each rerun reads
    ray: str | None = None  # a cluster for tuning kernels
    goal: MemoryGoal | None = None  # None is time


def optimize(session_path: Path, run_id: int | None, options: OptimizeOptions, job: Job) -> Optimization:
    budget = _budget(options)
    run = unchanged_run(session_path, run_id, options.trust)
    stdin = ReplayedInput(options.stdin)
    rerunner = _rerunner(run, options, stdin, job)
    check_own_candidates(options.extra, run.interpreter(options.interpreter), job)
    return _optimize_run(run, rerunner, budget, options, job)


def profile_and_optimize(
    command: Command, session_path: Path, profiling: ProfileOptions, options: OptimizeOptions, job: Job
) -> Optimization:
    """The budget covers both."""
    budget, stdin = _budget(options), ReplayedInput(options.stdin)
    check_own_candidates(options.extra, Interpreter(command.python, command.host), job)
    with stdin.from_start() as replayed:
        first_input = options.stdin if file_behind(options.stdin) else replayed
        profiling = replace(profiling, stdin=first_input, keeps_outputs=False, real_writes=options.real_writes)
        try:
            run_id = profile(command, session_path, profiling, job)[-1]
        except ProfiledScriptError as error:
            if not (error.is_out_of_memory and error.run_ids and options.goal):
                error.details = ""  # the script's own traceback has just gone by
                raise
            run_id = error.run_ids[-1]
    run = CapturedRun.load(Session.open(session_path), run_id, trust=True)
    rerunner = _rerunner(run, options, stdin, job)
    return _optimize_run(run, rerunner, budget, options, job)


def unchanged_run(session_path: Path, run_id: int | None, trust: bool) -> CapturedRun:
    """That run, or the one whose search made it: only that shows what the unchanged script does."""
    run = CapturedRun.load(Session.open(session_path), run_id, trust)
    files.check_destination(run.session.path)
    if (origin := run.info.optimized_from) in run.session.runs():
        return CapturedRun.load(run.session, origin, trust)
    return run


def _rerunner(run: CapturedRun, options: OptimizeOptions, stdin: ReplayedInput, job: Job) -> Rerunner:
    needs_steps = options.goal is None
    return rerunner_for(
        run, options.interpreter, job, real_writes=options.real_writes, stdin=stdin, needs_steps=needs_steps
    )


def _budget(options: OptimizeOptions) -> Budget:
    if not options.budget_s > 0:
        raise InputError("The budget must be a positive number of seconds.")
    if options.ray is not None and options.interpreter.host:
        raise InputError("Give --host or --ray, not both.")
    return Budget(options.budget_s)


def _optimize_run(
    run: CapturedRun, rerunner: Rerunner, budget: Budget, options: OptimizeOptions, job: Job
) -> Optimization:
    proven = _proven_build(run, options.trust) if options.goal is None else None
    evidence = run.session.load_run(run.id)
    choices = choose_options(evidence, options.extra, options.skip, for_memory=options.goal is not None)
    earlier = _earlier_changes(run, proven, choices, options) if options.goal is None else []
    if evidence.info.is_from_format_1:
        job.emit(Notice("This run was recorded by an older version. Profile the script again to try more changes."))
    rerunner.ask_about = list(settings_of([*earlier, *(choice.change for choice in choices)]))
    compile_s = evidence.info.compiler.compile_s or 0 if evidence.info.compiler else 0
    log, traits = _SearchLog(run, options.goal, job), all_traits(evidence)
    interrupted = log.interrupted_trials()

    def new_evaluator(goal: MemoryGoal | None) -> Evaluator:
        return Evaluator(rerunner, job, budget, log.store, interrupted, goal)

    rerunner.announce()
    try:
        with ExitStack() as resources:
            if options.goal is None:
                evaluator = resources.enter_context(new_evaluator(None))
                best = Search(
                    evaluator, choices, traits, run.device.type, allow_lossy=options.allow_lossy, compile_s=compile_s
                ).find_best(earlier)
                changes = best.changes if best else []
            else:
                ladder = Ladder(choices, traits, allow_lossy=options.allow_lossy)
                evaluator = start_fitting(new_evaluator, ladder, options.goal, evidence, job, resources)
                find_and_verify(evaluator, ladder, run.device.type, job)
                changes = evaluator.result.changes
                log.store(evaluator.result)
            evaluator.release()
            result = evaluator.result
            if not run.info.all_changes:
                baselines = [trial for trial in result.trials if trial.status == "baseline"]
                _check_profiled_step(run.session, run.id, baselines, job)
            built = _profiled_with(changes, run, rerunner, evaluator, options, job)
            if built is None:
                result.run = run.id  # which exports what was proven
            elif options.goal is None:
                _tune_and_verify(built, run.id, evaluator, options, job)
            else:
                finish_fitting(built, result)
    except CancelledError:
        log.say_what_is_kept()
        raise
    add_contributions(result, compile_s)
    if not result.is_proved and proven is not None and built is not None and proven.id != built.id:
        job.emit(Notice(f"The earlier result, run {proven.id}, still stands."))
    log.store(result)
    return result


class _SearchLog:
    """Keeps a search in the session as it goes, in one record. One that names no run was interrupted."""

    def __init__(self, run: CapturedRun, goal: MemoryGoal | None, job: Job) -> None:
        self._run, self._job = run, job
        searches = run.session.results(run.id, Optimization.KIND, Optimization)
        is_open = searches and searches[-1].run is None and (searches[-1].goal is None) == (goal is None)
        self._stored = searches[-1] if is_open else None

    def interrupted_trials(self) -> list[OptionTrial]:
        if self._stored is None:
            return []
        self._job.emit(Notice("Going on with the interrupted search. Candidates that it measured are not run again."))
        return self._stored.trials

    def store(self, search: Optimization) -> None:
        session, stored = self._run.session, self._stored
        if stored is not None and stored.is_proved and search.run is None and not search.is_proved:
            search = msgspec.structs.replace(stored, trials=search.trials)
        (session.add_result if stored is None else session.replace_result)(self._run.id, Optimization.KIND, search)
        self._stored = search

    def say_what_is_kept(self) -> None:
        if self._stored is not None and self._stored.verification is not None and self._stored.is_proved:
            target = shlex.quote(f"{self._run.session.path}:{self._run.id}")
            gain = "result" if self._stored.goal else f"{self._stored.verification.speedup:.2f}×"
            self._job.emit(Notice(f"The {gain} proven so far is kept: workbench export {target} -o tuned.py"))


def _is_proven(session: Session, run_id: int) -> bool:
    """To be faster."""
    verifications = session.results(run_id, Verification.KIND, Verification)
    return bool(verifications) and verifications[-1].accepted and verifications[-1].goal is None


def _proven_build(run: CapturedRun, trust: bool) -> CapturedRun | None:
    """What an earlier `optimize` of this run arrived at, or the run itself if it is such a result."""
    searches = run.session.results(run.id, Optimization.KIND, Optimization)
    existing = run.session.runs()
    for run_id in (*(search.run for search in reversed(searches)), run.id):
        if run_id is not None and run_id in existing and _is_proven(run.session, run_id):
            return CapturedRun.load(run.session, run_id, trust)
    return None


def _earlier_changes(
    run: CapturedRun, proven: CapturedRun | None, choices: Sequence[Option], options: OptimizeOptions
) -> list[Change]:
    """A search may have proven more than any run holds. Its record is not signed, so it can only name known changes."""
    changes = proven.info.all_changes if proven else []
    searches = [each for each in run.session.results(run.id, Optimization.KIND, Optimization) if each.is_proved]
    if searches and searches[-1].goal is None and searches[-1].run in (None, run.id) and searches[-1].changes:
        known = [*changes, *(choice.change for choice in choices)]
        changes = [each for each in known if each in searches[-1].changes]
    allowed = {each.name: each for each in changes if options.allow_lossy or not each.lossy}
    return [change for name, change in allowed.items() if not any(word in name for word in options.skip)]


def _profiled_with(
    changes: Sequence[Change],
    run: CapturedRun,
    rerunner: Rerunner,
    evaluator: Evaluator,
    options: OptimizeOptions,
    job: Job,
) -> CapturedRun | None:
    """A run with those changes: this one, one that an earlier search of it made, or a new one.

    None if a proven result leaves no room for the profiler.
    """
    session, wanted = run.session, (effect_of(changes), any(change.lossy for change in changes))
    for run_id, info in reversed(session.runs().items()):
        is_related = run.id in (run_id, info.optimized_from)
        # The memory goal verifies no kernel configs, so they must not be exported with its result.
        is_tuned = options.goal is not None and changes and bool(session.outcomes(run_id))
        if is_related and not is_tuned and (effect_of(info.all_changes), info.is_lossy) == wanted:
            return CapturedRun.load(session, run_id, options.trust)
    profiling = ProfileOptions(
        step_name=run.info.settings.get("step_name"),
        real_writes=options.real_writes,
        keeps_outputs=False,
        tuned=render_changes(run.info, changes) if changes else None,
        changes=list(changes),
        optimized_from=run.id,
    )
    job.progress("Profiling the best build", evaluator.budget.fraction)
    try:
        with rerunner.stdin.from_start() as stdin:
            run_id = profile(rerunner.command, session.path, replace(profiling, stdin=stdin), QuietJob(job))[-1]
    except ProfiledScriptError as error:
        if not (error.is_out_of_memory and evaluator.result.is_proved):
            raise
        for failed in error.run_ids:
            session.delete_run(failed)
        job.emit(Notice(_NO_ROOM_TO_PROFILE))
        return None
    same_build = [trial for trial in evaluator.result.trials if effect_of(trial.changes) == effect_of(changes)]
    _check_profiled_step(session, run_id, same_build, job)
    return CapturedRun.load(session, run_id, trust=True)


def _tune_and_verify(built: CapturedRun, origin: int, evaluator: Evaluator, options: OptimizeOptions, job: Job) -> None:
    result, budget, changes = evaluator.result, evaluator.budget, built.info.all_changes
    if built.info.compiler is not None:  # Dynamo traces the model again in every rerun, even with warm caches
        budget.rerun_s = max(budget.rerun_s, built.info.compiler.compile_s or 0)
    is_confirmed = evaluator.has_verified(changes)
    if is_confirmed and result.verification is not None:
        built.session.add_result(built.id, Verification.KIND, result.verification)
    if (tuning_s := budget.for_tuning_s(has_gain=bool(changes))) > 0:
        job.progress("Tuning its kernels", budget.fraction)
        tuning = TuneOptions(budget_s=tuning_s, trust=True, interpreter=options.interpreter, ray=options.ray)
        result.untried_kernels = tune(built.session.path, built.id, tuning, QuietJob(job)).untried
    else:
        result.untried_kernels = sum(kernel.replay is not None and is_tunable(kernel) for kernel in built.kernels)
    result.run = built.id
    if find_winners(built.kernels, built.session.outcomes(built.id)) or (changes and not is_confirmed):
        verification = verify_run(built, evaluator, budget.pairs_to_verify, budget.most_pairs)
        if verification.accepted:
            result.keep(changes, verification, budget.elapsed_s)
        elif result.is_proved:
            result.run = origin  # which exports what was proven earlier in this search
        else:
            result.verification = verification


def _check_profiled_step(session: Session, run_id: int, same_build: list[OptionTrial], job: Job) -> None:
    """Marks the run if its reruns contradict its step time, since its findings and comparisons rest on that."""
    info = session.info(run_id)
    steps = sorted(trial.step_ns for trial in same_build if trial.step_ns)
    if info.step_time_source != "unprofiled" or not info.step_time_ns or not steps:
        return
    if not steps[0] / _MOST_DISAGREEMENT < info.step_time_ns < steps[-1] * _MOST_DISAGREEMENT:
        info.step_doubt = (
            f"The profile's step took {format_time(info.step_time_ns)}, but {' and '.join(map(format_time, steps))} "
            "when the script was run again. Profile again before you rely on it."
        )
        session.update_info(run_id, info)
        job.emit(Notice(f"Warning, run {run_id}: {info.step_doubt} Gains are judged by reruns alone."))
