"""The Speed up page: on stored results, and then with a real script. test_main_job.py has a whole search."""

import shutil
from pathlib import Path

import pytest
from PySide6.QtCore import Qt

from tests.capturing import capture, write_script
from tests.support import ROOT, make_run
from tests.ui.driving import (
    answer,
    answer_file_dialog,
    cell_point,
    choose,
    click,
    column_texts,
    press,
    settle_window,
    type_into,
    wait_until,
)
from workbench.analysis.changes.savings import measured_savings
from workbench.model.changes import Change, settings_change
from workbench.model.errors import CancelledError, InputError, UntrustedError
from workbench.model.goal import MemoryGoal
from workbench.model.job import Job
from workbench.model.results import Attempt, LossCurves, Optimization, OptionTrial, Verification
from workbench.model.run import Command
from workbench.model.units import format_time
from workbench.reports.data import build_report
from workbench.services.attempts import verify_changes
from workbench.services.export import export_proven
from workbench.services.optimize import OptimizeOptions
from workbench.services.sessions import load_results
from workbench.services.trust import sign
from workbench.store.session import Session
from workbench.ui.pages.speed_up.page import SpeedUpPage

FUSED = Change("fused-optimizer", "fused_optimizer", summary="Fuse <b>it</b>", by_hand="pass fused=True")
TUNED = settings_change("R&D", {"torch.backends.cudnn.benchmark": True})
ROUGH = settings_change("tf32", {"torch.set_float32_matmul_precision": "high"}, lossy=True)


def trial(name, status, changes=(), speedup=None, **fields):
    step_ns = 100e6 / (speedup or 1)
    outputs = {"baseline": None, "wrong": "different"}.get(status, "identical")
    timed = {"step_ns": step_ns, "interval_ns": (0.9 * step_ns, 1.1 * step_ns), "speedup": speedup, "outputs": outputs}
    return OptionTrial(name, status, lossy=ROUGH in changes, changes=list(changes), **timed, **fields)


def verified(verdict, speedup, changes, finished_at, **fields):
    interval = (speedup - 0.1, speedup + 0.1)
    figures = (verdict, 100e6, 100e6 / speedup, speedup, interval, 3, [], [], "identical", "")
    return Verification(*figures, changes=changes, finished_at=finished_at, **fields)


@pytest.fixture
def session(save):
    run = make_run()
    run.info.origin, run.info.command = "captured", Command(("train.py",), ".", "python")
    run.info.signature = sign(run.info, run.kernels)
    return Session.open(save(run))


@pytest.fixture
def open_page(new_window):
    def open_on(session):
        window = new_window(session.path)
        window.state.show_page("speed_up")
        settle_window(window)
        return window, window.page(SpeedUpPage)

    return open_on


def store_search(session):
    trials = [
        trial("baseline", "baseline"),
        trial("fused-optimizer", "faster", [FUSED], 1.5),
        trial("R&D", "faster", [FUSED, TUNED], 2),
        trial("tf32", "faster", [FUSED, TUNED, ROUGH], 3),
        trial("lies", "wrong", [settings_change("lies", {"a": 1})], 9),
        OptionTrial("crashes", "failed", message="boom"),
        OptionTrial("bf16", "skipped", message="it trades precision; --allow-lossy tries it"),
    ]
    proof = verified("faster", 2, [FUSED, TUNED], 1)
    session.add_result(1, Optimization.KIND, Optimization(trials, run=1, verification=proof, changes=proof.changes))


def store_verification(session, proof):
    session.add_result(1, Attempt.KIND, Attempt("", Optimization(run=1, verification=proof)))


def ticks(page):
    return {card.change.name: card.box.isChecked() for card in page.changes.cards}


def tick(page, name):
    click(next(card.box for card in page.changes.cards if card.change.name == name), (6, 8))


