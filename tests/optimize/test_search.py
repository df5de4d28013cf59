"""The search, against a table of measurements."""

import math
from dataclasses import replace

from workbench.analysis.changes.catalogue import Entry
from workbench.model.results import Optimization, OptionTrial, Verification
from workbench.optimize.budget import Budget
from workbench.optimize.catalogue import Option
from workbench.optimize.contributions import contributions, payoff_steps
from workbench.optimize.search import Search
from workbench.optimize.verdict import candidate_status


class Table:
    """Each change is a letter. Gains multiply, unless `gains` has an entry for the whole set."""

    def __init__(self, gains, grades=None, budget_s=1e6, width=8):
        self.gains, self.grades, self.width = gains, grades or {}, width
        self.result, self.budget = Optimization([OptionTrial("baseline", "baseline")]), Budget(budget_s)
        self.settings_now = dict.fromkeys("abcdefg", False)
        self.rounds, self.confirmed = [], []

    def evaluate(self, candidates, best, limit_s, insists=False):
        if candidates:
            self.rounds.append([letters(candidate) for candidate in candidates])
        return [self.record(self.measure(candidate, best)) for candidate in candidates]

    def measure(self, candidate, best):
        names = letters(candidate)
        speedup = self.gains.get(names) or math.prod(self.gains[name] for name in names)
        grade = next((grade for bad, grade in self.grades.items() if set(bad) <= set(names)), "identical")
        trial = candidate.trial(candidate_status(speedup / (best.speedup if best else 1), grade, "cuda", 0), "")
        trial.speedup, trial.outputs, trial.step_ns = speedup, grade, 1e6 / speedup
        return trial

    def record(self, trial):
        self.result.trials.append(trial)
        return trial

    def confirm(self, best, is_last):
        self.confirmed.append(letters(best))


def letters(measured):
    return "".join(sorted(measured.settings))


def option(name, is_own=False, **fields):
    entry = Entry(name, {name: True}, **{"cost": 0, **fields})
    return Option(entry, entry.change(1), is_own, entry.likely)


def best_of(table, options, earlier="", allow_lossy=False):
    options = [option(each) if isinstance(each, str) else each for each in options]
    search = Search(table, options, [], "cuda", allow_lossy=allow_lossy)
    found = search.find_best([option(name).change for name in earlier])
    return found and letters(found)


def test_winners_are_combined_only_if_that_is_faster():
    assert best_of(Table({"a": 1.2, "b": 1.0, "c": 1.5}), "abc") == "ac"
    assert best_of(Table({"a": 1.2, "c": 1.5, "ac": 1.3}), "ac") == "c"
    assert best_of(Table({"a": 1.005, "b": 0.7}), "ab") is None


def test_a_wrong_or_unproven_candidate_never_wins():
    table = Table({"a": 9, "b": 9, "c": 1.3}, {"a": "different", "b": "not_comparable"})
    assert best_of(table, "abc") == "c"
    assert [trial.status for trial in table.result.trials[1:]] == ["wrong", "unproven", "faster"]
    assert best_of(Table({"a": 1.2, "c": 1.5}, {"ac": "not_comparable"}), "ac") == "c"


def test_likely_changes_go_together_and_those_that_add_nothing_are_dropped():
    table = Table({"a": 2, "b": 1.0, "c": 1.5, "d": 0.9})
    assert best_of(table, [option(name, likely=True) for name in "abcd"]) == "ac"
    assert (table.rounds[0], table.confirmed[0]) == (["abcd"], "abcd")
    found = contributions([option(name).change for name in "ac"], table.result.trials)
    assert [round(each.speedup, 6) for each in found] == [2, 1.5]


def test_one_wrong_change_does_not_cost_the_others_of_its_group():
    table = Table({"a": 2, "b": 3, "c": 1.5}, {"b": "different"})
    assert best_of(table, [option(name, likely=True) for name in "abc"]) == "ac"


def test_a_change_that_another_bottleneck_hid_is_tried_again():
    assert best_of(Table({"a": 1.0, "b": 5, "ab": 6}), "ab") == "ab"


def test_alternatives_exclude_each_other_and_a_change_leaves_with_the_one_that_it_needs():
    def options():
        return [
            option("a", likely=True, group="compile", brings=["whole"], cost=1),
            option("b", likely=True, group="compile", cost=1),
            option("c", needs="whole"),
            option("d", likely=True),
        ]

    table = Table({"a": 1.5, "b": 1.2, "c": 2, "d": 1.1})
    assert best_of(table, options()) == "acd"
    assert table.rounds[0] == ["d", "ad", "bd"]
    assert not any(("c" in names and "a" not in names) or "ab" in names for each in table.rounds for names in each)
    narrow = Table(table.gains, width=2)
    assert best_of(narrow, options()) == "acd"
    assert narrow.rounds[:2] == [["d"], ["ad"]]  # so a first result comes before anything is compiled


