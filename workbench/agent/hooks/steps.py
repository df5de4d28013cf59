"""Finds the script's loop by watching what it calls again and again."""

from __future__ import annotations

import functools
import sys
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

import torch

from ...transport.messages.script import LoopId
from ..spool import Spool
from .patching import HiddenMethod, Hooks, hide_from_dynamo, without_compile
from .step_contents import ModelCall, StepContents

# If another marker is called this often while the current one is not, the current one belonged to the set-up.
_CALLS_TO_REPLACE = 64
_LONGEST_CALL_S = 10.0  # that other threads are given to finish one


class Priority(IntEnum):
    KERNEL = 0
    TRANSFORM = 1  # a module with no parameters
    MODULE = 2
    COMPILED = 3
    OPTIMIZER = 4
    NAMED = 5


@dataclass
class Marker:
    loop: LoopId
    priority: Priority
    steps_done: int = -1
    calls_unanswered: int = 0
    next_call: ModelCall | None = None  # that the new step begins with, if the marker is a call


class Listener(Protocol):
    def on_work(self) -> None:
        """The script is about to run a model."""

    def on_step(self, marker: Marker) -> None:
        """One step has ended and the next begins. The marker changes if a better one turns up."""

    def on_compiled_region(self, is_inside: bool) -> None: ...


class _Nesting(threading.local):
    depth = 0
    compiled_depth = 0
    outermost: Marker | None = None


