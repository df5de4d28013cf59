"""Runs the user's command under the agent, and brings back what each of its processes wrote."""

import os
import re
import shlex
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.model.errors import InputError, SetupError
from workbench.model.job import Job, Notice, Output, Progress
from workbench.model.run import Command
from workbench.tuning.transport import Channel, LocalTransport

_PLAIN_NAME = re.compile(r"\w[\w.]*")
_KEPT_OUTPUT = 4000
_CLOSING_GRACE_S = 8.0


@dataclass
class Launched:
    folder: Path  # with a subfolder for each process
    status: int = 0
    timed_out: bool = False
    error_output: str = ""  # its end
    warnings: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by subfolder

    @property
    def processes(self) -> list[Path]:
        return sorted(self.folder.iterdir(), key=lambda path: int(path.name))


def default_python() -> str:
    return sys.executable


def command_line(command: Command) -> str:
    return shlex.join(command.argv if command.is_launcher else (command.python, *command.argv))


def check_command(command: Command) -> None:
    if not command.argv or command.argv == ("-m",):
        raise InputError("Nothing to profile. Name a script, a module after -m, or a whole command after --.")
    if not os.path.isdir(command.cwd):
        raise InputError(f"The working folder {command.cwd} does not exist.")
    script = command.argv[0]
    if not command.is_launcher and not script.startswith("-") and not os.path.exists(os.path.join(command.cwd, script)):
        raise InputError(
            f"There is no script {script} in {command.cwd}. For a launcher or a program, put -- before it."
        )


@contextmanager
def launch(command: Command, settings: dict[str, Any], job: Job, stdin: int | None = None) -> Iterator[Launched]:
    """The folder lasts as long as the `with` block."""
    check_command(command)
    job.progress("Starting the script")
    with tempfile.TemporaryDirectory(prefix="workbench-") as folder:
        launched = Launched(Path(folder))
        channel = LocalTransport(command.python, stdin).start("supervise")
        is_over = threading.Event()
        watcher = threading.Thread(target=_close_on_cancel, args=(channel, job, is_over), daemon=True)
        watcher.start()
        try:
            request = {"argv": command.argv, "cwd": command.cwd, "is_launcher": command.is_launcher}
            channel.send({**request, "settings": settings})
            _follow(channel, launched, command, job)
        finally:
            is_over.set()
            watcher.join()
            channel.close(_CLOSING_GRACE_S)
        yield launched


def _close_on_cancel(channel: Channel, job: Job, is_over: threading.Event) -> None:
    while not is_over.wait(0.05):
        if job.cancelled:
            channel.close(_CLOSING_GRACE_S)
            return


def _follow(channel: Channel, launched: Launched, command: Command, job: Job) -> None:
    while (received := channel.receive()) is not None:
        message, payload = received
        match message["type"]:
            case "output":
                job.emit(Output(message["text"], message["is_error_stream"]))
                if message["is_error_stream"]:
                    launched.error_output = (launched.error_output + message["text"])[-_KEPT_OUTPUT:]
            case "progress":
                job.emit(Progress(message["text"], message["fraction"]))
            case "notice":
                job.emit(Notice(message["text"]))
            case "warning":
                launched.warnings[message["process"]].append(message["text"])
            case "file" if message["process"].isdigit() and _PLAIN_NAME.fullmatch(message["name"]):
                (launched.folder / message["process"]).mkdir(exist_ok=True)
                with (launched.folder / message["process"] / message["name"]).open("ab") as file:
                    file.write(payload)
            case "failed":
                raise InputError(f"Cannot run {message['message']}.")
            case "finished":
                job.raise_if_cancelled()
                launched.status, launched.timed_out = message["status"], message["timed_out"]
                return
    job.raise_if_cancelled()
    raise SetupError(f"The interpreter {command.python} {channel.describe_death()}\nChoose another with --python.")
