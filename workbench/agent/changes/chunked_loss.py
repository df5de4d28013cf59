"""Computes the output layer and its cross-entropy a slice of rows at a time, so that the logits never exist whole."""

import functools
from dataclasses import dataclass
from typing import Any

import torch

from .base import Change, Setup
from .block_calls import also_while_tracing, is_transformed, may_break_graph
from .lazy_logits import OutputLayer, lazy_logits
from .patches import never_compiled
from .sliced_loss import SlicedLoss, slice_losses

_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


@dataclass
class ChunkedLoss(Change):
    should_act = True

    classes: int
    chunks: int = 4

    def apply(self, setup: Setup) -> None:
        self._should_compile, self._can_compile = setup.device_type == "cuda", True
        call, classes = torch.nn.Linear._call_impl, self.classes
        call_lazily = torch.compiler.disable(self._call_lazily)

        @also_while_tracing
        def can_leave_graph() -> bool:
            self._should_compile = True
            return may_break_graph()

        @never_compiled
        def call_linear(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            is_output = layer.out_features == classes and len(args) == 1 and not kwargs
            if is_output and (can_leave_graph() if torch.compiler.is_dynamo_compiling() else not is_transformed()):
                logits = call_lazily(layer, args[0])
                if logits is not None:
                    return logits
            return call(layer, *args, **kwargs)

        torch.nn.Linear._call_impl = call_linear

    def _call_lazily(self, layer: Any, hidden: Any) -> Any:
        """None if the layer has to run as usual."""
        if torch.is_inference_mode_enabled() or not _is_plain_linear(layer) or not _is_plain_float(hidden):
            return None
        # With fewer rows than features, the copy of the weight would be larger than the logits.
        if hidden.dim() < 2 or self.classes < 2 or hidden.numel() < layer.in_features**2:
            return None
        operands, device = (hidden, layer.weight, layer.bias), hidden.device
        if not all(_is_plain_float(each) and each.device == device for each in operands if each is not None):
            return None
        dtypes = {each.dtype for each in operands if each is not None}
        if torch.is_autocast_enabled(device.type) and torch.float64 not in dtypes:
            dtypes = {torch.get_autocast_dtype(device.type)}
        if len(dtypes) > 1 or hidden.shape[-1] != operands[1].shape[1]:
            return None
        hidden, weight, bias = (None if each is None else each.to(*dtypes, copy=True) for each in operands)
        return lazy_logits(OutputLayer(weight, bias, self._compute_loss), hidden)

    def _compute_loss(self, operands: Any, *arguments: Any) -> Any:
        self.note_acted()
        return SlicedLoss(self._compute_slice, self.chunks, *arguments).compute(*operands)

    def _compute_slice(self, *arguments: Any, **options: Any) -> Any:
        if self._should_compile and self._can_compile:
            try:
                return self._compiled_slice(*arguments, **options)
            except torch._dynamo.exc.TorchDynamoException:
                self._can_compile = False
        return slice_losses(*arguments, **options)

    @functools.cached_property
    def _compiled_slice(self) -> Any:
        return torch.compile(slice_losses, options={"triton.cudagraphs": False})  # a graph's pool would keep a slice


def _is_plain_linear(layer: Any) -> bool:
    everywhere = torch.nn.modules.module
    has_hooks = any(getattr(layer, name) or getattr(everywhere, f"_global{name}") for name in _MODULE_HOOKS)
    return not has_hooks and getattr(layer.forward, "__func__", None) is torch.nn.Linear.forward


def _is_plain_float(value: Any) -> bool:
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.is_nested or value.is_meta:
        return False
    return bool(value.layout is torch.strided and value.is_floating_point())
