"""Where one step's time goes: each kernel's share, and the idle time.

The profiler slows the host but not the device. So device time is taken from the recording, and idle time is what
remains of a step that was not profiled; where there is none, the profiler's cost is estimated and taken off.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.step.kinds import step_weights
from workbench.analysis.step.roofline import efficiency, is_on_cpu, recoverable_share
from workbench.analysis.step.spans import Spans
from workbench.analysis.step.timeline import busy_ns, launch_time_ns, launched_earlier, step_of
from workbench.model.kernel import Backend, Category, Kernel
from workbench.model.run import Run
from workbench.model.timeline import DEVICE_WORK, EventKind, Timeline

_PROFILER_EVENT_NS = 7000  # measured on an H100's host, with shapes recorded
_MOST_PROFILER_SHARE = 0.55  # a step that is all launches was measured at a little over twice its time
_WAIT_NS = 1_000_000  # a runtime call this long is waiting for the device
_HOST_EVENTS = (EventKind.OP, EventKind.PYTHON, EventKind.RUNTIME)


@dataclass(frozen=True)
class CategoryTime:
    category: Category
    calls: int
    total_ns: int


@dataclass(frozen=True)
class Part:
    key: str  # "tunable", "library", "communication", "copies" or "idle"
    label: str
    time_ns: float
    share: float


def category_times(kernels: list[Kernel]) -> list[CategoryTime]:
    """Over the whole recording, largest first."""
    calls: Counter[Category] = Counter()
    time_ns: Counter[Category] = Counter()
    for kernel in kernels:
        calls[kernel.category] += kernel.calls
        time_ns[kernel.category] += kernel.total_ns
    return [CategoryTime(category, calls[category], total) for category, total in time_ns.most_common()]


def is_tunable(kernel: Kernel) -> bool:
    """Generated or hand-written, as opposed to a library's or one from its templates, such as CUTLASS's."""
    if kernel.replay is not None:
        return kernel.replay.backend not in (Backend.EXTERN, Backend.GENERATED)
    is_generated = kernel.name.startswith(("triton_", "cpp_fused"))
    return is_generated or kernel.code is not None or kernel.category == Category.HAND_WRITTEN


def has_steps(run: Run) -> bool:
    return bool(run.info.steps and run.info.step_time_ns and run.timeline is not None)


class Breakdown:
    """Times are for a mean step. In a run with no steps, they are for the whole recording, from launch to finish."""

    def __init__(self, run: Run) -> None:
        self.run = run
        info, timeline = run.info, run.timeline
        self.has_steps = has_steps(run)
        self.steps = len(info.steps) if self.has_steps else 1
        self.step_weights = step_weights(info) if self.has_steps else np.ones(1)
        self.in_steps: NDArray[np.bool_] = np.zeros(0, np.bool_)  # for each event
        self.work: NDArray[np.intp] = np.zeros(0, np.intp)  # the kernels, copies and memsets among those
        self.kernel_ns = np.array([kernel.total_ns for kernel in run.kernels], np.float64)
        self.recorded_ns = self.busy_ns = self.step_ns = float(self.kernel_ns.sum())
        self.profiler_ns = 0.0  # the estimate that was taken off a profiled step
        self.parts: list[Part] = []
        if timeline is not None:
            self._measure(timeline)

    @property
    def idle_ns(self) -> float:
        return self.step_ns - self.busy_ns

    @property
    def whole_ns(self) -> float:
        """The time that a kernel's share is measured against. A recording with no steps may be mostly start-up."""
        return self.step_ns if self.has_steps else self.busy_ns

    @property
    def untouchable_share(self) -> float | None:
        """The share of the step that is not spent in tunable kernels."""
        if not self.has_steps or not self.parts:
            return None
        return 1 - sum(part.share for part in self.parts if part.key == "tunable")

    def per_step(self, time_ns: float | None) -> float | None:
        """The time as a saving for each step, capped at the step time, or None if the run has no steps."""
        return min(time_ns, self.step_ns) if self.has_steps and time_ns is not None else None

    def recoverable_ns(self, index: int) -> float | None:
        """For each step, if that kernel ran at the roof."""
        kernel = self.run.kernels[index]
        share = recoverable_share(kernel, efficiency(kernel, self.run.info).least_ns)
        return None if share is None else self.per_step(share * float(self.kernel_ns[index]))

    def union_ns(self, events: NDArray[np.intp]) -> float:
        timeline = self.run.timeline
        assert timeline is not None
        starts, weights = timeline.start_ns[events], self.weights[events]
        ends = starts + timeline.duration_ns[events]
        alike = ((weight, weights == weight) for weight in set(self.step_weights.tolist()))
        return sum(weight * busy_ns(starts[marked], ends[marked]) for weight, marked in alike) / self.steps

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """For each event, the weight of the step that launched it."""
        assert self.run.timeline is not None
        if (self.step_weights == 1).all():
            return np.broadcast_to(1.0, len(self.run.timeline))
        return self.weights_at(launch_time_ns(self.run.timeline))

    def weights_at(self, times_ns: NDArray[np.int64]) -> NDArray[np.float64]:
        starts = [step.start_ns for step in self.run.info.steps[1 : len(self.step_weights)]]
        return self.step_weights[np.searchsorted(starts, times_ns, side="right")]

    def count(self, events: NDArray[np.integer]) -> float:
        """How many of the events a mean step has."""
        return float(self.weights[events].sum()) / self.steps

    def total(self, events: NDArray[np.integer], amounts: NDArray[np.number]) -> float:
        """In a mean step, given an amount for each of the events."""
        return float(self.weights[events] @ amounts) / self.steps

    def length_ns(self, spans: Spans) -> float:
        """In a mean step."""
        return float(self.weights_at(spans.starts) @ spans.lengths) / self.steps

    @cached_property
    def kernel_calls(self) -> NDArray[np.float64]:
        """For each kernel, in a mean step."""
        assert self.run.timeline is not None
        kernels = self.run.timeline.kernel[self.work] + 1
        return np.bincount(kernels, self.weights[self.work], len(self.run.kernels) + 1)[1:] / self.steps

    @cached_property
    def recorded_kernel_ns(self) -> NDArray[np.float64]:
        """`kernel_ns` before it is fitted into the step time."""
        timeline = self.run.timeline
        assert timeline is not None
        times = timeline.duration_ns[self.work] * self.weights[self.work]
        return np.bincount(timeline.kernel[self.work] + 1, times, len(self.run.kernels) + 1)[1:] / self.steps

    def work_where(self, marked_kernels: list[bool]) -> NDArray[np.bool_]:
        """Marks the entries of `work` that are calls of those kernels."""
        assert self.run.timeline is not None
        return np.array([*marked_kernels, False])[self.run.timeline.kernel[self.work]]

    def _measure(self, timeline: Timeline) -> None:
        info, launched = self.run.info, launch_time_ns(timeline)
        is_work = np.isin(timeline.kind, DEVICE_WORK)
        if self.has_steps:
            self.in_steps = (step_of(info.steps, launched) >= 0) & ~launched_earlier(timeline)
        elif is_work.any():
            first, last = launched[is_work].min(), timeline.end_ns[is_work].max()
            self.in_steps = (launched >= first) & (launched <= last)
            self.recorded_ns = float(last - first)
        else:
            self.in_steps = np.zeros(len(timeline), np.bool_)
        self.work = np.flatnonzero(self.in_steps & is_work)
        self.busy_ns = self.union_ns(self.work)
        if self.has_steps:
            self.recorded_ns = info.step_time_ns or 0.0
        self.step_ns = self.recorded_ns
        is_under_torchs_profiler = info.step_time_source == "profiled" and info.origin != "nsys"
        if self.has_steps and is_under_torchs_profiler and len(self.work) and not is_on_cpu(info):
            self.profiler_ns = max(0.0, min(self._profiler_cost_ns(timeline), self.recorded_ns - self.busy_ns))
            self.step_ns -= self.profiler_ns
        # The recorded steps can be slower than the timed ones, above all on a CPU.
        scale = min(1.0, self.step_ns / self.busy_ns) if self.busy_ns else 1.0
        self.kernel_ns = self.recorded_kernel_ns * scale
        self.busy_ns = min(self.busy_ns, self.step_ns)
        if len(self.work) and self.step_ns:
            self.parts = self._parts(timeline, scale)

    def _profiler_cost_ns(self, timeline: Timeline) -> float:
        # Count only threads that launch work: profiling a watchdog thread does not slow the step.
        launches = timeline.cause[self.work]
        on_host = self.in_steps & np.isin(timeline.track, np.unique(timeline.track[launches[launches >= 0]]))
        events = (np.count_nonzero(on_host & np.isin(timeline.kind, _HOST_EVENTS)) + len(self.work)) / self.steps
        waits = on_host & (timeline.kind == EventKind.RUNTIME) & (timeline.duration_ns >= _WAIT_NS)
        working_ns = self.recorded_ns - self.union_ns(np.flatnonzero(waits))
        return min(_PROFILER_EVENT_NS * events, _MOST_PROFILER_SHARE * working_ns)

    def _parts(self, timeline: Timeline, scale: float) -> list[Part]:
        """Time in which two kinds of work overlap goes to the one that is listed first."""
        kernels = self.run.kernels
        is_kernel = timeline.kind[self.work] == EventKind.KERNEL
        communicates = self.work_where([kernel.category == Category.COMMUNICATION for kernel in kernels])
        layers = (
            ("tunable", "Kernels that can be tuned", self.work_where(list(map(is_tunable, kernels))) & ~communicates),
            ("library", "Library kernels", is_kernel & ~communicates),
            ("communication", "Communication alone", is_kernel),
            ("copies", "Copies and memsets", np.ones_like(is_kernel)),
        )
        covered = [0.0, *(scale * self.union_ns(self.work[marked]) for _, _, marked in layers)]
        times = [(key, label, covered[index + 1] - covered[index]) for index, (key, label, _) in enumerate(layers)]
        times.append(("idle", "Python and eager ops" if is_on_cpu(self.run.info) else "Device idle", self.idle_ns))
        return [Part(key, label, time_ns, time_ns / self.step_ns) for key, label, time_ns in times if time_ns >= 1]
