"""Marks the user's current line in the trace, which gives eager ops their source.

The profiler's own stack option records every Python call and still names only each function's first line.
"""

from __future__ import annotations

import inspect
import linecache
import os
import re
import sys
import sysconfig
import threading
from types import CodeType, FrameType
from typing import Any

import torch

from . import marks
from .patching import TUNED_MODULE, hide_from_dynamo

Where = tuple[str, int, str]  # file, line and function

# Past this many traced events, the script is doing Python work, not running a model: stop slowing it down.
_EVENT_BUDGET = 3_000_000
_LINE_COST = 15  # against a call that is not traced further
_NO_SOURCE = re.compile(r"c[a-z2-7]{51}\.py$|^<(?!ipython)")
_TRACING_KEEPS_TENSORS = sys.version_info[:2] < (3, 11)  # it copies each frame's locals
_AGENT_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


def is_workbenchs(file: str) -> bool:
    """The agent's own, or the tuned.py that it has applied."""
    return file.startswith(_AGENT_FOLDER) or file == getattr(sys.modules.get(TUNED_MODULE), "__file__", None)


class LineMarker:
    def __init__(self) -> None:
        self.lines: dict[tuple[CodeType, int], int] = {}
        self._user_files: dict[str, bool] = {}
        self._budget = 0
        self._threads: set[int] = set()
        self._is_importing = False
        torch_folder = os.path.dirname(torch.__file__)
        triton_folder = os.path.join(os.path.dirname(torch_folder), "triton")
        self._framework = tuple(folder + os.sep for folder in (torch_folder, triton_folder))
        self._standard_library = sysconfig.get_path("stdlib")
        for function in (self._on_call, self._on_line, self._on_import):
            hide_from_dynamo(function, and_callees=True)

    def start(self) -> None:
        self._budget = _EVENT_BUDGET
        self.follow_this_thread()

    def follow_this_thread(self) -> None:
        self._threads.add(threading.get_ident())
        self.resume()

    def stop(self) -> None:
        """Another thread's tracer removes itself at its next event."""
        self._budget, self._threads = 0, set()
        self.pause()

    def detach(self) -> None:
        self.stop()
        for frame in self._user_frames(sys._getframe()):
            if frame.f_trace == self._on_line:
                frame.f_trace = None

    @property
    def is_importing(self) -> bool:
        return self._is_importing

    def resume(self) -> None:
        if self._budget <= 0 or sys.gettrace() is not None or _TRACING_KEEPS_TENSORS:
            return
        if threading.get_ident() not in self._threads:  # such as autograd's, which may never run Python again
            return
        frames = self._user_frames(sys._getframe())
        for frame in frames:
            frame.f_trace = self._on_line
        if frames:
            self._mark(frames[0])
        self._is_importing = False
        sys.settrace(self._on_call)

    def pause(self) -> None:
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def obstacle(self) -> str | None:
        """Why lines cannot be followed, if they cannot."""
        if _TRACING_KEEPS_TENSORS:
            return "that needs Python 3.11 or later"
        if sys.gettrace() not in (None, self._on_call):
            return "a debugger or coverage tool is tracing the script"
        return None

    def describe_lines(self) -> list[dict[str, Any]]:
        return [describe_frame(code.co_filename, line, code.co_name) for code, line in self.lines]

    def user_stack(self) -> list[dict[str, Any]]:
        frames = self._user_frames(sys._getframe())
        return [describe_frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) for frame in frames]

    def caller(self) -> Where | None:
        """The innermost line of the user's that is not in a decorator's wrapper."""
        for frame in self._user_frames(sys._getframe()):
            if not is_wrapper(frame.f_code):
                return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
        return None

    def _user_frames(self, frame: FrameType | None) -> list[FrameType]:
        frames = []
        while frame is not None:
            if self.is_users(frame.f_code.co_filename):
                frames.append(frame)
            frame = frame.f_back
        return frames

    def is_users(self, file: str) -> bool:
        known = self._user_files.get(file)
        if known is None:
            is_standard = file.startswith(self._standard_library) and "-packages" not in file
            is_framework = file.startswith(self._framework) or bool(_NO_SOURCE.search(file))
            known = self._user_files[file] = not (is_standard or is_framework or is_workbenchs(file))
        return known

    def _on_call(self, frame: FrameType, event: str, value: Any) -> Any:
        if self._is_importing:
            return None
        if frame.f_code.co_name == "<module>" and _is_library_import(frame):
            self._is_importing, frame.f_trace_lines = True, False
            return self._on_import
        self._budget -= 1
        if self._budget < 0:
            self._give_up()
            return None
        return self._on_line if self.is_users(frame.f_code.co_filename) else None

    def _on_import(self, frame: FrameType, event: str, value: Any) -> Any:
        """Importing a large library would use up the budget before the model is built."""
        self._is_importing = event != "return"
        return self._on_import

    def _on_line(self, frame: FrameType, event: str, value: Any) -> Any:
        self._budget -= _LINE_COST
        if self._budget < 0:
            self._give_up()
        elif event == "line":
            self._mark(frame)
        elif event == "return":  # the rest of the caller's line runs with no event of its own
            caller = frame.f_back
            while caller is not None and not self.is_users(caller.f_code.co_filename):
                caller = caller.f_back
            if caller is not None:
                self._mark(caller)
        return self._on_line

    def _give_up(self) -> None:
        marks.point(marks.LINE, -1)
        self.pause()

    def _mark(self, frame: FrameType) -> None:
        marks.point(marks.LINE, self.lines.setdefault((frame.f_code, frame.f_lineno or 0), len(self.lines)))


def is_wrapper(code: CodeType) -> bool:
    """A closure that takes `*args`. The cell that `super()` needs does not make a method one."""
    return bool(code.co_flags & inspect.CO_VARARGS) and bool(set(code.co_freevars) - {"__class__"})


def _is_library_import(frame: FrameType) -> bool:
    return "-packages" in frame.f_code.co_filename and frame.f_globals.get("__name__") != "__main__"


def describe_frame(file: str, line: int, function: str) -> dict[str, Any]:
    text = linecache.getline(file, line).strip()[:200]
    return {"file": _cell_name(file) or file, "line": line, "function": function, "text": text}


def _cell_name(file: str) -> str | None:
    """Such as "In[3]", as in IPython's tracebacks. Jupyter names a cell's file by a hash."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    named = shell.compile.format_code_name(file) if shell and hasattr(shell.compile, "format_code_name") else None
    return str(named[1]) if named else None
