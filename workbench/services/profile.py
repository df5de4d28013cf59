"""Profiles an unmodified script, and adds what was recorded to a session."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from workbench.importers.capture.description import Description
from workbench.importers.capture.reader import read_capture, read_description
from workbench.model.changes import Change, settings_of
from workbench.model.errors import InputError, ScriptError
from workbench.model.job import Job, Notice
from workbench.model.run import Command
from workbench.model.text import valid_text
from workbench.services.roof import find_roof
from workbench.services.trust import sign
from workbench.store.session import Session
from workbench.transport.launch import RunningScript, describe_diverted, launch, request_for
from workbench.transport.messages.script import Launch, ProfileTask
from workbench.transport.process import describe_exit
from workbench.transport.stdin import file_behind

_TRY_MEMORY_GOAL = ": try `workbench optimize --goal memory`."
_NO_ROOM_TO_RECORD = ", and nothing could be recorded. Try it with a smaller batch or a higher limit."


@dataclass(frozen=True)
class ProfileOptions:
    steps: int = 5
    keep_running: bool = False
    step_name: str | None = None
    warmup: int = 2
    costly_tables: bool = False
    cold_cache: bool = False
    stdin: int | None = None  # a file descriptor for the script to read
    tuned: str | None = None  # the text of a tuned.py to import first
    changes: list[Change] = field(default_factory=list)  # what that applies
    optimized_from: int | None = None
    real_writes: bool = False
    keeps_outputs: bool = True  # if the script never has to be stopped, and ends well
    call_name: str | None = None  # the command only stands in for this Python call, and cannot be run again


class ProfiledScriptError(ScriptError):
    """The script failed. `run_ids` are the runs that were kept all the same."""

    def __init__(self, message: str, details: str, run_ids: list[int], is_out_of_memory: bool) -> None:
        super().__init__(message, details)
        self.run_ids = run_ids
        self.is_out_of_memory = is_out_of_memory


def prepare(command: Command, options: ProfileOptions) -> tuple[Command, Launch]:
    if options.steps < 1 or options.warmup < 1:
        raise InputError("The steps to record and to warm up must each be at least 1.")
    request = replace(
        request_for(command, ProfileTask(options.steps, options.warmup, options.keep_running, options.costly_tables)),
        step_name=options.step_name,
        tuned=options.tuned,
        cold_cache=options.cold_cache,
        real_writes=options.real_writes or options.keep_running,
        keeps_outputs=options.keeps_outputs,
    )
    if not command.host and (stdin_file := file_behind(options.stdin)):
        command = msgspec.structs.replace(command, stdin_file=stdin_file)
    return command, request


def profile(command: Command, session_path: Path, options: ProfileOptions, job: Job) -> list[int]:
    command, request = prepare(command, options)
    session = Session.open_or_create(session_path)
    with launch(command, request, job, options.stdin) as script:
        script.wait_for_end()
        if script.diverted_files:
            job.emit(Notice(describe_diverted(script.diverted_files, script.command.cwd)))
        recordings = _recordings(script)
        run_ids = [_store(session, script, options, *recording, job) for recording in recordings]
        if script.status:
            kept = f" What was recorded until then is in {session_path}." if run_ids else ""
            message = f"The script {describe_exit(script.status)}.{kept}"
            if not script.has_torch and not command.is_launcher:
                message += f" {command.python} has no torch: name another interpreter with --python."
            if is_out_of_memory := bool(script.raised and script.raised.is_out_of_memory):
                message += " It ran out of memory" + (_TRY_MEMORY_GOAL if run_ids else _NO_ROOM_TO_RECORD)
            raise ProfiledScriptError(message, script.error_output, run_ids, is_out_of_memory)
        if not run_ids:
            raise ScriptError(_why_nothing(script, command))
    return run_ids


def _recordings(script: RunningScript) -> list[tuple[Path, Description]]:
    """Processes with steps or an error. Failing those, any that did some work: a launcher does none."""
    found = [(folder, description) for folder in script.process_folders if (description := read_description(folder))]
    telling = [pair for pair in found if pair[1].steps or (pair[0] / "error.txt").exists()]
    return sorted(telling or found, key=lambda pair: pair[1].rank or 0)


def _store(
    session: Session,
    script: RunningScript,
    options: ProfileOptions,
    folder: Path,
    description: Description,
    job: Job,
) -> int:
    run, tensors = read_capture(folder, description, job)
    info = run.info
    info.name, info.command = run_name(script.command, description.argv[0], description.rank), script.command
    info.changes, info.applied = options.changes, settings_of(options.changes)
    info.is_lossy, info.optimized_from = any(change.lossy for change in options.changes), options.optimized_from
    if options.changes:
        info.name += " (optimized)"
    info.input_files, info.diverted_files = sorted(script.input_files), script.diverted_files
    info.warnings += script.warnings[int(folder.name)]
    if options.step_name is not None:
        info.settings["step_name"] = options.step_name
    if options.step_name is not None and not info.steps:
        info.failed_in_first_step = False  # unknown, since only that name was counted
        info.warnings.append(f"No record_function named {options.step_name!r} was entered often enough to mark steps.")
    if script.status and info.error is None:
        info.error = f"The command {describe_exit(script.status)}.\n{script.error_output}"
    if run.kernels:
        info.roof = find_roof(info, job)
    if options.call_name is not None:
        info.name, info.command = options.call_name, None
    info.name = valid_text(info.name)
    info.signature = sign(info, run.kernels)
    job.progress("Writing the session")
    return session.add_run(run, tensors)


def run_name(command: Command, script: str, rank: int | None) -> str:
    is_module = not command.is_launcher and command.argv[0] == "-m"
    name = command.argv[1] if is_module else os.path.basename(script) or command.argv[0]
    return name if rank is None else f"{name} (rank {rank})"


def _why_nothing(script: RunningScript, command: Command) -> str:
    if warnings := [warning for each in script.warnings.values() for warning in each]:
        return f"Nothing was recorded. {' '.join(warnings)}"
    hint = "A Python that is started with -I, -E or -S, or without PYTHONPATH, cannot be followed."
    return f"Nothing was recorded: {command.argv[0]} ran no torch operation. {hint}"
