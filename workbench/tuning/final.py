"""Decides whether a kernel's best trial is really faster than its original config.

The fastest of many noisy trials always looks like a gain. So the finalists are timed again in turns with the
original, and the winner of that race once more on fresh buffers. Only that last race, which chose nothing, gives
the figures.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from statistics import median

from workbench.analysis.statistics import Estimate, paired_speedup

ROUNDS = 15
# Smaller gains than these are lost among differences in placement that no repetition averages out.
LEAST_GAIN = {"cuda": 0.003, "cpu": 0.05}

# Takes positions among the entrants and whether to use fresh buffers. Gives each one's samples, round by round.
Race = Callable[[Sequence[int], bool], Awaitable[list[list[float]]]]


@dataclass(frozen=True)
class Decision:
    winner: int | None  # a position among the entrants
    before_ns: float
    speedup: Estimate  # of the best finalist, whether it won or not


async def decide(race: Race, finalists: int, least_gain: float, *, has_control: bool) -> Decision:
    """Entrant 0 is the original, the finalists follow, and last comes the control: the original, built again."""
    control = [finalists + 1] if has_control else []

    def judge(samples: list[list[float]], position: int) -> tuple[Estimate, bool]:
        speedup = paired_speedup(samples[0], samples[position])
        build_noise = abs(paired_speedup(samples[0], samples[-1]).value - 1) if has_control else 0.0
        return speedup, speedup.low > 1 + build_noise and speedup.value > 1 + least_gain + build_noise

    heat = await race([*range(finalists + 1), *control], False)
    leader = min(range(1, finalists + 1), key=lambda position: median(heat[position]))
    speedup, is_faster = judge(heat, leader)
    if not is_faster:
        return Decision(None, median(heat[0]), speedup)
    final = await race([0, leader, *control], True)
    speedup, is_faster = judge(final, 1)
    return Decision(leader if is_faster else None, median(final[0]), speedup)
