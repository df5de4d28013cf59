"""Our tuner beside Inductor's coordinate descent, from cold caches, on one GPU: `tuners.py WORKLOADS.py NAME...`.

WORKLOADS.py has a function of each NAME that returns a step, and runs it in a loop when called as
`python WORKLOADS.py NAME`. Every figure comes from a process of its own. The time that coordinate descent adds is
its time to the first step less the default's. Ours is the whole of `workbench tune`, start-up included.

`--sides autotune,optimize` sets `workbench optimize` beside mode="max-autotune-no-cudagraphs" instead. With no default
side, that mode's time is the whole of its first step.
"""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROFILED_STEPS = 5


def measure_here(workloads, name, tuned_folder):
    if tuned_folder:
        sys.path.insert(0, tuned_folder)
        __import__("tuned")
    import torch

    def timed(count):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    step = runpy.run_path(workloads)[name]()
    first_step_s = timed(1)
    timed(30)
    step_ms = statistics.median(timed(30) for _ in range(5)) * 1e3
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        timed(PROFILED_STEPS)
    kernels = {event.key: event.device_time_total / PROFILED_STEPS for event in profile.key_averages()}
    triton_us = {key: value for key, value in kernels.items() if key.startswith("triton_")}
    figures = {"first_step_s": first_step_s, "step_ms": step_ms, "triton_ms": sum(triton_us.values()) / 1e3}
    print(json.dumps({**figures, "device": torch.cuda.get_device_name(), "triton_us": triton_us}))


def run(argv, **environment):
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, argv)], env=os.environ | environment, capture_output=True, text=True
    )
    seconds = time.perf_counter() - start
    print(f"{seconds:.1f} s: {' '.join(map(str, argv))}", file=sys.stderr, flush=True)  # all that a cut-off run leaves
    if done.returncode:
        sys.exit(f"{argv} failed:\n{done.stderr[-3000:]}")
    return done.stdout, seconds


def compare(workloads, name, folder, sides):
    def measure(cache, *extra, **environment):
        caches = {"TORCHINDUCTOR_CACHE_DIR": str(folder / cache), "TRITON_CACHE_DIR": str(folder / cache / "triton")}
        return json.loads(
            run([__file__, workloads, name, "--here", *extra], **caches, **environment)[0].splitlines()[-1]
        )

    def workbench(cache, *arguments):
        return run(["-m", "workbench", *arguments], XDG_CACHE_HOME=str(cache))

    if "default" in sides:
        yield "default", measure("cache-default")
    for side, command, records in (("workbench", "tune", "trials"), ("optimize", "optimize", "candidates")):
        if side in sides:
            session = folder / f"{side}.kwb"
            cache = folder / f"cache-{side}"
            _, profile_s = workbench(cache, "profile", "-o", session, workloads, name)
            summary, tune_s = workbench(cache, command, session, "--json")
            workbench(cache, "export", session, "-o", folder / "tuned.py")
            costs = {"profile_s": profile_s, "tuning_s": tune_s, records: json.loads(summary)[records]}
            yield side, measure("cache-default", "--tuned", folder) | costs
    if "descent" in sides:
        yield "descent", measure("cache-descent", TORCHINDUCTOR_COORDINATE_DESCENT_TUNING="1")
    if "autotune" in sides:  # the two options that the mode sets
        mode = {"TORCHINDUCTOR_MAX_AUTOTUNE": "1", "TORCHINDUCTOR_COORDINATE_DESCENT_TUNING": "1"}
        yield "autotune", measure("cache-autotune", **mode)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads")
    parser.add_argument("names", nargs="+")
    parser.add_argument("--keep", type=Path, help="a new folder, to keep the sessions and each kernel's times in")
    parser.add_argument("--sides", default="default,workbench,descent")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--tuned", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        measure_here(options.workloads, options.names[0], options.tuned)
        return
    results = {}
    print(f"{'workload':<18}{'tuner':<11}{'tuning s':>9}{'step ms':>9}{'Triton ms':>11}{'Triton gain':>13}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            folder = (options.keep or Path(scratch)).absolute() / name
            folder.mkdir(parents=True, exist_ok=True)
            sides = results[name] = {}
            for side, figures in compare(options.workloads, name, folder, options.sides.split(",")):
                (folder / f"{side}.json").write_text(json.dumps(figures))
                del figures["triton_us"]
                sides[side] = figures
                default = sides.get("default", figures)
                figures.setdefault(
                    "tuning_s", figures["first_step_s"] - sides.get("default", {}).get("first_step_s", 0)
                )
                times = f"{figures['tuning_s']:>9.1f}{figures['step_ms']:>9.3f}{figures['triton_ms']:>11.3f}"
                print(f"{name:<18}{side:<11}{times}{default['triton_ms'] / figures['triton_ms']:>13.3f}", flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
