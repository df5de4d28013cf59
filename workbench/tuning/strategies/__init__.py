"""Ways to choose which configs to try next, one to a module."""

from collections.abc import Sequence

from workbench.model.errors import InputError
from workbench.model.kernel import Config
from workbench.tuning.space import Space
from workbench.tuning.strategies.base import Strategy
from workbench.tuning.strategies.coordinate import CoordinateDescent
from workbench.tuning.strategies.listed import Exhaustive, Heuristic
from workbench.tuning.strategies.model import ModelGuided

STRATEGIES: dict[str, type[Strategy]] = {
    "model": ModelGuided,
    "heuristic": Heuristic,
    "coordinate": CoordinateDescent,
    "exhaustive": Exhaustive,
}
DEFAULT_STRATEGY = "model"


def strategy_named(name: str) -> type[Strategy]:
    if name not in STRATEGIES:
        raise InputError(f"There is no strategy {name!r}. Choose one of: {', '.join(STRATEGIES)}.")
    return STRATEGIES[name]


def make_strategy(name: str, space: Space, guesses: Sequence[Config] = (), seed: int = 0) -> Strategy:
    return strategy_named(name)(space, guesses, seed)
