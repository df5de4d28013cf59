"""Facts that exist only while Inductor compiles: each call's source lines, ops, module and the bytes that it touches.

They are written as a comment above the call in the generated module, so every cache that holds the module holds
them too.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

from ..spool import Spool
from .lines import is_workbenchs
from .patching import Hooks

COMMENT = "# workbench: "
_FORMAT = 5  # part of the cache key: raise it when the comment's content changes
_FRAME = re.compile(r'File "(.+?)", line (\d+), in (.+)')
_MOST_STACKS = 16
_NOT_NAMES = ("getattr", "list", "dict", "values", "_modules", "_orig_mod")


def watch_codegen(hooks: Hooks, spool: Spool) -> None:
    guard = spool.feature("Tracing compiled kernels to their source and bytes")

    def on_scheduled(original: Any, scheduling: Any, schedule: Any, *args: Any, **kwargs: Any) -> None:
        original(scheduling, schedule, *args, **kwargs)
        with guard:
            nodes = [node for item in schedule if hasattr(item, "read_writes") for node in item.get_nodes()]
            origins = [origin for node in nodes if node.node is not None for origin in node.node.origins]
            facts = _describe_origins(origins)
            with spool.feature("Counting the bytes of compiled kernels"):
                facts["traffic"] = _traffic(nodes)
            _write(_graph().wrapper_code, facts)

    def on_extern(original: Any, kernel: Any, wrapper: Any, *args: Any, **kwargs: Any) -> None:
        original(kernel, wrapper, *args, **kwargs)
        with guard:
            _write(wrapper, _describe_origins(_own_origins(kernel)))

    def on_cache_key(original: Any, details: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        """Without this, a cached module would give the line numbers from before the user's last edit."""
        original(details, module, *args, **kwargs)
        with guard:
            places = [(_frames(node.stack_trace), _module_calls(node)) for node in module.graph.nodes] if module else []
            details.workbench_places = hashlib.sha256(repr((_FORMAT, places)).encode()).hexdigest()

    for name, owner, method, around in (
        ("codegen.triton", "TritonScheduling", "codegen_comment", on_scheduled),
        ("codegen.cpp", "CppScheduling", "codegen_comment", on_scheduled),
        ("codegen.halide", "HalideScheduling", "codegen_comment", on_scheduled),
        ("codegen.cutlass.scheduling", "CUTLASSScheduling", "codegen_comment", on_scheduled),
        ("codegen.cutedsl.cutedsl_scheduling", "CuteDSLScheduling", "codegen_comment", on_scheduled),
        ("ir", "ExternKernel", "codegen_comment", on_extern),
        ("codecache", "FxGraphHashDetails", "__init__", on_cache_key),
    ):

        def hook(module: Any, owner: str = owner, method: str = method, around: Any = around) -> None:
            hooks.wrap(getattr(module, owner), method, around)

        hooks.when_imported(f"torch._inductor.{name}", hook, guard)


def _graph() -> Any:
    from torch._inductor.virtualized import V

    return V.graph


def _write(wrapper: Any, facts: dict[str, Any]) -> None:
    if not _graph().cpp_wrapper and not getattr(_graph(), "fx_wrapper", False):
        wrapper.writeline(COMMENT + json.dumps(facts))


def _own_origins(extern: Any) -> Iterable[Any]:
    """Its origins include the ops that made its inputs, and an op with several results has no origin node."""
    own = extern.get_origin_node() or (extern.fx_node if extern.fx_node in extern.origins else None)
    return [own] if own is not None and (own.stack_trace or _module_path(own)) else list(extern.origins)


def _describe_origins(origins: Iterable[Any]) -> dict[str, Any]:
    """The stacks are ordered by how many of the fused ops each stands for, views and casts aside."""
    weights: dict[tuple[str, str | None, str], float] = {}
    module_calls: dict[str, int] = {}
    ops: dict[str, None] = {}
    for origin in dict.fromkeys(origins):
        op = origin.meta.get("original_aten")
        name = str(getattr(op, "_overloadpacket", op))
        if op is not None:
            ops[name] = None
        # Dynamo leaves torch's own layers out of a trace, so in a bare Sequential only the module is known.
        calls = _module_calls(origin)
        for path, count in calls:
            module_calls[path] = max(count, module_calls.get(path, 0))
        place = (origin.stack_trace or "", _module_path(origin), calls[-1][0] if calls else "")
        if any(place):
            is_minor = getattr(op, "is_view", False) or name.endswith(("_to_copy", "clone", "_unsafe_view"))
            weights[place] = weights.get(place, 0) + (0.01 if is_minor else 1)
    heaviest = sorted(weights, key=lambda place: -weights[place])
    return {
        "ops": list(ops),
        "stacks": [{"frames": _frames(trace), "module": module} for trace, module, _ in heaviest[:_MOST_STACKS]],
        "parts": [(place[2], weights[place]) for place in heaviest],
        "module_calls": module_calls,
    }


