"""Lets changes rewrite Dynamo's graphs. Inductor's caches come later, so they are keyed by the rewritten graph."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import torch

from .patches import wrap

_IN_PLACE_OPERATORS = {
    "setitem",
    "iadd",
    "isub",
    "imul",
    "itruediv",
    "ifloordiv",
    "imod",
    "ipow",
    "iand",
    "ior",
    "ixor",
}
_KNOWN_PACKAGES = ("torch", "_operator", "operator", "builtins", "math")


class PassOrder(IntEnum):
    FUSE = 0
    MASKS = 1
    WATCH = 2


_graph_passes: list[tuple[PassOrder, Callable[[Any], bool]]] = []
_rewritten_graphs: list[Any] = []  # while the passes run. A checkpointed block has a graph of its own


def add_graph_pass(order: PassOrder, rewrite: Callable[[Any], bool]) -> None:
    """`rewrite(graph)` says whether it changed the graph."""
    if not _graph_passes:
        wrap(torch._TorchCompileInductorWrapper, "__call__", _compile_rewritten)
    _graph_passes.append((order, rewrite))
    _graph_passes.sort(key=lambda each: each[0])


def _compile_rewritten(original: Any, compiler: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
    parts = [part for part in module.modules() if isinstance(part, torch.fx.GraphModule)]
    _rewritten_graphs[:] = [part.graph for part in parts]
    try:
        for part in parts:
            for _, rewrite in _graph_passes:
                if rewrite(part.graph):
                    part.recompile()
    finally:
        _rewritten_graphs.clear()
    return original(compiler, module, *args, **kwargs)


def checkpoint_inputs(node: Any) -> dict[Any, Any]:
    """If the node calls a checkpointed block: what it passes for each placeholder of that block's graph."""
    if called_name(node) != "tag_activation_checkpoint":
        return {}
    block = node.graph.owning_module.get_submodule(node.args[0].target)
    return dict(zip(block.graph.find_nodes(op="placeholder"), node.args[1:], strict=True))


def checkpoint_calls(placeholder: Any) -> list[Any]:
    return [node for graph in _rewritten_graphs for node in graph.nodes if placeholder in checkpoint_inputs(node)]


def called_name(node: Any) -> str:
    """The same for a function and a method."""
    if not isinstance(node, torch.fx.Node) or node.op not in ("call_function", "call_method"):
        return ""
    return str(getattr(node.target, "__name__", node.target))


def named_arguments(node: Any, *names: str) -> dict[str, Any]:
    return {**dict(zip(names, node.args, strict=False)), **node.kwargs}


def example_of(value: Any) -> Any:
    return value.meta.get("example_value") if isinstance(value, torch.fx.Node) else value


def add_call(replaced: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
    """A node that calls a function, or a method by its name, with the example value that later passes read."""
    is_method = isinstance(target, str)
    node = replaced.graph.create_node("call_method" if is_method else "call_function", target, args, kwargs)
    (first, *rest), options = torch.fx.node.map_arg((args, kwargs), example_of)
    with example_of(replaced).fake_mode, torch._dispatch.python.enable_python_dispatcher():
        example = getattr(first, target)(*rest, **options) if is_method else target(first, *rest, **options)
    node.meta = {**replaced.meta, "example_value": example}
    return node


def is_known_call(node: Any) -> bool:
    """To torch or Python, and not to code that can do anything."""
    if node.op != "call_function":
        return bool(node.op == "call_method")
    package = str(getattr(node.target, "__module__", "")).partition(".")[0]
    is_operator = isinstance(node.target, torch._ops.OperatorBase | torch._ops.OpOverloadPacket)  # perhaps a custom one
    return package in _KNOWN_PACKAGES and not is_operator


def written_by(node: Any) -> list[Any]:
    """The inputs that the node may change in place."""
    name = called_name(node)
    if node.op in ("placeholder", "get_attr", "output") or name == "scaled_dot_product_attention":
        return []
    if node.kwargs.get("out") is not None or not (is_known_call(node) or name == "dropout") or "_foreach_" in name:
        return list(node.all_input_nodes)
    has_underscore = name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_")
    first = list(node.all_input_nodes[:1])
    has_flag = any(value is True for value in (*node.args, *node.kwargs.values()))  # perhaps `inplace`
    is_flagged = has_flag and any(example_of(each) is example_of(node) for each in first)
    return first if has_underscore or is_flagged or name.strip("_") in _IN_PLACE_OPERATORS else []
