import pytest

from workbench.model.changes import Change
from workbench.model.goal import MemoryGoal
from workbench.model.results import NO_TIME_TO_START, Contribution, Optimization, OptionTrial, Verification
from workbench.reports.measured import gain_line, optimization_lines
from workbench.reports.tables.options import change_table, option_table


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


def cells(table, key):
    [column] = [each for each in table.columns if each.key == key]
    return [column.value(row) for row in table.rows]


@pytest.mark.parametrize("added", [[], [Change("attention", "fused_attention")]])
def test_the_variant_that_stands_in_for_the_script_is_never_called_proven(added):
    plainest = [Change("chunks", "chunked_loss")]
    changes, goal = [*plainest, *added], MemoryGoal(stand_in=plainest)
    proof = Verification("no_gain", 1e6, 1e6, 1, (0.9, 1.1), 3, [], [], "identical", "", goal=goal, changes=changes)
    result = Optimization([], run=1, verification=proof, contributions=list(map(Contribution, changes)))
    text = " ".join(optimization_lines(result))
    assert "not compared" in text
    assert ["Results: identical" in text, "1.000×" in text] == [bool(added)] * 2
    assert cells(change_table(result), "proof") == ["not compared", *(["identical"] if added else [])]


def test_the_table_gives_the_failed_request_in_place_of_the_allocators_whole_message():
    messages = ["OutOfMemoryError: CUDA out of memory. Tried to allocate 1.95 GiB. GPU 0 has a total", "MemoryError"]
    table = option_table([OptionTrial("a", "out_of_memory", message=each) for each in messages])
    assert cells(table, "result") == ["out of memory: a request for 1.95 GiB failed", "out of memory: MemoryError"]


@pytest.mark.parametrize(("interval", "is_noisy"), [((0.6, 1.2), True), ((0.87, 0.89), False)])
def test_a_missed_goal_is_named_and_so_is_noise(interval, is_noisy):
    proof = Verification("no_gain", 1e6, 1e6, 0.88, interval, 3, [], [], "identical", "", goal=MemoryGoal(0.1))
    text = " ".join(optimization_lines(Optimization([], run=1, verification=proof, goal=proof.goal)))
    assert "the goal: a lower peak, with a slowdown of at most 10%." in text and "--max-slowdown" in text
    assert ["too noisy" in text, "The change in time is uncertain" in text] == [is_noisy] * 2
