"""Packs events' arguments as they stream past, and reads chosen ones back in bulk."""

from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from workbench.importers.trace.decode.json_repair import check_nesting
from workbench.model.event_args import EventArgs
from workbench.model.job import Job

T = TypeVar("T")
Text = bytes | msgspec.Raw


def decode_all(values: list[Text], kind: type[T]) -> list[T]:
    """`kind()` stands in for a value that does not fit."""
    try:
        return msgspec.json.decode(b"[%b]" % b",".join(values), type=list[kind])  # type: ignore[valid-type]
    except msgspec.ValidationError:
        return [_decode_one(value, kind) for value in values]


def _decode_one(value: Text, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(value, type=kind, strict=False)
    except msgspec.ValidationError:
        return kind()


class ArgsPacker:
    def __init__(self, job: Job, nesting_limit: int) -> None:
        self.packed = EventArgs()
        self.rows = 0
        self._job = job
        self._nesting_limit = nesting_limit
        self._offsets: list[NDArray[np.int32]] = []  # for each chunk, where its rows start, and its end
        self._compress = zstandard.ZstdCompressor(level=1).compress

    def add(self, values: list[Text]) -> int:
        """Gives the first of the new rows."""
        first = self.rows
        if values:
            lengths = np.fromiter(map(len, values), np.int32, len(values))
            for row in np.flatnonzero(lengths > 2 * self._nesting_limit).tolist():
                check_nesting(bytes(values[row]), self._nesting_limit)
            self._offsets.append(np.cumsum(np.insert(lengths, 0, 0) + 1, dtype=np.int32))
            # The copy frees the spare room that the compressor leaves behind its result.
            self.packed.chunks.append(bytes(memoryview(self._compress(b"[%b]" % b",".join(values)))))
            self.packed.first_rows.append(first)
            self.rows += len(values)
        return first

    def read(self, rows: NDArray[np.integer[Any]], kind: type[T]) -> Iterator[tuple[NDArray[np.intp], list[T]]]:
        """A chunk at a time: positions in `rows`, and the arguments found there."""
        order = np.argsort(rows, kind="stable")
        bounds = np.searchsorted(rows[order], [*self.packed.first_rows, self.rows])
        for chunk in np.flatnonzero(np.diff(bounds)).tolist():
            self._job.raise_if_cancelled()
            positions = order[bounds[chunk] : bounds[chunk + 1]]
            local = rows[positions] - self.packed.first_rows[chunk]
            text, offsets = zstandard.decompress(self.packed.chunks[chunk]), self._offsets[chunk]
            spans = zip(offsets[local].tolist(), (offsets[local + 1] - 1).tolist(), strict=True)
            yield positions, decode_all([text[start:end] for start, end in spans], kind)

    def read_list(self, rows: NDArray[np.integer[Any]], kind: type[T]) -> list[T]:
        found: dict[int, T] = {}
        for positions, values in self.read(rows, kind):
            found.update(zip(positions.tolist(), values, strict=True))
        return [found[position] for position in range(len(rows))]
