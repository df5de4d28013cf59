"""Measures a Python process from outside, start-up included."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Measured(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    output: str


def measure(*arguments):
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measured(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6, output)


def measure_call(setup, call, *arguments):
    """Times `call` alone, in a fresh process that has run `setup`. The memory is the whole process's."""
    script = (
        f"import os, sys, time\n{setup}\nwall, cpu = time.perf_counter(), time.process_time()\n{call}\n"
        "print(time.perf_counter() - wall, time.process_time() - cpu, flush=True)\nos._exit(0)"
    )
    measured = measure("-c", script, *arguments)
    wall_s, cpu_s = map(float, measured.output.split())
    return measured._replace(wall_s=wall_s, cpu_s=cpu_s)


def fastest(runs):
    return min(runs, key=lambda run: run.wall_s)


def print_table(rows):
    print(f"{'':44}{'wall s':>9}{'CPU s':>9}{'peak MB':>9}")
    for label, row in rows.items():
        print(f"{label:44}{row.wall_s:9.2f}{row.cpu_s:9.2f}{row.peak_mb:9.0f}")
