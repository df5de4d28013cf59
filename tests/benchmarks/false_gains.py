"""How often `verify` finds a gain where there is none, and finds a planted one of 10%, under a drifting load.

python tests/benchmarks/false_gains.py [--none 40] [--planted 20]
"""

import argparse
import json
import math
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workbench.model.changes import settings_change
from workbench.model.job import Job
from workbench.model.run import Command
from workbench.optimize.budget import MOST_PAIRS, USUAL_PAIRS
from workbench.optimize.evaluator import Evaluator
from workbench.services.profile import ProfileOptions, profile
from workbench.services.replay import CapturedRun
from workbench.services.verify import rerunner_for
from workbench.store.session import Session
from workbench.transport.interpreter import InterpreterChoice
from workbench.transport.process import usable_cores
from workbench.transport.stdin import ReplayedInput

# Neither of these settings affects a CPU. The script reads the second one, and then skips one matmul in eleven.
NOTHING = settings_change("nothing", {"torch.backends.cudnn.enabled": False})
PLANTED = settings_change("planted", {"torch.backends.cudnn.deterministic": True})
SCRIPT = """
import gc; gc.disable()
import torch

torch.set_num_threads(1)
model, x = torch.nn.Linear(8, 8), torch.randn(256, 256)
with torch.no_grad():
    while True:
        model(x[:, :8])
        for _ in range(10 if torch.backends.cudnn.deterministic else 11):
            x @ x
"""
PERIOD_S, SLICE_S = 23, 0.01


def drifting_load():
    """Takes between none and 80% of a core, in a slow wave."""
    while True:
        share, began = 0.4 + 0.4 * math.sin(2 * math.pi * time.monotonic() / PERIOD_S), time.monotonic()
        while time.monotonic() - began < share * SLICE_S:
            pass
        time.sleep((1 - share) * SLICE_S)


def finds_gain(run, change):
    rerunner = rerunner_for(run, InterpreterChoice(), Job(), real_writes=False, stdin=ReplayedInput(None))
    with Evaluator(rerunner, Job()) as evaluator:
        result = evaluator.verify([change], [], USUAL_PAIRS, MOST_PAIRS)
    low, high = result.speedup_interval
    print(f"{change.name}: {result.speedup:.3f} ({low:.3f} to {high:.3f}), {result.verdict}", flush=True)
    return result.accepted


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--none", type=int, default=40, help="comparisons of the script with itself")
    parser.add_argument("--planted", type=int, default=20, help="comparisons with a gain of 10%%")
    parser.add_argument("--jobs", type=int, default=1, help="comparisons at a time; each adds to the others' load")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.py").write_text(SCRIPT)
        session = Path(folder, "s.kwb")
        profile(Command(("script.py",), folder, sys.executable), session, ProfileOptions(), Job())
        run = CapturedRun.load(Session.open(session), None, False)
        for _ in range(usable_cores()):
            multiprocessing.Process(target=drifting_load, daemon=True).start()
        with ThreadPoolExecutor(options.jobs) as pool:
            found = sum(pool.map(lambda _: finds_gain(run, PLANTED), range(options.planted)))
            false = sum(pool.map(lambda _: finds_gain(run, NOTHING), range(options.none)))
    print(json.dumps({"false_gains": false, "of": options.none, "found": found, "of_planted": options.planted}))


if __name__ == "__main__":
    main()
