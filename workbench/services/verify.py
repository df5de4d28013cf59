"""Reruns the script with and without its tuning, and reports what really changed."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from workbench.model.changes import settings_of
from workbench.model.errors import InputError, UntrustedError
from workbench.model.goal import MemoryGoal
from workbench.model.job import Job, Notice
from workbench.model.results import Optimization, Verification
from workbench.optimize.budget import MOST_PAIRS, USUAL_PAIRS
from workbench.optimize.evaluator import Evaluator
from workbench.optimize.rerun import Rerunner
from workbench.reports.codegen.tuned_script import require_tuning
from workbench.services.replay import CapturedRun
from workbench.store.session import Session
from workbench.transport.interpreter import InterpreterChoice
from workbench.transport.stdin import ReplayedInput
from workbench.tuning.winners import find_winners, kernel_changes


@dataclass(frozen=True)
class VerifyOptions:
    pairs: int | None = None  # None is USUAL_PAIRS, and more while a gain is likely but not yet significant
    trust: bool = False
    interpreter: InterpreterChoice = field(default_factory=InterpreterChoice)
    real_writes: bool = False
    stdin: int | None = None  # a file descriptor whose content each rerun reads
    steps: int | None = None  # for which to compare the loss curves too


def verify(session_path: Path, run_id: int | None, options: VerifyOptions, job: Job) -> Verification:
    if options.pairs is not None and options.pairs < 2:
        raise InputError("At least 2 pairs of reruns are needed to tell a gain from noise.")
    run = CapturedRun.load(Session.open(session_path), run_id, options.trust)
    outcomes = run.session.outcomes(run.id)
    searches = run.session.results(run.id, Optimization.KIND, Optimization)
    if searches and searches[-1].changes and searches[-1].run == run.id and not (outcomes or run.info.all_changes):
        raise InputError(
            "The search's result has no run of its own. `workbench export` writes it, and the window can verify it."
        )
    require_tuning(run.info, outcomes, searches)
    stdin = ReplayedInput(options.stdin)
    rerunner = rerunner_for(run, options.interpreter, job, real_writes=options.real_writes, stdin=stdin)
    if not (find_winners(run.kernels, outcomes) or run.info.all_changes):
        job.emit(Notice("Tuning found nothing to apply, so this can only measure the noise between runs."))
    rerunner.announce()
    with Evaluator(rerunner, job, goal=_goal_of(run, options.trust)) as evaluator:
        return verify_run(run, evaluator, options.pairs or USUAL_PAIRS, options.pairs or MOST_PAIRS, options.steps)


def _goal_of(run: CapturedRun, trust: bool) -> MemoryGoal | None:
    """That of the newest verification. It is not signed, so its baseline may only set what the run sets."""
    verifications = run.session.results(run.id, Verification.KIND, Verification)
    goal = verifications[-1].goal if verifications else None
    if goal is not None and not trust and not settings_of(goal.stand_in).items() <= run.info.applied.items():
        raise UntrustedError("The run's baseline has settings that the run itself lacks. If you trust it, add --trust.")
    return goal


def verify_run(
    run: CapturedRun, evaluator: Evaluator, pairs: int, most_pairs: int, steps: int | None = None
) -> Verification:
    winners = find_winners(run.kernels, run.session.outcomes(run.id))
    changes = [*run.info.all_changes, *kernel_changes(winners, run.info)]
    result = evaluator.verify(changes, winners, pairs, most_pairs)
    if steps:
        result.curves = evaluator.loss_curves(changes, steps)
    if not run.session.read_only:
        run.session.add_result(run.id, Verification.KIND, result)
    return result


def rerunner_for(
    run: CapturedRun,
    choice: InterpreterChoice,
    job: Job,
    *,
    real_writes: bool,
    stdin: ReplayedInput,
    needs_steps: bool = True,
) -> Rerunner:
    if run.info.command is None:
        raise InputError("The run is of a Python call, so there is no script to rerun. Profile a script for this.")
    interpreter = run.interpreter(choice)
    command = msgspec.structs.replace(run.info.command, python=interpreter.python, host=interpreter.host)
    return Rerunner(run.info, command, job, real_writes=real_writes, stdin=stdin, needs_steps=needs_steps)