def test_from_a_stored_search_to_the_export_of_only_what_is_proven(session, open_page, tmp_path):
    store_search(session)
    window, page = open_page(session)
    search, changes = page.search, page.changes
    assert (page.stage, search.verdict.text()) == ("search", "Proven: 2.00× as fast")
    assert column_texts(search.table, "Result")[-2:] == ["failed: boom", "skipped: it trades precision"]
    assert search.chart.points.getData()[1].tolist() == pytest.approx(
        [100e6, 100e6 / 1.5, 50e6, 100e6 / 3, 100e6 / 9, 0]
    )
    assert search.chart.points.data["symbol"].tolist() == ["s", "o", "o", "o", "x", "+"]
    assert "3.00× with tf32" in search.offer.text() and "--" not in search.offer.text() + search.notes.text()
    click(search.table.view.viewport(), cell_point(search.table, 4))
    assert not search.choose_button.isEnabled()

    click(search.offer_button)
    assert ticks(page) == {"fused-optimizer": True, "R&D": True, "tf32": True}
    assert [card.won.text() for card in changes.cards] == [
        f"{gain}× in the search" for gain in ("1.50", "1.33", "1.50")
    ]
    assert (changes.proof.verdict.text(), changes.next_button.isEnabled()) == ("This set has not been verified", False)
    click(page.stage_buttons["export"])
    assert not page.export.export_button.isVisible()
    with pytest.raises(InputError, match="not been proven together"):
        export_proven(session, 1, page.flow.ticked, tmp_path / "tuned.py")

    press(window, "Alt+4")
    wait_until(changes.isVisible)
    tick(page, "tf32")
    assert "2.000× (95% interval 1.900 to 2.100" in changes.proof.details.text()
    assert changes.proof.details.textFormat() == Qt.TextFormat.PlainText
    click(changes.next_button)
    click(page.export.export_button)
    answer_file_dialog(window, tmp_path / "faster.py")
    settle_window(window)
    listed = (tmp_path / "faster.py").read_text().rpartition("CHANGES: ")[2]
    assert ("FusedOptimizer(" in listed, "cudnn.benchmark" in listed, "matmul_precision" in listed) == (
        True,
        True,
        False,
    )
    assert (page.export.usage.code.text(), page.position()) == ("import faster", {"stage": "export"})
    assert page.minimumSizeHint().width() < 760 and page.minimumSizeHint().height() < 480


def test_a_lesser_result_leaves_the_best_and_only_a_sets_own_newer_one_replaces_its_proof(session, open_page):
    store_search(session)
    store_verification(session, verified("faster", 1.4, [FUSED], 2, curves=LossCurves(3, [3, 2, 1], [3, 2, 1.5])))
    store_verification(session, verified("no_gain", 1.01, [TUNED], 3))
    window, page = open_page(session)
    proof = page.changes.proof
    click(page.search.next_button)
    assert proof.verdict.text() == "Proven: 2.00× as fast"
    tick(page, "fused-optimizer")
    assert (proof.verdict.text(), page.changes.next_button.isEnabled()) == ("No significant gain", False)
    window.state.show_proof()
    assert ticks(page) == {"fused-optimizer": True, "R&D": True, "tf32": False}
    choose(page.changes.proven, "Proven: 1.40× as fast, with fused-optimizer")
    assert proof.losses.isVisible() and proof.losses.after.getData()[1].tolist() == [3, 2, 1.5]

    store_verification(session, verified("no_gain", 1.01, [TUNED, FUSED], 4))
    store_verification(session, verified("faster", 1.4, [FUSED], 5, goal=MemoryGoal(0.1)))  # it saves no memory
    window.state.results_changed.emit()
    settle_window(window)
    assert [each.changes for each in page.flow.choices.proven] == [[FUSED]]


def test_a_run_that_a_search_made_shares_its_results_and_its_stage(session, open_page):
    store_search(session)
    made = session.load_run(1)
    made.info.optimized_from, made.info.changes = 1, [FUSED, TUNED]
    session.add_run(made)
    window, page = open_page(session)
    click(page.search.next_button)
    assert (window.state.run.id, page.flow.is_proven) == (2, True)
    window.state.run_requested.emit(1)
    settle_window(window)
    assert (window.state.run.id, page.flow.is_proven, page.changes.proof.isVisible()) == (1, True, True)


def test_a_saving_is_that_of_the_verified_set_or_of_what_was_added_to_the_runs_own_changes():
    trials = [trial("baseline", "baseline"), trial("earlier result", "faster", [FUSED], 2)]
    trials.append(trial("R&D", "faster", [FUSED, TUNED], 4))
    proof = verified("faster", 4, [FUSED, TUNED], 1)
    result = Optimization(trials, run=1, verification=proof, changes=proof.changes)
    assert measured_savings([], [Attempt("", result)]) == {"fused-optimizer + R&D": 75e6}
    assert measured_savings([], [Attempt("", result, base=[FUSED])]) == {"R&D": 25e6}


def test_a_change_that_only_lost_to_a_rival_is_not_said_to_save_nothing():
    def savings(speedup):
        rival, loser = trial("R&D", "faster", [TUNED], 4), trial("fused-optimizer", "no_gain", [FUSED], speedup)
        return measured_savings([Optimization([trial("baseline", "baseline"), rival, loser])])

    assert (savings(1.01), savings(3.9)) == ({"fused-optimizer": 0}, {})


def test_a_change_from_an_unsigned_record_is_not_run_without_trust(session):
    with pytest.raises(UntrustedError, match="R&D"):
        verify_changes(session.path, 1, [TUNED], OptimizeOptions(), None, Job())


