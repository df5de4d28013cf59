"""Strategies that work through a list."""

from workbench.tuning.space import config_key
from workbench.tuning.strategies.base import Strategy


class Heuristic(Strategy):
    """The candidates that Inductor's heuristics, or the kernel's own @triton.autotune, would choose among."""

    is_limited = False

    def choose(self, count: int) -> list[int]:
        return self.untried([self.index_of[config_key(config)] for config in self.space.listed])[:count]


class Exhaustive(Strategy):
    is_limited = False

    def choose(self, count: int) -> list[int]:
        return self.untried([*self.guesses, *range(len(self.configs))])[:count]
