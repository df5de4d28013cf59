"""Takes one process through its phases: warm up, record, time, stop.

The profiler runs from the start, since nobody knows yet whether the script has a loop. The steps that are kept are
the first N in a row that neither compiled nor saved anything. Timing comes next, with every hook idle, so that a
short script still yields a recording. If the timed steps are unlike the recorded ones, some of each kind are recorded
in their place.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any

import torch

from ...transport.messages.script import ProfileTask
from ..device import has_gpu_driver
from ..hooks.ending import Ending, is_distributed
from ..hooks.loaders import Loaders
from ..hooks.patching import Hooks
from ..hooks.step_contents import Contents, ModelCall, StepContents
from ..hooks.steps import Marker, StepFinder, is_capturing_graph
from ..spool import Spool
from . import profiler
from .instruments import Instruments
from .mix import Choice, Mix, TimedStep
from .timing import StepTimer
from .window import Boundary, ChosenSteps, FirstSteps

_PROGRESS_INTERVAL_S = 1.0  # writing it would show in a short step
_WAIT_FOR_BETTER_LOOP_S = 30.0
_MOST_EARLY_KINDS = 64
_PROFILED_WARM_UP = 10  # steps at each end of a longer one. Those between run with the profiler off


class Phase(Enum):
    RECORDING = auto()
    TIMING = auto()
    CHOOSING = auto()
    DONE = auto()


class Recorder:
    def __init__(self, task: ProfileTask, step_name: str | None, cache: Path | None, spool: Spool) -> None:
        """With no `cache` it is a guest in the user's own process, which it has joined late. Its owner calls `end`."""
        self._task = task
        self._is_guest = cache is None
        self._spool = spool
        self._steps = StepFinder(self, step_name, spool, is_guest=self._is_guest)
        self._contents = self._steps.contents = StepContents()
        self._steps.call_observer = self._on_call
        self._ending = Ending(spool, self.end)
        self._loaders = Loaders(spool)
        self._instruments = Instruments(self._steps, cache, spool, self._disturb, costly_tables=task.costly_tables)
        self._script_profilers = 0
        self._reset()

    def _reset(self) -> None:
        self._thread = threading.current_thread() if self._is_guest else threading.main_thread()
        self._opening: profiler.Trace | None = None  # the trace that began with the script
        self._is_setting_up = True
        self._is_disturbed = False
        self._has_saved = False
        self._done_at = self._told_at = 0.0
        self._begin_loop(None)

    def _begin_loop(self, marker: Marker | None) -> None:
        self._marker, self._phase = marker, Phase.RECORDING
        self._is_passing = False
        self._first = FirstSteps(self._instruments, self._spool)
        self._chosen: ChosenSteps | None = None
        self._timer: StepTimer | None = None
        self._timed: list[TimedStep] = []
        self._recorded: list[Contents] = []
        self._early: dict[Contents, None] = {}  # the steps before the timed ones

    def attach(self, hooks: Hooks) -> None:
        spool = self._spool
        if not self._is_guest:
            self._ending.attach(hooks)
        for part in (self._steps, self._loaders, self._instruments):
            part.attach(hooks)
        with spool.feature("Making way for the script's own profiler"):
            hooks.wrap(torch.autograd.profiler.profile, "_prepare_trace", self._on_profiler_start)
            hooks.wrap(torch.autograd.profiler.profile, "__exit__", self._on_profiler_stop)
        with spool.feature("Recording from the first use of the GPU"):
            hooks.wrap(torch.cuda, "_lazy_init", self._on_cuda_init)
        with spool.feature("Leaving data loaders alone"):
            hooks.wrap(torch.utils.data._utils.worker, "_worker_loop", self._in_data_loader)
        hooks.after_fork(self._on_fork)
        # Starting the profiler initialises the driver, after which the script could no longer choose its GPUs.
        if not torch.cuda._is_compiled() or not has_gpu_driver() or torch.cuda.is_initialized():
            self.on_work()

    @property
    def instruments(self) -> Instruments:
        return self._instruments

    def on_work(self) -> None:
        if (
            threading.current_thread() is not self._thread
            or torch.utils.data.get_worker_info()
            or self._script_profilers
        ):
            return
        if self._instruments.trace is None:
            self._opening = self._instruments.start_trace()
        elif self._is_setting_up and self._marker is None and self._instruments.trace.is_running:
            self._is_setting_up = False
            self._instruments.set_hooks(True)  # loading a pretrained model can use up the budget for tracing lines

    def on_step(self, marker: Marker) -> None:
        is_new_loop = marker is not self._marker
        if is_new_loop:
            self._begin_loop(marker)
            self._ending.announce_steps()
        is_warming = is_new_loop or marker.steps_done <= self._task.warmup
        self._end_step(marker, marker.next_call, ends_loop_step=True, is_warming=is_warming)
        if self._phase is Phase.DONE:
            self._stop_if_nothing_is_left()

    def on_compiled_region(self, is_inside: bool) -> None:
        self._instruments.on_compiled_region(is_inside)

    def _on_call(self, call: ModelCall) -> None:
        marker = self._marker
        if (
            marker is not None
            and marker.loop.kind == "optimizer"
            and self._contents.evaluation_ends_before(call)
            and not is_capturing_graph()  # ending a step may wait for the device, which would break the capture
        ):
            self._end_step(marker, call, ends_loop_step=False, is_warming=marker.steps_done <= self._task.warmup)
        self._contents.add(call)

    def _end_step(self, marker: Marker, next_call: ModelCall | None, *, ends_loop_step: bool, is_warming: bool) -> None:
        was_disturbed, self._is_disturbed = self._is_disturbed, False
        boundary = Boundary(self._contents.end_step(), next_call, was_disturbed, ends_loop_step)
        with self._spool.feature("Recording steps"):
            if self._timer is not None:
                self._timer.tick(boundary.ended, step_was_disturbed=was_disturbed, ends_loop_step=ends_loop_step)
                if self._timer.has_enough:
                    self._finish_timing()
                    self._choose_if_unlike()
            elif self._phase is not Phase.DONE and not self._script_profilers and self._can_follow_thread():
                if marker.loop.kind != "optimizer" and self._instruments.running_trace:
                    self._instruments.census.take()
                if self._chosen is None:
                    self._record_first(marker, boundary, is_warming)
                else:
                    self._record_chosen(self._chosen, boundary)

    def _can_follow_thread(self) -> bool:
        if not (can_follow := self._instruments.follow_this_thread()):
            self._spool.warn("The steps run in a thread that the profiler could not follow, so their ops are missing.")
        return can_follow

    def _record_first(self, marker: Marker, boundary: Boundary, is_warming: bool) -> None:
        if boundary.ended and len(self._early) < _MOST_EARLY_KINDS:
            self._early[boundary.ended] = None
        self._is_passing = _PROFILED_WARM_UP < marker.steps_done < self._task.warmup - _PROFILED_WARM_UP
        if self._is_passing:
            self._pass_step(marker, boundary)
            return
        trace, wanted = self._first.note(boundary, is_warming=is_warming), self._task.steps
        is_steady_on_gpu = self._instruments.records_allocations and not boundary.was_disturbed
        if self._first.loop_steps >= wanted:
            self._phase = Phase.DONE  # if saving fails, as on a full disk, it would otherwise be tried for ever
            self._save_first(trace, is_complete=True)
            self._begin_timing()
        elif trace is self._opening and is_steady_on_gpu and marker.steps_done > 1:
            # Autotuning can fill the profiler's GPU buffer, so the steps get a trace of their own. It starts a step
            # later: a range that is open now must end while no trace is running.
            self._instruments.stop_trace()
        elif time.monotonic() - self._told_at > _PROGRESS_INTERVAL_S:
            self._told_at, done = time.monotonic(), self._first.loop_steps
            self._spool.progress(f"Recording steps: {done} of {wanted}", done / wanted)

    def _pass_step(self, marker: Marker, boundary: Boundary) -> None:
        if self._instruments.running_trace:
            self._instruments.stop_trace()
            if torch.cuda.is_initialized():
                self._instruments.set_allocation_history(False)
                profiler.detach_from_gpu()
        elif not boundary.was_disturbed:
            self._instruments.follow_kernels(False)
        if time.monotonic() - self._told_at > _PROGRESS_INTERVAL_S:
            self._told_at, done, wanted = time.monotonic(), marker.steps_done, self._task.warmup
            self._spool.progress(f"Warming up: {done:,} of {wanted:,} steps", done / wanted)

    def _begin_timing(self) -> None:
        self._spool.progress("Timing steps with the profiler off")
        self._phase = Phase.TIMING
        if torch.cuda.is_initialized():
            if self._first.memory_grows:
                self._spool.notice("Memory grows with every step, so its history is kept while steps are timed.")
            else:
                self._instruments.set_allocation_history(False)
            profiler.detach_from_gpu()
        self._timer = StepTimer(self._loaders, self._spool, self._mix_of)

    def _finish_timing(self) -> None:
        timer, self._timer = self._timer, None
        self._finish()
        if timer is not None:
            with self._spool.feature("Timing steps"):
                self._spool.write_json("timing.json", timer.finish())
                self._timed = timer.timed_steps()
            self._write_mix()

    def _choose_if_unlike(self) -> None:
        """Not among ranks, whose recordings must be of the same steps."""
        if not is_distributed() and not (mix := self._mix_of(self._timed)).is_shown_by(self._recorded):
            self._spool.progress("Recording some steps of each kind")
            self._phase, self._chosen = Phase.CHOOSING, ChosenSteps(self._instruments, Choice(mix, self._task.steps))

    def _record_chosen(self, chosen: ChosenSteps, boundary: Boundary) -> None:
        if chosen.note(boundary):
            self._finish()
            self._save_chosen(chosen)
            if torch.cuda.is_initialized():
                self._instruments.set_allocation_history(False)
                profiler.detach_from_gpu()

    def _finish(self) -> None:
        self._phase, self._done_at = Phase.DONE, time.monotonic()
        self._spool.progress("Waiting for the script")

    def _mix_of(self, timed: Sequence[TimedStep]) -> Mix:
        has_optimizer = self._marker is not None and self._marker.loop.kind == "optimizer"
        return Mix(timed, [*self._recorded, *self._early], has_optimizer=has_optimizer)

    def _write_mix(self) -> None:
        with self._spool.feature("Telling kinds of step apart"):
            self._spool.write_json("mix.json", self._mix_of(self._timed).describe(self._recorded))

    def _stop_if_nothing_is_left(self) -> None:
        if self._task.keep_running:
            return
        if self._steps.expects_better and time.monotonic() - self._done_at < _WAIT_FOR_BETTER_LOOP_S:
            return
        with self._spool.feature("Stopping the script"):
            if not self._spool.path("stopped").exists():
                self._spool.write("stopped", b"yes")
                self._spool.notice("Stopped the script, since its steps are recorded. --keep-running lets it finish.")
        self._ending.stop_script()

    def _disturb(self) -> None:
        if self._is_passing and not self._is_disturbed:  # it may be capturing a CUDA graph
            self._instruments.follow_kernels(True)
        self._is_disturbed = True

    def _on_cuda_init(self, original: Any) -> None:
        original()
        if not self._has_saved and not self._instruments.records_allocations and torch.cuda.is_initialized():
            self._instruments.set_allocation_history(True)
            self.on_work()

    def _on_profiler_start(self, original: Any, profile: Any) -> None:
        if not hasattr(profile, "is_workbench"):  # only one profiler can run at a time
            self._script_profilers += 1
            self._instruments.follow_this_thread()
            self._instruments.stop_trace()
            if self._phase in (Phase.TIMING, Phase.CHOOSING):
                self._finish_timing()
            elif self._phase is Phase.RECORDING:
                self._spool.notice("The script runs a profiler of its own; recording waits until that stops.")
        original(profile)

    def _on_profiler_stop(self, original: Any, profile: Any, *error: Any) -> Any:
        if not hasattr(profile, "is_workbench"):
            self._script_profilers = max(0, self._script_profilers - 1)
        return original(profile, *error)

    def _on_fork(self) -> None:
        """A child starts over, and is traced again only once it has a loop of its own."""
        self._steps.forget()
        self._instruments.leave_trace()
        self._reset()

    def _in_data_loader(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._instruments.leave_trace()
        self._reset()
        return original(*args, **kwargs)

    def end(self, error: BaseException | None) -> None:
        self._instruments.stop_trace()
        with_steps = next((each for each in (self._instruments.trace, self._opening) if each and each.steps), None)
        if self._phase is Phase.TIMING:
            self._finish_timing()
        elif self._phase is Phase.CHOOSING and self._chosen is not None and error is None:
            self._save_chosen(self._chosen)
        elif self._phase is Phase.RECORDING and with_steps is not None and not with_steps.is_saved:
            self._save_first(with_steps, is_complete=error is None)
        elif not self._has_saved and self._opening is not None and self._opening.has_work():
            self._save_first(self._opening, is_complete=False)
        if isinstance(error, torch.OutOfMemoryError) and torch.cuda.is_initialized():
            self._spool.write("snapshot.pickle", profiler.allocation_snapshot(since_us=0))

    def _save_first(self, trace: profiler.Trace, *, is_complete: bool) -> None:
        """`is_complete` says that whatever follows the last whole step can be cut off."""
        self._instruments.stop_trace()
        self._spool.path("timing.json").unlink(missing_ok=True)
        self._save(trace, self._first.contents_of(trace), {"is_complete": is_complete})

    def _save_chosen(self, chosen: ChosenSteps) -> None:
        """The first recording stays unless this one is better."""
        self._instruments.stop_trace()
        if (trace := chosen.usable_trace()) is not None:
            self._save(trace, list(chosen.steps.values()), {"is_complete": True, "kept_steps": list(chosen.steps)})

    def _save(self, trace: profiler.Trace, recorded: list[Contents], facts: dict[str, Any]) -> None:
        began_with_script = trace is self._opening
        self._has_saved, self._opening, self._recorded = True, None, recorded
        facts["loop"] = self._marker and vars(self._marker.loop)
        self._instruments.save(trace, facts, began_with_script=began_with_script)
        self._write_mix()
