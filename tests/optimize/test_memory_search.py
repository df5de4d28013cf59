"""The search for less memory, against a table of measurements."""

import math

import pytest
from msgspec.structs import replace

from tests.optimize.test_search import Table, letters, option
from workbench.analysis.changes.trade import best_for_each_peak
from workbench.analysis.statistics import TimedPair
from workbench.model.errors import InputError
from workbench.model.goal import MemoryGoal, parse_size
from workbench.model.results import OptionTrial, Verification
from workbench.optimize.memory_search import Ladder, MemorySearch
from workbench.optimize.verdict import is_worth_another_pair, meets

# Each change's factor on the speed, and on the peak of 1000 bytes.
SPEED = {"a": 1.0, "b": 1.0, "c": 0.93, "d": 0.8, "e": 0.3, "f": 0.88, "g": 1.2, "h": 1.5, "i": 1.5}
PEAK = {"a": 0.7, "b": 1.0, "c": 0.7, "d": 0.4, "e": 0.5, "f": 0.6, "g": 1.0, "h": 1.02, "i": 1.1}
LADDER = Ladder(
    [
        *(option(name, saves_memory="free") for name in "ab"),
        *(option(name, saves_memory="recompute", group="recompute") for name in "cd"),
        option("e", saves_memory="last"),
    ],
    [],
    allow_lossy=False,
)


class WeighedTable(Table):
    def __init__(self, grades=None):
        super().__init__(SPEED, grades)
        self.result.trials[0].live_bytes = self.result.trials[0].peak_bytes = 1000

    def measure(self, candidate, best):
        trial = super().measure(candidate, best)
        trial.live_bytes = trial.peak_bytes = round(1000 * math.prod(PEAK[name] for name in letters(candidate)))
        return trial


def best_of(table, **goal):
    ranked = MemorySearch(table, LADDER, MemoryGoal(**goal), "cuda").find_best()
    return letters(ranked[0]) if ranked else None


@pytest.mark.parametrize(("slowdown", "best"), [(0, "a"), (0.1, "ac"), (0.3, "ad"), (9, "ade")])
def test_the_lowest_peak_within_the_slowdown(slowdown, best):
    assert best_of(WeighedTable(), max_slowdown=slowdown) == best


@pytest.mark.parametrize(("size", "best"), [(2000, ""), (700, "a"), (500, "ac"), (300, "ad"), (150, "ade"), (9, None)])
def test_the_fastest_that_fits_recomputes_only_what_it_must(size, best):
    assert best_of(WeighedTable(), fit_bytes=size) == best


def test_a_change_that_is_too_slow_alone_may_spend_the_time_that_another_wins():
    options = [
        option("f", saves_memory="free"),
        option("g", saves_memory="wins_time", likely=True),
        *(option(name, saves_memory="recompute", group="recompute") for name in "cd"),
    ]
    search = MemorySearch(WeighedTable(), Ladder(options, [], allow_lossy=False), MemoryGoal(0.1), "cuda")
    assert sorted(letters(search.find_best()[0])) == ["c", "f", "g"]


@pytest.mark.parametrize(("traits", "width", "best"), [([], 8, "dg"), ([], 3, "c"), (["compiled"], 8, "c")])
def test_a_spare_place_tries_the_most_recomputing_with_an_eager_model_compiled(traits, width, best):
    options = [
        option("g", brings=["compiled"]),
        *(option(name, saves_memory="recompute", group="recompute") for name in "cd"),
    ]
    table = WeighedTable()
    table.width = width
    search = MemorySearch(table, Ladder(options, traits, allow_lossy=False), MemoryGoal(0.1), "cuda")
    assert letters(search.find_best()[0]) == best


@pytest.mark.parametrize(("compiler", "best"), [("h", "dh"), ("i", "d")])
def test_a_much_faster_step_wins_if_its_peak_is_nearly_as_low(compiler, best):
    options = [option(compiler, brings=["compiled"]), option("d", saves_memory="recompute")]
    table = WeighedTable()
    table.width = 8
    search = MemorySearch(table, Ladder(options, [], allow_lossy=False), MemoryGoal(0.4), "cuda")
    assert letters(search.find_best()[0]) == best


def test_a_wrong_change_is_left_out_of_all_that_follow():
    table = WeighedTable({"a": "different"})
    assert best_of(table, max_slowdown=0.3) == "d"
    assert [letters(each) for each in best_for_each_peak(table.result.trials)] == ["de", "d", "c", ""]


def test_the_trade_leaves_out_a_change_that_only_seems_to_gain():
    plain = OptionTrial("plain", "no_gain", speedup=1, live_bytes=500, outputs="identical")
    more = [replace(plain, name=f"{gain}", speedup=gain, changes=[option("b").change]) for gain in (1.005, 1.2)]
    assert [best_for_each_peak([each, plain]) for each in more] == [[plain], [more[1]]]


def test_stand_ins_go_from_the_plainest_to_the_slowest():
    assert [letters(each) for each in LADDER.stand_ins()] == ["ab", "abd", "d", "abde"]
    assert list(Ladder([option("a", is_own=True)], [], allow_lossy=True).stand_ins()) == []


def test_a_verification_must_meet_the_goal_by_its_own_figures():
    def verified(verdict, speedup, after):
        sizes = {"peak_before_bytes": 100, "peak_after_bytes": after, "reserved_after_bytes": after and 2 * after}
        return Verification(verdict, 1, 1, speedup, (0, 2), 3, [], [], "identical", "", **sizes)

    assert meets(MemoryGoal(0.1), verified("slower", 0.92, 50), "cuda")
    assert not meets(MemoryGoal(0.1), verified("slower", 0.9, 50), "cuda")
    assert [meets(MemoryGoal(0), verified(each, 0.99, 50), "cuda") for each in ("no_gain", "slower")] == [True, False]
    stand_in, slower = [option("a").change], verified("slower", 0.5, 50)
    assert not meets(MemoryGoal(0, stand_in=stand_in), slower, "cuda")
    slower.changes = stand_in  # so both sides ran the same code
    assert meets(MemoryGoal(0, stand_in=stand_in), slower, "cuda")
    assert not any(meets(MemoryGoal(0.1), verified("faster", 2, after), "cuda") for after in (100, None))
    assert [meets(MemoryGoal(None, 60), verified("slower", 0.1, 50), each) for each in ("cpu", "cuda")] == [True, False]


@pytest.mark.parametrize(("slowdown", "goes_on"), [(0.1, True), (0.6, False), (0, False), (None, False)])
def test_more_pairs_are_run_while_the_slowdown_may_be_on_either_side_of_the_limit(slowdown, goes_on):
    pairs = [TimedPair(100, after, 0) for after in (105, 110, 118)]
    assert is_worth_another_pair(pairs, MemoryGoal(slowdown)) == goes_on


def test_sizes():
    assert list(map(parse_size, ["20GB", "7.5 gib", "512M", "3000000"])) == [20e9, 7.5 * 2**30, 512e6, 3e6]
    for text in ("20", "1,5GB", "GB", "0GB", "-1GB"):
        with pytest.raises(InputError, match="such as 20GB"):
            parse_size(text)
