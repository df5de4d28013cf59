"""Runs Nsight Compute on chosen kernels, through a reproducer, so that the user's script need not run again."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from workbench.importers.ncu import read_counters
from workbench.model.errors import InputError, SetupError
from workbench.model.job import Job, Notice
from workbench.model.results import Counters
from workbench.reports.reproducer import costliest_case, render_reproducer
from workbench.services.folders import cache_folder
from workbench.services.replay import CapturedRun
from workbench.store.session import Session

_DEFAULT_KERNELS = 10
_MARKER = "spin_kernel"
_DEFAULT_METRICS = (
    "gpu__time_duration.sum",
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
    "l1tex__t_sector_hit_rate.pct",
    "lts__t_sector_hit_rate.pct",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
)
_USUAL_PLACES = ("/usr/local/cuda/bin", "/opt/nvidia/nsight-compute")


@dataclass(frozen=True)
class NcuOptions:
    kernel_pattern: str | None = None  # with neither this nor `kernels`, the ten costliest Triton kernels
    kernels: list[int] | None = None
    metrics: str | None = None  # separated by commas, or "full"
    trust: bool = False
    python: str | None = None
    report: Path | None = None  # by default, beside the session


def collect_counters(session_path: Path, run_id: int | None, options: NcuOptions, job: Job) -> list[Counters]:
    with Session.open(session_path) as session:
        run = CapturedRun.load(session, run_id, options.trust)
        ncu = _find_ncu()
        if run.device.type != "cuda" or "hip" in run.info.versions:
            raise InputError(f"Nsight Compute needs an NVIDIA GPU, and this run was recorded on {run.device.name}.")
        chosen = _choose(run, options)
        report = options.report or _unused_report_path(session_path)
        with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
            script = Path(folder, "kernels.py")
            script.write_text(
                render_reproducer(run.info, [run.kernels[index] for index in chosen], session.tensor), "utf-8"
            )
            job.progress(f"Running Nsight Compute on {len(chosen)} kernels")
            wanted = ["--set", "full"] if options.metrics == "full" else []
            extra = [] if options.metrics in (None, "full") else [options.metrics or ""]
            wanted += ["--metrics", ",".join([*_DEFAULT_METRICS, *extra])]
            # ncu would otherwise lock the clocks, which changes the card for everyone who uses it.
            fixed = ["--clock-control", "none", "--profile-from-start", "off", "--force-overwrite"]
            target = [run.python(options.python), str(script), "--once"]
            _run([ncu, *fixed, *wanted, "--export", str(report.absolute()).replace("%", "%%"), *target], job)
        table = _run([ncu, "--import", str(report), "--csv", "--page", "raw", "--print-units", "base"], job)
        results = _attribute(read_counters(table), run, chosen)
        for result in [] if session.read_only else results:
            session.add_result(run.id, Counters.KIND, result)
        job.emit(Notice(f"The full report is in {report}."))
        return results


def _find_ncu() -> str:
    folders = [os.environ.get("PATH", ""), *_USUAL_PLACES, *map(str, sorted(Path(_USUAL_PLACES[1]).glob("*"))[::-1])]
    if found := shutil.which("ncu", path=os.pathsep.join(folders)):
        return found
    raise SetupError("Nsight Compute's ncu was not found. It comes with the CUDA toolkit; put its folder on PATH.")


def _choose(run: CapturedRun, options: NcuOptions) -> list[int]:
    if options.kernels is None and options.kernel_pattern is None:
        chosen = [index for index, kernel in enumerate(run.kernels) if kernel.replay and kernel.code][:_DEFAULT_KERNELS]
    else:
        chosen = [
            index for index in options.kernels or run.matching(options.kernel_pattern) if run.kernels[index].replay
        ]
    if not chosen:
        raise InputError("None of the chosen kernels can be run on its own. Only compiled and Triton kernels can.")
    return chosen


def _unused_report_path(session_path: Path) -> Path:
    names = (f"{session_path.stem}{f'-{number}' if number else ''}.ncu-rep" for number in range(10_000))
    return next(path for name in names if not (path := session_path.with_name(name)).exists())


def _run(argv: list[str], job: Job) -> str:
    caches = {"TORCHINDUCTOR_CACHE_DIR": "inductor", "TRITON_CACHE_DIR": "triton"}
    environment = {**os.environ, **{name: str(cache_folder() / folder) for name, folder in caches.items()}}
    process = subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    output = None
    try:
        while output is None:
            job.raise_if_cancelled()
            with contextlib.suppress(subprocess.TimeoutExpired):
                output = process.communicate(timeout=0.1)[0]
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if "ERR_NVGPUCTRPERM" in output:
        raise SetupError(
            "This user may not read the GPU's performance counters. Run as root, or have the driver loaded with "
            "NVreg_RestrictProfilingToAdminUsers=0; a container needs --cap-add SYS_ADMIN."
        )
    if process.returncode or "==ERROR==" in output:
        cause = next((line for line in output.splitlines() if "==ERROR==" in line), f"status {process.returncode}")
        raise SetupError(f"Nsight Compute failed: {cause.removeprefix('==ERROR==').strip()}", output[-4000:])
    return output


def _attribute(rows: list[Counters], run: CapturedRun, chosen: list[int]) -> list[Counters]:
    """A marker follows each kernel's launches. Of a library call's several, the longest is the kernel meant."""
    groups: list[list[Counters]] = [[]]
    for row in rows:
        if _MARKER in row.name:
            groups.append([])
        else:
            groups[-1].append(row)
    if len(groups) != len(chosen) + 1:
        raise SetupError(f"Nsight Compute reported on {len(groups) - 1} of {len(chosen)} kernels.")
    results = []
    for index, group in zip(chosen, groups, strict=False):
        if group:
            main = max(group, key=lambda row: row.duration_ns or 0)
            main.name, main.kernel = run.kernels[index].name, index
            main.estimated_bytes = costliest_case(run.kernels[index]).bytes
            results.append(main)
    return results
