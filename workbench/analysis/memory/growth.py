"""Which source lines hold more and more memory.

With steps, a line's bytes are compared at the end of each. Without them the history is cut into equal windows and
the least that the line holds in each is compared, which ignores whatever comes and goes within a window.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.memory.usage import SourceLines, levels, peak
from workbench.model.memory import CPU_DEVICE, MemoryHistory
from workbench.model.source import Frame
from workbench.model.timeline import Step

_WINDOW_COUNTS = (8, 4)  # 4 suits a short history, where an eighth is less than one iteration
_NOTABLE_BYTES = 1 << 20


@dataclass(frozen=True)
class Growth:
    line: int  # index into SourceLines.labels
    label: str
    frame: Frame | None
    first_bytes: int  # at the end of the first step, or without steps before the first event
    last_bytes: int
    per_step_bytes: float | None
    steady: bool  # never fell, mostly rose, and was still rising at the end, as was the total

    @property
    def headline(self) -> str:
        return f"Memory from {self.label} keeps growing"

    @property
    def change_bytes(self) -> int:
        return self.last_bytes - self.first_bytes


def tick_at(history: MemoryHistory, time_ns: int) -> int:
    """The last tick at or before that time."""
    assert history.time_ns is not None
    return int(np.searchsorted(history.time_ns, time_ns, side="right")) - 1


def growth_by_line(history: MemoryHistory, lines: SourceLines, steps: list[Step], *, may_repeat: bool) -> list[Growth]:
    """Every line whose bytes changed: the steady ones first, then by the change. Only what repeats can leak."""
    by_steps = history.time_ns is not None and len(steps) >= 2
    ticks = [tick_at(history, step.end_ns) for step in steps] if by_steps else [-1, history.ticks - 1]
    held = _bytes_at(history, lines, ticks)
    if by_steps:
        steady = _rises_steadily(held, held.sum(axis=0))
    else:
        floors = _floors(history, lines)
        steady = np.any([_rises_steadily(*each) for each in floors], axis=0) & (not _is_one_pass(*floors[0]))
    steady &= may_repeat
    steady[lines.of_allocation[_were_overwritten(history)]] = False
    steady &= not any(step.kind for step in steps)  # unlike steps hold unlike amounts, and a decoder's cache grows
    first, last = held[:, 0].tolist(), held[:, -1].tolist()
    rows = [
        Growth(
            line,
            lines.labels[line],
            lines.frames[line],
            first[line],
            last[line],
            (last[line] - first[line]) / (len(steps) - 1) if by_steps else None,
            bool(steady[line]) and last[line] > first[line],
        )
        for line in range(len(lines))
        if first[line] != last[line]
    ]
    return sorted(rows, key=lambda row: (not row.steady, -row.change_bytes))


def notable(history: MemoryHistory, growth: list[Growth]) -> list[Growth]:
    """The steady growth that is large enough to report, which a growing list of scalar losses is not."""
    least = min(_NOTABLE_BYTES, peak(history)[1] // 100)
    return [row for row in growth if row.steady and row.change_bytes >= least]


def _rises_steadily(held: NDArray[np.int64], total: NDArray[np.int64]) -> NDArray[np.bool_]:
    changes = np.diff(held, axis=1)
    if changes.shape[1] < 2:
        return np.zeros(len(held), np.bool_)
    rises = (changes >= 0).all(axis=1) & ((changes > 0).mean(axis=1) >= 0.7) & (changes[:, -1] > 0)
    # The total must rise too, or gradients that replace activations would look like a leak.
    steady: NDArray[np.bool_] = rises & (2 * (total[-1] - total[-2]) >= changes[:, -1])
    return steady


def _is_one_pass(held: NDArray[np.int64], total: NDArray[np.int64]) -> bool:
    """One line drains for much of the history, as activations do in a backward pass. In a loop it would refill."""
    changes = np.diff(held, axis=1)
    is_large = held.max(axis=1, initial=0) >= total.max(initial=0) / 100
    drains = ((changes < 0).sum(axis=1) >= 3) & (held[:, -1] < held.max(axis=1, initial=0) / 2)
    refills = ((changes > 0) & (np.cumsum(changes < 0, axis=1) > 0)).any(axis=1)
    return bool((is_large & drains & ~refills).any())


def _were_overwritten(history: MemoryHistory) -> NDArray[np.intp]:
    """Blocks whose release was missed, as in a thread that the profiler does not follow: their memory was reused."""
    blocks = history.allocations
    order = np.lexsort((blocks.born, blocks.address))
    first, second = order[:-1], order[1:]
    is_replaced = (blocks.address[first] == blocks.address[second]) & (blocks.died[first] == blocks.born[second])
    kept = order[(blocks.died[order] == history.ticks) & (blocks.address[order] > 0)]
    overlaps = blocks.address[kept[:-1]] + blocks.size[kept[:-1]].astype(np.uint64) > blocks.address[kept[1:]]
    return np.concatenate([first[is_replaced], kept[:-1][overlaps]]) if history.device == CPU_DEVICE else order[:0]


def _bytes_at(history: MemoryHistory, lines: SourceLines, ticks: list[int]) -> NDArray[np.int64]:
    """A row for each line, and a column for each of the ticks."""
    blocks, ordered = history.allocations, np.sort(ticks)
    changes = np.zeros((len(lines), len(ticks) + 1), np.int64)
    np.add.at(changes, (lines.of_allocation, np.searchsorted(ordered, blocks.born)), blocks.size)
    np.subtract.at(changes, (lines.of_allocation, np.searchsorted(ordered, blocks.died)), blocks.size)
    return np.cumsum(changes[:, :-1], axis=1)


def _floors(history: MemoryHistory, lines: SourceLines) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """For each count of windows, the least that each line holds in each window, and the least of the total."""
    blocks = history.allocations
    line, tick = np.tile(lines.of_allocation, 2).astype(np.int64), np.concatenate([blocks.born, blocks.died])
    order = np.argsort(line * (history.ticks + 2) + tick, kind="stable")
    line, tick = line[order], tick[order]
    # Each line's allocations and releases sum to 0, so one cumulative sum restarts at 0 for every line.
    level = np.cumsum(np.concatenate([blocks.size, -blocks.size])[order])
    total = levels(blocks, history.ticks)
    found = []
    for count in _WINDOW_COUNTS:
        edges = np.linspace(0, history.ticks, count + 1).astype(np.int64).tolist()
        floors = _bytes_at(history, lines, edges[:-1])
        for window, (start, end) in enumerate(pairwise(edges)):
            inside = (start < tick) & (tick < end)
            np.minimum.at(floors[:, window], line[inside], level[inside])
        found.append((floors, np.minimum.reduceat(total, edges[:-1])))
    return found
