"""Space to depth, in compiled code, for a strided convolution with too few input channels to fill a tensor core.

Each stride-by-stride patch of the input and of the weight becomes channels. Stride 1 then gives the same sums.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from .base import Change, Setup
from .graph_passes import PassOrder, add_call, add_graph_pass, example_of, named_arguments

_MOST_CHANNELS = 4
_CHANNEL_MULTIPLE = 8
_CONVOLUTION_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")


def can_fold(weight_shape: Any, stride: Any, padding: Any, dilation: Any, groups: Any) -> bool:
    if len(weight_shape) != 4 or not all(type(size) is int for size in weight_shape):
        return False
    strides = _pair(stride)
    if strides is None or _pair(padding) is None or _pair(dilation) != (1, 1) or groups != 1:
        return False
    return bool(weight_shape[1] <= _MOST_CHANNELS and 1 < strides[0] == strides[1] <= min(weight_shape[2:]))


@dataclass
class FoldedConvolutions(Change):
    should_act = True

    def apply(self, setup: Setup) -> None:
        add_graph_pass(PassOrder.FUSE, self._rewrite)

    def _rewrite(self, graph: Any) -> bool:
        has_changed = False
        for node in [node for node in graph.nodes if node.target is torch.conv2d]:
            given = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
            given |= named_arguments(node, *_CONVOLUTION_ARGUMENTS)
            image, weight = example_of(given["input"]), example_of(given["weight"])
            if not (_has_fixed_sides(image) and _has_fixed_sides(weight)):
                continue
            if can_fold(weight.shape, given["stride"], given["padding"], given["dilation"], given["groups"]):
                with graph.inserting_before(node):
                    node.replace_all_uses_with(_write_folded(node, given))
                graph.erase_node(node)
                has_changed = True
                self.note_acted()
        return has_changed


def _write_folded(node: Any, given: dict[str, Any]) -> Any:
    add, output = partial(add_call, node), example_of(node)
    strides, paddings = _pair(given["stride"]), _pair(given["padding"])
    assert strides is not None and paddings is not None
    stride = strides[0]
    layout = torch.contiguous_format if output.is_contiguous() else torch.channels_last

    def fold(tensor: Any, before: tuple[int, int], sides: list[int]) -> Any:
        """Padded with zeros, or cut, to that many patches."""
        _, channels, height, width = example_of(tensor).shape
        edges = (before[1], sides[1] * stride - before[1] - width, before[0], sides[0] * stride - before[0] - height)
        patches = add(torch.pixel_unshuffle, add(torch.constant_pad_nd, tensor, edges), stride)
        filled = add(torch.constant_pad_nd, patches, (0, 0, 0, 0, 0, -channels * stride**2 % _CHANNEL_MULTIPLE))
        return add("contiguous", filled, memory_format=layout)

    kernel = [math.ceil(side / stride) for side in example_of(given["weight"]).shape[2:]]
    image = fold(
        given["input"], paddings, [side + each - 1 for side, each in zip(output.shape[2:], kernel, strict=True)]
    )
    result = add(torch.conv2d, image, fold(given["weight"], (0, 0), kernel), given.get("bias"))
    return add("contiguous", result, memory_format=layout)  # as it was, since the script may view it


def _has_fixed_sides(example: Any) -> bool:
    is_plain = isinstance(example, torch._subclasses.FakeTensor) and example.is_floating_point()
    return is_plain and example.dim() == 4 and all(type(size) is int for size in example.shape[1:])


def _pair(value: Any) -> tuple[int, int] | None:
    values = list(value) if isinstance(value, tuple | list) else [value]
    return (values[0], values[-1]) if values and all(type(each) is int for each in values) else None
