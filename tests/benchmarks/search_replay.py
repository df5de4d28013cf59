"""Replays recorded sweeps against the default strategy: `search_replay.py SWEEP... --trials N`.

The search sees one randomly drawn sample for each measurement, and the default config is the first of its N
trials. It keeps the config that looked fastest, which is then judged by its true time: the median of its samples.
"""

import argparse
import gzip
import json
import random
import statistics
from pathlib import Path

from workbench.tuning.search import BATCH
from workbench.tuning.space import Space, config_key
from workbench.tuning.strategies import DEFAULT_STRATEGY, STRATEGIES, make_strategy

SEEDS = 5


def read_sweep(path):
    data = Path(path).read_bytes()
    return json.loads(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data)


def samples_by_config(kernel):
    return {config_key(trial["config"]): trial.get("cold_us") for trial in kernel["trials"]}


def search(kernel, name, trials, seed):
    samples, draw = samples_by_config(kernel), random.Random(seed)
    default = kernel["default"]
    others = [trial["config"] for trial in kernel["trials"] if trial["config"] != default]
    strategy = make_strategy(name, Space(default, others, []), seed=seed)
    batch = [default]
    while batch:
        for config in batch:
            recorded = samples[config_key(config)]
            strategy.tell(config, draw.choice(recorded) if recorded else None)
        left = trials - len(strategy.times)
        batch = strategy.ask(min(BATCH, left)) if left > 0 else []
    return strategy.configs[strategy.best]


def slowdown(sweep, choose):
    chosen = best = 0.0
    for kernel in sweep["kernels"]:
        true = {key: statistics.median(values) for key, values in samples_by_config(kernel).items() if values}
        chosen += kernel["calls_per_step"] * true[config_key(choose(kernel))]
        best += kernel["calls_per_step"] * min(true.values())
    return chosen / best


def searched_slowdown(sweep, name, trials):
    return statistics.fmean(
        slowdown(sweep, lambda kernel, seed=seed: search(kernel, name, trials, seed)) for seed in range(SEEDS)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweeps", nargs="+")
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--strategy", choices=STRATEGIES, default=DEFAULT_STRATEGY)
    options = parser.parse_args()
    results = {}
    print(f"{'workload':<20}{'default':>10}{'Inductor':>10}{options.strategy:>12}   (time over the best config's)")
    for sweep in map(read_sweep, options.sweeps):
        name = sweep["workload"]
        results[name] = round(searched_slowdown(sweep, options.strategy, options.trials), 5)
        has_pick = all("coordinate_descent" in kernel for kernel in sweep["kernels"])
        inductor = f"{slowdown(sweep, lambda kernel: kernel['coordinate_descent']):.4f}" if has_pick else "-"
        print(
            f"{name:<20}{slowdown(sweep, lambda kernel: kernel['default']):>10.4f}{inductor:>10}{results[name]:>12.4f}"
        )
    print(json.dumps(results))


if __name__ == "__main__":
    main()
