"""What each step runs: its calls of models, with the shape of each one's main input."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import torch

_MAIN_INPUTS = ("input_ids", "decoder_input_ids", "inputs_embeds", "pixel_values")
_TOKEN_TYPES = (torch.int64, torch.int32)
_MOST_CALLS = 256  # that are noted for one step

# Without an optimizer, "training" says only that gradients were on. "evaluation" is of a model that also trains,
# or of one that the first training step did without, such as its moving average.
Mode = Literal["training", "evaluation", "inference"]


class ModelCall(NamedTuple):
    model: str
    mode: Mode
    shape: tuple[int, ...]
    is_tokens: bool


Contents = tuple[ModelCall, ...]


class StepContents:
    def __init__(self) -> None:
        self._calls: list[ModelCall] = []
        self._trained: set[int] = set()
        self._helpers: set[int] = set()  # frozen models that ran before the first training step had ended
        self._has_trained = False

    def describe(self, name: str, model: Any, args: Any, kwargs: Mapping[str, Any]) -> ModelCall:
        """`model` is None for a compiled function."""
        mode: Mode = "training" if torch.is_grad_enabled() else "inference"
        if model is not None and not model.training:
            if not self._has_trained:
                self._helpers.add(id(model))
            mode = "evaluation" if id(model) in self._trained or id(model) not in self._helpers else "inference"
        elif model is not None and mode == "training":
            self._trained.add(id(model))
        main = _main_input(args, kwargs)
        if main is None:
            return ModelCall(name, mode, (), False)
        return ModelCall(name, mode, tuple(main.shape), main.dtype in _TOKEN_TYPES and main.dim() == 2)

    def add(self, call: ModelCall) -> None:
        if len(self._calls) < _MOST_CALLS:
            self._calls.append(call)

    def evaluation_ends_before(self, call: ModelCall) -> bool:
        """Each batch of an evaluation between two training steps is a step of its own."""
        if not self._calls or self._calls[0].mode != "evaluation":
            return False
        return call.mode == "training" or call.model == self._calls[0].model

    def end_step(self) -> Contents:
        calls, self._calls = self._calls, []
        self._has_trained |= bool(self._trained)
        return tuple(calls)


def _main_input(args: Any, kwargs: Mapping[str, Any]) -> Any:
    """Masks and caches grow with each token, so only one input gives a step its size."""
    for name in _MAIN_INPUTS:
        if _has_shape(kwargs.get(name)):
            return kwargs[name]
    vector = None
    for tensor in _tensors((*args, *kwargs.values())):
        if tensor.dim() > 1:
            return tensor
        vector = tensor if vector is None else vector
    return vector


def _tensors(values: Any) -> Iterator[Any]:
    """Those among the values, and one level down."""
    for value in values:
        if _has_shape(value):
            yield value
        elif isinstance(value, (list, tuple, dict)):
            yield from filter(_has_shape, value.values() if isinstance(value, dict) else value[:8])


def _has_shape(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_nested and value.dim() > 0
