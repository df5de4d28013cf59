"""Where an agent process starts, once the transport has unpacked it."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import IO

from ..wire import Wire


def main(role: str, cache: Path, reader: IO[bytes], writer: IO[bytes]) -> None:
    wire = Wire(reader, writer)
    if role == "supervise":
        from .supervisor import supervise

        supervise(wire, cache)
    else:
        from .watchdog import die_when_closed

        die_when_closed(reader.fileno())
        from .replay.worker import serve

        serve(wire, cache)
    sys.stderr.flush()
    os._exit(0)
