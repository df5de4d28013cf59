"""What a report says about a run, as plain data. The renderers only lay it out."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from workbench.analysis.memory import Holder, levels, summarize
from workbench.analysis.memory_overview import Alert, MemoryOverview, device_label
from workbench.model.kernel import Category, Kernel
from workbench.model.memory import MemoryHistory
from workbench.model.run import Run, RunInfo
from workbench.model.tuning import Outcome, Trial, TrialStatus, Verdict

CURVE_POINTS = 480


@dataclass(frozen=True)
class RunResults:
    """A run, with what later jobs found out about it."""

    run: Run
    trials: list[Trial] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)


@dataclass(frozen=True)
class CategoryTime:
    category: Category
    calls: int
    total_ns: int


@dataclass(frozen=True)
class TunedKernel:
    kernel: Kernel
    outcome: Outcome
    trials: int
    failed_trials: int

    @property
    def speedup(self) -> float | None:
        before, after = self.outcome.before_ns, self.outcome.after_ns
        return before / after if before and after else None

    @property
    def verdict(self) -> str:
        return self.outcome.verdict.replace("_", " ")


@dataclass(frozen=True)
class MemoryReport:
    device: str
    peak_bytes: int
    reserved_bytes: int | None
    events: int
    peak_position: float  # as a share of the events
    requested: list[int]  # the most in each of a few hundred equal runs of events
    reserved: list[int] | None
    holders: list[Holder]  # at the peak
    alerts: list[Alert]


@dataclass(frozen=True)
class RunReport:
    id: int | None
    info: RunInfo
    kernels: list[Kernel]  # by total time
    categories: list[CategoryTime]
    tuning: list[TunedKernel]
    trials: int
    memory: list[MemoryReport]

    def share(self, total_ns: int) -> float | None:
        """Of the time of all kernels."""
        whole = sum(category.total_ns for category in self.categories)
        return total_ns / whole if whole else None

    @property
    def tuning_saving_ns(self) -> float | None:
        """For each step, if every kernel gains as much there as it did when timed alone."""
        if not self.tuning or not self.info.steps:
            return None
        faster = [tuned for tuned in self.tuning if tuned.outcome.verdict == Verdict.FASTER]
        saved = sum(tuned.kernel.total_ns * (1 - 1 / tuned.speedup) for tuned in faster if tuned.speedup)
        return saved / len(self.info.steps)


def build_report(results: RunResults) -> RunReport:
    run = results.run
    return RunReport(
        id=run.id,
        info=run.info,
        kernels=sorted(run.kernels, key=lambda kernel: -kernel.total_ns),
        categories=_categories(run.kernels),
        tuning=_tuning(results),
        trials=len(results.trials),
        memory=[_memory(history, run.info) for history in run.memory],
    )


def _categories(kernels: list[Kernel]) -> list[CategoryTime]:
    calls: Counter[Category] = Counter()
    time_ns: Counter[Category] = Counter()
    for kernel in kernels:
        calls[kernel.category] += kernel.calls
        time_ns[kernel.category] += kernel.total_ns
    return [CategoryTime(category, calls[category], total) for category, total in time_ns.most_common()]


def _tuning(results: RunResults) -> list[TunedKernel]:
    tried = Counter(trial.kernel for trial in results.trials)
    failed = Counter(trial.kernel for trial in results.trials if trial.status not in (TrialStatus.OK, TrialStatus.SLOW))
    rows = [
        TunedKernel(results.run.kernels[outcome.kernel], outcome, tried[outcome.kernel], failed[outcome.kernel])
        for outcome in results.outcomes
    ]
    return sorted(rows, key=lambda row: (row.outcome.verdict != Verdict.FASTER, -row.kernel.total_ns))


def _memory(history: MemoryHistory, info: RunInfo) -> MemoryReport:
    overview = MemoryOverview(history, info.steps)
    starts = np.unique(np.linspace(0, history.ticks + 1, CURVE_POINTS, endpoint=False).astype(np.int64))
    requested, reserved = (
        None if blocks is None else np.maximum.reduceat(levels(blocks, history.ticks), starts).tolist()
        for blocks in (history.allocations, history.segments)
    )
    return MemoryReport(
        device=device_label(history.device),
        peak_bytes=overview.peak_bytes,
        reserved_bytes=summarize(history).reserved_bytes,
        events=history.ticks,
        peak_position=(overview.peak_tick + 1.5) / (history.ticks + 1),
        requested=requested or [],
        reserved=reserved,
        holders=overview.lines.holders_at(overview.peak_tick),
        alerts=overview.alerts,
    )
