"""What `optimize --goal memory` aims at."""

import re

import msgspec

from workbench.model.changes import Change, effect_of
from workbench.model.errors import InputError

DEFAULT_MAX_SLOWDOWN = 0.1
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


class MemoryGoal(msgspec.Struct, frozen=True, omit_defaults=True):
    """The lowest peak or, with `fit_bytes`, the fastest step whose reserved memory is under that."""

    max_slowdown: float | None = None  # a share of the step; 0 is none that is significant, and None any
    fit_bytes: int | None = None
    stand_in: list[Change] = []  # if the script cannot run unchanged, the baseline has these

    def is_stand_in(self, changes: list[Change]) -> bool:
        return bool(self.stand_in) and effect_of(changes) == effect_of(self.stand_in)

    def is_in_doubt(self, speedup_interval: tuple[float, float]) -> bool:
        """The interval lies on both sides of the slowdown that is allowed."""
        low, high = speedup_interval
        return bool(self.max_slowdown and low < 1 / (1 + self.max_slowdown) < high)


def parse_size(text: str) -> int:
    """GB is 10⁹ bytes, and GiB 2³⁰."""
    found = re.fullmatch(r"\s*(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?))?(b?)\s*", text.lower())
    if found is None or not float(found[1]) or (not (found[2] or found[4]) and float(found[1]) < 1e6):
        raise InputError(f"{text!r} is not a size. Write a number and its unit, such as 20GB or 7.5GiB.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** _POWERS[found[2] or ""])
