"""Makes a captured call's arguments again: the same shapes, strides, aliasing and alignment."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

import torch

FLOAT_POISON = 0xFF  # in every byte, a NaN that arithmetic does not produce
_OTHER_POISON = 0x5A
_CHUNK = 1 << 26


def decode_value(value: Any) -> Any:
    if isinstance(value, list):
        return [decode_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    [(kind, text)] = value.items()
    if kind == "triton":
        import triton.language

        return getattr(triton.language, text)
    return float(text) if kind == "float" else torch.device(text) if kind == "device" else getattr(torch, text)


class Inputs:
    """`benign` swaps the recorded floats for positive ones near 1, for a kernel whose outputs proved nothing."""

    def __init__(self, case: dict[str, Any], blobs: Mapping[str, bytes], *, benign: bool = False) -> None:
        roles: list[set[str]] = [set() for _ in case["storages"]]
        for argument in case["arguments"]:
            if argument.get("storage") is not None:
                roles[argument["storage"]].add(argument.get("role", "in"))
        self._storages = [_make_storage(storage, blobs, seed, benign) for seed, storage in enumerate(case["storages"])]
        paired = list(zip(self._storages, roles, strict=True))
        self.outputs = [storage for storage, used in paired if used & {"out", "inout"}]
        self.reads_floats = any(storage.is_floating_point() for storage, used in paired if used & {"in", "inout"})
        self._fresh = [storage for storage, used in paired if used == {"out"}]
        self._updated = [(storage, storage.clone()) for storage, used in paired if used not in ({"in"}, {"out"})]
        values = [(argument, self._value(argument)) for argument in case["arguments"]]
        self.names = [argument["name"] for argument, _ in values if not argument.get("keyword")]
        self.args = [value for argument, value in values if not argument.get("keyword")]
        self.kwargs = {argument["name"]: value for argument, value in values if argument.get("keyword")}

    @property
    def nbytes(self) -> int:
        """With room for the copies that restoring and checking need."""
        return sum(tensor.nbytes for tensor in (*self._storages, *self.outputs, *(pair[1] for pair in self._updated)))

    def restore(self) -> None:
        for storage, original in self._updated:
            storage.copy_(original)

    def poison(self) -> None:
        """Otherwise a config that skips part of its output would inherit the right values from the last one."""
        for storage in self._fresh:
            storage.view(torch.uint8).fill_(FLOAT_POISON if storage.is_floating_point() else _OTHER_POISON)

    def _value(self, argument: dict[str, Any]) -> Any:
        if argument.get("storage") is None:
            return decode_value(argument.get("value"))
        flat = self._storages[argument["storage"]].view(getattr(torch, argument["dtype"]))
        offset = flat.storage_offset() + argument.get("offset", 0)
        return flat.as_strided(argument.get("shape", ()), argument.get("strides", ()), offset)


def _make_storage(storage: dict[str, Any], blobs: Mapping[str, bytes], seed: int, benign: bool) -> Any:
    dtype, device, count = getattr(torch, storage["dtype"]), storage["device"], storage["count"]
    padded = torch.empty(count + 128, dtype=dtype, device=device)
    skip = (storage.get("misalignment", 0) - padded.data_ptr()) % 128 // dtype.itemsize
    flat = padded[skip : skip + count]
    is_float = dtype.is_floating_point or dtype.is_complex
    if storage.get("data") and not (benign and is_float):
        flat.view(torch.uint8).copy_(
            torch.frombuffer(bytearray(zlib.decompress(blobs[storage["data"]])), dtype=torch.uint8)
        )
    elif storage.get("low") is None and not benign:
        flat.view(torch.uint8).zero_()
    else:
        generator = torch.Generator(device).manual_seed(seed)
        for part in flat.split(_CHUNK):
            part.copy_(_draw(storage, part, generator, benign and is_float))
    return flat


def _draw(storage: dict[str, Any], like: Any, generator: Any, benign: bool) -> Any:
    values = torch.empty(like.shape, device=like.device)
    low, high = storage.get("low") or 0, storage.get("high") or 0
    if benign:
        return values.uniform_(0.25, 1.25, generator=generator)
    if like.dtype is torch.bool:
        return values.uniform_(generator=generator) < (storage.get("mean") or 0)
    if not (like.is_floating_point() or like.is_complex()):
        return torch.randint(int(low), min(int(high), 2**62) + 1, like.shape, generator=generator, device=like.device)
    mean, deviation = storage.get("mean") or 0, storage.get("deviation") or 0
    return values.normal_(mean, deviation, generator=generator).clamp_(low, high)
