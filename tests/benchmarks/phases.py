"""Times the phases of a training step with CUDA events, in a process with no workbench, to set beside `show`.

    python tests/benchmarks/phases.py workloads.py:gpt2_train

The script is as for step_time.py, and must call `backward` and its optimizer once in each step.
"""

import json
import runpy
import sys
from itertools import pairwise
from statistics import median

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

WARM_UP_STEPS, TIMED_STEPS = 10, 50
PHASES = ("forward", "backward", "optimizer")


def main():
    events, backward = [], torch.Tensor.backward

    def mark():
        events.append(torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True)))

    def timed_backward(*args, **kwargs):
        mark()
        backward(*args, **kwargs)
        mark()

    def end_step(*_):
        mark()
        if len(events) == 3 * (WARM_UP_STEPS + TIMED_STEPS):
            torch.cuda.synchronize()
            times = [start.elapsed_time(end) for start, end in pairwise(events[3 * WARM_UP_STEPS - 1 :])]
            print(json.dumps({f"{name}_ms": median(times[place::3]) for place, name in enumerate(PHASES)}))
            sys.exit()

    torch.Tensor.backward = timed_backward
    register_optimizer_step_post_hook(end_step)
    script, name, *arguments = sys.argv[1].split(":")
    step = runpy.run_path(script)[name](*arguments)
    while step:
        step()


if __name__ == "__main__":
    main()
