"""The step time of a captured run, from the steps that were timed with the profiler off."""

import json
from pathlib import Path

import msgspec

from workbench.analysis.statistics import is_unsteady, one_off_stall_ns, steady_step_ns
from workbench.importers.capture.step_kinds import RUN_LONGER, Mix, add_step_kinds, read_mix
from workbench.model.host import HostCosts, LineShare
from workbench.model.run import RunInfo
from workbench.model.units import format_time

_DISTURBED = 1.5
_LEAST_CYCLES = 2
_SHORT_STEP_NS = 500_000


class _Spent(msgspec.Struct):
    loader_ns: list[float]  # these two have an entry for each sample of the step time
    collection_ns: list[float]
    python_share: float | None = None
    python_lines: list[LineShare] = []
    loader_lines: list[LineShare] = []


def _host_costs(spent: _Spent, samples: list[float]) -> HostCosts:
    """Shares of the samples, applied to the step time. Like it, they leave out a stall that came once."""
    step_ns, stall = steady_step_ns(samples), one_off_stall_ns(samples)
    kept = [at for at, sample in enumerate(samples) if sample != stall]
    total_ns = max(sum(samples[at] for at in kept), 1)
    loader_ns, collection_ns = (
        step_ns * min(1, sum(times[at] for at in kept) / total_ns) for times in (spent.loader_ns, spent.collection_ns)
    )
    python_ns = None if spent.python_share is None else spent.python_share * step_ns
    return HostCosts(loader_ns, collection_ns, python_ns, spent.python_lines, spent.loader_lines)


def _note_unsteady_steps(info: RunInfo, unprofiled: list[float]) -> None:
    """Unprofiled steps should be the faster ones. If they are far slower, something else loaded the machine."""
    recorded = info.step_samples_ns
    waited_ns = info.host_costs.loader_ns if info.host_costs else 0  # a full queue may have fed the recorded steps
    is_disturbed = bool(unprofiled and recorded) and steady_step_ns(unprofiled) - waited_ns > _DISTURBED * max(recorded)
    if is_disturbed or is_unsteady(unprofiled):
        info.step_doubt = (
            f"Steps took from {format_time(min(unprofiled + recorded))} to {format_time(max(unprofiled))}, so the "
            "step time is uncertain. They may differ in work, or the machine may have been busy."
        )


def _note_unsettled_mix(info: RunInfo, mix: Mix, unprofiled: list[float]) -> None:
    if mix.cycles < _LEAST_CYCLES and is_unsteady(unprofiled):
        info.step_doubt = f"The steps differ, and too few were timed to know their mix. {RUN_LONGER}"


def add_step_time(info: RunInfo, folder: Path) -> None:
    timing = json.loads(path.read_bytes()) if (path := folder / "timing.json").exists() else {}
    unprofiled = timing.get("samples_ns", [])
    if unprofiled and "host_costs" in timing:
        info.host_costs = _host_costs(msgspec.convert(timing["host_costs"], _Spent), unprofiled)
    mix = read_mix(folder)
    if mix.steps_differ:
        _note_unsettled_mix(info, mix, unprofiled)
    else:
        _note_unsteady_steps(info, unprofiled)
    info.step_samples_ns = unprofiled or info.step_samples_ns
    info.step_time_ns = steady_step_ns(info.step_samples_ns) if info.step_samples_ns else None
    if mix.steps_differ:
        info.step_time_ns = mix.total_ns / mix.loop_steps
    add_step_kinds(info, mix, is_each_timed=timing.get("is_each_timed", False))
    info.step_time_source = "unprofiled" if unprofiled else "profiled" if info.step_samples_ns else None
    if unprofiled and info.device and info.device.type == "cuda" and (info.step_time_ns or 0) < _SHORT_STEP_NS:
        info.warnings.append("Following steps costs the host about 30 µs each, so a step this short can read high.")
    if not mix.steps_differ and (stall := one_off_stall_ns(unprofiled)):
        info.warnings.append(
            f"One timed step took {format_time(stall)}. It did not recur, so the step time leaves it out."
        )
    if info.step_time_source == "profiled" and info.error is None:
        info.warnings.append(
            "The loop ended before any step could be timed without the profiler, so the step time includes "
            "the profiler's cost. Let it run more steps, or record fewer."
        )
    if not info.steps and info.compiler is not None:
        info.warnings.append(
            "No steady steps were found, so the recording starts with the script and includes compiling and autotuning."
        )
