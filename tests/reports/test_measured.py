import pytest

from workbench.model.goal import MemoryGoal
from workbench.model.results import NO_TIME_TO_START, Optimization, OptionTrial, Verification
from workbench.reports.measured import gain_line, optimization_lines


@pytest.mark.parametrize(("control_ns", "bar"), [(102, None), (150, "2.00×"), (80, "1.50×")])
def test_no_gain_on_a_noisy_machine_says_how_large_a_gain_could_have_hidden(control_ns, bar):
    trials = [
        OptionTrial("baseline", "baseline", step_ns=100),
        OptionTrial("control", "baseline", step_ns=control_ns),
        OptionTrial("freezing", "slower", step_ns=900),
    ]
    verdict, *notes = optimization_lines(Optimization(trials, run=1))
    assert verdict.startswith("No significant gain")
    assert [f"had to gain {bar} to count" in note for note in notes] == ([True] if bar else [])


def test_no_gain_says_how_many_candidates_the_budget_left_out():
    trials = [OptionTrial(name, "skipped", message=why) for name, why in (("a", NO_TIME_TO_START), ("b", "no use"))]
    assert optimization_lines(Optimization(trials, run=1))[-1].startswith("One candidate was not tried")


def test_an_unchanged_step_time_is_no_failure_under_a_memory_goal():
    proof = Verification("no_gain", 1e6, 1e6, 1, (0.9, 1.1), 3, [], [], "identical", "")
    assert gain_line(proof).startswith("No significant gain")
    proof.goal = MemoryGoal()
    assert gain_line(proof).startswith("No significant change in time")
