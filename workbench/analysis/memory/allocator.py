"""The caching allocator at one moment: its segments, the gaps in them, and why a request failed."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.step.timeline import sum_by
from workbench.model.memory import Blocks, MemoryHistory, OutOfMemory
from workbench.model.units import format_bytes

_MIB = 1 << 20
_BLOCK_ROUNDING = 512
_DRIVER_SLACK = 64 * _MIB  # the driver refuses requests a little before its free count reaches them


@dataclass(frozen=True)
class SegmentMap:
    """Segments in order of address, and the allocations in them, likewise."""

    address: NDArray[np.uint64]
    size: NDArray[np.int64]
    stream: NDArray[np.uint64]
    used: NDArray[np.int64]  # bytes requested
    largest_gap: NDArray[np.int64]
    allocation: NDArray[np.int64]  # index into the history's allocations
    allocation_segment: NDArray[np.int64]
    allocation_offset: NDArray[np.int64]

    @property
    def reserved_bytes(self) -> int:
        return int(self.size.sum())

    @property
    def unused_bytes(self) -> int:
        return int((self.size - self.used).sum())

    @property
    def stranded_bytes(self) -> int:
        """Unused, but in a segment that is partly used and so cannot be given back to the device."""
        return int((self.size - self.used)[self.used > 0].sum())

    @property
    def fragmentation(self) -> float | None:
        return self.stranded_bytes / self.reserved_bytes if self.reserved_bytes else None

    @property
    def largest_free_bytes(self) -> int:
        return int(self.largest_gap.max(initial=0))


def segment_map(history: MemoryHistory, tick: int) -> SegmentMap | None:
    if history.segments is None:
        return None
    blocks, pieces = history.allocations, _alive_by_address(history.segments, tick)
    address, size, stream = (getattr(history.segments, column)[pieces] for column in ("address", "size", "stream"))
    alive = _alive_by_address(blocks, tick)
    inside, segment, offset = _locate(blocks.address[alive], address, size)
    if (offset + blocks.size[alive[inside]] > size[segment]).any():
        # An allocation that crosses a boundary shows that these are pieces of expandable segments.
        joined = (address[:-1] + size[:-1].astype(np.uint64) == address[1:]) & (stream[:-1] == stream[1:])
        firsts = np.flatnonzero(np.append(True, ~joined))
        address, size, stream = address[firsts], np.add.reduceat(size, firsts), stream[firsts]
        inside, segment, offset = _locate(blocks.address[alive], address, size)
    alive = alive[inside]
    used = sum_by(segment, blocks.size[alive], len(size))
    ends = offset + blocks.size[alive] + -blocks.size[alive] % _BLOCK_ROUNDING
    return SegmentMap(address, size, stream, used, _largest_gaps(size, segment, offset, ends), alive, segment, offset)


def _alive_by_address(blocks: Blocks, tick: int) -> NDArray[np.int64]:
    alive = np.flatnonzero(blocks.alive_at(tick))
    return alive[np.argsort(blocks.address[alive], kind="stable")]


def _locate(
    addresses: NDArray[np.uint64], starts: NDArray[np.uint64], sizes: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Which of the addresses lie in a segment, and for those, the segment and the offset."""
    segment = np.searchsorted(starts, addresses, side="right") - 1
    after_a_start = np.flatnonzero(segment >= 0)
    segment = segment[after_a_start]
    offset = addresses[after_a_start] - starts[segment]
    within = offset < sizes[segment].astype(np.uint64)
    return after_a_start[within], segment[within], offset[within].astype(np.int64)


def _largest_gaps(
    sizes: NDArray[np.int64], segment: NDArray[np.int64], starts: NDArray[np.int64], ends: NDArray[np.int64]
) -> NDArray[np.int64]:
    last_end = np.zeros(len(sizes), np.int64)
    np.maximum.at(last_end, segment, ends)
    gaps: NDArray[np.int64] = np.maximum(sizes - last_end, 0)
    previous_end = np.where(np.diff(segment, prepend=-1) == 0, np.roll(ends, 1), 0)
    np.maximum.at(gaps, segment, starts - previous_end)
    return gaps


