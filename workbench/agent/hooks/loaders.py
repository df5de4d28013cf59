"""Watches data loaders: the time spent waiting for them, and their queues, which hide a slow one until they run dry."""

from __future__ import annotations

import _thread
import contextlib
import json
import multiprocessing
import os
import threading
import time
import weakref
from pathlib import Path
from typing import Any

import torch

from ...transport.messages.script import Backlog
from ..spool import Spool
from .patching import Hooks
from .stacks import StackSampler

_WORKER_INTERVAL_S = 0.02
_WORKER_REPORT_S = 0.2
_FEWEST_WORKER_SAMPLES, _MOST_WORKER_SAMPLES = 10, 100  # sampling slows a worker by a few percent


class Loaders:
    def __init__(self, spool: Spool) -> None:
        self.waited_ns = 0  # by the thread that last called `forget`
        self.is_fetching = False
        self._thread: int | None = None
        self._folder = spool.root
        self._guard = spool.feature("Watching data loaders")
        self._in_use: weakref.WeakSet[Any] = weakref.WeakSet()
        self._has_run_dry = False

    def attach(self, hooks: Hooks) -> None:
        with self._guard:
            hooks.wrap(torch.utils.data.dataloader._MultiProcessingDataLoaderIter, "_next_data", self._next_batch)
            hooks.wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", self._wait)
            hooks.wrap(torch.utils.data.DataLoader, "__iter__", self._wait)
            hooks.wrap(torch.utils.data._utils.worker, "_worker_loop", self._in_worker)

    def forget(self) -> None:
        """After a pause, in which the queues have filled."""
        self._in_use.clear()
        self._thread = threading.get_ident()
        self._has_run_dry = False

    def backlog(self) -> Backlog | None:
        """None if no loader with workers has been used since `forget`."""
        with self._guard:
            if batches := [each for each in self._in_use if not each._shutdown]:
                capacity = sum(each._num_workers * each._prefetch_factor for each in batches)
                return Backlog(sum(map(_ready, batches)), capacity, self._has_run_dry)
        return None

    def sample_workers(self, is_wanted: bool) -> None:
        """The workers are running already, so a file tells them."""
        with contextlib.suppress(OSError):
            request = self._file(os.getpid(), "wanted")
            request.touch() if is_wanted else request.unlink()

    def lines_in_workers(self) -> list[dict[str, Any]]:
        with contextlib.suppress(OSError):
            lines: list[dict[str, Any]] = json.loads(self._file(os.getpid(), "json").read_bytes())
            return lines
        return []

    def _file(self, process: int, ending: str) -> Path:
        return self._folder / f"loader-lines-{process}.{ending}"

    def _wait(self, original: Any, loader: Any) -> Any:
        if self.is_fetching or threading.get_ident() != self._thread:
            return original(loader)
        self.is_fetching, began = True, time.perf_counter_ns()
        try:
            return original(loader)
        finally:
            self.waited_ns += time.perf_counter_ns() - began
            self.is_fetching = False

    def _in_worker(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if (parent := multiprocessing.parent_process()) and parent.pid:
            _thread.start_new_thread(self._report_lines, (parent.pid, threading.get_ident()))
        return original(*args, **kwargs)

    def _report_lines(self, parent: int, thread: int) -> None:
        request, partial = self._file(parent, "wanted"), self._file(os.getpid(), "partial")
        with contextlib.suppress(OSError):
            while not request.exists():
                time.sleep(_WORKER_REPORT_S)
            sampler = StackSampler(thread, _WORKER_INTERVAL_S)
            while request.exists() and sampler.samples < _MOST_WORKER_SAMPLES:
                time.sleep(_WORKER_REPORT_S)
                if sampler.samples >= _FEWEST_WORKER_SAMPLES and (lines := sampler.describe_loader()):
                    partial.write_text(json.dumps(lines))
                    partial.replace(self._file(parent, "json"))
            sampler.stop()

    def _next_batch(self, original: Any, batches: Any) -> Any:
        with self._guard:
            self._in_use.add(batches)
            self._has_run_dry |= not _ready(batches)
        return original(batches)


def _ready(batches: Any) -> int:
    arrived_early = sum(len(task) == 2 for task in batches._task_info.values())
    return int(batches._data_queue.qsize() + arrived_early)
