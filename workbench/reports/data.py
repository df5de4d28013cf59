"""What a report says about a run, as plain data. The renderers only lay it out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.analysis.changes.savings import measured_savings
from workbench.analysis.findings import Finding, find, headline, step_note
from workbench.analysis.job_history import JobReport
from workbench.analysis.memory.overview import Alert, MemoryOverview, device_label
from workbench.analysis.memory.roles import graph_note, peak_by_role
from workbench.analysis.memory.usage import Holder, levels, summarize
from workbench.analysis.step.breakdown import Breakdown, CategoryTime, Part, category_times
from workbench.analysis.step.costs import Costs, KernelTime
from workbench.analysis.step.data_sheets import roof_of
from workbench.analysis.step.idle import IdleCause, idle_causes
from workbench.analysis.step.labels import kernel_labels
from workbench.analysis.step.mfu import Mfu, mfu
from workbench.analysis.step.modules import ModuleCost, module_costs
from workbench.analysis.step.phases import phases_ns
from workbench.analysis.step.roofline import Efficiency, efficiency, is_eager_on_cpu, is_on_cpu
from workbench.analysis.step.timeline import COMPILED_WRAPPER, OpTotal, op_totals
from workbench.analysis.tuning import has_failed, saved_ns, speedup_of
from workbench.model.kernel import Kernel
from workbench.model.results import Attempt, Benchmark, Counters, Optimization, Verification
from workbench.model.run import Roof, Run, RunInfo
from workbench.model.tuning import Outcome, Trial, Verdict
from workbench.reports.measured import newest_benchmarks, newest_counters

CURVE_POINTS = 480


@dataclass(frozen=True)
class RunResults:
    """A run, with what later jobs found out about it."""

    run: Run
    trials: list[Trial] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    benchmarks: list[Benchmark] = field(default_factory=list)
    counters: list[Counters] = field(default_factory=list)
    verifications: list[Verification] = field(default_factory=list)
    optimizations: list[Optimization] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    job: JobReport | None = None
    made_by: Optimization | None = None  # the search of another run, whose result this one is


@dataclass(frozen=True)
class RatedKernel:
    index: int  # into Run.kernels
    kernel: Kernel
    label: str
    efficiency: Efficiency
    recoverable_ns: float | None  # for each step, as the next two
    step_calls: float | None
    step_ns: float | None


@dataclass(frozen=True)
class TunedKernel:
    kernel: Kernel
    outcome: Outcome
    trials: int
    failed_trials: int

    @property
    def speedup(self) -> float | None:
        return speedup_of(self.outcome)


@dataclass(frozen=True)
class MemoryReport:
    device: str
    device_number: int
    peak_tick: int
    peak_bytes: int
    reserved_bytes: int | None
    events: int
    peak_position: float  # as a share of the events
    requested: list[int]  # the most in each of a few hundred equal runs of events
    reserved: list[int] | None
    holders: list[Holder]  # at the peak
    alerts: list[Alert]
    peak_by_role: dict[str, int] | None  # without a role whose bytes are unknown
    note: str | None  # what the figures leave out


@dataclass(frozen=True)
class RunReport:
    id: int | None
    info: RunInfo
    roof: Roof | None
    findings: list[Finding]
    parts: list[Part]  # of the step
    step_note: str
    estimated_step_ns: float | None  # a profiled step, less the profiler's cost; parts and idle time are of this
    headline: str | None
    busy_ns: float | None  # of the device, in one step
    phases_ns: dict[str, float] | None
    modules: list[ModuleCost] | None
    idle: list[IdleCause] | None
    mfu: Mfu | None
    untouchable_share: float | None
    rated: list[RatedKernel]  # by total time
    ops: list[OpTotal]  # on a CPU, where eager ops are the work; by self time
    op_steps: dict[str, KernelTime] | None  # for one step, with the profiler's cost taken off
    categories: list[CategoryTime]
    tuning: list[TunedKernel]
    trials: int
    tuning_saving_ns: float | None  # for each step
    memory: list[MemoryReport]
    benchmarks: list[Benchmark]
    counters: list[Counters]
    verification: Verification | None
    optimization: Optimization
    job: JobReport | None

    @property
    def kernels(self) -> list[Kernel]:
        return [rated.kernel for rated in self.rated]

    @property
    def has_kernel_totals(self) -> bool:
        return self.info.kernel_launches is not None and not is_eager_on_cpu(self.info)

    def share(self, total_ns: int) -> float | None:
        """Of the time of all kernels."""
        whole = sum(category.total_ns for category in self.categories)
        return total_ns / whole if whole else None


def build_report(results: RunResults) -> RunReport:
    run = results.run
    breakdown = Breakdown(run)
    overviews = [MemoryOverview.of(run.info, history) for history in run.memory]
    per_step = _per_step(breakdown)
    rated = [
        RatedKernel(
            index, kernel, label, efficiency(kernel, run.info), breakdown.recoverable_ns(index), *per_step[index]
        )
        for index, (kernel, label) in enumerate(zip(run.kernels, kernel_labels(run.kernels), strict=True))
    ]
    benchmarks, counters = newest_benchmarks(results.benchmarks), newest_counters(results.counters)
    verification = results.verifications[-1] if results.verifications else None
    savings = measured_savings(results.optimizations, results.attempts)
    optimization = results.optimizations[-1] if results.optimizations else results.made_by or Optimization()
    return RunReport(
        id=run.id,
        info=run.info,
        job=results.job,
        roof=roof_of(run.info),
        findings=find(breakdown, overviews, results.outcomes, savings, verification),
        parts=breakdown.parts,
        step_note=step_note(breakdown),
        estimated_step_ns=breakdown.step_ns if breakdown.profiler_ns else None,
        headline=headline(breakdown),
        busy_ns=breakdown.busy_ns if breakdown.has_steps else None,
        phases_ns=phases_ns(breakdown),
        modules=module_costs(breakdown),
        idle=idle_causes(breakdown),
        mfu=mfu(breakdown),
        untouchable_share=breakdown.untouchable_share,
        rated=sorted(rated, key=lambda each: -each.kernel.total_ns),
        ops=[op for op in op_totals(run) if not COMPILED_WRAPPER.match(op.name)] if is_on_cpu(run.info) else [],
        op_steps=Costs(breakdown).by_op if is_on_cpu(run.info) and breakdown.has_steps else None,
        categories=category_times(run.kernels),
        tuning=_tuning(results),
        trials=len(results.trials),
        tuning_saving_ns=saved_ns(breakdown, results.outcomes) if results.outcomes and breakdown.has_steps else None,
        memory=[_memory(overview, run) for overview in overviews],
        benchmarks=benchmarks,
        counters=counters,
        verification=verification,
        optimization=optimization,
    )


def _per_step(breakdown: Breakdown) -> Sequence[tuple[float | None, float | None]]:
    """Each kernel's calls and time in one step."""
    run = breakdown.run
    if run.timeline is None or not breakdown.has_steps:
        return [(None, None)] * len(run.kernels)
    return list(zip(breakdown.kernel_calls.tolist(), breakdown.kernel_ns.tolist(), strict=True))


