"""A run's labelled facts, worded once for every format."""

from workbench.analysis.findings import Finding
from workbench.analysis.step.data_sheets import roof_of
from workbench.model.run import RunInfo
from workbench.model.step_kinds import StepKind
from workbench.model.units import format_bandwidth, format_bytes, format_flop_rate, format_rate, format_time
from workbench.reports.data import RunReport


def no_findings(info: RunInfo) -> str:
    if info.failed_in_first_step:
        return "The script failed in its first step, so its times say nothing about a steady one."
    return f"{'Apart from the failure, none' if info.error else 'None'} of the known troubles shows in this recording."


def step_time_note(info: RunInfo) -> str:
    if info.step_time_ns is None:
        return "its steps are not timed" if info.steps else "no steps were found"
    if info.step_time_source == "unprofiled":
        return "measured without the profiler" + (", but unsteady" if info.step_doubt else "")
    return "measured under the profiler, which slows it"


def step_rates(kind: StepKind) -> str:
    """Those of its percentiles and its throughput that are known."""
    parts = [f"{name} {format_time(each)}" for name, each in (("p50", kind.p50_ns), ("p99", kind.p99_ns)) if each]
    rate, unit = (kind.tokens_per_s, "tokens") if kind.tokens_per_s else (kind.samples_per_s, "samples")
    return " · ".join([*parts, *([f"{format_rate(rate)} {unit}/s"] if rate else [])])


def recorded_steps(info: RunInfo) -> str:
    count = len(info.steps)
    return f"{count} recorded step{'' if count == 1 else 's'}" if count else "the whole recording"


def kernel_work(report: RunReport) -> tuple[str, str, str]:
    """The kernels' time, their launches and the device's busy time: for one step, if the run has steps."""
    info = report.info
    if report.busy_ns is None:
        launches = f"{info.kernel_launches:,} launches in the whole recording"
        return format_time(info.kernel_time_ns), launches, format_time(info.device_busy_ns)
    time_ns, calls = (sum(getattr(each, name) for each in report.rated) for name in ("step_ns", "step_calls"))
    return format_time(time_ns), f"{calls:,.0f} launches a step", format_time(report.busy_ns)


def saving(finding: Finding) -> str:
    if finding.saving_ns is None:
        return "saves memory" if finding.place.view == "memory" else "saving not known"
    return f"could save {format_time(finding.saving_ns)} a step"


def roof_facts(info: RunInfo) -> list[tuple[str, str]]:
    if (roof := roof_of(info)) is None:
        return []
    rates = ", ".join(f"{dtype} {format_flop_rate(rate)}" for dtype, rate in roof.tflops.items())
    bandwidth = ("Peak bandwidth", f"{format_bandwidth(roof.gb_per_s)} ({roof.source})")
    return [bandwidth, ("Peak arithmetic", f"{rates} ({roof.source})")] if rates else [bandwidth]


def environment(info: RunInfo) -> list[tuple[str, str]]:
    """Only what is known."""
    command, device = info.command, info.device
    facts = {
        "Command": command and command.line,
        "Host": command and command.host,
        "Folder": command and command.cwd,
        "File": info.file,
        "Added to the session": info.created,
        "Rank": None if info.rank is None else str(info.rank),
        "Device": device and device.name,
        "Device memory": device and device.total_bytes and format_bytes(device.total_bytes),
        "Processors": device and device.processors,
        "Capability": device and device.capability,
        "Steps found by": info.step_marker,
        "Compile time": info.compiler and info.compiler.compile_s and format_time(info.compiler.compile_s * 1e9),
    }
    known = [(label, str(value)) for label, value in facts.items() if value]
    return [*known, *roof_facts(info), *info.versions.items(), *info.settings.items()]


def elide(name: str, length: int) -> str:
    """Cuts from the middle, because generated kernels differ in their last characters."""
    tail = length // 3
    return name if len(name) <= length else f"{name[: length - tail - 1]}…{name[len(name) - tail :]}"
