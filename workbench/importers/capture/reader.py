"""Turns the files that one captured process left into a run."""

import json
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from workbench.analysis.memory.usage import summarize
from workbench.analysis.step.roofline import is_interpreted
from workbench.analysis.step.steps import step_times
from workbench.analysis.step.timeline import COMPILED_GRAPH_CALL, launch_time_ns, on_device
from workbench.importers.capture import marks as capture_marks
from workbench.importers.capture.description import CallOrigin, Description
from workbench.importers.capture.kernels import build_kernels
from workbench.importers.capture.marks import Marks
from workbench.importers.capture.memory import cut_to_window, resolve_marks, resolve_stacks, with_earlier_storages
from workbench.importers.capture.owners import OwnerFinder
from workbench.importers.capture.roles import add_activations, add_roles
from workbench.importers.capture.step_time import add_step_time
from workbench.importers.capture.waits import add_sources_to_waits
from workbench.importers.common.nesting import Nesting
from workbench.importers.common.owners import covered, edges
from workbench.importers.common.totals import fill_totals
from workbench.importers.snapshot.reader import read_snapshot
from workbench.importers.trace.enrich.run import is_profilers_own
from workbench.importers.trace.reader import read_trace
from workbench.model.job import Job
from workbench.model.memory import CPU_DEVICE, MemoryHistory
from workbench.model.owners import module_labels
from workbench.model.run import Run, RunInfo
from workbench.model.timeline import EventKind, Step, Timeline
from workbench.model.versions import torch_warning


def read_description(folder: Path) -> Description | None:
    path = folder / "run.json"
    # Through json, since msgspec refuses the lone surrogates of a file name that is not UTF-8.
    return msgspec.convert(json.loads(path.read_bytes()), Description) if path.exists() else None


def read_capture(folder: Path, description: Description, job: Job) -> tuple[Run, dict[str, bytes]]:
    """The run, and the tensors that replaying its kernels needs."""
    trace = folder / "trace.json"
    run = read_trace(trace, job, is_captured=True) if trace.exists() else Run(RunInfo("", "captured"))
    info = run.info
    info.origin, info.file, info.rank = "captured", None, description.rank
    info.device, info.versions, info.settings = description.device, description.versions, description.settings
    info.compiler, info.traits = description.compiler, description.traits
    snapshot = folder / "snapshot.pickle"
    gpu_memory = _read_gpu_memory(run, snapshot, job) if snapshot.exists() else None
    if gpu_memory is not None:
        run.memory = gpu_memory
    places = [resolve_stacks(history, description) for history in gpu_memory or []]
    if run.timeline is not None:
        _join_timeline(run, run.timeline, description, None if gpu_memory is None else places)
        _note_unfollowed_graphs(info, run.timeline)
    info.memory = [summarize(history) for history in run.memory]
    if (error := folder / "error.txt").exists():
        info.error = error.read_text(errors="replace")
        info.failed_in_first_step = description.loop is None and "model" in info.traits
    add_step_time(info, folder)
    if is_interpreted(info):
        info.warnings.append("Triton's interpreter ran the kernels, so their times say nothing about a GPU.")
    if "torch" in info.versions and (warning := torch_warning(info.versions["torch"])):
        info.warnings.append(warning)

    cases = [case for kernel in run.kernels if kernel.replay for case in kernel.replay.cases]
    keys = {storage.data for case in cases for storage in case.storages if storage.data}
    return run, {key: (folder / f"{key}.tensor").read_bytes() for key in keys}


