"""All that the memory page needs of one history, worked out off the GUI thread."""

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.memory.groups import by_module, by_role, folded
from workbench.analysis.memory.overview import MemoryOverview
from workbench.analysis.memory.pressure import shortage
from workbench.analysis.memory.roles import graph_note
from workbench.analysis.memory.stack import Usage
from workbench.analysis.memory.usage import levels
from workbench.analysis.step.timeline import launch_time_ns
from workbench.model.memory import MemoryHistory
from workbench.model.run import Run
from workbench.model.timeline import EventKind
from workbench.model.units import format_time
from workbench.ui.pages.memory.coloring import By, make_coloring


class Scene:
    def __init__(self, run: Run, history: MemoryHistory) -> None:
        self.run = run
        self.history = history
        self.overview = MemoryOverview.of(run.info, history)
        self.lines = self.overview.lines
        self.usage = Usage(history)
        self.reserved = None if history.segments is None else levels(history.segments, history.ticks)
        self.most_reserved = 0 if self.reserved is None else int(self.reserved.max())
        self.graph_note = graph_note(history, run.timeline)
        self.shortage = shortage(self.overview, run.info)
        self.roles = by_role(history)
        modules = by_module(history, None if run.timeline is None else run.timeline.owners)
        known = {By.ROLE: self.roles, By.MODULE: modules, By.LINE: self.lines}
        self.groups = {by: groups for by, groups in known.items() if groups is not None}
        self.colorings = {
            by: make_coloring(by, folded(history, groups) if by is By.MODULE else groups, self.usage)
            for by, groups in self.groups.items()
        }
        self._kernel_events: NDArray[np.int64] = np.empty(0, np.int64)
        self._launch_ns = self._kernel_events
        if run.timeline is not None and history.time_ns is not None:
            events = np.flatnonzero(run.timeline.kind == EventKind.KERNEL)
            launches = launch_time_ns(run.timeline)[events]
            order = np.lexsort((run.timeline.start_ns[events], launches))
            self._kernel_events, self._launch_ns = events[order], launches[order]

    def time_of(self, tick: int) -> int | None:
        times = self.history.time_ns
        return int(times[tick]) if times is not None and 0 <= tick < len(times) else None

    def describe_tick(self, tick: int) -> str:
        if tick < 0:
            return "before the first event"
        time_ns = self.time_of(tick)
        text = f"event {tick + 1:,}" + ("" if time_ns is None else f", at {format_time(time_ns)}")
        steps = (step for step in self.overview.steps if time_ns is not None and step.start_ns <= time_ns < step.end_ns)
        return text + next((f", in {step.name}" for step in steps), "")

    def running_kernel(self, tick: int) -> int | None:
        """The timeline's event, like `next_kernel`."""
        time_ns, timeline, events = self.time_of(tick), self.run.timeline, self._kernel_events
        if time_ns is None or timeline is None:
            return None
        since_start = time_ns - timeline.start_ns[events]
        running = events[(since_start >= 0) & (since_start < timeline.duration_ns[events])]
        return int(running[-1]) if len(running) else None

    def next_kernel(self, tick: int) -> int | None:
        """The host runs ahead of the device, so this, not the running kernel, is what an allocation is usually for."""
        time_ns, timeline = self.time_of(tick), self.run.timeline
        if time_ns is None or timeline is None or time_ns < 0:
            return None
        place = int(np.searchsorted(self._launch_ns, time_ns))
        return int(self._kernel_events[place]) if place < len(self._kernel_events) else None
