import math

import pytest

from workbench.optimize.budget import Budget


def spend(total_s, rerun_s, share_of_options=1, longest_tuning_s=1e9, has_winner=True):
    """Goes through the stages of `optimize` on a clock of its own, and returns the seconds of each."""
    stages = {}
    budget = Budget(total_s, lambda: sum(stages.values()))
    budget.rerun_s = rerun_s
    stages["baselines"] = 2 * rerun_s
    stages["options"] = max(0, share_of_options * budget.for_options_s)
    stages["profile"] = 1.5 * rerun_s * has_winner
    stages["tuning"] = min(budget.for_tuning_s(has_gain=False), longest_tuning_s)
    stages["pool"] = rerun_s
    stages["verify"] = 2 * budget.pairs_to_verify * rerun_s
    stages["compiling the winners"] = rerun_s
    return stages


@pytest.mark.parametrize("share_of_options", [0, 0.5, 1])
@pytest.mark.parametrize(("total_s", "rerun_s"), [(240, 15), (240, 1), (3600, 200)])
def test_stages_that_use_all_they_are_given_end_on_time(total_s, rerun_s, share_of_options):
    stages = spend(total_s, rerun_s, share_of_options)
    assert sum(stages.values()) == pytest.approx(total_s)
    assert round(stages["tuning"], 6) >= round(total_s / 6, 6)


def test_time_to_spare_buys_a_third_pair():
    assert (spend(240, 10)["verify"], spend(240, 10, 0, longest_tuning_s=20)["verify"]) == (40, 60)


def test_with_no_winner_to_profile_that_time_buys_the_third_pair():
    stages = spend(240, 10, longest_tuning_s=39, has_winner=False)
    assert (stages["verify"], sum(stages.values())) == (60, 239)


@pytest.mark.parametrize("longest_tuning_s", range(0, 240, 5))
def test_the_third_pair_never_overruns(longest_tuning_s):
    assert sum(spend(240, 10, 0, longest_tuning_s).values()) <= 240


def test_a_budget_that_is_too_short_still_tunes_and_verifies():
    stages = spend(6, 15)
    assert (stages["options"], stages["tuning"], stages["verify"]) == (0, 1, 60)


def test_with_a_gain_in_hand_tuning_gets_only_what_is_left():
    budget = Budget(60, lambda: 0)
    budget.rerun_s = 15
    assert (budget.for_tuning_s(has_gain=True), budget.for_tuning_s(has_gain=False)) == (0, 10)


def test_reruns_that_start_side_by_side_leave_more_time_for_the_search():
    budget = Budget(300, lambda: 0)
    budget.rerun_s, budget.timing_s = 20, 2
    alone_s = budget.for_options_s
    budget.at_once = 9
    assert (budget.for_options_s - alone_s, budget.confirming_s) == (60, 32)


@pytest.mark.parametrize(("total_s", "pairs"), [(1, 3), (115, 5), (math.inf, 6)])
def test_a_likely_gain_gets_a_third_pair_and_then_as_many_as_fit(total_s, pairs):
    budget = Budget(total_s, lambda: 0)
    budget.rerun_s = 10
    assert budget.most_pairs == pairs
