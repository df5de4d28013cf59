"""Small traces and snapshots with known answers."""

import json
import pickle
from pathlib import Path

import msgspec

from workbench.importers.files import read_runs
from workbench.model.job import Job

RECORDINGS = Path(__file__).parent.parent / "fixtures" / "recordings"
MIB = 1 << 20


def event(category, name, ts, dur, pid=10, tid=10, ph="X", **args):
    return {"ph": ph, "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def op(name, ts, dur, shapes=None, dtype="float", scalars=None, **args):
    if shapes is not None:
        args |= {"Input Dims": shapes, "Input type": [dtype if shape else "Scalar" for shape in shapes]}
    if scalars is not None:
        args["Concrete Inputs"] = scalars
    return event("cpu_op", name, ts, dur, **args)


def launch(correlation, ts, name="cudaLaunchKernel", dur=1, **fields):
    return event("cuda_runtime", name, ts, dur, correlation=correlation, **fields)


def kernel(name, correlation, ts, dur, tid=7, pid=0, **args):
    return event("kernel", name, ts, dur, pid=pid, tid=tid, correlation=correlation, **args)


def launched(name, correlation, ts, dur, **args):
    return [launch(correlation, ts), kernel(name, correlation, ts + 2, dur, **args)]


def simple_events(count=4):
    """Kernel n takes 10 + n µs."""
    return [
        each
        for n in range(count)
        for each in (op("aten::relu", 100 * n + 1, 9, [[8, 8]]), *launched(f"kernel_{n}", n + 1, 100 * n + 2, 10 + n))
    ]


def trace_text(events, indent=None, **header):
    return json.dumps({"schemaVersion": 1, **header, "traceEvents": events, "traceName": "t"}, indent=indent).encode()


def read_bytes(folder, data, **options):
    path = folder / "input"
    path.write_bytes(data)
    (run,) = read_runs(path, Job(), **options)
    return run


def read_events(folder, events, **header):
    return read_bytes(folder, trace_text(events, **header))


def rows(run):
    """Every event as plain values, in the file's order."""
    timeline = run.timeline
    return [
        (
            timeline.name_of(index),
            timeline.categories[timeline.category[index]],
            timeline.tracks[timeline.track[index]],
            timeline.origin_ns + int(timeline.start_ns[index]),
            *(int(getattr(timeline, column)[index]) for column in ("duration_ns", "kind", "cause", "kernel")),
            timeline.args_of(index),
        )
        for index in range(len(timeline))
    ]


def everything(run):
    """All that a run holds, but for the name of its file."""
    memory = [
        (
            history.device,
            None if history.time_ns is None else history.time_ns.tolist(),
            block_rows(history.allocations),
            history.segments and block_rows(history.segments),
            [history.sites[site] if site >= 0 else None for site in history.allocations.site],
        )
        for history in run.memory
    ]
    info = msgspec.structs.replace(run.info, name="", file="")
    return info, run.kernels, rows(run) if run.timeline is not None else None, memory


def block_rows(blocks):
    """Address, size, born and died."""
    return sorted(
        zip(*(column.tolist() for column in (blocks.address, blocks.size, blocks.born, blocks.died)), strict=True)
    )


def frames(line):
    return [{"filename": "model.py", "line": line, "name": "forward"}, {"filename": "train.py", "line": 3, "name": "f"}]


def entry(action, address, size, line=1, **fields):
    return {"action": action, "addr": address, "size": size, "stream": 0, "frames": frames(line), **fields}


def freed(address, size, **fields):
    return [entry("free_requested", address, size, **fields), entry("free_completed", address, size, **fields)]


def segment(address, total, *blocks, device=0):
    """Each block is an address and a requested size."""
    held = [
        {"address": at, "size": -(-size // 512) * 512, "requested_size": size, "state": "active_allocated"}
        | {"frames": frames(99)}
        for at, size in blocks
    ]
    return {"device": device, "address": address, "total_size": total, "stream": 0, "blocks": held}


def snapshot_bytes(segments, *traces, protocol=4, **more):
    return pickle.dumps({"segments": segments, "device_traces": list(traces), **more}, protocol)