def _tuning(results: RunResults) -> list[TunedKernel]:
    tried = Counter(trial.kernel for trial in results.trials)
    failed = Counter(trial.kernel for trial in results.trials if has_failed(trial))
    rows = [
        TunedKernel(results.run.kernels[outcome.kernel], outcome, tried[outcome.kernel], failed[outcome.kernel])
        for outcome in results.outcomes
    ]
    return sorted(rows, key=lambda row: (row.outcome.verdict != Verdict.FASTER, -row.kernel.total_ns))


def _memory(overview: MemoryOverview, run: Run) -> MemoryReport:
    history = overview.history
    starts = np.unique(np.linspace(0, history.ticks + 1, CURVE_POINTS, endpoint=False).astype(np.int64))
    requested, reserved = (
        None if blocks is None else np.maximum.reduceat(levels(blocks, history.ticks), starts).tolist()
        for blocks in (history.allocations, history.segments)
    )
    return MemoryReport(
        device=device_label(history.device),
        device_number=history.device,
        peak_tick=overview.peak_tick,
        peak_bytes=overview.peak_bytes,
        reserved_bytes=summarize(history).reserved_bytes,
        events=history.ticks,
        peak_position=(overview.peak_tick + 1.5) / (history.ticks + 1),
        requested=requested or [],
        reserved=reserved,
        holders=overview.lines.holders_at(overview.peak_tick),
        alerts=overview.alerts,
        peak_by_role=peak_by_role(history),
        note=graph_note(history, run.timeline),
    )
