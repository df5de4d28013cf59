"""Joins the kernels in a captured trace to the calls that the agent logged, and builds the run's kernel rows."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean

import msgspec
import numpy as np

from workbench.analysis.step.op_categories import op_category
from workbench.importers.capture.description import CallOrigin, CapturedCall, CapturedKernel, Description
from workbench.importers.capture.marks import CALL, GRAPH_REPLAY, Marks
from workbench.importers.capture.owners import OwnerFinder, Parts
from workbench.importers.common.op_cost import Call, call_cost
from workbench.model.kernel import Backend, Case, Category, Kernel, Replay
from workbench.model.source import Frame, Site
from workbench.model.timeline import EventKind, Timeline
from workbench.tuning.fingerprint import fingerprint

_MOST_SITES = 12
_CATEGORIES = {
    "pointwise": Category.POINTWISE,
    "reduction": Category.REDUCTION,
    "persistent_reduction": Category.PERSISTENT_REDUCTION,
    "split_scan": Category.SPLIT_SCAN,
    "template": Category.TEMPLATE,
    "user_autotune": Category.HAND_WRITTEN,
    "hand_written": Category.HAND_WRITTEN,
}
_FROM_INDEXING = "the elements that its loads and stores index"
_FROM_ARGUMENTS = "the sizes of its arguments, which is too high if it touches only part of one"
_FROM_SHAPES = "the shapes of the op's inputs and outputs"


@dataclass
class _Use:
    """One kernel event."""

    event: int
    duration_ns: int
    parts: Parts = ()
    place: CallOrigin | None = None
    call: CapturedCall | None = None
    call_ns: int | None = None  # total time of the call's kernels; set only on its longest kernel


def build_kernels(
    timeline: Timeline, marks: Marks, description: Description, rows: list[Kernel], finder: OwnerFinder
) -> list[Kernel]:
    """Replaces `rows`, which the trace grouped by name, and points the timeline's kernel column at the new rows."""
    events = np.flatnonzero(timeline.kind == EventKind.KERNEL)
    events = events[np.argsort(timeline.start_ns[events], kind="stable")]
    uses = list(map(_Use, events.tolist(), timeline.duration_ns[events].tolist()))
    _join_calls(uses, timeline, marks, description)
    places = [use.place for use in uses]
    for use, parts in zip(uses, finder.parts_of_work(events, places), strict=True):
        use.parts = parts

    groups: dict[tuple[bool, int], list[_Use]] = defaultdict(list)
    for use in uses:
        row = int(timeline.kernel[use.event])
        is_own = use.call is not None and (row < 0 or description.kernels[use.call.kernel].backend != Backend.EXTERN)
        groups[is_own, use.call.kernel if is_own and use.call else row].append(use)

    kernels: list[Kernel] = []
    for (is_own, index), group in sorted(groups.items(), key=lambda item: -sum(use.duration_ns for use in item[1])):
        kernel = _describe(description.kernels[index]) if is_own else rows[index]
        _add_uses(kernel, group, description)
        timeline.kernel[[use.event for use in group]] = len(kernels)
        kernels.append(kernel)
    return kernels


def _join_calls(uses: list[_Use], timeline: Timeline, marks: Marks, description: Description) -> None:
    events = np.array([use.event for use in uses], np.int64)
    in_call: dict[int, list[_Use]] = defaultdict(list)
    in_graph: dict[int, list[_Use]] = defaultdict(list)
    for use, call, graph in zip(uses, marks.around(CALL, events), marks.around(GRAPH_REPLAY, events), strict=True):
        if call >= 0:
            in_call[call].append(use)
        elif graph >= 0:
            in_graph[graph].append(use)
    for mark, group in in_call.items():
        call = description.calls[marks.number[mark]]
        kernel = description.kernels[call.kernel]
        if description.device.type != "cpu" and _is_triton(kernel):  # leave out autotuning's copies of the arguments
            group = [use for use in group if _is_named(kernel, timeline.name_of(use.event))]
        _assign(group, call)
    for mark, group in in_graph.items():
        calls = [description.calls[index] for index in description.cuda_graphs[marks.number[mark]]]
        _join_graph(group, calls, timeline, description)


