"""The one way in which the app reaches an agent: a process with a pipe each way. No file system is shared.

The agent's own code is the first thing sent, so the interpreter on the other side needs only torch.
"""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import threading
import zlib
from collections import deque
from functools import cache
from pathlib import Path
from typing import Literal, Protocol

from workbench.model.errors import SetupError
from workbench.wire import Message, Wire, WireError

Role = Literal["supervise", "work"]

# It keeps the pipes for itself and points standard output at standard error, so no `print` can corrupt a message.
BOOTSTRAP = """\
import json, os, pathlib, shutil, sys, tempfile, zlib
if sys.version_info < (3, 10):
    sys.exit("Python 3.10 or later is needed, but this is " + sys.version.split()[0])
reader, writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
role, digest, size = reader.readline().decode().split()
files = json.loads(zlib.decompress(reader.read(int(size))))
cache = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "kernel-workbench").absolute()
home = cache / "agent" / digest
if not home.is_dir():
    home.parent.mkdir(parents=True, exist_ok=True)
    draft = pathlib.Path(tempfile.mkdtemp(dir=home.parent))
    for name, text in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_text(text, encoding="utf-8")
    try:
        draft.rename(home)
    except OSError:
        shutil.rmtree(draft)
sys.path[0] = str(home)
from _workbench_agent.agent.main import main
main(role, cache, reader, writer)
"""
_LOG_PIECES = 8
_LOG_CHARACTERS = 4000


@cache
def _agent_bundle() -> bytes:
    package = Path(__file__).resolve().parent.parent
    paths = sorted([package / "wire.py", *(package / "agent").rglob("*.py")])
    files = {f"_workbench_agent/{path.relative_to(package).as_posix()}": path.read_text("utf-8") for path in paths}
    return zlib.compress(json.dumps({"_workbench_agent/__init__.py": "", **files}).encode())


class Channel:
    """A running agent. `receive` blocks; `close` may be called from any thread to end that."""

    def __init__(self, process: subprocess.Popen[bytes], role: Role) -> None:
        assert process.stdin is not None and process.stdout is not None
        self._process = process
        self._wire = Wire(process.stdout, process.stdin)
        self._log: deque[bytes] = deque(maxlen=_LOG_PIECES)
        self._log_reader = threading.Thread(target=self._drain_log, daemon=True)
        self._log_reader.start()
        bundle = _agent_bundle()
        header = f"{role} {hashlib.sha256(bundle).hexdigest()[:16]} {len(bundle)}\n"
        with contextlib.suppress(OSError):  # `receive` will report it
            process.stdin.write(header.encode() + bundle)
            process.stdin.flush()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, message: Message, payload: bytes = b"") -> None:
        """Sending to an agent that has died is not an error: the next `receive` says so."""
        with contextlib.suppress(OSError, ValueError):
            self._wire.send(message, payload)

    def receive(self) -> tuple[Message, bytes] | None:
        try:
            return self._wire.receive()
        except (OSError, ValueError):
            return None
        except WireError as error:
            raise SetupError(f"The interpreter wrote to standard output before the agent started: {error}.") from error

    def close(self, grace_s: float = 0) -> None:
        """A closed pipe tells the agent to end what it started. After `grace_s`, its whole group is killed."""
        process = self._process
        assert process.stdin is not None
        if grace_s:
            with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
                process.stdin.close()
                process.wait(grace_s)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        with contextlib.suppress(OSError, ValueError):
            process.stdin.close()

    def describe_death(self) -> str:
        """Call it once `receive` has given None."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self.close()
        self._log_reader.join(2)
        log = b"".join(self._log).decode(errors="replace")[-_LOG_CHARACTERS:].strip()
        return f"{describe_exit(self._process.returncode)}\n{log}".strip()

    def _drain_log(self) -> None:
        """Keeps only the end, so a flood of output neither blocks the agent nor fills memory."""
        assert self._process.stderr is not None
        with self._process.stderr as stream:
            while piece := os.read(stream.fileno(), 1 << 16):
                self._log.append(piece)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


class Transport(Protocol):
    @property
    def cores(self) -> int:
        """How many the agents have between them."""

    def start(self, role: Role) -> Channel: ...


class LocalTransport:
    """`stdin` is a file descriptor that the user's script gets as its standard input."""

    def __init__(self, python: str, stdin: int | None = None) -> None:
        self._python = python
        self._stdin = stdin

    @property
    def cores(self) -> int:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    def start(self, role: Role) -> Channel:
        passed = () if self._stdin is None else (os.dup(self._stdin),)
        try:
            process = subprocess.Popen(
                [self._python, "-c", BOOTSTRAP],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, **({"WORKBENCH_STDIN_FD": str(passed[0])} if passed else {})},
                pass_fds=passed,
                start_new_session=True,
            )
        except OSError as error:
            raise SetupError(
                f"Cannot start the interpreter {self._python}: {error.strerror}. Choose another with --python."
            ) from error
        finally:
            for descriptor in passed:
                os.close(descriptor)
        return Channel(process, role)
