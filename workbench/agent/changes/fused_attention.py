"""scaled_dot_product_attention in place of attention that compiled code writes out as matmul, softmax and matmul."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from .attention_calls import lowest_score, unedited_attention
from .attention_pattern import WrittenAttention, match_attention
from .base import Change, Setup
from .graph_passes import PassOrder, add_call, add_graph_pass, example_of


@dataclass
class FusedAttention(Change):
    should_act = True

    def apply(self, setup: Setup) -> None:
        add_graph_pass(PassOrder.FUSE, self._rewrite)

    def _rewrite(self, graph: Any) -> bool:
        has_changed = False
        for node in list(graph.nodes):
            if (found := match_attention(node)) is not None:
                with graph.inserting_before(found.nodes[-1]):
                    found.nodes[-1].replace_all_uses_with(_AttentionWriter(found).write())
                for old in reversed(found.nodes):
                    graph.erase_node(old)
                has_changed = True
                self.note_acted()
        return has_changed


class _AttentionWriter:
    def __init__(self, found: WrittenAttention) -> None:
        self._found = found
        self._add = partial(add_call, found.nodes[-1])
        self._output = example_of(found.nodes[-1])

    def write(self) -> Any:
        found, add = self._found, self._add
        query, key, mask = found.query, found.key, None
        for operation, factor in found.query_factors:
            query = add(operation, query, factor)
        if found.is_key_transposed:
            key = add("transpose", key, -2, -1)
        if found.mask_role:
            query, mask = self._masked(query)
        operands = [self._as_operand(node) for node in (query, key, found.value)]
        result = add(unedited_attention(), *operands, attn_mask=mask, dropout_p=found.dropout, scale=found.scale)
        if self._output.dim() == 3:
            result = add("squeeze", result, 0)
        return add("contiguous", result)  # as a matmul's result is, which the script may view

    def _masked(self, query: Any) -> tuple[Any, Any]:
        """With finite scores, a row that is all hidden attends evenly. So does a zero query that sees everything."""
        found, add = self._found, self._add
        mask = found.mask
        if found.mask_role == "adds":
            dtype = example_of(mask).dtype
            if not dtype.is_floating_point:
                return query, self._as_operand(mask)
            is_hidden = add("le", add("amax", mask, -1, keepdim=True), lowest_score(dtype))
            mask = self._as_operand(add("masked_fill", mask, is_hidden, 0.0))
        else:
            mask = add("logical_not", mask) if found.mask_role == "hides" else mask
            if found.fill == -math.inf:
                return query, self._with_four_dimensions(mask)
            is_hidden = add("logical_not", add("any", mask, -1, keepdim=True))
            mask = self._with_four_dimensions(add("logical_or", mask, is_hidden))
        return add("masked_fill", query, is_hidden, 0.0), mask

    def _as_operand(self, node: Any) -> Any:
        return self._with_four_dimensions(self._add("to", node, self._output.dtype))

    def _with_four_dimensions(self, node: Any) -> Any:
        """The fused kernels take no others."""
        while example_of(node).dim() < 4:
            node = self._add("unsqueeze", node, 0)
        return node
