"""The default: a Gaussian process over the logarithms of the knobs, asked for a batch at a time.

Besides the knobs it sees elements per thread, along which block size and warps move together: that is the valley
in which coordinate descent stalls. Slowdowns are compressed, so that the model spends itself on telling good
configs apart, not on how bad the bad ones are.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.model.kernel import Config
from workbench.tuning.space import Space, block_knobs
from workbench.tuning.strategies.base import Strategy

Array = NDArray[np.float64]

_LENGTH_SCALES = (2.0, 3.5, 6.0)  # in doublings of a knob; the likeliest is used
_PER_THREAD_WEIGHT = 2.0  # time changes faster along that axis than along any one knob
_NOISE = 0.01
_COMPRESSION = 0.3  # slowdowns below this count in proportion, larger ones by their logarithm
_FAILED_SLOWDOWN = 3.0
_MOST_GUESSES = 3
_erf = np.vectorize(math.erf, otypes=[float])


class ModelGuided(Strategy):
    def __init__(self, space: Space, guesses: Sequence[Config], seed: int) -> None:
        super().__init__(space, guesses, seed)
        self._points = _features(self.configs)
        self._random = np.random.default_rng(seed)
        listed = [self.configs.index(config) for config in space.listed]
        self._openers = [*self.guesses[:_MOST_GUESSES], *listed[:8]]

    def choose(self, count: int) -> list[int]:
        chosen = self.untried(self._openers)[:count]
        is_open = np.ones(len(self.configs), bool)
        is_open[[*self.asked, *chosen]] = False
        known, waiting = list(self.times), list(self.asked - self.times.keys())
        targets = self._targets()
        scale = max(_LENGTH_SCALES, key=lambda scale: _log_likelihood(self._points[known] / scale, targets))
        points = self._points / (scale if len(known) > 4 else _LENGTH_SCALES[1])
        mean, _ = _posterior(points, known, targets)
        while len(chosen) < count and is_open.any():
            # A config that is still being tried leaves the mean alone but removes the doubt around it.
            _, deviation = _posterior(points, known + waiting + chosen, np.zeros(len(self.asked) + len(chosen)))
            gain = _expected_improvement(mean, deviation, float(targets.min()))
            if len(known) == 1:  # nothing to go on yet but that the original is likely to be near the best
                gain = deviation * _kernel(points / 1.2, points[:1] / 1.2)[:, 0]
            gain *= 1 + 0.02 * self._random.random(len(gain))
            chosen.append(int(np.argmax(np.where(is_open, gain, -1))))
            is_open[chosen[-1]] = False
        return chosen

    def _targets(self) -> Array:
        """Standardised so that 0, which the model assumes of what it has not seen, is on the poor side."""
        best = self.times[self.best]
        assert best is not None
        slowdowns = np.array([math.log(time / best if time else _FAILED_SLOWDOWN) for time in self.times.values()])
        compressed = np.log1p(slowdowns / _COMPRESSION)
        spread = max(float(compressed.std()), 0.05)
        centred: Array = (compressed - compressed.mean()) / spread - 0.5
        return centred


def _features(configs: list[Config]) -> Array:
    columns = []
    for knob in dict.fromkeys(knob for config in configs for knob in config):
        values = [config.get(knob, 0) for config in configs]
        if any(isinstance(value, str) for value in values):
            columns += [[2.0 * (value == option) for value in values] for option in dict.fromkeys(values)]
        else:
            columns.append([math.log2(max(float(value), 0.5)) for value in values])
    if (blocks := block_knobs(configs[0])) and "num_warps" in configs[0]:
        sizes = [sum(math.log2(max(int(config[knob]), 1)) for knob in blocks) for config in configs]
        warps = [math.log2(int(config["num_warps"])) for config in configs]
        columns.append([_PER_THREAD_WEIGHT * (size - count) for size, count in zip(sizes, warps, strict=True)])
    return np.array(columns).T


def _kernel(left: Array, right: Array) -> Array:
    """Matérn 5/2."""
    squared = (left**2).sum(1)[:, None] + (right**2).sum(1)[None, :] - 2 * left @ right.T
    distance = np.sqrt(5 * np.maximum(squared, 0))
    similarity: Array = (1 + distance + distance**2 / 3) * np.exp(-distance)
    return similarity


def _covariance(points: Array) -> Array:
    return _kernel(points, points) + _NOISE * np.eye(len(points))


def _log_likelihood(points: Array, targets: Array) -> float:
    covariance = _covariance(points)
    fit = max(float(targets @ np.linalg.solve(covariance, targets)), 1e-9)
    return -len(targets) * math.log(fit) - float(np.linalg.slogdet(covariance)[1])


def _posterior(points: Array, known: list[int], targets: Array) -> tuple[Array, Array]:
    cross = _kernel(points, points[known])
    weights = cross @ np.linalg.inv(_covariance(points[known]))
    return weights @ targets, np.sqrt(np.maximum(1 - (weights * cross).sum(1), 1e-9))


def _expected_improvement(mean: Array, deviation: Array, best: float) -> Array:
    z = (best - mean) / deviation
    gain: Array = deviation * (z * (1 + _erf(z / math.sqrt(2))) / 2 + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))
    return gain
