"""torch.compile for each model that the script runs eagerly, whole or by its repeated blocks."""

from collections.abc import Hashable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch

from .base import Change, Setup
from .blocks import block_form, repeated_blocks
from .model_calls import ModelCall, Nesting, adapt_models, is_compiled_by_script, plain_call, replace_call


@dataclass
class CompileModel(Change):
    should_act = True

    by_blocks: bool = False
    dynamic: bool | None = None
    from_second_call: bool = False  # a model that sets itself up in its first call would be compiled twice

    def apply(self, setup: Setup) -> None:
        self._calls: dict[Hashable, ModelCall] = {}
        adapt_models(Nesting.COMPILE, self._adapt)

    def _adapt(self, model: Any, call: ModelCall) -> ModelCall:
        if not model._modules or is_compiled_by_script(model):
            return call
        if not self.by_blocks:
            return _after_one_call(call, self._call_for(model)) if self.from_second_call else self._call_for(model)
        for block in repeated_blocks(model):
            replace_call(block, self._call_for(block))
        return call

    def _call_for(self, module: Any) -> ModelCall:
        if (form := block_form(module)) not in self._calls:
            self._calls[form] = self._compile(f"call_{len(self._calls)}")
        return self._calls[form]

    def _compile(self, name: str) -> ModelCall:
        # Dynamo counts recompiles and changes of shape by code object, so each form of module gets its own.
        function = FunctionType(plain_call.__code__.replace(co_name=name), globals())
        compiled = torch.compile(function, dynamic=self.dynamic)
        config, counters = torch._dynamo.config, torch._dynamo.utils.counters

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            graphs = counters["stats"]["unique_graphs"]
            before = config.suppress_errors, config.skip_nnmodule_hook_guards
            # What fails to compile runs eagerly, and hooks that the script adds later still run.
            config.suppress_errors, config.skip_nnmodule_hook_guards = True, False
            try:
                return compiled(module, *args, **kwargs)
            finally:
                config.suppress_errors, config.skip_nnmodule_hook_guards = before
                if counters["stats"]["unique_graphs"] > graphs:
                    self.note_acted()

        return call


def _after_one_call(first: ModelCall, later: ModelCall) -> ModelCall:
    calls = iter([first])
    return lambda model, /, *args, **kwargs: next(calls, later)(model, *args, **kwargs)
