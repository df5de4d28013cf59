import gc
import threading

import pytest
from PySide6.QtCore import QCoreApplication, QEvent
from PySide6.QtWidgets import QApplication, QToolTip

from workbench.ui.state import State
from workbench.ui.theme import theme


def _windows():
    return [
        widget for widget in QApplication.topLevelWidgets() if widget.isVisible() and not widget.inherits("QTipLabel")
    ]


@pytest.fixture(autouse=True)
def no_leaks(qapp, tmp_path, monkeypatch):
    """Gives each test fresh settings, and fails it if it leaves a thread running or a window open."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    theme.apply("light")
    threads = set(threading.enumerate())
    # As in the app: a collection that began on a job's thread would destroy Qt objects there.
    gc.disable()
    yield
    QToolTip.hideText()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    leaked_threads = [thread.name for thread in set(threading.enumerate()) - threads if not thread.daemon]
    leaked_windows = _windows()
    for widget in leaked_windows:
        widget.hide()
    gc.collect(1)
    gc.enable()
    assert not leaked_threads
    assert not leaked_windows


@pytest.fixture
def state(no_leaks):
    state = State()
    yield state
    state.jobs.shut_down()


@pytest.fixture
def settle(qtbot):
    """Waits until the state's background jobs, and those that they start, have delivered."""

    def wait(state, timeout=30_000):
        qtbot.waitUntil(lambda: state.jobs.idle, timeout=timeout)
        QApplication.processEvents()

    return wait


@pytest.fixture
def show(qtbot):
    """Puts a widget on screen, with the focus, until the test ends."""

    def put_on_screen(widget, width=1200, height=700):
        qtbot.addWidget(widget)
        widget.resize(width, height)
        with qtbot.waitActive(widget):
            widget.show()
            widget.activateWindow()
        return widget

    return put_on_screen
