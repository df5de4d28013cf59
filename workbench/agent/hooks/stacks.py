"""Samples one thread's stack from another, to find the lines that it spends its time on."""

from __future__ import annotations

import _thread
import dis
import gc
import linecache
import random
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from operator import methodcaller
from types import CodeType, FrameType
from typing import Any

import torch

from .lines import LineMarker, describe_frame

# By default a busy thread keeps the GIL for 5 ms, and its samples would all fall on its next op.
_SWITCH_INTERVAL_S = 1e-4
_MOST_LINES = 5
# Python hands over the GIL only at calls and loops. A thread that is found at an operator is inside an op.
_OPERATORS = ("BINARY", "INPLACE", "UNARY", "COMPARE", "STORE_SUBSCR", "TO_BOOL", "POP_JUMP_IF", "POP_JUMP_FORWARD")
_METHOD_CALL = re.compile(r"(\w*)\.(\w+)\(")
_TORCH_CALL = re.compile(r"\b(torch|F)\.|\b(float|int|bool)\(")
_OTHER_MODULES = ("np", "numpy", "math", "random", "time", "json", "re", "os")
_LOADER_FILE = re.compile(r"torch[/\\]utils[/\\]data[/\\]")

_Line = tuple[CodeType, int]


class StackSampler:
    """Each sample stands for the time since the one before, less what `paused_ns` has grown by."""

    def __init__(self, thread: int, interval_s: float, paused_ns: Callable[[], int] = int) -> None:
        self.samples = 0
        self._thread, self._interval_s, self._paused_ns = thread, interval_s, paused_ns
        self._is_users = LineMarker().is_users
        self._total_ns = 0
        self._in_python: list[tuple[int, _Line, tuple[CodeType, int, int]]] = []  # each sample's time and place
        self._in_loader: dict[_Line, int] = defaultdict(int)
        self._is_running = True
        self._usual_switch_s = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        _thread.start_new_thread(self._run, ())  # unlisted, since a script may join every thread that it finds

    def stop(self) -> None:
        if self._is_running:
            self._is_running = False
            sys.setswitchinterval(self._usual_switch_s)

    def describe_python(self) -> dict[str, Any]:
        lines: dict[_Line, int] = defaultdict(int)
        samples = [(time_ns, line) for time_ns, line, top in self._in_python.copy() if not _is_in_op(*top)]
        # One late sample is the machine's doing. Code that keeps the GIL for long does so again.
        most_ns = sorted([0, 0, *(time_ns for time_ns, _ in samples)])[-2]
        for time_ns, line in samples if most_ns else ():
            lines[line] += min(time_ns, most_ns)
        return {"python_share": sum(lines.values()) / max(self._total_ns, 1), "python_lines": _largest(lines)}

    def describe_loader(self) -> list[dict[str, Any]]:
        return _largest(self._in_loader.copy())

    def _run(self) -> None:
        jitter = random.Random()  # a fixed pace could keep time with the steps
        before = time.perf_counter_ns(), self._paused_ns()
        while self._is_running:
            time.sleep(self._interval_s * jitter.uniform(0.5, 1.5))
            now = time.perf_counter_ns(), self._paused_ns()
            if self._is_running:
                self._total_ns += now[0] - before[0]
                if top := _without_collecting(sys._current_frames).get(self._thread):
                    self._sample(top, max(0, now[0] - before[0] - (now[1] - before[1])))
                    self.samples += 1
                del top  # or its locals would outlive the call
            before = now

    def _sample(self, top: FrameType, time_ns: int) -> None:
        place = (top.f_code, top.f_lasti, top.f_lineno or 0)  # first, since the thread may run on during the walk
        frame: FrameType | None = top
        own = library = None  # the innermost line of the script, and of a package other than torch
        is_under_torch = False
        while frame is not None:
            file = frame.f_code.co_filename
            if _LOADER_FILE.search(file) and frame.f_code.co_name in ("fetch", "__next__", "_worker_loop"):
                if line := own or library:
                    self._in_loader[line] += time_ns
                return
            if own is None and self._is_users(file):
                line = (frame.f_code, (place[2] if frame is top else frame.f_lineno) or frame.f_code.co_firstlineno)
                own, library = (None, library or line) if "-packages" in file else (line, library)
            elif own is None:
                is_under_torch |= frame.f_globals.get("__name__", "").partition(".")[0] not in sys.stdlib_module_names
            frame = _without_collecting(partial(getattr, frame, "f_back"))
        if own is not None and not is_under_torch:
            self._in_python.append((time_ns, own, place))


def _without_collecting(get_frames: Callable[[], Any]) -> Any:
    """Python 3.11 can collect garbage while it makes a frame object, and crashes if that lets the frame's thread run.

    `get_frames` must be native. No bytecode then runs between the three calls, so no thread finds the collector off.
    """
    if not gc.isenabled():
        return get_frames()
    return [*map(methodcaller("__call__"), (gc.disable, get_frames, gc.enable))][1]


def _is_in_op(code: CodeType, instruction: int, line: int) -> bool:
    """Torch's native functions have no frame, so this is told from the line. In doubt, it is an op."""
    name = dis.opname[code.co_code[max(instruction, 0)]]
    is_call = "CALL" in name or name == "CACHE"
    return name.startswith(_OPERATORS) or (is_call and _may_call_torch(linecache.getline(code.co_filename, line)))


@cache
def _may_call_torch(text: str) -> bool:
    methods = (name for owner, name in _METHOD_CALL.findall(text) if owner not in _OTHER_MODULES)
    return not text or bool(_TORCH_CALL.search(text)) or any(hasattr(torch.Tensor, name) for name in methods)


def _largest(lines: dict[_Line, int]) -> list[dict[str, Any]]:
    total_ns = max(sum(lines.values()), 1)
    return [
        {
            "frame": describe_frame(code.co_filename, line, getattr(code, "co_qualname", code.co_name)),
            "share": time_ns / total_ns,
        }
        for (code, line), time_ns in sorted(lines.items(), key=lambda item: -item[1])[:_MOST_LINES]
    ]