def _join_timeline(
    run: Run, timeline: Timeline, description: Description, gpu_places: list[list[CallOrigin | None]] | None
) -> None:
    """`gpu_places` is what `resolve_stacks` gave for each history, if the histories are a GPU's."""
    info = run.info
    timeline.owners = None  # the marks know better than the bare trace
    marks = Marks(timeline, description)
    if gpu_places is None and description.device.type == "cpu":
        run.memory = [with_earlier_storages(history, description) for history in run.memory]
        _note_missing_memory(info, description)
    places = gpu_places or [resolve_marks(history, timeline, marks, description) for history in run.memory]
    starts, ends = np.split(edges(timeline, np.flatnonzero(marks.of(capture_marks.OVERHEAD))), 2)
    censuses = [
        (int(timeline.start_ns[mark]), description.censuses[marks.number[mark]])
        for mark in np.flatnonzero(marks.of(capture_marks.CENSUS))
    ]
    bounds = np.sort(timeline.start_ns[marks.of(capture_marks.STEP)]).tolist()[-description.steps - 1 :]
    spans = list(pairwise(bounds))
    spans = spans if description.kept_steps is None else [spans[place] for place in description.kept_steps]
    info.steps = [Step(f"Step {number}", *ends) for number, ends in enumerate(spans, 1)]
    info.loop = description.loop if info.steps else None
    info.step_marker = info.loop.label if info.loop else None

    window = None
    if info.steps:
        window = (
            info.steps[0].start_ns,
            info.steps[-1].end_ns if description.is_complete else int(timeline.end_ns.max()),
        )
    timeline = timeline.select(_is_scripts(timeline, marks, window) & ~_is_between(timeline, marks, info.steps))
    marks = Marks(timeline, description)
    is_call = marks.of(capture_marks.CALL)
    if description.device.type == "cpu":
        timeline.kind[is_call] = EventKind.KERNEL
    finder = OwnerFinder(timeline, marks, description)
    run.kernels = build_kernels(timeline, marks, description, run.kernels, finder)
    timeline.owners = finder.owners(info.steps, (starts, ends))
    if timeline.owners is not None:
        for history, filled_by in zip(run.memory, places, strict=True):
            add_roles(history, timeline.owners, censuses, timeline.start_ns[marks.of(capture_marks.GRAPH_REPLAY)])
            add_activations(history, timeline.owners, finder, filled_by)
    _count_graph_calls(info, marks, description)
    add_sources_to_waits(timeline, marks)
    run.timeline = timeline = _without_marks(timeline, marks, description)
    timeline.args = timeline.args.only_with(timeline.args_row)  # most rows belong to events that were dropped
    if window is not None:
        _start_clock_at(run, timeline, window)
        if gpu_places is None:
            run.memory = [cut_to_window(history, *window) for history in run.memory]
        else:  # the agent has cut these already
            for history in run.memory:
                history.time_ns = None if history.time_ns is None else history.time_ns - window[0]
    fill_totals(info, timeline)
    info.step_samples_ns = step_times(info.steps, timeline) if info.steps else []


def _is_scripts(timeline: Timeline, marks: Marks, window: tuple[int, int] | None) -> NDArray[np.bool_]:
    """Leaves out the capture's own work, and whatever began or was launched outside the window."""
    keep = marks.around(capture_marks.OVERHEAD, np.arange(len(timeline))) < 0
    keep &= ~is_profilers_own(timeline)
    if window is not None:
        launched = launch_time_ns(timeline)
        # A stream's own events have no launch, and can lag far behind the host.
        may_lag = on_device(timeline) & (timeline.cause < 0)
        keep &= ((launched >= window[0]) & ((launched <= window[1]) | may_lag)) | marks.of(capture_marks.LINE)
    return keep


def _is_between(timeline: Timeline, marks: Marks, steps: list[Step]) -> NDArray[np.bool_]:
    """What belongs to the steps that were passed over."""
    gaps = np.array([(before.end_ns, after.start_ns) for before, after in pairwise(steps)], np.int64).reshape(-1, 2)
    return covered(gaps[:, 0], gaps[:, 1], launch_time_ns(timeline)) & ~marks.of(capture_marks.LINE)


def _note_missing_memory(info: RunInfo, description: Description) -> None:
    if description.all_threads:
        info.warnings.append("Memory is unknown: on a CPU, torch records none for a model outside the main thread.")
    elif not description.began_with_script:
        info.warnings.append(
            "The recording began after the script did. Of the tensors from before it, memory counts only parameters, "
            "gradients and optimizer state."
        )


