"""How a captured script ends: by itself, with an error, or stopped because the capture has all that it needs."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing.util
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import NoReturn

import torch

from ...transport.messages.script import Raised, Stopping
from ..isolation.patches import PLAN_VARIABLE
from ..spool import NEVER_STOPPED, Spool
from .patching import Hooks
from .saving import Saves


class Ending:
    def __init__(self, spool: Spool, on_end: Callable[[BaseException | None], None]) -> None:
        self._spool = spool
        self._on_end = on_end
        self._ended_in: int | None = None
        self._is_stopping = False
        self._saves = None if PLAN_VARIABLE in os.environ else Saves(spool)  # a diverted save is dropped anyway

    def attach(self, hooks: Hooks) -> None:
        if self._saves is not None:
            self._saves.attach(hooks)
        previous_hook = sys.excepthook

        def on_uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
            if self._is_stopping:
                self.exit_now()  # another rank left first, and broke a collective
            if _is_out_of_memory(error) and not isinstance(error, torch.OutOfMemoryError):
                traceback.clear_frames(trace)  # saving the recording needs some of the host memory that they hold
            previous_hook(kind, error, trace)
            self._end(error)

        hooks.replace(sys, "excepthook", on_uncaught)
        atexit.register(self._end)
        hooks.on_removal(lambda: atexit.unregister(self._end))
        # multiprocessing ends forked children without atexit, and drops the finalizers that they inherit.
        multiprocessing.util.register_after_fork(self, Ending._finalize_in_child)

    def announce_steps(self) -> None:
        if is_distributed():
            self._spool.write("rank", b"")

    def stop_script(self) -> None:
        """Without unwinding: a `finally` or an exit handler could save this short run over the user's real results."""
        if not is_distributed():
            self.exit_now()
        if not self._is_stopping:
            self._is_stopping = True
            self._spool.write("rank.done", b"")
            threading.Thread(target=self._exit_with_other_ranks, daemon=True).start()

    def exit_now(self) -> NoReturn:
        """With status 0, so that a shell script goes on to its next command."""
        (self._spool.root / NEVER_STOPPED).unlink(missing_ok=True)
        if self._saves is not None:
            with self._spool.feature("Waiting for saves"):
                self._saves.finish()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        self._spool.send(Stopping(os.getpid()))
        os._exit(0)

    def _exit_with_other_ranks(self) -> None:
        """A rank that is done keeps stepping, because the others need it for their collectives."""
        while not all(path.with_suffix(".done").exists() for path in self._spool.root.glob("*/rank")):
            time.sleep(0.02)
        self.exit_now()

    def _finalize_in_child(self) -> None:
        multiprocessing.util.Finalize(None, self._end, exitpriority=0)

    def _end(self, error: BaseException | None = None) -> None:
        if self._ended_in == os.getpid():
            return
        self._ended_in = os.getpid()
        error = error or getattr(sys, "last_value", None)  # the script may have its own excepthook
        if error is not None:
            first_line = str(error).strip().partition("\n")[0]
            self._spool.send(Raised(f"{type(error).__name__}: {first_line}"[:500], _is_out_of_memory(error)))
            with self._spool.feature("Saving the error"):
                self._spool.write("error.txt", "".join(traceback.format_exception(error)).encode(errors="replace"))
        with self._spool.feature("Saving the recording"):
            self._on_end(error)


def is_distributed() -> bool:
    distributed = torch.distributed
    return bool(distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1)


def let_collectives_end() -> None:
    """Call it before a profiler stops: Gloo's thread still writes to the trace just after a result is out."""
    if is_distributed():
        time.sleep(0.1)


def _is_out_of_memory(error: BaseException) -> bool:
    # The CPU allocator raises a plain RuntimeError.
    return isinstance(error, (torch.OutOfMemoryError, MemoryError)) or "can't allocate memory" in str(error)