def test_a_lossy_change_is_offered_but_wins_only_if_allowed():
    def options():
        return [option("a", likely=True), *(option(name, likely=True, lossy=True, group="precision") for name in "bc")]

    table = Table({"a": 1.1, "b": 4, "c": 2})
    assert best_of(table, options()) == "a"
    assert letters(table.result.offer) == "ab"
    assert not any("c" in names for each in table.rounds for names in each)
    assert best_of(Table(table.gains), options(), allow_lossy=True) == "ab"


def test_candidates_are_tried_on_top_of_an_earlier_result_and_must_add_to_it():
    table = Table({"a": 2, "b": 1.0, "c": 1.1})
    assert best_of(table, "abc", earlier="a") == "ac"
    assert table.rounds[:2] == [["a"], ["ab", "ac"]]
    assert best_of(Table({"a": 2, "b": 1.0}), "b", earlier="a") == "a"


def test_an_earlier_result_that_is_now_wrong_is_dropped():
    assert best_of(Table({"a": 2, "b": 1.1}, {"a": "different"}), "b", earlier="a") == "b"


def test_what_cannot_help_is_skipped_without_a_rerun():
    table = Table({"a": 1.0})
    table.settings_now["b"] = True
    best_of(table, ["a", "a", "b", option("c", lossy=True), "z"])
    assert table.rounds == [["a"]]
    reasons = ["same as an earlier", "already runs", "--allow-lossy", "has no z"]
    assert all(words in trial.message for words, trial in zip(reasons, table.result.trials[2:], strict=True))


def test_only_the_first_candidate_runs_past_the_budget():
    table = Table({"a": 1.2, "b": 3}, budget_s=1)
    table.budget.rerun_s = 10
    assert best_of(table, "ab") == "a"
    assert "budget" in table.result.trials[-1].message


def test_the_payoff_counts_the_cold_compile():
    change = option("a").change
    trials = [OptionTrial("a", "faster", step_ns=1, compile_s=seconds, changes=[change]) for seconds in (41, 3)]
    verified = Verification("faster", 60e6, 50e6, 1.2, (1.1, 1.3), 3, [], [], "identical", "")
    assert payoff_steps([change], trials, verified, compile_s=1) == 4000


def test_a_result_that_fresh_runs_refute_is_given_up():
    class Refuting(Table):
        def confirm(self, best, is_last):
            if "a" in letters(best):
                best.status, best.outputs = "wrong", "different"

    assert best_of(Refuting({"a": 2, "b": 1.1}, width=1), [option("a", likely=True), "b"]) == "b"


def test_a_gain_of_the_last_round_is_proven_at_once_unless_it_is_small():
    clear, small = Table({"a": 1.2}), Table({"a": 1.03})
    assert best_of(clear, "a") == best_of(small, "a") == "a"
    assert (clear.confirmed, small.confirmed) == (["a"], [])


def test_spare_cores_try_the_next_bottleneck_and_the_lossy_offer_in_the_first_round():
    gains = {"a": 1.2, "b": 1.0, "ab": 2.0, "c": 3.0, "d": 1.0}
    options = [
        option("a", likely=True),
        option("b", gain=0.8),
        option("c", likely=True, lossy=True, group="precision"),
        option("d", gain=0.02),
    ]
    wide, narrow = Table(gains), Table(gains, width=4)
    assert best_of(wide, options) == best_of(narrow, options) == "ab"
    assert (wide.rounds[0], narrow.rounds[0]) == (["a", "ab", "abc"], ["a"])


def test_a_large_gain_that_needs_no_compiling_is_proven_before_anything_is_compiled():
    class Watching(Table):
        def confirm(self, best, is_last):
            self.rounds.append(f"confirmed {letters(best)}")

    def rounds(is_main_remedy, budget_s=1e6):
        table = Watching({"a": 5, "b": 1.2}, budget_s=budget_s)
        table.budget.rerun_s, table.budget.at_once = 10, 9
        workers = replace(option("a", likely=True), is_main_remedy=is_main_remedy)
        assert best_of(table, [workers, option("b", likely=True, cost=1)]) == "ab"
        return table.rounds

    assert rounds(is_main_remedy=False)[0] == ["a", "ab"]
    assert rounds(is_main_remedy=True)[:3] == [["a"], "confirmed a", ["ab"]]
    assert rounds(is_main_remedy=True, budget_s=50)[:3] == [["a"], "confirmed a", ["ab"]]
