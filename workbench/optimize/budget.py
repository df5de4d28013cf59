"""How `optimize` shares its time between trying changes, tuning kernels and proving the gain."""

import math
import time
from collections.abc import Callable

_TUNING_SHARE = 1 / 6
# What each closing stage costs, in reruns of the script.
_PROFILE_OR_PAIR_RERUNS = 2  # to profile a winner's build or, with none, a further pair to prove a small gain
_POOL_START_RERUNS = 1
_WINNERS_COMPILE_RERUNS = 1
_FEWEST_PAIRS, USUAL_PAIRS, MOST_PAIRS = 2, 3, 6


class Budget:
    def __init__(self, total_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.rerun_s = 0.0  # until the script's steps can be timed
        self.timing_s = 0.0  # for one rerun, after that
        self.at_once = 1  # how many reruns can start side by side
        self._total_s = total_s
        self._clock = clock
        self._began = clock()

    @property
    def elapsed_s(self) -> float:
        return self._clock() - self._began

    @property
    def fraction(self) -> float:
        return min(0.99, self.elapsed_s / self._total_s)

    @property
    def for_likely_s(self) -> float:
        """The likely changes win far more than tuning kernels does, so they may take its time."""
        return self._left_s - _PROFILE_OR_PAIR_RERUNS * self.rerun_s - self._pairs_s(_FEWEST_PAIRS)

    @property
    def for_options_s(self) -> float:
        return self._spare_s - _PROFILE_OR_PAIR_RERUNS * self.rerun_s - _TUNING_SHARE * self._total_s

    @property
    def confirming_s(self) -> float:
        return self._pairs_s(USUAL_PAIRS)

    def for_tuning_s(self, *, has_gain: bool) -> float:
        """Asked once the best build is profiled. Without a gain so far, tuning gets its share whatever is left."""
        return max(self._spare_s, 0 if has_gain else _TUNING_SHARE * self._total_s)

    @property
    def pairs_to_verify(self) -> int:
        is_nearly_free = self.at_once >= 2 * USUAL_PAIRS
        return USUAL_PAIRS if is_nearly_free or self._left_s >= self._verifying_s(USUAL_PAIRS) else _FEWEST_PAIRS

    def overrun_s(self, pairs: int) -> float:
        """By how much verifying now would pass the budget."""
        return self._pairs_s(pairs) - self._left_s

    @property
    def most_pairs(self) -> int:
        """For a likely gain that the first pairs leave unproven: a third whatever is left, and more if they fit."""
        spare_s = max(0, self._left_s - self._verifying_s(USUAL_PAIRS))
        return USUAL_PAIRS + int(min(spare_s / max(self._pairs_s(1), 1e-9), MOST_PAIRS - USUAL_PAIRS))

    @property
    def _left_s(self) -> float:
        return self._total_s - self.elapsed_s

    @property
    def _spare_s(self) -> float:
        return self._left_s - _POOL_START_RERUNS * self.rerun_s - self._verifying_s(_FEWEST_PAIRS)

    def _pairs_s(self, pairs: int) -> float:
        starts = 2 * pairs if self.at_once == 1 else math.ceil(pairs / (self.at_once // 2))
        return starts * self.rerun_s + 2 * pairs * self.timing_s

    def _verifying_s(self, pairs: int) -> float:
        return self._pairs_s(pairs) + _WINNERS_COMPILE_RERUNS * self.rerun_s
