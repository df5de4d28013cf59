"""Coordinate descent: one knob at a time, one notch at a time, until no neighbour of the best config is untried."""

from workbench.tuning.space import config_key
from workbench.tuning.strategies.base import Strategy


class CoordinateDescent(Strategy):
    is_limited = False

    def choose(self, count: int) -> list[int]:
        best = self.configs[self.best]
        neighbours = []
        for knob in dict.fromkeys(knob for config in self.configs for knob in config):
            values = sorted({config[knob] for config in self.configs if knob in config})
            position = values.index(best[knob]) if knob in best else -1
            is_ordered = not isinstance(values[0], str)
            for value in values[max(0, position - 1) : position + 2] if is_ordered else values:
                if (index := self.index_of.get(config_key({**best, knob: value}))) is not None:
                    neighbours.append(index)
        return self.untried(neighbours)[:count]
