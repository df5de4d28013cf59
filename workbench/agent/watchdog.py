"""Ends a worker, and the compilers that it started, when the app goes away."""

from __future__ import annotations

import os
import select
import signal


def die_when_closed(pipe: int) -> None:
    """A process does the watching, because a thread cannot run while a hung kernel holds the interpreter's lock."""
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    if os.fork():
        return
    # With a copy of the reply pipe held here, the app would never see the worker die.
    os.closerange(0, pipe)
    os.closerange(pipe + 1, 1024)
    poller = select.poll()
    poller.register(pipe, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    poller.poll()
    os.killpg(0, signal.SIGKILL)