class StepFinder:
    def __init__(self, listener: Listener, step_name: str | None, spool: Spool, *, is_guest: bool = False) -> None:
        """A guest's hooks come and go while the script runs, so it calls `set_compiling` around each compile."""
        self.marker: Marker | None = None
        self.module_observer: Callable[..., Any] | None = None  # called as (call, module, is_outermost)
        self.model_observer: Callable[[Any, Any], None] | None = None  # of an outermost module and its arguments
        self.optimizer_observer: Callable[[Any], None] | None = None  # called after each step of any optimizer
        self.contents: StepContents | None = None  # given one, it tells `call_observer` of each call of a model
        self.call_observer: Callable[[ModelCall], None] = lambda call: None
        self._lock = threading.RLock()  # steps may begin in several threads, but the listener hears one at a time
        self._threads_in_calls: set[int] = set()
        self._listener = listener
        self._step_name = step_name
        self._is_guest = is_guest
        self._spool = spool
        self._candidates: dict[Hashable, Marker] = {}
        self._expected = Priority.KERNEL
        self._nesting = _Nesting()
        self._module_hooks = Hooks()
        self._is_attached = False
        self._contexts: weakref.WeakSet[Any] = weakref.WeakSet()  # Dynamo's, that call `_enter_compiled`

    @property
    def expects_better(self) -> bool:
        """True in an evaluation loop that comes before the training, or an eager loop before the compiled one."""
        return self.marker is not None and self.marker.priority < self._expected

    def attach(self, hooks: Hooks) -> None:
        self._is_attached = True
        hooks.on_removal(self._detach)
        with self._spool.feature("Finding steps by module calls"):
            hooks.on_removal(self._module_hooks.remove)
            self._watch_modules(self._module_hooks)
            hooks.wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", self._outside_the_loop)
            hooks.wrap(torch.jit._trace, "trace_module", self._outside_the_loop)
            hooks.when_imported("torch._dynamo.utils", _give_dynamo_the_real_call, self._spool.feature("Finding steps"))
        with self._spool.feature("Finding steps by optimizer"):
            self._watch_optimizers(hooks)
        with self._spool.feature("Finding steps by CUDA graph replays"):
            hooks.wrap(torch.cuda.CUDAGraph, "replay", self._replay_graph)
        hooks.when_imported(
            "torch._dynamo.eval_frame",
            functools.partial(self._watch_compiled, hooks),
            self._spool.feature("Finding compiled steps"),
        )
        if self._step_name is not None:
            with self._spool.feature("Finding steps by name"):
                hooks.wrap(torch.autograd.profiler.record_function, "__enter__", self._enter_range)

    def watch_context(self, context: Any, function: Any) -> None:
        """Counts the calls of what one of Dynamo's contexts has compiled."""
        if context not in self._contexts:
            # By code, since some scripts call torch.compile anew in each iteration.
            key = getattr(function, "__code__", None) or id(function)
            loop = LoopId("compiled", getattr(function, "__name__", type(function).__name__))
            context.enter_exit_hooks.append(functools.partial(self._enter_compiled, key, loop))
            self._contexts.add(context)

    def keep_marker(self) -> None:
        """Stops watching module calls, which costs time in every layer, unless they are needed to count the steps.

        Compiled code can guard on that hook, and would compile again without it.
        """
        if self.marker is not None and self.marker.priority >= Priority.OPTIMIZER and not self._contexts:
            self._module_hooks.remove()

    def set_compiling(self, is_compiling: bool) -> None:
        """Code that Dynamo compiles while modules are hooked guards on the hook, and recompiles once it is gone."""
        if self._is_attached:
            self._module_hooks.remove()
            if not is_compiling:
                self._watch_modules(self._module_hooks)

    def forget(self) -> None:
        self.marker = None
        self._candidates.clear()
        self._lock, self._threads_in_calls = threading.RLock(), set()  # a forked child has no other threads

    def between_steps(self) -> AbstractContextManager[bool]:
        """For another thread: while it is held, the listener hears nothing."""
        return self._lock

    def wait_for_other_threads(self) -> None:
        """Until they have left their models. Called by the listener, during which none can enter one."""
        deadline = time.monotonic() + _LONGEST_CALL_S
        while self._threads_in_calls - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.001)

    def kernel_launched(self, kernel: Any) -> None:
        if not self._nesting.depth:
            self._count(id(kernel), LoopId("kernel", kernel.__name__), Priority.KERNEL)

    def _count(self, key: Hashable, loop: LoopId, priority: Priority) -> None:
        if not is_in_backward_pass():
            with self._lock:
                self._count_call(key, loop, priority, None)

    def _enter_model(self, key: Hashable, loop: LoopId, priority: Priority, model: Any, arguments: Any) -> None:
        call = None
        if self.contents is not None and priority is not Priority.TRANSFORM:
            with self._spool.feature("Telling kinds of step apart"):
                call = self.contents.describe(loop.name, model, *arguments)
        with self._lock:
            self._nesting.outermost = self._count_call(key, loop, priority, call)
            if call is not None:
                self.call_observer(call)
            self._threads_in_calls.add(threading.get_ident())

    def _count_call(self, key: Hashable, loop: LoopId, priority: Priority, call: ModelCall | None) -> Marker:
        candidate = self._candidates.get(key)
        if candidate is None:
            # A call marks the start of a step, but an optimizer marks the end of one.
            candidate = self._candidates[key] = Marker(loop, priority, 0 if priority is Priority.OPTIMIZER else -1)
            self._listener.on_work()
        candidate.steps_done += 1
        if candidate is not self.marker and self._takes_over(candidate):
            self.marker = candidate
        if candidate is self.marker and not is_capturing_graph() and not _is_data_loader():
            candidate.calls_unanswered, candidate.next_call = 0, call
            self._listener.on_step(candidate)
        return candidate

    def _takes_over(self, candidate: Marker) -> bool:
        if candidate.steps_done < 1 or (self._step_name is not None and candidate.priority is not Priority.NAMED):
            return False
        if self.marker is None or candidate.priority > self.marker.priority:
            return True
        if self.marker.priority >= Priority.OPTIMIZER > candidate.priority:
            return False
        self.marker.calls_unanswered += 1
        return self.marker.calls_unanswered > _CALLS_TO_REPLACE and candidate.steps_done > 2 * self.marker.steps_done

    def _watch_modules(self, hooks: Hooks) -> None:
        original = torch.nn.Module.__call__
        is_traced = torch.compiler.is_dynamo_compiling
        nesting = self._nesting

        @functools.wraps(original)
        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_traced() or nesting.compiled_depth or torch._C._get_tracing_state():
                return original(module, *args, **kwargs)
            is_outermost = not nesting.depth and not is_in_backward_pass()  # which recomputes checkpointed layers
            if is_outermost:
                known = self._candidates.get(id(module))
                loop, priority = (known.loop, known.priority) if known else _describe_module(module)
                self._enter_model(id(module), loop, priority, module, (args, kwargs))
                if self.model_observer is not None:
                    self.model_observer(module, (args, kwargs))
            nesting.depth += 1
            try:
                if self.module_observer is None:
                    return original(module, *args, **kwargs)
                return self.module_observer(functools.partial(original, module, *args, **kwargs), module, is_outermost)
            finally:
                nesting.depth -= 1
                if is_outermost:
                    self._threads_in_calls.discard(threading.get_ident())

        hide_from_dynamo(call)
        # A layer that calls `super().__call__`, as those of transformers do, makes compiled code guard on this method.
        method = HiddenMethod(call, original, lambda: nesting.compiled_depth) if self._is_guest else call
        hooks.replace(torch.nn.Module, "__call__", method)

    def _outside_the_loop(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """A data loader calls transforms for each sample, and tracing calls the model. Neither is the script's loop."""
        nesting = self._nesting
        if not nesting.depth:
            nesting.outermost = None
        nesting.depth += 1
        try:
            return original(*args, **kwargs)
        finally:
            nesting.depth -= 1

    def _watch_optimizers(self, hooks: Hooks) -> None:
        def construct(original: Any, *args: Any, **kwargs: Any) -> None:
            self._expected = Priority.OPTIMIZER
            original(*args, **kwargs)

        def after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
            # An optimizer that wraps another calls this twice in one step, but only one of the two is the marker.
            if self.optimizer_observer is not None:
                self.optimizer_observer(optimizer)
            self._count(id(optimizer), LoopId("optimizer", type(optimizer).__name__), Priority.OPTIMIZER)

        hooks.wrap(torch.optim.Optimizer, "__init__", construct)
        register = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
        hooks.on_removal(register(torch._disable_dynamo(after_step)).remove)

    def _watch_compiled(self, hooks: Hooks, eval_frame: Any) -> None:
        def decorate(original: Any, context: Any, function: Any) -> Any:
            self._expected = max(self._expected, Priority.COMPILED)
            self.watch_context(context, function)
            return original(context, function)

        hooks.wrap(eval_frame.OptimizeContext, "__call__", decorate)

    def _detach(self) -> None:
        self._is_attached = False
        for context in self._contexts:
            hooks = context.enter_exit_hooks
            context.enter_exit_hooks = [hook for hook in hooks if getattr(hook, "func", None) != self._enter_compiled]
        self._contexts.clear()

    def _enter_compiled(self, key: Hashable, loop: LoopId) -> Callable[[], None]:
        nesting = self._nesting
        if not nesting.depth and is_in_backward_pass():
            nesting.outermost = None
        elif not nesting.depth:
            self._enter_model(key, loop, Priority.COMPILED, None, self.contents and _compiled_arguments())
        elif nesting.outermost is not None:
            nesting.outermost.priority = Priority.COMPILED
        nesting.depth += 1
        nesting.compiled_depth += 1
        if nesting.compiled_depth == 1:
            self._listener.on_compiled_region(True)
        return self._leave_compiled

    def _leave_compiled(self) -> None:
        self._nesting.depth -= 1
        self._nesting.compiled_depth -= 1
        if not self._nesting.depth:
            self._threads_in_calls.discard(threading.get_ident())
        if not self._nesting.compiled_depth:
            self._listener.on_compiled_region(False)

    def _replay_graph(self, original: Any, graph: Any) -> Any:
        if not self._nesting.depth:
            self._count(id(graph), LoopId("graph", ""), Priority.COMPILED)
        return original(graph)

    def _enter_range(self, original: Any, scope: Any) -> Any:
        if scope.name == self._step_name and not self._nesting.compiled_depth:
            self._count(scope.name, LoopId("range", scope.name), Priority.NAMED)
        return original(scope)


def _give_dynamo_the_real_call(utils: Any) -> None:
    """It notes Module.__call__ as it is imported. If it later finds another, it guards on every layer's hooks."""
    if isinstance(utils.unpatched_nn_module_call, HiddenMethod):
        utils.unpatched_nn_module_call = utils.unpatched_nn_module_call.__wrapped__


def _describe_module(module: Any) -> tuple[LoopId, Priority]:
    has_weights = next(torch.nn.Module.parameters(module), None) is not None
    return LoopId(
        "module", type(without_compile(module)).__name__
    ), Priority.MODULE if has_weights else Priority.TRANSFORM


def _compiled_arguments() -> tuple[Any, Any]:
    """Dynamo's wrapper passes none to its hooks, so they are read from its frame."""
    frame: Any = sys._getframe(2)
    while frame is not None and frame.f_code.co_varnames[:2] != ("args", "kwargs"):
        frame = frame.f_back if "_dynamo" in frame.f_code.co_filename else None
    return ((), {}) if frame is None else (frame.f_locals["args"], frame.f_locals["kwargs"])


def is_in_backward_pass() -> bool:
    """No step begins there. On a GPU it runs in autograd's thread, while the script's own waits in native code."""
    return bool(torch._C._current_graph_task_id() != -1)


def is_capturing_graph() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _is_data_loader() -> bool:
    return torch.utils.data.get_worker_info() is not None
