"""Evaluates a value in Dynamo's graph that is the same in every call."""

from typing import Any

import torch

from .graph_passes import called_name, checkpoint_calls, checkpoint_inputs, example_of, is_known_call, written_by

_VMAP_NESTING = ("_vmap_increment_nesting", "_vmap_decrement_nesting")


def constant_value(value: Any, reader: Any) -> Any:
    """As the node `reader` sees it. None if it depends on an input, on random numbers or on unknown code."""
    from torch._subclasses.fake_tensor import unset_fake_temporarily

    if (nodes := _nodes_behind(value, reader)) is None:
        return None
    values: dict[Any, Any] = {}
    depth = torch._C._functorch.get_dynamic_layer_stack_depth()
    try:
        with unset_fake_temporarily(), torch.no_grad(), _only_repeatable_operators():
            for node in nodes:
                args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                if node.op == "placeholder":
                    [call] = checkpoint_calls(node)  # an input of the whole graph has none
                    values[node] = constant_value(checkpoint_inputs(call)[node], call)
                    if values[node] is None:
                        return None
                elif node.op == "call_method":
                    values[node] = getattr(args[0], node.target)(*args[1:], **kwargs)
                else:
                    values[node] = node.target(*args, **kwargs)
    except Exception:  # then nothing is proven, and the graph stays as it is
        return None
    finally:
        torch._C._functorch.pop_dynamic_layer_stack_and_undo_to_depth(depth)
    return values[value]


def _nodes_behind(value: Any, reader: Any) -> list[Any] | None:
    """In order: those that compute the value, and those that write to any of them before `reader` runs."""
    earlier = [node for node in reader.graph.nodes if node < reader]
    writes = [(node, written) for node in earlier if (written := _memory_written_by(node))]
    needed: set[Any] = set()
    waiting = [value]
    while waiting:
        if (node := waiting.pop()) in needed:
            continue
        if not is_known_call(node) and node.op != "placeholder":
            return None
        needed.add(node)
        memory = _memory_of(node)
        if node.op == "placeholder" and any(written & memory for _, written in writes):  # perhaps through another input
            return None
        waiting += [*node.all_input_nodes, *(writer for writer, written in writes if written & memory)]
        if called_name(node) == "_add_batch_dim":
            waiting += [each for each in earlier if called_name(each) in _VMAP_NESTING]
    return [node for node in earlier if node in needed]


def _memory_written_by(node: Any) -> set[Any]:
    if not (passed := checkpoint_inputs(node)):
        return set().union(*map(_memory_of, written_by(node)))
    inside: set[Any] = set().union(*map(_memory_written_by, next(iter(passed)).graph.nodes))
    return set().union(*(_memory_of(outer) for inner, outer in passed.items() if inside & _memory_of(inner)))


def _memory_of(node: Any) -> set[Any]:
    """Overlaps for a tensor and its views."""
    memory = {node}
    for example in torch.utils._pytree.tree_leaves(example_of(node)):
        while isinstance(example, torch.Tensor) and torch._C._functorch.is_functorch_wrapped_tensor(example):
            example = torch._C._functorch.get_unwrapped(example)
        if isinstance(example, torch.Tensor) and example.layout is torch.strided:
            memory.add(example.untyped_storage()._cdata)
    if called_name(node) in ("getattr", "_get_data_attr"):  # such as `.data`
        memory |= _memory_of(node.args[0])
    return memory


def _only_repeatable_operators() -> Any:
    class Repeatable(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if torch.Tag.nondeterministic_seeded in operator.tags or "empty" in operator.name():
                raise ValueError(f"{operator} can give other values each time")
            return operator(*args, **(kwargs or {}))

    return Repeatable()
