import pytest

from workbench.model.results import Optimization, OptionTrial
from workbench.reports.measured import optimization_lines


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
