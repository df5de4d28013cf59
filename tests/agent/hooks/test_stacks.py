import subprocess
import sys
import threading

import pytest
import torch

from tests.capturing import write_script
from workbench.agent.hooks.stacks import StackSampler


@pytest.mark.parametrize("pauses", [1, 6])
def test_python_that_keeps_the_gil_counts_only_if_it_recurs(pauses):
    x = torch.ones(300, 300)
    sampler = StackSampler(threading.get_ident(), 0.002)
    for step in range(6):
        while sampler.samples < 5 * (step + 1):
            torch.mm(x, x)
        if step < pauses:
            sum(range(20_000_000))
    sampler.stop()
    found = sampler.describe_python()
    if pauses == 1:
        assert found["python_share"] < 0.25
    else:
        assert found["python_share"] > 0.4 and "sum(range" in found["python_lines"][0]["frame"]["text"]


def test_a_collection_in_the_sampling_thread_does_not_corrupt_the_stack(tmp_path):
    script = write_script(
        tmp_path,
        """
        import gc, os, sys, threading, time

        from workbench.agent.hooks.stacks import StackSampler

        def small(depth, *_):
            return large(depth - 1, *range(depth % 9)) if depth else time.sleep(0)

        def large(depth, a=1.5, b="b", c=(), d=2, e=3, f=4, g=5, h=6):
            return small(depth) if depth % 3 else smallest(depth)

        def smallest(depth):
            return small(depth)

        sys.unraisablehook = lambda _: os._exit(1)
        main = threading.get_ident()
        gc.freeze()
        gc.callbacks.append(lambda *_: threading.get_ident() == main or time.sleep(1e-5))  # lets the script run on
        gc.set_threshold(5)
        sampler, step = StackSampler(main, 1e-4), 0
        while sampler.samples < 2000:
            small(step % 40)
            step += 7
        sampler.stop()
        assert gc.isenabled()
        """,
    )
    assert subprocess.run([sys.executable, script], timeout=120, check=False).returncode == 0
