"""Tuning the kernels of fixtures/scripts/faulty_kernels.py."""

from collections import Counter

from workbench.services.tune import TuneOptions
from workbench.store.session import Session


def options(kernel, blocks, **others):
    defaults = {"strategy": "exhaustive", "compilers": 1, "use_cache": False}
    return TuneOptions(kernel_pattern=kernel, space={"BLOCK": blocks}, **defaults | others)


def trials_by_block(path):
    trials = Session.open(path).trials(1)
    assert max(Counter((trial.kernel, trial.config["BLOCK"]) for trial in trials).values(), default=1) == 1
    return {trial.config["BLOCK"]: trial for trial in trials}
