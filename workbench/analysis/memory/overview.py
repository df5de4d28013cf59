"""What the window, `show` and the reports all say about a memory history."""

from dataclasses import dataclass

from workbench.analysis.memory.allocator import Failure, explain_failure
from workbench.analysis.memory.growth import Growth, growth_by_line, notable
from workbench.analysis.memory.usage import SourceLines, peak
from workbench.model.memory import CPU_DEVICE, MemoryHistory
from workbench.model.run import RunInfo
from workbench.model.timeline import Step
from workbench.model.units import format_bytes


@dataclass(frozen=True)
class Alert:
    headline: str
    text: str
    tick: int | None = None  # the moment that it is about
    line: int | None = None  # the source line that it is about
    is_failure: bool = False


def device_label(device: int) -> str:
    return "CPU" if device == CPU_DEVICE else f"GPU {device}"


class MemoryOverview:
    def __init__(self, history: MemoryHistory, steps: list[Step], *, may_repeat: bool = True) -> None:
        self.history = history
        self.steps = steps if history.time_ns is not None else []
        self.lines = SourceLines(history)
        self.peak_tick, self.peak_bytes = peak(history)
        self.growth = growth_by_line(history, self.lines, self.steps, may_repeat=may_repeat)
        self.alerts: list[Alert] = []
        if history.out_of_memory:
            self.alerts.append(self.failure_alert(explain_failure(history, history.out_of_memory[-1])))
        if growing := notable(history, self.growth):
            self.alerts.append(_growth_alert(growing))

    @classmethod
    def of(cls, info: RunInfo, history: MemoryHistory) -> "MemoryOverview":
        return cls(history, info.steps, may_repeat=not info.failed_in_first_step)

    def failure_alert(self, failure: Failure) -> Alert:
        text = failure.evidence
        if holders := self.lines.holders_at(failure.event.tick):
            text += f" {holders[0].label} held {format_bytes(holders[0].bytes)}."
        if len(events := self.history.out_of_memory) > 1:
            text += f" This is failure {events.index(failure.event) + 1} of {len(events)}."
        return Alert(failure.headline, f"{text} {failure.advice}", tick=failure.event.tick, is_failure=True)


def _growth_alert(growing: list[Growth]) -> Alert:
    worst = growing[0]
    text = f"It went from {format_bytes(worst.first_bytes)} to {format_bytes(worst.last_bytes)}"
    if worst.per_step_bytes is None:
        text += " over the recording, still rising at the end."
    else:
        text += f", {format_bytes(worst.per_step_bytes)} a step."
    if len(growing) > 1:
        text += f" {len(growing) - 1} more {'line grows' if len(growing) == 2 else 'lines grow'} too."
    text += " If that spans several iterations, look" if worst.per_step_bytes is None else " Look"
    text += " for tensors kept between steps, such as a loss stored without .item()."
    return Alert(worst.headline, text, line=worst.line)
