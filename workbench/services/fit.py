"""`optimize --goal memory`: finds changes that lower the peak, or under which the script runs at all."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import msgspec

from workbench.analysis.memory.batch import largest_batch
from workbench.analysis.memory.overview import MemoryOverview
from workbench.model.changes import joined_names
from workbench.model.errors import ScriptError
from workbench.model.goal import MemoryGoal
from workbench.model.job import Job, Notice
from workbench.model.results import Optimization, OptionTrial, Verification
from workbench.model.run import Run
from workbench.optimize.evaluator import Evaluator
from workbench.optimize.memory_search import Ladder, MemorySearch
from workbench.optimize.rerun import RerunError
from workbench.services.replay import CapturedRun

_MOST_VERIFIED = 3


def start_fitting(
    new_evaluator: Callable[[MemoryGoal], Evaluator],
    ladder: Ladder,
    goal: MemoryGoal,
    run: Run,
    job: Job,
    resources: ExitStack,
) -> Evaluator:
    """With a baseline that runs: the unchanged script, or else the plainest variant that fits."""
    try:
        return resources.enter_context(new_evaluator(goal))
    except RerunError as error:
        if not error.is_out_of_memory:
            raise
        failures = [OptionTrial("unchanged", "out_of_memory", message=error.cause)]
    alerts = [alert for each in run.memory for alert in MemoryOverview.of(run.info, each).alerts if alert.is_failure]
    job.emit(Notice(f"{alerts[0].headline}. {alerts[0].text}" if alerts else f"Out of memory: {failures[0].message}"))
    for candidate in ladder.stand_ins():
        job.emit(Notice(f"Trying whether it runs with {candidate.name}."))
        try:
            evaluator = resources.enter_context(
                new_evaluator(msgspec.structs.replace(goal, stand_in=candidate.changes))
            )
        except RerunError as error:
            failures.append(candidate.trial("out_of_memory" if error.is_out_of_memory else "failed", error.cause))
            continue
        for failure in failures:
            evaluator.record(failure)
        return evaluator
    tried = "\n".join(f"{each.name}: {each.message}" for each in failures)
    raise ScriptError("The script runs out of memory, and no change that applies to it helps enough.", tried)


def find_and_verify(evaluator: Evaluator, ladder: Ladder, device_type: str, job: Job) -> None:
    """Keeps in the evaluator's result the best candidate that fresh runs bear out."""
    goal = evaluator.goal
    assert goal is not None
    try:
        _verify_best(evaluator, MemorySearch(evaluator, ladder, goal, device_type).find_best(), job)
    except RerunError as error:
        if not goal.stand_in:
            raise
        message = f"The script ran once with {joined_names(goal.stand_in)}, but then failed with it: {error.cause}."
        raise ScriptError(f"{message} It may fit only just; try a smaller batch.", error.details) from error


def _verify_best(evaluator: Evaluator, ranked: Sequence[OptionTrial], job: Job) -> None:
    result, budget = evaluator.result, evaluator.budget
    for trial in ranked[:_MOST_VERIFIED]:
        if not trial.changes:
            job.emit(Notice("The script already fits, and no change that was tried makes it faster."))
            return
        is_stand_in = trial is result.baseline
        result.verification = evaluator.verify_trial(trial, 0 if is_stand_in else budget.most_pairs)
        if result.verification is not None and result.verification.accepted:
            result.keep(trial.changes, result.verification, budget.elapsed_s)
            return
        job.emit(Notice(f"Fresh runs of {trial.name} do not meet the goal."))


def finish_fitting(built: CapturedRun, result: Optimization) -> None:
    """`built` is the run that was profiled with the result's changes."""
    result.run = built.id
    if result.verification is not None and result.goal is not None and result.is_proved:
        built.session.add_result(built.id, Verification.KIND, result.verification)
        result.largest_batch = largest_batch(built.session.load_run(built.id), result.verification)