class Cause(StrEnum):
    PROCESS_LIMIT = "process_limit"
    FRAGMENTATION = "fragmentation"
    PRIVATE_POOL = "private_pool"
    DEVICE_FULL = "device_full"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Failure:
    event: OutOfMemory
    cause: Cause
    in_use_bytes: int
    segments: SegmentMap | None
    private_free_bytes: int = 0

    @property
    def missing_bytes(self) -> int | None:
        """At the least: later requests of the same step were never made."""
        asked, free = self.event.requested_bytes, self.event.device_free_bytes
        if self.cause != Cause.DEVICE_FULL or asked is None or free is None:
            return None
        unused = self.segments.unused_bytes if self.segments else 0
        return max(0, asked - free - unused) or None

    @property
    def headline(self) -> str:
        return {
            Cause.PROCESS_LIMIT: "Out of memory: a per-process limit, not a full device",
            Cause.FRAGMENTATION: "Out of memory: enough was reserved, but not in one piece",
            Cause.PRIVATE_POOL: "Out of memory: the free memory was in a private pool, such as a CUDA graph's",
            Cause.DEVICE_FULL: "Out of memory: the device was full",
            Cause.UNKNOWN: "Out of memory",
        }[self.cause]

    @property
    def evidence(self) -> str:
        asked, free = self.event.requested_bytes, self.event.device_free_bytes
        text = "A request of unknown size failed" if asked is None else f"A request for {format_bytes(asked)} failed"
        text += "." if free is None else f" with {format_bytes(free)} free on the device."
        text += f" Tensors held {format_bytes(self.in_use_bytes)}"
        if self.segments is not None:
            text += (
                f" of the {format_bytes(self.segments.reserved_bytes)} reserved;"
                f" the largest free block was {format_bytes(self.segments.largest_free_bytes)}"
            )
        if self.private_free_bytes:
            text += f". Private pools held {format_bytes(self.private_free_bytes)} that was free, but only to them"
        if self.missing_bytes:
            text += f". At least {format_bytes(self.missing_bytes)} was missing"
        return text + "."

    @property
    def advice(self) -> str:
        if self.cause == Cause.FRAGMENTATION and self.event.is_expandable:
            return "Expandable segments are already on. Lower the peak, or allocate long-lived tensors first."
        return {
            Cause.PROCESS_LIMIT: "Look for set_per_process_memory_fraction, or a quota on a shared GPU.",
            Cause.FRAGMENTATION: "Try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
            Cause.PRIVATE_POOL: "Capture fewer or smaller graphs, let them share one pool, or free those not needed.",
            Cause.DEVICE_FULL: "Shrink the largest holders, or check for other processes on the device.",
            Cause.UNKNOWN: "Shrink the largest holders. The recording lacks the figures that would show the cause.",
        }[self.cause]


def explain_failure(history: MemoryHistory, event: OutOfMemory) -> Failure:
    segments, asked, free = segment_map(history, event.tick), event.requested_bytes, event.device_free_bytes
    private = 0
    if segments is not None:
        is_private = np.isin(segments.address, np.array(event.private_segments, np.uint64))
        private = int((segments.size - segments.used)[is_private].sum())
    if asked is None or free is None:
        cause = Cause.UNKNOWN
    elif free >= asked + _DRIVER_SLACK:
        cause = Cause.PROCESS_LIMIT
    elif segments is not None and segments.unused_bytes - private >= asked:
        cause = Cause.FRAGMENTATION
    elif segments is not None and segments.unused_bytes >= asked:
        cause = Cause.PRIVATE_POOL
    else:
        cause = Cause.DEVICE_FULL
    in_use = int(history.allocations.size[history.allocations.alive_at(event.tick)].sum())
    return Failure(event, cause, in_use, segments, private)
