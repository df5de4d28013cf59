from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from workbench.model.kernel import Config
from workbench.tuning.space import Space, config_key


class Strategy(ABC):
    """Tell it the original's time first. It never proposes a config twice, nor one that it was told about."""

    is_limited = True  # by the kernel's allowance of trials

    def __init__(self, space: Space, guesses: Sequence[Config], seed: int) -> None:
        """`guesses` did well on similar kernels; those outside the space are ignored."""
        self.space = space
        self.seed = seed
        self.configs = [space.original, *space.configs]
        self.index_of: dict[tuple[tuple[str, Any], ...], int] = {
            config_key(config): index for index, config in enumerate(self.configs)
        }
        self.guesses = list(
            dict.fromkeys(self.index_of[key] for key in map(config_key, guesses) if key in self.index_of)
        )
        self.times: dict[int, float | None] = {}  # None for a config that failed
        self.asked = {0}

    def ask(self, count: int) -> list[Config]:
        """Up to `count` configs to compile side by side. An empty list means that the search is over."""
        chosen = self.choose(count)
        self.asked.update(chosen)
        return [self.configs[index] for index in chosen]

    def tell(self, config: Config, time: float | None) -> None:
        if (index := self.index_of.get(config_key(config))) is not None:
            self.asked.add(index)
            self.times[index] = time

    @abstractmethod
    def choose(self, count: int) -> list[int]: ...

    def untried(self, indices: Sequence[int]) -> list[int]:
        return [index for index in dict.fromkeys(indices) if index not in self.asked]

    @property
    def best(self) -> int:
        return min((time, index) for index, time in self.times.items() if time is not None)[1]