def test_a_search_for_memory_charts_the_peaks_and_keeps_its_goal(session, open_page):
    goal = MemoryGoal(fit_bytes=7_500_000_000)
    trials = [trial("baseline", "baseline", live_bytes=900), trial("less", "slower", [FUSED], 0.8, live_bytes=400)]
    trials.append(OptionTrial("unchanged", "out_of_memory"))
    session.add_result(1, Optimization.KIND, Optimization(trials, goal=goal))
    _, page = open_page(session)
    assert page.search.verdict.text() == "The search was stopped"
    assert [each.tolist() for each in page.search.chart.points.getData()] == [[900, 400], [100e6, 125e6]]
    assert page.goal.options()["goal"] == goal


def test_a_run_that_failed_in_its_first_step_can_be_made_to_fit(session, open_page):
    info = session.info(1)
    info.steps, info.step_time_ns, info.error = [], None, "torch.OutOfMemoryError"
    session.update_info(1, info)
    window, page = open_page(session)
    assert (page.goal.speed.isEnabled(), page.goal.options()["goal"]) == (False, MemoryGoal(0.1))
    choose(page.goal.aim, "The fastest step that fits")
    type_into(page.goal.fit, "20")
    click(page.goal.start_button)
    assert "such as 20GB" in window.banners.error.message.text()
    type_into(page.goal.fit, "20GB")
    click(page.goal.start_button)
    assert "runs the script again" in answer(window, "Cancel")


def test_a_run_of_format_1_says_that_a_new_profile_allows_more_changes(open_page, tmp_path):
    for name, is_older in (("format_1.kwb", True), ("gpt2_layers.kwb", False)):
        _, page = open_page(Session.open(Path(shutil.copy(ROOT / "tests/fixtures/sessions" / name, tmp_path))))
        assert page.goal.older.isVisible() == is_older


def test_a_trace_says_why_there_is_nothing_to_try(save, open_page):
    _, page = open_page(Session.open(save(make_run())))
    assert page.body.empty.isVisible() and page.body.empty.reason.text() == "This run has no script to rerun"


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_the_new_run_is_listed_wherever_the_user_has_gone(session, open_page, monkeypatch, is_cancelled):
    def optimize(path, run_id, options, job):
        Session.open(path).add_run(make_run("optimized"))
        if is_cancelled:
            raise CancelledError
        return Optimization()

    monkeypatch.setattr("workbench.services.optimize.optimize", optimize)
    window, page = open_page(session)
    other = session.load_run(session.add_run(make_run("other")))
    click(page.goal.start_button)
    answer(window, "Rerun the Script")
    window.state.set_run(other)
    settle_window(window)
    assert [info.name for info in window.state.runs.values()] == ["train.py", "other", "optimized"]


SLOW_LOADER = """
    import time

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 200

        def __getitem__(self, index):
            time.sleep(0.05)
            return torch.full([4], index / 100)

    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in torch.utils.data.DataLoader(Samples()):
        model(batch).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


@pytest.mark.slow
def test_try_it_measures_one_finding_and_a_stopped_search_loses_nothing(open_page, tmp_path):
    session = Session.open(capture(tmp_path, write_script(tmp_path, SLOW_LOADER)).path)
    window, page = open_page(session)
    assert {"loader-workers", "fused-optimizer"} <= set(column_texts(page.goal.planned, "Change"))

    def finding():
        return next(each for each in build_report(load_results(session, 1)).findings if each.kind == "data_loading")

    told = []
    window.state.results_changed.connect(lambda: told.append(True))
    window.state.try_remedy(finding())
    assert "Trying loader-workers" in answer(window, "Rerun the Script")
    settle_window(window, 600)
    assert column_texts(page.search.table, "Candidate") == ["baseline", "control", "loader-workers"]
    proof = page.flow.proof
    assert told and proof.accepted
    assert format_time(finding().saving_ns) == format_time(proof.before_ns - proof.after_ns)

    click(page.search.next_button)
    click(page.changes.proof.compares_losses, (6, 8))
    page.changes.proof.steps.setValue(10)
    click(page.changes.proof.verify_button)
    answer(window, "Rerun the Script")
    settle_window(window, 600)
    assert len(page.changes.proof.losses.after.getData()[1]) == 10

    click(page.stage_buttons["goal"])
    click(page.goal.start_button)
    answer(window, "Rerun the Script")
    wait_until(lambda: page.flow.live is None or "control" in column_texts(page.search.table, "Candidate"), 600)
    assert page.search.verdict.text() == "Searching…"
    click(page.search.progress.cancel_button)
    settle_window(window, 600)
    assert page.search.verdict.text() == "The search was stopped"
    assert column_texts(page.search.table, "Result").count("baseline") == 2
    assert page.flow.is_proven and [each.name for each in page.flow.ticked] == ["loader-workers"]
