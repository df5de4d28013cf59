"""Makes random numbers independent of how a script runs: compiled or not, in any dtype or layout, with any workers.

Both sides of a check run with it, so dropout, shuffling and augmentation stay on and still give equal results.
"""

from __future__ import annotations

import contextlib
import os
import random
import sys
import weakref
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..hooks.patching import Hooks
from ..spool import Spool

_torch_dropout = torch.nn.functional.dropout
_torch_attention = torch.nn.functional.scaled_dot_product_attention


def draw_equal_numbers(hooks: Hooks, spool: Spool) -> None:
    guard = spool.feature("Equal random numbers")
    with guard:
        for function in (dropout, scaled_dot_product_attention):
            hooks.replace(torch.nn.functional, function.__name__, function)
        # TorchScript cannot compile these, so it keeps torch's own.
        vars(dropout)["__prepare_scriptable__"] = lambda: _torch_dropout
        torch.jit._builtins._register_builtin(scaled_dot_product_attention, "aten::scaled_dot_product_attention")
        _PrivateLoaders().attach(hooks)
    hooks.when_imported("torch._inductor.config", _configure_inductor, guard)
    hooks.when_imported("torch._dynamo", _keep_whole_in_graphs, guard)


def _configure_inductor(config: Any) -> None:
    config._config["fallback_random"].default = True  # unlike an assignment, this reaches every thread
    # A graph that calls an unknown function is otherwise never cached, and each check would compile it again.
    version = str(zlib.crc32(Path(__file__).read_bytes()))
    names = (f"{__name__}.{function.__name__}" for function in (dropout, scaled_dot_product_attention))
    config._config["unsafe_marked_cacheable_functions"].default = dict.fromkeys(names, version)


def _keep_whole_in_graphs(dynamo: Any) -> None:
    """So that graph passes still find them, by name."""
    dynamo.allow_in_graph([dropout, scaled_dot_product_attention])


def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """All rows share a mask, so that dropping attention's weights is the same as dropping rows of its values."""
    is_dense = isinstance(input, torch.Tensor) and input.layout is torch.strided and not input.is_nested
    if not (is_dense and training and 0 < p < 1):
        return _torch_dropout(input, p, training, inplace)
    factors = _dropout_factors(input[..., :1, :] if input.dim() >= 3 else input, p)
    return input.mul_(factors) if inplace else (input * factors).to(input.dtype)


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    """Each back end draws its own dropout mask, so none is asked to."""
    if 0 < dropout_p < 1 and not query.is_nested:
        if options.get("enable_gqa"):
            key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
        batch = torch.broadcast_shapes(query.shape[:-2], key.shape[:-2])
        factors = _dropout_factors(query.new_empty((*batch, 1, key.shape[-2])), dropout_p)
        value, dropout_p = (value * factors.transpose(-2, -1)).to(value.dtype), 0.0
    arguments = (query, key, value, attn_mask, dropout_p, is_causal)
    if type(attn_mask).__module__ == "torch.nn.attention.bias":  # it knows the function only by its public name
        public = torch.nn.functional.scaled_dot_product_attention
        return attn_mask.__torch_function__(public, (type(attn_mask),), arguments, options)
    return _torch_attention(*arguments, **options)


def _dropout_factors(like: Any, p: float) -> Any:
    numbers = torch.rand_like(like, dtype=torch.float32, memory_format=torch.contiguous_format)
    return (numbers >= p).float() / (1 - p)


@dataclass
class _SeededIndices:
    """Carries a batch's seed to whichever process fetches it."""

    indices: Any
    seed: int


@dataclass
class _Epoch:
    number: int
    batches: int = 0


class _PrivateLoaders:
    """Samplers and datasets of map-style loaders draw from generators of their own."""

    def __init__(self) -> None:
        self._epochs_started: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._epochs: weakref.WeakKeyDictionary[Any, _Epoch] = weakref.WeakKeyDictionary()  # by iterator

    def attach(self, hooks: Hooks) -> None:
        iterator = torch.utils.data.dataloader._BaseDataLoaderIter
        hooks.wrap(iterator, "__init__", self._start)
        hooks.wrap(iterator, "_reset", self._restart)
        hooks.wrap(iterator, "_next_index", self._next_indices)
        hooks.wrap(torch.utils.data._utils.fetch._MapDatasetFetcher, "fetch", _fetch)

    def _start(self, original: Any, batches: Any, loader: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(loader.dataset, torch.utils.data.IterableDataset):
            return original(batches, loader, *args, **kwargs)
        number = self._epochs_started[loader] = self._epochs_started.get(loader, 0) + 1
        self._epochs[batches] = _Epoch(number)
        with _private_generators(_seed("start", number)):
            return original(batches, loader, *args, **kwargs)

    def _restart(self, original: Any, batches: Any, loader: Any, first_iter: bool = False) -> Any:
        """An iterator with workers starts its sampler twice, and a persistent one again for each epoch."""
        if not first_iter or batches not in self._epochs:
            return self._start(original, batches, loader, first_iter)
        with _private_generators(_seed("start", self._epochs[batches].number)):
            return original(batches, loader, first_iter)

    def _next_indices(self, original: Any, batches: Any) -> Any:
        if (epoch := self._epochs.get(batches)) is None:
            return original(batches)
        epoch.batches += 1
        with _private_generators(_seed("sample", epoch.number, epoch.batches)):
            return _SeededIndices(original(batches), _seed("fetch", epoch.number, epoch.batches))


def _fetch(original: Any, fetcher: Any, indices: Any) -> Any:
    if not isinstance(indices, _SeededIndices):
        return original(fetcher, indices)
    with _private_generators(indices.seed):
        return original(fetcher, indices.indices)


def _seed(*parts: object) -> int:
    return zlib.crc32(repr((os.environ.get("RANK"), *parts)).encode())


@contextlib.contextmanager
def _private_generators(seed: int) -> Iterator[None]:
    generator = torch.default_generator
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(generator.set_state, generator.get_state())
        random.seed(seed)
        generator.manual_seed(seed)
        if (numpy := sys.modules.get("numpy")) is not None:
            restore.callback(numpy.random.set_state, numpy.random.get_state())
            numpy.random.seed(seed)
        yield