def _start_clock_at(run: Run, timeline: Timeline, window: tuple[int, int]) -> None:
    start, end = window
    # Cut off host ranges that were still open at the end of the window.
    on_host = ~on_device(timeline)
    timeline.duration_ns[on_host] = np.clip(end - timeline.start_ns[on_host], 0, timeline.duration_ns[on_host])
    timeline.start_ns -= start
    timeline.origin_ns += start
    if timeline.earlier_work_end_ns is not None:
        timeline.earlier_work_end_ns -= start
    if timeline.owners is not None:
        timeline.owners.stretch_start_ns -= start
    for counter in timeline.counters:
        counter.time_ns -= start
    run.info.steps = [Step(step.name, step.start_ns - start, step.end_ns - start) for step in run.info.steps]


def _count_graph_calls(info: RunInfo, marks: Marks, description: Description) -> None:
    if info.compiler is None:
        return
    calls = marks.number[:-1][marks.of(capture_marks.CALL)].tolist()
    for graph in marks.number[:-1][marks.of(capture_marks.GRAPH_REPLAY)].tolist():
        calls += description.cuda_graphs[graph]
    for place in (description.calls[call].place for call in calls):
        if place.is_first and place.graph is not None and place.graph < len(info.compiler.graphs):
            info.compiler.graphs[place.graph].calls += 1


def _note_unfollowed_graphs(info: RunInfo, timeline: Timeline) -> None:
    """Warns if the trace shows compiled graphs that the hooks missed: a hook that is never called raises no error."""
    if any(name.startswith(COMPILED_GRAPH_CALL) for name in timeline.names) and not (
        info.compiler and info.compiler.graphs
    ):
        info.warnings.append(
            "Compiled code ran that could not be followed, as happens under cpp_wrapper. Its kernels have no source "
            "and cannot be tuned, and on a CPU they are missing from the totals."
        )


def _without_marks(timeline: Timeline, marks: Marks, description: Description) -> Timeline:
    """A mark stays, under a real name, if it is a module, a CPU kernel or the only op around a launch."""
    is_cause = np.zeros(len(timeline) + 1, bool)
    is_cause[timeline.cause] = True
    is_call, is_module = marks.of(capture_marks.CALL), marks.of(capture_marks.MODULE)
    is_host_kernel = np.array([kernel.backend in ("cpp", "generated") for kernel in description.kernels] + [False])
    kernel_of_call = np.array([call.kernel for call in description.calls] + [-1])
    runs_on_host = is_call & is_host_kernel[kernel_of_call[np.where(is_call, marks.number[:-1], -1)]]
    is_graph = marks.of(capture_marks.GRAPH_REPLAY)
    stays = is_module | is_graph | runs_on_host | (is_call & (is_cause[:-1] | (timeline.kind == EventKind.KERNEL)))

    labels = module_labels(list(description.modules))
    numbers = {name: index for index, name in enumerate(timeline.names)}
    for event in np.flatnonzero(stays).tolist():
        number = marks.number[event]
        if is_call[event]:
            name = description.kernels[description.calls[number].kernel].name
        else:
            name = "CUDA graph replay" if is_graph[event] else labels[number]
        timeline.name[event] = numbers.setdefault(name, len(numbers))
    timeline.names = list(numbers)
    timeline.kind[is_module] = EventKind.ANNOTATION

    goes = marks.of(capture_marks.LETTERS) & ~stays
    orphans = np.flatnonzero((timeline.cause >= 0) & goes[timeline.cause])
    is_op = np.isin(timeline.kind, (EventKind.OP, EventKind.ANNOTATION)) & ~goes
    timeline.cause[orphans] = Nesting(timeline, is_op).around(orphans)
    timeline = timeline.select(~goes)
    used, renumbered = np.unique(timeline.name, return_inverse=True)
    timeline.name = renumbered.astype(np.int32)
    timeline.names = [timeline.names[index] for index in used.tolist()]
    return timeline


def _read_gpu_memory(run: Run, path: Path, job: Job) -> list[MemoryHistory]:
    snapshot = read_snapshot(path, job, run.timeline.origin_ns if run.timeline else None)
    # Without repairs, the only warning is of an empty history, which is normal for CUDA graph replays.
    if snapshot.info.repairs:
        run.info.warnings += snapshot.info.warnings
    run.info.repairs.update(snapshot.info.repairs)
    return [history for history in snapshot.memory if history.device != CPU_DEVICE]
