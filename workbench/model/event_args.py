"""Every event's arguments, kept compressed and decoded only when one is asked for."""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

_decode_value = msgspec.json.Decoder(float_hook=float).decode  # the hook takes 1e999, which is valid JSON


@dataclass
class EventArgs:
    """Each chunk is a zstd frame that holds a JSON array, one value for each row."""

    chunks: list[bytes] = field(default_factory=list)
    first_rows: list[int] = field(default_factory=list)
    _decoded: tuple[int, list[msgspec.Raw]] | None = field(default=None, repr=False, compare=False)

    def only_with(self, rows: NDArray[np.int32]) -> "EventArgs":
        """Without the chunks that hold none of these rows. Rows keep their numbers."""
        kept = np.unique(np.searchsorted(self.first_rows, rows[rows >= 0], "right") - 1).tolist()
        return EventArgs([self.chunks[chunk] for chunk in kept], [self.first_rows[chunk] for chunk in kept])

    def get(self, row: int) -> dict[str, Any]:
        chunk = bisect_right(self.first_rows, row) - 1
        decoded = self._decoded
        if decoded is None or decoded[0] != chunk:
            text = zstandard.decompress(self.chunks[chunk])
            decoded = self._decoded = (chunk, msgspec.json.decode(text, type=list[msgspec.Raw]))
        value = _decode_value(decoded[1][row - self.first_rows[chunk]])
        return value if isinstance(value, dict) else {}