def _frames(trace: str | None) -> list[tuple[str, str, str]]:
    """Innermost first. The workbench's own lie in another folder in each run, and would spoil the cache's key."""
    return [frame for frame in reversed(_FRAME.findall(trace or "")) if not is_workbenchs(frame[0])]


def _module_calls(node: Any) -> list[tuple[str, int]]:
    """The modules around the op, outermost first: the path from a variable, and which call of that module this is."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    return [
        (".".join(_words(str(path))), int(repeat[1]) + 1 if (repeat := re.search(r"@(\d+)$", str(key))) else 1)
        for key, (path, _) in stack.items()
    ]


def _words(path: str) -> list[str]:
    """Both "L['self']._modules['h'][0].mlp" and "getattr(L['self'].h, '0').mlp" give L, self, h, 0 and mlp."""
    return [word for word in re.findall(r"\w+", re.sub(r"slice\(.*?\)", "", path)) if word not in _NOT_NAMES]


def _module_path(node: Any) -> str | None:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not stack:
        return None
    words = _words(str(list(stack.values())[-1][0]))
    if words[:1] in (["L"], ["G"]):
        words = words[2:] or words[1:]
    if words and words[0].isdigit():  # a bare "0.linear" would say too little
        root = next(iter(stack.values()))[1]
        words.insert(0, getattr(root, "__name__", str(root)).rpartition(".")[2])
    return ".".join(words) if words != ["self"] else None


def _traffic(nodes: list[Any]) -> list[tuple[int, str, str]]:
    """For each buffer read or written: its item size, the items touched and the items that it has.

    Counts are Python expressions, since dynamic sizes are known only at the call. Values that one node of the
    kernel hands to another are not traffic.
    """
    import sympy
    from torch._inductor.codegen.wrapper import pexpr

    graph = _graph()
    names = {node.get_name() for node in nodes}
    made_here = {name for node in nodes for name in node.get_buffer_names()}
    touched: dict[tuple[str, bool], dict[Any, Any]] = {}
    for node in nodes:
        accesses = [(read, False) for read in node.read_writes.reads if read.name not in made_here]
        accesses += [(write, True) for write in node.read_writes.writes if _outlives(graph, write.name, names)]
        if node.is_template():  # its accesses have no index: it reads its operands whole
            accesses = [(access, is_write) for access, is_write in accesses if type(access).__name__ != "WeakDep"]
        else:
            accesses = [(access, is_write) for access, is_write in accesses if type(access).__name__ == "MemoryDep"]
        for access, is_write in accesses:
            if node.is_template():
                index, count = None, graph.get_numel(access.name)
            elif access.is_indirect():
                index, count = access.index, sympy.prod([size for sizes in node.get_ranges() for size in sizes])
            else:
                index, count = access.index, access.get_numel()
            touched.setdefault((access.name, is_write), {})[index] = count

    def text(expression: Any) -> str:
        return str(pexpr(graph.sizevars.simplify(sympy.sympify(expression))))

    return [
        (graph.get_dtype(name).itemsize, text(sum(counts.values())), text(_capacity(graph, name)))
        for (name, _), counts in touched.items()
    ]


def _outlives(graph: Any, buffer: str, fused: set[str]) -> bool:
    scheduler = graph.scheduler
    known = scheduler.name_to_buf.get(buffer)
    if known is None or known.get_mutations() or known.get_aliases():
        return True
    return any(not user.is_weak and user.get_name() not in fused for user in known.users)


def _capacity(graph: Any, name: str) -> Any:
    """An in-place update has the size of the buffer that it updates, and an expanded input only that of its data."""
    import sympy

    name = graph.scheduler.mutation_real_name.get(name, name)
    buffer = graph.try_get_buffer(name)
    layout = buffer.maybe_get_layout() if buffer is not None else None
    if layout is None or not hasattr(layout, "stride"):
        return graph.get_numel(name)
    return sympy.prod([size for size, stride in zip(layout.size, layout.stride, strict=False) if stride != 0])
