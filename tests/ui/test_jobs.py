import threading

from workbench.model.errors import InputError
from workbench.model.job import Progress


def test_work_runs_off_the_gui_thread_and_reports_on_it(state, settle):
    seen = []

    def work(job):
        job.progress("half", 0.5)
        return {1: threading.current_thread()}

    def note(value):
        seen.append((value, threading.current_thread()))

    task = state.jobs.start(work, note, on_event=note)
    settle(state)
    assert seen == [(Progress("half", 0.5), threading.main_thread()), ({1: task.thread}, threading.main_thread())]


def test_a_newer_job_makes_an_older_one_stale(state, settle):
    results, release = [], threading.Event()
    old = state.jobs.start(lambda _: release.wait(10) and "old", results.append, key="same")
    state.jobs.start(lambda _: "new", results.append, key="same")
    release.set()
    settle(state)
    assert results == ["new"]
    assert old.job.cancelled


def test_failures_are_reported_but_cancelling_is_not(state, settle):
    errors = []
    state.error_raised.connect(errors.append)

    def refuse(_job):
        raise InputError("Not a trace.")

    def cancel_itself(job):
        job.cancel()
        job.progress("never")

    for work in (refuse, lambda _: 1 // 0, cancel_itself):
        state.jobs.start(work)
        settle(state)
    expected, fault = errors
    assert str(expected) == "Not a trace."
    assert "ZeroDivisionError" in str(fault)
    assert "Traceback" in fault.details
