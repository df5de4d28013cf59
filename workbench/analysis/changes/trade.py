"""The trade between memory and time among a search's candidates."""

from collections.abc import Sequence

from workbench.model.results import OptionTrial

_LEAST_GAIN = 1.01


def weighed(trials: Sequence[OptionTrial]) -> list[OptionTrial]:
    """The baseline and the proven candidates whose peak is known."""
    return [each for each in trials if each.live_bytes and (each.name == "baseline" or each.is_proven)]


def best_for_each_peak(trials: Sequence[OptionTrial]) -> list[OptionTrial]:
    """By peak, lowest first. Each is faster, by more than a run's noise, than all that need less memory."""
    best: list[OptionTrial] = []
    for trial in sorted(weighed(trials), key=lambda each: (each.live_bytes, len(each.changes))):
        if not best or (trial.speedup or 1) > _LEAST_GAIN * (best[-1].speedup or 1):
            best = [*(each for each in best if each.live_bytes != trial.live_bytes), trial]
    return best