def _join_graph(uses: list[_Use], calls: list[CapturedCall], timeline: Timeline, description: Description) -> None:
    """Matches Triton kernels by name, in order, and the library kernels between them only if that is unambiguous."""
    position = 0
    externs: list[CapturedCall] = []

    def settle(between: list[_Use]) -> None:
        if len(externs) == 1:
            _assign(between, externs[0])
        elif len(externs) == len(between):
            for use, extern in zip(between, externs, strict=True):
                _assign([use], extern)
        elif externs:
            shared = _shared_place([extern.place for extern in externs])
            for use in between:
                use.place = shared
        externs.clear()

    for call in calls:
        kernel = description.kernels[call.kernel]
        if not _is_triton(kernel):
            externs.append(call)
            continue
        names = (timeline.name_of(uses[index].event) for index in range(position, len(uses)))
        found = next((position + offset for offset, name in enumerate(names) if _is_named(kernel, name)), None)
        if found is not None:
            settle(uses[position:found])
            _assign([uses[found]], call)
            position = found + 1
    settle(uses[position:])


def _shared_place(places: list[CallOrigin]) -> CallOrigin:
    """For kernels that come from one of these calls, nobody knows which. Each call gets an equal part of them."""
    return msgspec.structs.replace(
        places[0],
        stacks=[place.stacks[0] if place.stacks else Site() for place in places],
        parts=[(place.parts[0][0] if place.parts else "", 1.0) for place in places],
    )


def _is_triton(kernel: CapturedKernel) -> bool:
    return kernel.backend in (Backend.INDUCTOR_TRITON, Backend.TRITON)


def _is_named(kernel: CapturedKernel, name: str) -> bool:
    return name == kernel.name or name.startswith(kernel.facts.get("function", kernel.name))


def _assign(uses: list[_Use], call: CapturedCall) -> None:
    for use in uses:
        use.call, use.place = call, call.place
    if uses:
        max(uses, key=lambda use: use.duration_ns).call_ns = sum(use.duration_ns for use in uses)


def _describe(captured: CapturedKernel) -> Kernel:
    code = captured.code or ""
    if captured.backend == Backend.EXTERN:
        category = op_category(captured.name.removesuffix(".default"))
    elif captured.backend == Backend.CPP:
        is_template = "micro_gemm" in code
        category = Category.TEMPLATE if is_template else Category.REDUCTION if "tmp_acc" in code else Category.POINTWISE
    elif captured.facts.get("compiler") == "cuda":  # Inductor's CUTLASS kernels are all matmuls
        category = Category.TEMPLATE
    elif captured.facts.get("is_foreach"):
        category = Category.FOREACH
    else:
        category = _CATEGORIES.get(captured.facts.get("heuristic", ""), Category.OTHER)
    return Kernel(
        captured.name,
        captured.name.removeprefix("torch.ops.").removesuffix(".default"),
        category,
        calls=0,
        total_ns=0,
        config=captured.config,
        resources=captured.resources,
        code=captured.code,
        language=captured.code and ("cpp" if captured.backend == Backend.CPP else "python"),
    )


def _time_by_site(uses: list[_Use]) -> Counter[Site]:
    times: Counter[Site] = Counter()
    for use in uses:
        for _, site, fraction in use.parts:
            times[site] += round((use.duration_ns + 1) * fraction)
    return times


def _costliest_module(time_by_site: Counter[Site]) -> str | None:
    times: Counter[str] = Counter()
    for site, time_ns in time_by_site.items():
        if site.module:
            times[site.module] += time_ns
    return max(times, key=times.__getitem__, default=None)


def _main_sites(time_by_site: Counter[Site]) -> list[Site]:
    """Ranks source lines by their time over all modules, so a line that runs in every layer is not undercounted."""
    time_by_line: defaultdict[Frame | None, Counter[Site]] = defaultdict(Counter)
    for site, time_ns in time_by_site.items():
        if site.frames or site.module:
            time_by_line[site.user_frame][site] = time_ns
    lines = sorted(time_by_line.values(), key=Counter.total, reverse=True)
    in_turns = zip_longest(*([site for site, _ in line.most_common()] for line in lines))
    return [site for turn in in_turns for site in turn if site is not None][:_MOST_SITES]


