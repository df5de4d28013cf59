"""Reruns the script with and without the tuned configs, and reports what really changed."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from workbench.analysis.agreement import judge_agreement
from workbench.analysis.statistics import speedup_between_runs, typical_step_ns
from workbench.model.errors import InputError, ScriptError
from workbench.model.job import Job, Notice, Output, Progress
from workbench.model.kernel import Backend
from workbench.model.results import Verification
from workbench.model.run import Command
from workbench.reports.tuned_script import Winner, find_winners, render_tuned
from workbench.services.launch import command_line, launch
from workbench.services.replay import CapturedRun
from workbench.store.session import Session
from workbench.tuning.transport import describe_exit

_ROUNDING = {True: 3e-2, False: 1e-3}  # by whether any tuned kernel works in 16 bits or fewer
_WIDE_TYPES = ("float32", "float64")


@dataclass(frozen=True)
class VerifyOptions:
    pairs: int = 3
    trust: bool = False
    python: str | None = None


class _Rerun(msgspec.Struct):
    samples_ns: list[float]
    results: dict[str, list[list[float]]]
    kernels: list[dict[str, Any]]
    applied: list[str]
    device: str
    torch: str


def verify(session_path: Path, run_id: int | None, options: VerifyOptions, job: Job) -> Verification:
    if options.pairs < 2:
        raise InputError("At least 2 pairs of reruns are needed to tell a gain from noise.")
    with Session.open(session_path) as session:
        run = CapturedRun.load(session, run_id, options.trust)
        outcomes = session.outcomes(run.id)
        tuned = render_tuned(run.info, run.kernels, outcomes)
        if run.info.command is None or not run.info.steps:
            raise InputError("The run has no steps, so there is no step time to compare. Give the script a loop.")
        command = msgspec.structs.replace(run.info.command, python=run.python(options.python))
        job.emit(
            Notice(
                f"Running `{command_line(command)}` {2 * options.pairs} times, each until its steps are timed. "
                "Whatever it does on the way, such as writing checkpoints or logging to a tracker, will happen again."
            )
        )
        reruns: dict[bool, list[_Rerun]] = {False: [], True: []}
        for number in range(2 * options.pairs):
            is_tuned = number % 4 in (1, 2)  # ABBA, so that a steady drift favours neither
            label = f"Rerun {number + 1} of {2 * options.pairs}, {'tuned' if is_tuned else 'untuned'}"
            quiet = _Quiet(job, label, number / (2 * options.pairs))
            reruns[is_tuned].append(_rerun(run, command, tuned if is_tuned else None, quiet))
        result = _conclude(find_winners(run.kernels, outcomes), reruns[False], reruns[True])
        if not session.read_only:
            session.add_result(run.id, Verification.KIND, result)
        return result


class _Quiet(Job):
    """One line of progress for a whole rerun, and none of the script's output."""

    def __init__(self, job: Job, label: str, fraction: float) -> None:
        super().__init__()
        self._job = job
        job.progress(label, fraction)

    def emit(self, event: object) -> None:
        if not isinstance(event, Progress | Output):
            self._job.emit(event)

    @property
    def cancelled(self) -> bool:
        return self._job.cancelled


def _rerun(run: CapturedRun, command: Command, tuned: str | None, job: Job) -> _Rerun:
    settings = {
        "mode": "rerun",
        "tuned": tuned,
        "step_marker": run.info.step_marker,
        "step_name": run.info.settings.get("step_name"),
        "environment": {"TRITON_INTERPRET": "1"} if run.info.settings.get("interpreted") == "True" else {},
    }
    with launch(command, settings, job) as launched:
        how = "With the tuned configs" if tuned else "Without the tuned configs"
        if launched.status:
            raise ScriptError(f"{how}, the script {describe_exit(launched.status)}.", launched.error_output)
        for warning in {warning for each in launched.warnings.values() for warning in each}:
            job.emit(Notice(f"Warning: {warning}"))
        paths = [path for folder in launched.processes if (path := folder / "rerun.json").exists()]
        rerun = msgspec.convert(json.loads(paths[0].read_bytes()), _Rerun) if paths else None
    if rerun is None or not rerun.samples_ns:
        raise ScriptError(f"{how}, the script ended before any {run.info.step_marker} were timed. Let it run longer.")
    run.require_same_setup(rerun.device, rerun.torch)
    return rerun


def _conclude(winners: list[Winner], untuned: list[_Rerun], tuned: list[_Rerun]) -> Verification:
    before, after = ([typical_step_ns(rerun.samples_ns) for rerun in group] for group in (untuned, tuned))
    speedup = speedup_between_runs(before, after)
    ran = [all(_really_ran(winner, rerun) for rerun in tuned) for winner in winners]
    is_narrow = any(
        "float" in storage.dtype and storage.dtype not in _WIDE_TYPES
        for winner in winners
        for case in (winner.kernel.replay.cases if winner.kernel.replay else [])
        for storage in case.storages
    )
    agreement = judge_agreement([run.results for run in untuned], [run.results for run in tuned], _ROUNDING[is_narrow])
    before_ns = sum(before) / len(before)
    return Verification(
        # With no config in effect, both sides ran the same code, and any difference is chance.
        "no_gain" if not any(ran) else "faster" if speedup.low > 1 else "slower" if speedup.high < 1 else "no_gain",
        before_ns,
        before_ns / speedup.value,
        speedup.value,
        (speedup.low, speedup.high),
        len(before),
        [winner.kernel.name for winner, did in zip(winners, ran, strict=True) if did],
        [winner.kernel.name for winner, did in zip(winners, ran, strict=True) if not did],
        agreement.grade,
        agreement.detail,
    )


def _really_ran(winner: Winner, rerun: _Rerun) -> bool:
    """For Triton, the capture reads the config off the launch itself, whatever tuned.py believes."""
    if winner.key not in rerun.applied:
        return False
    if winner.backend not in (Backend.INDUCTOR_TRITON, Backend.TRITON):
        return True
    configs = [kernel["config"] or {} for kernel in rerun.kernels if kernel["name"] == winner.kernel.name]
    return any(winner.config.items() <= config.items() for config in configs)
