"""Measures changes that the user chose: those of one finding, or a ticked set. The run's searches stay as they are."""

from collections.abc import Sequence
from pathlib import Path

from workbench.model.changes import Change, effect_of, joined_names, settings_of
from workbench.model.errors import InputError, UntrustedError
from workbench.model.job import Job
from workbench.model.results import Attempt, Optimization, Verification
from workbench.optimize.budget import MOST_PAIRS, USUAL_PAIRS, Budget
from workbench.optimize.catalogue import all_traits, choose_options, options_named
from workbench.optimize.choices import Choices, key_of
from workbench.optimize.contributions import add_contributions
from workbench.optimize.evaluator import Evaluator
from workbench.optimize.rerun import Rerunner
from workbench.optimize.search import Search
from workbench.services.choices import load_choices
from workbench.services.optimize import OptimizeOptions, unchanged_run
from workbench.services.replay import CapturedRun
from workbench.services.verify import rerunner_for
from workbench.transport.stdin import ReplayedInput


def try_changes(
    session_path: Path, run_id: int, title: str, names: Sequence[str], options: OptimizeOptions, job: Job
) -> Optimization:
    """Searches among those changes of the catalogue only, and verifies the best. It is stored as it goes.

    For a run that a search made, they are tried on top of its changes.
    """
    budget = Budget(options.budget_s)
    run = unchanged_run(session_path, run_id, options.trust)
    base = CapturedRun.load(run.session, run_id, options.trust).info.all_changes
    evidence = run.session.load_run(run.id)
    chosen = options_named(evidence, [*names, *(change.name for change in base if change.name not in names)])
    if not any(each.entry.name in names for each in chosen):
        raise InputError(f"The unchanged script has nothing for {' or '.join(names)} to act on.")
    rerunner = _rerunner(run, options, job)
    rerunner.ask_about = list(settings_of([*base, *(each.change for each in chosen)]))
    compile_s = evidence.info.compiler.compile_s or 0 if evidence.info.compiler else 0
    write = run.session.add_result

    def store(result: Optimization) -> None:
        nonlocal write
        write(run_id, Attempt.KIND, Attempt(title, result, base))
        write = run.session.replace_result

    with Evaluator(rerunner, job, budget, store) as evaluator:
        traits, result = all_traits(evidence), evaluator.result
        best = Search(
            evaluator, chosen, traits, run.device.type, allow_lossy=options.allow_lossy, compile_s=compile_s
        ).find_best(base)
        if best is not None and effect_of(best.changes) != effect_of(base) and not evaluator.has_verified(best.changes):
            verification = evaluator.verify(best.changes, [], budget.pairs_to_verify, budget.most_pairs)
            if verification.accepted:
                result.keep(best.changes, verification, budget.elapsed_s)
            elif not result.is_proved:
                result.verification = verification
    result.run = run.id
    add_contributions(result, compile_s)
    store(result)
    return result


def verify_changes(
    session_path: Path, run_id: int, changes: Sequence[Change], options: OptimizeOptions, steps: int | None, job: Job
) -> Verification:
    """Sets them beside the unchanged script, for the goal in `options`. The losses of `steps` are compared too."""
    if not changes:
        raise InputError("Choose at least one change to verify.")
    run = unchanged_run(session_path, run_id, options.trust)
    choices = load_choices(run.session, run.id)
    if not options.trust:
        _require_known([*changes, *(options.goal.stand_in if options.goal else ())], run, choices, options)
    with Evaluator(_rerunner(run, options, job), job, goal=options.goal) as evaluator:
        verification = evaluator.verify(changes, choices.winners_in(changes), USUAL_PAIRS, MOST_PAIRS)
        if steps:
            verification.curves = evaluator.loss_curves(changes, steps)
    result = Optimization(run=run.id, verification=verification, goal=verification.goal)
    run.session.add_result(run.id, Attempt.KIND, Attempt(joined_names(changes), result))
    for build in choices.builds:
        if key_of(build.changes) == key_of(changes):  # so that `show` and `export` of that run follow it
            run.session.add_result(build.run_id, Verification.KIND, verification)
    return verification


def _rerunner(run: CapturedRun, options: OptimizeOptions, job: Job) -> Rerunner:
    stdin, needs_steps = ReplayedInput(options.stdin), options.goal is None
    rerunner = rerunner_for(
        run, options.interpreter, job, real_writes=options.real_writes, stdin=stdin, needs_steps=needs_steps
    )
    rerunner.announce()
    return rerunner


def _require_known(changes: Sequence[Change], run: CapturedRun, choices: Choices, options: OptimizeOptions) -> None:
    """A search's record is not signed. So a change must be the catalogue's, the user's own or a signed run's."""
    evidence = run.session.load_run(run.id)
    for_each_goal = (choose_options(evidence, options.extra, [], for_memory=each) for each in (False, True))
    known = [each.change for listed in for_each_goal for each in listed]
    for build in choices.builds:
        CapturedRun.load(run.session, build.run_id, trust=False)
        known += build.changes
    keys = {key_of([each]) for each in known}
    if unknown := [change.name for change in changes if key_of([change]) not in keys]:
        raise UntrustedError(f"The change {unknown[0]!r} comes from a part of the session that is not signed.")