def _add_uses(kernel: Kernel, uses: list[_Use], description: Description) -> None:
    kernel.calls, kernel.total_ns = len(uses), sum(use.duration_ns for use in uses)
    time_by_site = _time_by_site(uses)
    kernel.sites, kernel.costliest_module = _main_sites(time_by_site), _costliest_module(time_by_site)

    calls = [use.call for use in uses if use.call]
    if not calls:
        return
    kernel.ops = list(dict.fromkeys(op for call in calls for op in call.place.ops)) or kernel.ops
    directions = {call.place.backward for call in calls}
    kernel.backward = directions.pop() if len(directions) == 1 and len(calls) == len(uses) else None
    mains = [use for use in uses if use.call and use.call_ns is not None]
    if len(mains) == len(uses) and kernel.bytes is None:
        _add_costs(kernel, calls, description)
    if mains:
        _add_replay(kernel, mains, description)


def _cost(call: CapturedCall, description: Description) -> tuple[int | None, int | None, str | None]:
    """Bytes, FLOPs and the type of the arithmetic."""
    captured = description.kernels[call.kernel]
    if captured.backend != Backend.EXTERN:
        flops = captured.facts.get("kernel_flop")
        return call.bytes, int(flops) if flops else None, None
    shapes, dtypes = [item.shape for item in call.inputs], [item.dtype for item in call.inputs]
    keywords = {name: item.value for name, item in call.keywords.items()}
    cost = call_cost(captured.name, Call(shapes, dtypes, [item.value for item in call.inputs], keywords))
    # Only for ops that are known to touch all of their arguments: a gather does not.
    return (call.bytes, cost.flops, cost.dtype) if cost else (None, None, None)


def _add_costs(kernel: Kernel, calls: list[CapturedCall], description: Description) -> None:
    cost_of = {id(call): _cost(call, description) for call in {id(call): call for call in calls}.values()}
    costs = [cost_of[id(call)] for call in calls]
    moved, flops = ([cost[column] for cost in costs] for column in (0, 1))
    captured = description.kernels[calls[0].kernel]
    if None not in moved:
        kernel.bytes = round(fmean(float(value or 0) for value in moved))
        by_sizes = _FROM_ARGUMENTS if calls[0].bytes_are_sizes else _FROM_INDEXING
        kernel.bytes_source = _FROM_SHAPES if captured.backend == Backend.EXTERN else by_sizes
    if None not in flops:
        kernel.flops = round(fmean(float(value or 0) for value in flops))
    kernel.dtype = costs[0][2] if len({cost[2] for cost in costs}) == 1 else None


def _add_replay(kernel: Kernel, mains: list[_Use], description: Description) -> None:
    cases: dict[tuple[int, int], Case] = {}
    times: dict[tuple[int, int], list[int]] = defaultdict(list)
    for use in mains:
        assert use.call is not None and use.call_ns is not None
        call, captured = use.call, description.kernels[use.call.kernel]
        number = call.case if call.case is not None else call.similar_case
        if captured.refusal or number is None:
            kernel.refusal = captured.refusal or "its arguments could not be saved"
            continue
        key = (call.kernel, number)
        if key not in cases:
            first = next(other for other in description.calls if (other.kernel, other.case) == key)
            moved, flops, _ = _cost(first, description)
            target = captured.name if captured.backend == Backend.EXTERN else None
            cases[key] = msgspec.structs.replace(
                captured.cases[number], bytes=moved, flops=flops, launch=first.launch, call=target
            )
        cases[key].calls += 1
        cases[key].stand_in_calls += call.case is None
        if call.case is not None:
            times[key].append(use.call_ns)
    for key, durations in times.items():
        cases[key].in_step_ns = fmean(durations)
    if cases:
        captured = description.kernels[next(iter(cases))[0]]
        key_text = captured.code or " ".join(sorted({case.call or "" for case in cases.values()}))
        kernel.replay = Replay(captured.backend, fingerprint(key_text), list(cases.values()), captured.facts)
        kernel.refusal = None
