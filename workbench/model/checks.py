"""One line of `workbench doctor`."""

from typing import Literal

import msgspec


class Check(msgspec.Struct, frozen=True):
    name: str
    status: Literal["ok", "note", "warning", "failed"]  # only "failed" keeps a script from being profiled and tuned
    found: str
    fix: str | None = None
