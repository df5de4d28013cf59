"""The geometry of a report's charts. Positions are shares of the plot, from 0 to 1."""

import math
from dataclasses import dataclass

from workbench.model.units import format_bandwidth, format_bytes, format_share, format_time
from workbench.reports.data import MemoryReport, RunReport
from workbench.reports.text import elide

_BANDWIDTH_BARS = 12


@dataclass(frozen=True)
class Bar:
    label: str
    full_name: str
    length: float
    value: str


@dataclass(frozen=True)
class BarChart:
    bars: list[Bar]
    limit: float | None = None  # where a reference line is drawn
    limit_label: str = ""


@dataclass(frozen=True)
class MemoryChart:
    requested: list[tuple[float, float]]
    reserved: list[tuple[float, float]]
    grid: list[tuple[float, str]]
    peak: tuple[float, float]


def category_chart(report: RunReport) -> BarChart:
    longest = max((entry.total_ns for entry in report.categories), default=0) or 1
    return BarChart(
        [
            Bar(
                entry.category.replace("_", " "),
                f"{entry.calls:,} launches",
                entry.total_ns / longest,
                f"{format_time(entry.total_ns)} · {format_share(report.share(entry.total_ns))}",
            )
            for entry in report.categories
        ]
    )


def bandwidth_chart(report: RunReport) -> BarChart:
    """For the costliest kernels whose bytes are known."""
    known = [(kernel, rate) for kernel in report.kernels if (rate := kernel.gb_per_s)][:_BANDWIDTH_BARS]
    roof = report.info.roof
    longest = max([roof.gb_per_s if roof else 0, *(rate for _, rate in known)]) or 1
    bars = [
        Bar(elide(kernel.short_name, 36), kernel.name, rate / longest, format_bandwidth(rate)) for kernel, rate in known
    ]
    if roof is None:
        return BarChart(bars)
    return BarChart(
        bars, roof.gb_per_s / longest, f"The dashed line is the roof: {format_bandwidth(roof.gb_per_s)}, {roof.source}."
    )


def memory_chart(memory: MemoryReport) -> MemoryChart:
    top = 1.1 * max([1, *memory.requested, *(memory.reserved or [])])
    spacing = 1 << max(0, math.ceil(math.log2(top / 6)))

    def staircase(values: list[int]) -> list[tuple[float, float]]:
        return [((index + side) / len(values), value / top) for index, value in enumerate(values) for side in (0, 1)]

    return MemoryChart(
        requested=staircase(memory.requested),
        reserved=staircase(memory.reserved or []),
        grid=[(level / top, format_bytes(level)) for level in range(0, math.ceil(top), spacing)],
        peak=(memory.peak_position, memory.peak_bytes / top),
    )
