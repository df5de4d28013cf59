import math

import pytest

from workbench.analysis.statistics import (
    TimedPair,
    is_unsteady,
    median_interval,
    one_off_stall_ns,
    speedup_between_runs,
    speedup_within_pairs,
    steady_step_ns,
)


def test_a_stall_that_comes_once_is_reported_apart():
    samples = [10] * 20 + [5000] + [10] * 19
    assert (steady_step_ns(samples), one_off_stall_ns(samples)) == (10, 5000)


@pytest.mark.parametrize("period", [2, 4, 8, 25])
@pytest.mark.parametrize("start", [0, 1, 3])
def test_stalls_that_recur_count_wherever_the_timing_starts_and_ends(period, start):
    samples = ([400] + [95] * (period - 1)) * 100
    timed = samples[start : start + 61]
    assert one_off_stall_ns(timed) is None
    assert steady_step_ns(timed) == pytest.approx(sum(samples) / len(samples))


def test_the_medians_interval_is_the_textbook_pair_of_order_statistics():
    estimate = median_interval(range(1, 16))
    assert (estimate.low, estimate.value, estimate.high) == (4, 8, 12)
    assert (median_interval([3, 1]).low, median_interval([3, 1]).high) == (1, 3)


def test_the_interval_between_runs_is_students():
    estimate = speedup_between_runs([math.exp(x) for x in (0.9, 1.0, 1.1)], [math.exp(x) for x in (-0.1, 0, 0.1)])
    assert math.log(estimate.value) == pytest.approx(1)
    assert math.log(estimate.high) - 1 == pytest.approx(2.776 * 0.1 * math.sqrt(2 / 3))


def test_drift_between_pairs_does_not_widen_their_interval():
    estimate = speedup_within_pairs(
        [TimedPair(math.exp(gain) * pace, pace) for gain, pace in ((0.9, 1), (1, 50), (1.1, 7))]
    )
    assert math.log(estimate.value) == pytest.approx(1)
    assert math.log(estimate.high) - 1 == pytest.approx(4.303 * 0.1 / math.sqrt(3))


def test_steps_are_unsteady_if_they_drift_but_not_for_one_slow_step_or_a_regular_pattern():
    assert is_unsteady([156, 1038, 900, 700, 420, 480, 300, 160, 170, 158])
    assert not is_unsteady([100, 101, 99, 100, 5000, 100, 102, 98, 100, 100])
    assert not is_unsteady([100, 200] * 20)
    assert not is_unsteady([100, 900])
    assert not is_unsteady([75, 75, 75, 900] * 6 + [75]), "four workers, whose bursts do not divide into fifths"
    assert is_unsteady([75, 75, 75, 900] * 3 + [75, 75, 75, 1800] * 3)
