"""Notes what the script does that a change could act on, and at which of its lines."""

from __future__ import annotations

import gc
import os
import sys
from collections import Counter, defaultdict
from typing import Any

import torch
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_leaves

from ...transport.process import usable_cores
from ..changes.blocks import checkpointable_blocks, repeated_blocks
from ..changes.folded_convolutions import can_fold
from ..changes.model_calls import is_compiled_by_script
from ..spool import Spool
from .lines import LineMarker
from .patching import Hooks, without_compile

_VARYING_SHAPES = 3  # a last, smaller batch makes two
_REPEATED_CALLS = 3
_MANY_CLASSES = 1000
_DDP = torch.nn.parallel.DistributedDataParallel
_FUSABLE = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


def _guarded_state(model: Any) -> list[Any]:
    """Roughly what compiled code is specialised on: the attributes of its modules, and of their configs."""
    holders = {id(module): vars(module) for module in model.modules()}
    for value in [value for attributes in holders.values() for value in attributes.values()]:
        if not callable(value) and not torch.is_tensor(value):
            holders.setdefault(id(value), getattr(value, "__dict__", {}))
    values = (value for attributes in holders.values() for value in list(attributes.values()))
    return [value if type(value) in (bool, int, str) else type(value) for value in values]


class Traits:
    def __init__(self, lines: LineMarker, spool: Spool) -> None:
        self._found: dict[str, dict[str, Any]] = {}
        self._lines = lines
        self._guard = spool.feature("Finding what could be changed")
        self._made_at: dict[int, dict[str, Any] | None] = {}  # by the id of an optimizer, data set or DDP wrapper
        self._shapes: dict[tuple[int, bool], set[tuple[Any, ...]]] = defaultdict(set)
        self._first_states: dict[int, list[Any] | None] = {}  # by the id of a model, until its second call
        self._cleanups: Counter[tuple[str, int]] = Counter()

    def attach(self, hooks: Hooks) -> None:
        with self._guard:
            for kind in (torch.optim.Optimizer, _DDP):
                hooks.wrap(kind, "__init__", self._construct)
            hooks.wrap(torch.utils.data.DataLoader, "__init__", self._construct_loader)
            hooks.wrap(torch.utils.data.DataLoader, "_get_iterator", self._start_loader)
            hooks.wrap(torch._TorchCompileInductorWrapper, "apply_mode", self._apply_mode)
            hooks.wrap(torch.cuda, "empty_cache", self._clean_up)
            hooks.wrap(gc, "collect", self._clean_up)
            hooks.wrap(torch.optim.Optimizer, "zero_grad", self._zero_gradients)

    def describe(self) -> dict[str, dict[str, Any]]:
        if torch.backends.cudnn.deterministic or torch.are_deterministic_algorithms_enabled():
            self._add("deterministic", None)
        with self._guard:
            if torch.cpu._is_amx_tile_supported():
                self._add("fast_bfloat16", None)
        return self._found

    def model_called(self, model: Any, arguments: Any) -> None:
        with self._guard:
            shapes = self._shapes[id(model), model.training]
            if not shapes:
                self._look_at(model, arguments)
            shapes.add(tuple(each.shape for each in tree_leaves(arguments) if type(each) is torch.Tensor))
            if len(shapes) >= _VARYING_SHAPES and "model" in self._found:
                self._add("varying_shapes", None)
            self._watch_first_call(model)

    def optimizer_stepped(self, optimizer: Any) -> None:
        if isinstance(optimizer, _FUSABLE) and not all(group.get("fused") for group in optimizer.param_groups):
            self._add("unfused_optimizer", self._made_at.get(id(optimizer)))

    def _watch_first_call(self, model: Any) -> None:
        if id(model) not in self._first_states:
            self._first_states[id(model)] = _guarded_state(model)
        elif (first := self._first_states[id(model)]) is not None:
            self._first_states[id(model)] = None
            if first != _guarded_state(model):
                self._add("sets_up_in_first_call", None)

    def _look_at(self, called: Any, arguments: Any) -> None:
        model, line = without_compile(called), self._own_line()
        weights = [weight for weight in model.parameters() if not is_lazy(weight)]
        if not weights:
            return
        modules = list(called.modules())
        is_eager = len(modules) > 1 and not is_compiled_by_script(called)
        convolutions = [each.weight for each in modules if isinstance(each, torch.nn.modules.conv._ConvNd)]
        planar = [each for each in modules if isinstance(each, torch.nn.Conv2d) and not is_lazy(each.weight)]
        present = {
            "eager_model": is_eager,
            "repeated_blocks": is_eager and bool(repeated_blocks(model)),
            "convolutions": bool(convolutions),
            "channels_first": any(
                each.dim() in _LAYOUTS and not each.is_contiguous(memory_format=_LAYOUTS[each.dim()])
                for each in convolutions
            ),
            "narrow_convolution": any(
                can_fold(each.weight.shape, each.stride, each.padding, each.dilation, each.groups) for each in planar
            ),
            "autograd": torch.is_grad_enabled() and any(weight.requires_grad for weight in weights),
            "float32": weights[0].dtype is torch.float32 and not torch.is_autocast_enabled(weights[0].device.type),
        }
        inputs = (each for each in tree_leaves(arguments) if type(each) is torch.Tensor and each.dim())
        self._add("model", line, batch=next((len(each) for each in inputs), None))
        if paths := checkpointable_blocks(model.module if isinstance(model, _DDP) else model):
            self._add("blocks", line, paths=paths)
        layers = [each for each in modules if isinstance(each, torch.nn.Linear)]
        if layers and layers[-1].out_features >= max(_MANY_CLASSES, 2 * layers[-1].in_features):
            self._add("wide_output", line, classes=layers[-1].out_features)
        for name in filter(present.get, present):
            self._add(name, line)
        if model.training:
            self._add("training_mode", line)
        elif present["autograd"]:
            self._add("autograd_in_evaluation", line)
        if isinstance(model, _DDP):
            self._add("ddp", self._made_at.get(id(model)))

    def _construct(self, original: Any, made: Any, *args: Any, **kwargs: Any) -> None:
        self._made_at[id(made)] = self._own_line()
        original(made, *args, **kwargs)
        if isinstance(made, torch.optim.Optimizer):
            self._add("optimizer", None)
            self.optimizer_stepped(made)  # the script may run out of memory before its first step

    def _zero_gradients(self, original: Any, optimizer: Any, set_to_none: bool = True) -> None:
        if not set_to_none and not torch.compiler.is_compiling() and "zeroed_gradients" not in self._found:
            self._add("zeroed_gradients", self._own_line())
        original(optimizer, set_to_none)

    def _construct_loader(self, original: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        self._made_at.setdefault(id(loader.dataset), self._own_line())  # frameworks make the loader anew

    def _start_loader(self, original: Any, loader: Any) -> Any:
        line = self._made_at.get(id(loader.dataset))
        self._add("loader", line)
        if not isinstance(loader.dataset, torch.utils.data.IterableDataset):
            cores = max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE") or 1))
            values = self._add("indexed_loader", line, datasets=[], cores=cores, workers=loader.num_workers)
            values["datasets"] = sorted({*values["datasets"], type(loader.dataset).__name__})
            values["workers"] = min(values["workers"], loader.num_workers)
        return original(loader)

    def _apply_mode(self, original: Any, backend: Any, mode: str | None) -> Any:
        if mode is not None and "no-cudagraphs" in mode:
            self._add("refuses_cuda_graphs", None)
        return original(backend, mode)

    def _clean_up(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(2)
        if self._lines.is_users(caller.f_code.co_filename):
            place = (caller.f_code.co_filename, caller.f_lineno)
            self._cleanups[place] += 1
            if self._cleanups[place] == _REPEATED_CALLS:
                self._add("cleanups", self._own_line())
        return original(*args, **kwargs)

    def _add(self, name: str, line: dict[str, Any] | None, **values: Any) -> dict[str, Any]:
        found: dict[str, Any] = self._found.setdefault(name, {"line": line, "values": values})["values"]
        return found

    def _own_line(self) -> dict[str, Any] | None:
        """The innermost one outside installed packages, which people do not edit."""
        return next((frame for frame in self._lines.user_stack() if "-packages" not in frame["file"]), None)
