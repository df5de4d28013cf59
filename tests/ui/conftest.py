import gc
import threading

import pytest
from PySide6.QtCore import QCoreApplication, QEvent
from PySide6.QtWidgets import QApplication, QDialog, QMenu, QToolTip

from tests.ui.driving import settle_window
from workbench.store.session import Session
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


@pytest.fixture
def new_window(qtbot, no_leaks):
    """Makes main windows, which are closed at the end whatever they would ask."""
    from workbench.ui.window import MainWindow

    windows = []

    def make(*files, size=(1280, 720)):
        window = MainWindow()
        windows.append(window)
        window.resize(*size)
        with qtbot.waitActive(window):
            window.show()
            window.activateWindow()
        window.open_files(list(files))
        settle_window(window)
        return window

    yield make
    for window in windows:
        window.release()
        for widget in (*window.findChildren(QDialog), *window.findChildren(QMenu), window):
            widget.hide()
        window.deleteLater()


@pytest.fixture
def save(tmp_path):
    """Writes runs to a session, and gives its path."""

    def write(*runs, name="test.kwb"):
        Session.open_or_create(tmp_path / name).add_runs(runs)
        return tmp_path / name

    return write
