"""Runs a script of assertions under a tuned.py. Starting torch is slow, so each script holds several cases."""

import textwrap

from tests.capturing import run_with_tuned, write_tuned
from workbench.model.changes import Change

HELPERS = """
import contextlib, copy, io, math, warnings
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

@contextlib.contextmanager
def stops(text, kind=RuntimeError):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"it did not stop with {text!r}")

def skip_inductor():
    "Returns the list of graphs that reach Inductor. They run as they are, which saves compiling C++."
    from torch._inductor import compile_fx

    graphs = []
    compile_fx.compile_fx = lambda graph, *_, **__: graphs.append(graph) or graph.forward
    return graphs
"""


def change(kind, **options):
    return Change(kind, kind, options)


def run_under(folder, changes, script, device_type="cpu"):
    write_tuned(folder, changes, device_type)
    return run_with_tuned(folder, HELPERS + textwrap.dedent(script))
