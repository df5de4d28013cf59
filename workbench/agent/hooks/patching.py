"""Tools for hooking modules as the script imports them, without importing any early."""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from importlib.machinery import ModuleSpec
from types import MethodType, ModuleType
from typing import Any

TUNED_MODULE = "workbench_tuned"  # the name under which a rerun's tuned.py is loaded


class _ImportWatcher(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[ModuleType], None]]] = {}
        self._finding: set[str] = set()

    def add(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        self.waiting.setdefault(name, []).append(callback)

    def discard(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        if others := [each for each in self.waiting.pop(name, []) if each is not callback]:
            self.waiting[name] = others
        if not self.waiting and self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.waiting or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_tell(module: ModuleType) -> None:
            execute(module)
            for callback in self.waiting.pop(module.__name__, []):
                callback(module)

        setattr(spec.loader, "exec_module", execute_then_tell)  # noqa: B010
        return spec


_watcher = _ImportWatcher()
_INHERITED = object()
_after_fork: list[Callable[[], object]] = []  # Python cannot unregister its own


def _on_fork() -> None:
    for callback in list(_after_fork):
        callback()


os.register_at_fork(after_in_child=_on_fork)


class Hooks:
    """Changes to other modules that can be removed again, all at once."""

    def __init__(self) -> None:
        self._undo = ExitStack()
        self._is_removed = False

    def remove(self) -> None:
        self._is_removed = True
        self._undo.close()

    def on_removal(self, undo: Callable[[], object]) -> None:
        self._undo.callback(undo)

    def after_fork(self, callback: Callable[[], object]) -> None:
        """Calls back in the child."""
        _after_fork.append(callback)
        self.on_removal(lambda: _after_fork.remove(callback))

    def when_imported(self, name: str, callback: Callable[[Any], None], guard: AbstractContextManager[None]) -> None:
        """Calls back before any other module can take names from this one."""

        def guarded(module: ModuleType) -> None:
            if not self._is_removed:
                with guard:
                    callback(module)

        if name in sys.modules:
            guarded(sys.modules[name])
            return
        _watcher.add(name, guarded)
        self.on_removal(lambda: _watcher.discard(name, guarded))

    def replace(self, owner: Any, name: str, value: Any) -> None:
        """If something else has replaced the attribute since, removal leaves that in place."""
        before = vars(owner).get(name, _INHERITED)

        def restore() -> None:
            if vars(owner).get(name) is not value:
                return
            if before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)

        setattr(owner, name, value)
        self.on_removal(restore)

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """Replaces a function or method with one that calls `around(original, *args, **kwargs)`."""
        is_classmethod = isinstance(vars(owner).get(name), classmethod)
        original = getattr(owner, name).__func__ if is_classmethod else getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            if self._is_removed:  # the script still holds this wrapper, or has wrapped it in turn
                return original(*args, **kwargs)
            return around(original, *args, **kwargs)

        hide_from_dynamo(replacement)
        hide_from_dynamo(around)
        self.replace(owner, name, classmethod(replacement) if is_classmethod else replacement)


class HiddenMethod:
    """Replaces a method, but reads as the original while `is_hidden()`, as it must when Dynamo checks its guards."""

    __wrapped__: Any

    def __init__(self, replacement: Any, original: Any, is_hidden: Callable[[], object]) -> None:
        functools.update_wrapper(self, original)
        self._replacement, self._original, self._is_hidden = replacement, original, is_hidden
        for function in (HiddenMethod.__get__, HiddenMethod.__call__, is_hidden):
            hide_from_dynamo(function)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if self._is_hidden():
            return self._original.__get__(instance, owner)
        return self if instance is None else MethodType(self._replacement, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._replacement(*args, **kwargs)


def hide_from_dynamo(function: Callable[..., Any], *, and_callees: bool = False) -> None:
    """Otherwise torch.compile would compile the hook itself, and the script's graphs would change."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    action = frames._FrameAction
    strategy = frames._FrameExecStrategy(action.SKIP, action.SKIP if and_callees else action.DEFAULT)
    frames.set_code_exec_strategy(function.__code__, strategy)


def without_compile(module: Any) -> Any:
    """The user's own module, from inside the wrapper that torch.compile puts around it."""
    return module._orig_mod if type(module).__name__ == "OptimizedModule" else module
