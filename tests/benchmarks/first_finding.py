"""Sets a profile's first finding with a lossless change beside what each likely change wins by itself.

    python tests/benchmarks/first_finding.py s.kwb ... [--only channels-last,compile] [--together]

Each session holds a profile that `optimize` has not run on. It is left as it is.
"""

import argparse
from pathlib import Path

from workbench.analysis.findings import find
from workbench.analysis.step.breakdown import Breakdown
from workbench.model.job import Job
from workbench.optimize.catalogue import all_traits, choose_options
from workbench.optimize.evaluator import Evaluator
from workbench.optimize.plans import Edit, Planner
from workbench.services.optimize import unchanged_run
from workbench.services.verify import rerunner_for
from workbench.transport.interpreter import InterpreterChoice
from workbench.transport.stdin import ReplayedInput


def print_trial(event):
    if trial := getattr(event, "trial", None):
        step = f"{trial.step_ns / 1e6:.3f} ms" if trial.step_ns else "not timed"
        print(f"  {trial.name}: {step}, {trial.speedup or 1:.3f}×, {trial.status}. {trial.message}", flush=True)


def measure(session, only, together):
    captured = unchanged_run(session, None, trust=True)
    run = captured.session.load_run(captured.id)
    options = choose_options(run, [], [])
    planner, lossless = Planner(options, all_traits(run)), [each for each in options if not each.entry.lossy]
    names = {each.entry.name for each in lossless}
    finding = next((each for each in find(Breakdown(run)) if names.intersection(each.changes)), None)
    likely = [each for each in lossless if each.is_likely]
    alone = [each for each in lossless if each.entry.name in only] if only else likely
    edits = [Edit.adding([each]) for each in alone if planner.can_add(each, [])]
    if together:
        lossy = [each for each in options if each.entry.lossy and each.is_likely][:1]
        edits += [planner.together(likely, []), *(planner.together([each, *likely], []) for each in lossy)]
    candidates = [planner.candidate(edit, []) for edit in edits]
    job = Job(print_trial)
    rerunner = rerunner_for(captured, InterpreterChoice(), job, real_writes=False, stdin=ReplayedInput(None))
    rerunner.ask_about = [name for each in candidates for name in each.settings]
    with Evaluator(rerunner, job) as evaluator:
        trials = evaluator.evaluate(candidates, None, None)
    singles = [each for each in trials if len(each.changes) == 1 and each.status == "faster"]
    best = max(singles, key=lambda each: each.speedup, default=None)
    saved_ms = run.info.step_time_ns * (1 - 1 / best.speedup) / 1e6 if best else 0
    said = f"{', '.join(finding.changes)} for {(finding.saving_ns or 0) / 1e6:.3f} ms" if finding else "nothing"
    print(f"{session}: the finding names {said}; {best.name if best else 'nothing'} saves most, {saved_ms:.3f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sessions", nargs="+", type=Path)
    parser.add_argument("--only", default="", help="the changes to time, in place of the likely ones")
    parser.add_argument("--together", action="store_true", help="also time all likely ones, without and with bf16")
    options = parser.parse_args()
    for session in options.sessions:
        measure(session, list(filter(None, options.only.split(","))), options.together)


if __name__ == "__main__":
    main()
