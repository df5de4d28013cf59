"""Small hand-made runs, and a way to call the real command."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import zstandard

from workbench.model.event_args import EventArgs
from workbench.model.kernel import Category, Kernel
from workbench.model.memory import Blocks, MemoryHistory, MemorySummary
from workbench.model.run import Device, Run, RunInfo
from workbench.model.source import Frame, Site
from workbench.model.timeline import Counter, EventKind, Step, Timeline, Track

ROOT = Path(__file__).resolve().parent.parent


def run_workbench(*arguments, env=None, **options):
    """Runs `workbench` in a process of its own. In `env`, None removes a variable."""
    merged = {name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None}
    command = [sys.executable, "-m", "workbench", *map(str, arguments)]
    return subprocess.run(command, env=merged, capture_output=True, text=True, check=False, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def make_timeline(events):
    """Each event is a dict: name, start and duration, and optionally kind, track, cause and kernel."""
    names = list(dict.fromkeys(event["name"] for event in events))

    def column(key, default, dtype):
        return np.array([event.get(key, default) for event in events], dtype)

    return Timeline(
        tracks=[Track("python (1)", "thread 1", False), Track("GPU 0", "stream 7", True)],
        names=names,
        categories=["event"],
        start_ns=column("start", 0, np.int64),
        duration_ns=column("duration", 0, np.int64),
        kind=column("kind", EventKind.OP, np.uint8),
        track=column("track", 0, np.int32),
        name=np.array([names.index(event["name"]) for event in events], np.int32),
        category=np.zeros(len(events), np.int32),
        cause=column("cause", -1, np.int32),
        kernel=column("kernel", -1, np.int32),
        args_row=column("args_row", -1, np.int32),
        args=EventArgs(),
    )


def make_blocks(rows):
    """Each row is (address, size, born, died, site)."""
    address, size, born, died, site = zip(*rows, strict=True) if rows else ([],) * 5
    return Blocks(
        np.array(address, np.uint64),
        np.array(size, np.int64),
        np.array(born, np.int64),
        np.array(died, np.int64),
        np.zeros(len(rows), np.uint64),
        np.array(site, np.int32),
    )


def site_at(line, file="/project/model.py"):
    torch_frame = Frame("/env/site-packages/torch/nn/functional.py", 7, "linear")
    return Site((torch_frame, Frame(file, line, "forward"), Frame("/project/train.py", 3, "<module>")))


def make_history():
    """Requested bytes go 1000 (before), 1000, 3000, 3500, 1500, 1000."""
    return MemoryHistory(
        device=0,
        ticks=5,
        time_ns=np.array([0, 100, 200, 300, 400], np.int64),
        allocations=make_blocks([(2**63, 1000, -1, 5, -1), (4096, 2000, 1, 3, 0), (6144, 500, 2, 4, 1)]),
        segments=make_blocks([(2**63, 1024, -1, 5, -1), (4096, 4096, 0, 5, 0)]),
        sites=[site_at(41), site_at(42)],
    )


def make_run(name="train.py", kernel_name="triton_poi_fused_add_0"):
    """Two calls of one kernel and one of another, with their launches and ops, and a memory history."""
    on_gpu = {"kind": EventKind.KERNEL, "track": 1}
    timeline = make_timeline(
        [
            {"name": "aten::add", "start": 0, "duration": 100, "args_row": 0},
            {"name": "cudaLaunchKernel", "start": 10, "duration": 20, "kind": EventKind.RUNTIME, "cause": 0},
            {"name": kernel_name, "start": 150, "duration": 2000, "cause": 1, "kernel": 0, **on_gpu},
            {"name": kernel_name, "start": 3000, "duration": 2000, "kernel": 0, **on_gpu},
            {"name": "gemm", "start": 5000, "duration": 1000, "kernel": 1, **on_gpu},
        ]
    )
    timeline.args = EventArgs([zstandard.compress(b'[{"Input Dims": [[4, 8]]}]')], [0])
    timeline.counters = [Counter("power", np.array([0, 5], np.int64), np.array([1.5, 2.5]))]
    kernels = [
        Kernel(kernel_name, kernel_name, Category.POINTWISE, 2, 4000, bytes=1_000_000, sites=[site_at(41)]),
        Kernel("gemm", "gemm", Category.MATMUL, 1, 1000),
    ]
    info = RunInfo(
        name,
        "trace",
        device=Device("Test GPU", "cuda"),
        steps=[Step("step 0", 0, 6000)],
        step_time_ns=6000.0,
        step_time_source="profiled",
        kernel_launches=3,
        kernel_time_ns=5000,
        device_busy_ns=5000,
        memory=[MemorySummary(0, 3500, 5120)],
    )
    return Run(info, kernels, timeline, [make_history()])


def replay(actions, sites=None):
    """A history from ("alloc", key, size, site) and ("free", key), with a tick every 100 ns and no segments."""
    rows = {}
    for tick, (action, key, *rest) in enumerate(actions):
        if action == "alloc":
            rows[key] = [tick << 32, rest[0], tick, len(actions), rest[1]]
        else:
            rows[key][3] = tick
    times = np.arange(len(actions)) * 100
    sites = sites or [site_at(line) for line in (41, 42, 43)]
    return MemoryHistory(0, len(actions), times, make_blocks(list(rows.values())), None, sites)


def training_loop(steps, leaked_bytes=0):
    """Line 41 holds activations until the step ends, and line 42 allocates a loss that is kept if it leaks."""
    actions = []
    for step in range(steps):
        actions += [("alloc", (step, layer), 4 << 20, 0) for layer in range(4)]
        actions.append(("alloc", (step, "loss"), leaked_bytes or 4, 1))
        actions += [("free", (step, layer)) for layer in range(4)]
        if not leaked_bytes:
            actions.append(("free", (step, "loss")))
    return replay(actions)
