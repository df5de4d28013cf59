"""torch's profiler and its CUDA allocation history."""

from __future__ import annotations

import contextlib
import os
import pickle
import threading
import time
from pathlib import Path
from typing import Any, ClassVar

import torch

from ..hooks import marks
from ..hooks.ending import let_collectives_end
from ..hooks.patching import Hooks

TEARDOWN = "TEARDOWN_CUPTI"
_HISTORY_ENTRIES = 1_000_000


class Trace:
    """One stretch of profiling, which starts when it is made. Its window is the steps since the last bad one."""

    running: ClassVar[Trace | None] = None

    def __init__(self, *, all_threads: bool = False) -> None:
        """With `all_threads`, torch records no allocations on a CPU."""
        self.all_threads = all_threads
        self.on_gpu = torch.cuda.is_available()
        self.steps = 0
        self.is_saved = False
        self.window_start_us = 0
        self._thread = threading.get_ident()
        if self.on_gpu:
            # A teardown that is still under way when the next trace starts silently empties that trace.
            os.environ[TEARDOWN] = "0"
        self._profile = torch.autograd.profiler.profile(
            use_device="cuda" if self.on_gpu else None,
            use_kineto=True,
            record_shapes=True,
            profile_memory=not torch.cuda.is_initialized() and not all_threads,
            experimental_config=torch._C._profiler._ExperimentalConfig(profile_all_threads=all_threads),
        )
        self._profile.is_workbench = True
        self._profile.__enter__()
        Trace.running = self

    @property
    def is_running(self) -> bool:
        return Trace.running is self

    @property
    def is_this_threads(self) -> bool:
        """Without `all_threads`, it sees only the thread that started it, and only that thread can stop it."""
        return self.all_threads or self._thread == threading.get_ident()

    def start_window(self) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.steps, self.window_start_us = 0, time.time_ns() // 1000
        marks.point(marks.STEP)

    def end_step(self) -> None:
        self.steps += 1
        marks.point(marks.STEP)

    def stop(self) -> None:
        if self.is_running:
            Trace.running = None
            if not torch.cuda.is_initialized():
                self._profile.use_device = None  # or it would make a CUDA context, just to wait for it
            let_collectives_end()
            self._profile.__exit__(None, None, None)

    def has_work(self) -> bool:
        return any(event.name().startswith(("aten::", "kwb:c")) for event in self._profile.kineto_results.events())

    def has_gpu_work(self) -> bool:
        return any(event.device_type().name == "CUDA" for event in self._profile.kineto_results.events())

    def save(self, path: Path) -> None:
        self.is_saved = True
        try:
            self._profile.export_chrome_trace(str(path))
        finally:
            _raise_if_out_of_room(path)


def _raise_if_out_of_room(trace: Path) -> None:
    """Kineto does not raise when it cannot write. Writing more beside its file brings out the system's own error."""
    with contextlib.suppress(OSError), trace.open("rb") as file:
        file.seek(-16, os.SEEK_END)
        if file.read().rstrip().endswith(b"}"):
            return
    with trace.open("ab") as file:
        file.write(b" " * (1 << 20))


def guard_open_ranges(hooks: Hooks) -> None:
    """A range that begins in one trace and ends in another writes to freed memory. Such a range is left open."""
    left_open = []

    def enter(original: Any, scope: Any) -> Any:
        scope._workbench_trace = Trace.running
        return original(scope)

    def leave(original: Any, scope: Any, *error: Any) -> Any:
        began_in = getattr(scope, "_workbench_trace", None)
        if began_in is None or began_in.is_running or not torch.autograd._profiler_enabled():
            return original(scope, *error)
        left_open.append(scope)
        return None

    hooks.wrap(torch.autograd.profiler.record_function, "__enter__", enter)
    hooks.wrap(torch.autograd.profiler.record_function, "__exit__", leave)


def record_ops(enabled: bool) -> None:
    """Off while compiling, which runs thousands of ops on tensors that do not exist."""
    torch.autograd._enable_record_function(enabled)


def detach_from_gpu() -> None:
    """CUPTI stays attached after a trace and slows every launch by about 40%, until it is torn down."""
    last = Trace()
    os.environ[TEARDOWN] = "1"
    last.stop()
    for _ in range(10):  # a background thread arms the teardown, which then happens inside the next CUDA call
        time.sleep(0.01)
        torch.cuda.synchronize()
    os.environ[TEARDOWN] = "0"


def allocated_bytes() -> int:
    """Not through memory_allocated, which flattens every statistic in Python, inside the recorded step."""
    stats = torch.cuda.memory_stats_as_nested_dict()  # empty until CUDA is in use
    return int(stats["allocated_bytes"]["all"]["current"]) if stats else 0


def record_allocations(enabled: bool) -> None:
    if enabled:
        torch.cuda.memory._record_memory_history("all", context="alloc", stacks="python", max_entries=_HISTORY_ENTRIES)
    else:
        torch.cuda.memory._record_memory_history(None)


def allocation_snapshot(since_us: int) -> bytes:
    snapshot: dict[str, Any] = torch.cuda.memory._snapshot()
    traces = [[entry for entry in trace if entry["time_us"] >= since_us] for trace in snapshot["device_traces"]]
    return pickle.dumps({"segments": snapshot["segments"], "device_traces": traces})
