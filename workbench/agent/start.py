"""Waits for the script to import torch, and costs nothing until it does."""

from __future__ import annotations

import sys
import traceback
from pathlib import Path
from types import ModuleType

from ..transport.messages import decode, expect
from ..transport.messages.job import WatchTask
from ..transport.messages.script import ExperimentTask, ProfileTask, Raised
from ..transport.messages.startup import Startup
from .experiment.seeds import Seeds
from .hooks.inputs import watch_inputs
from .hooks.patching import TUNED_MODULE, Hooks
from .spool import Spool
from .watch.output import drop_unwritable_output


def start(launch_file: str) -> None:
    if any("compile_worker" in word for word in sys.orig_argv[:2]):
        return  # one of Inductor's own helpers
    startup = expect(decode(Path(launch_file).read_bytes()), Startup)
    launch, cache = startup.launch, startup.compile_cache
    spool, hooks = Spool(Path(launch_file).parent, never_waits=isinstance(launch.task, WatchTask)), Hooks()
    tuned = None if launch.tuned is None else ModuleType(TUNED_MODULE)
    drop_unwritable_output(startup.logs)

    seeds = None
    if isinstance(launch.task, ExperimentTask):  # now, since a script may draw numbers before it imports torch
        seeds = Seeds(launch.task.seeds)
        seeds.attach(hooks, spool)
    else:
        watch_inputs(hooks, spool)

    def attach(_: ModuleType) -> None:
        if isinstance(launch.task, WatchTask):
            from .watch.watcher import Watcher

            Watcher(launch.task, launch.step_name, Path(cache), spool).attach(hooks)
        elif seeds is None:
            from .record.recorder import Recorder

            Recorder(expect(launch.task, ProfileTask), launch.step_name, Path(cache), spool).attach(hooks)
        else:
            from .experiment.experiment import Experiment

            task = expect(launch.task, ExperimentTask)
            Experiment(task, launch.step_name, Path(cache), spool, seeds, tuned).attach(hooks)
        if tuned is not None:  # after the hooks, so that they see what it makes of each launch
            _run_tuned(tuned, launch.tuned or "", spool)

    hooks.when_imported("torch", attach, spool.feature("Capture"))


def _run_tuned(module: ModuleType, source: str, spool: Spool) -> None:
    spool.write("tuned.py", source.encode())  # Triton reads a kernel's source from its file
    module.__file__ = str(spool.path("tuned.py"))
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    except Exception as error:  # going on would time the untuned script under the tuned one's name
        traceback.print_exc()
        spool.send(Raised(f"{type(error).__name__}: {error}"[:500], is_out_of_memory=False))
        raise SystemExit(1) from None
