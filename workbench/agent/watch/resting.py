"""Takes every hook off a step's path but the one that counts it, and puts them back for a recording."""

from __future__ import annotations

import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch

from ...transport.messages.script import LoopId
from ..hooks.patching import Hooks, hide_from_dynamo
from ..hooks.steps import Listener, Marker, Priority, StepFinder
from ..spool import Spool

_CALLED_IN_STEPS = frozenset(
    ("__call__", "__next__", "_next_data", "__enter__", "__exit__", "zero_grad", "replay", "run")
)
_INHERITED = object()


class PausableHooks(Hooks):
    """Pausing puts back the originals of the methods that steps call. The other hooks cost a step nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._changes: list[tuple[Any, str, Any, Any]] = []

    def replace(self, owner: Any, name: str, value: Any) -> None:
        if name not in _CALLED_IN_STEPS:
            super().replace(owner, name, value)
            return
        self._changes.append((owner, name, vars(owner).get(name, _INHERITED), value))
        setattr(owner, name, value)

    def pause(self) -> None:
        for owner, name, before, value in reversed(self._changes):
            _swap(owner, name, value, before)

    def resume(self) -> None:
        for owner, name, before, value in self._changes:
            _swap(owner, name, before, value)


def _swap(owner: Any, name: str, old: Any, new: Any) -> None:
    """What the script has put there since stays."""
    if vars(owner).get(name, _INHERITED) is old:
        delattr(owner, name) if new is _INHERITED else setattr(owner, name, new)


class RestingSteps(StepFinder):
    """While it rests, the listener hears nothing, and each step only calls `tick`."""

    def __init__(self, listener: Listener, step_name: str | None, spool: Spool, tick: Callable[[], None]) -> None:
        super().__init__(listener, step_name, spool, is_guest=True)
        self.hooks = PausableHooks()  # for all that should rest with it
        self.is_resting = self._is_overdue = False
        self._module_hooks = self._layer_hooks = PausableHooks()
        self._tick = tick
        self._counter = Hooks()
        self._key: Hashable = None
        self._switching = threading.RLock()
        self._latest_model: Callable[[], Any] = lambda: None
        self._optimizer_hook: tuple[dict[int, Any], int, Any] | None = None

    def rest(self, on_model_call: Callable[[Any, Any, Any], None] | None) -> None:
        """Call it from `on_step`. `on_model_call` gets the module that marks the steps, and its arguments."""
        marker = self.marker
        if marker is None or marker.loop.kind == "kernel":  # the hook that counts these is the only one that they meet
            return
        with self._switching:
            self._key = next(key for key, each in self._candidates.items() if each is marker)
            self.hooks.pause()
            self._layer_hooks.pause()
            self._counter = Hooks()
            self._count_optimizer(marker)
            if marker.loop.kind == "module":
                self._count_module(type(self._latest_model()), on_model_call)
            elif marker.loop.kind == "graph":
                self._count_replays()
            elif marker.loop.kind == "range":
                self._count_ranges()
            self.is_resting, self._is_overdue = True, False

    def wake(self) -> None:
        with self._switching:
            if self.is_resting:
                self.is_resting = False
                self._counter.remove()
                self._layer_hooks.resume()
                self.hooks.resume()

    def set_compiling(self, is_compiling: bool) -> None:
        """Code that Dynamo compiles while modules are hooked guards on the hook, and recompiles once it is gone."""
        with self._switching:
            self.wake()
            self._layer_hooks.pause() if is_compiling else self._layer_hooks.resume()

    def look_for_another_loop(self) -> None:
        """From any thread. Only an optimizer can take over from an optimizer, so the layers stay unhooked for that."""
        if (marker := self.marker) is not None:
            self._is_overdue, marker.steps_done = True, 1
            if marker.priority < Priority.OPTIMIZER:
                self.wake()

    def forget(self) -> None:
        super().forget()
        self._switching = threading.RLock()

    def _enter_model(self, key: Hashable, loop: LoopId, priority: Priority, model: Any, arguments: Any) -> None:
        if not self.is_resting:
            self._latest_model = (lambda: None) if model is None else weakref.ref(model)
            super()._enter_model(key, loop, priority, model, arguments)

    def kernel_launched(self, kernel: Any) -> None:
        if not self.is_resting:
            super().kernel_launched(kernel)

    def _replay_graph(self, original: Any, graph: Any) -> Any:
        return original(graph) if self.is_resting else super()._replay_graph(original, graph)

    def _enter_range(self, original: Any, scope: Any) -> Any:
        return original(scope) if self.is_resting else super()._enter_range(original, scope)

    def _enter_compiled(self, key: Hashable, loop: LoopId) -> Callable[[], None]:
        if not self.is_resting:
            return super()._enter_compiled(key, loop)
        if key == self._key:
            self._tick()
        self._nesting.compiled_depth += 1
        return self._leave_at_rest

    def _leave_at_rest(self) -> None:
        self._nesting.compiled_depth -= 1

    def _watch_optimizers(self, hooks: Hooks) -> None:
        super()._watch_optimizers(hooks)
        table = sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks
        number = next(reversed(table))
        self._optimizer_hook = table, number, table[number]

    def _count_optimizer(self, marker: Marker) -> None:
        """The hook is swapped in its place, since torch may be going through the table."""
        if self._optimizer_hook is None:
            return
        table, number, finding = self._optimizer_hook
        key, tick = self._key, self._tick
        missed: Counter[int] = Counter()  # steps of other optimizers, one of which may have taken over

        def after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
            if id(optimizer) == key:
                self._is_overdue = False
                missed.clear()
                tick()
            elif marker.priority < Priority.OPTIMIZER or (self._is_overdue and marker.loop.kind == "optimizer"):
                self.wake()
                finding(optimizer, args, kwargs)
                if candidate := self._candidates.get(id(optimizer)):
                    candidate.steps_done += missed[id(optimizer)]
            else:
                missed[id(optimizer)] += 1

        hide_from_dynamo(after_step, and_callees=True)
        vars(after_step)["_torchdynamo_disable"] = True
        table[number] = after_step
        self._counter.on_removal(lambda: table.__setitem__(number, finding))

    def _count_module(self, kind: type, on_model_call: Callable[[Any, Any, Any], None] | None) -> None:
        original: Any = kind.__call__
        key, tick, nesting = self._key, self._tick, self._nesting
        is_traced = torch.compiler.is_dynamo_compiling

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_traced() or id(module) != key:
                return original(module, *args, **kwargs)
            tick()
            if on_model_call is not None:
                on_model_call(module, args, kwargs)
            if self.is_resting:
                return original(module, *args, **kwargs)
            nesting.depth += 1  # the hooks are back, and must not take this model's layers for models
            try:
                return original(module, *args, **kwargs)
            finally:
                nesting.depth -= 1

        hide_from_dynamo(call)
        self._counter.replace(kind, "__call__", call)

    def _count_replays(self) -> None:
        original, key, tick = torch.cuda.CUDAGraph.replay, self._key, self._tick

        def replay(graph: Any) -> None:
            if id(graph) == key:
                tick()
            original(graph)

        self._counter.replace(torch.cuda.CUDAGraph, "replay", replay)

    def _count_ranges(self) -> None:
        ranges = torch.autograd.profiler.record_function
        original, name, tick = ranges.__enter__, self._key, self._tick

        def enter(scope: Any) -> Any:
            if scope.name == name:
                tick()
            return original(scope)

        hide_from_dynamo(enter)
        self._counter.replace(ranges, "__enter__", enter)
