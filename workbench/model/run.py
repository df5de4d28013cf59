"""A run: one recording of one process, captured or imported."""

import shlex
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from workbench.model.changes import Change, Settings, settings_change
from workbench.model.compiler import CompilerReport
from workbench.model.errors import SetupError
from workbench.model.host import HostCosts
from workbench.model.job_history import Trigger
from workbench.model.kernel import Kernel
from workbench.model.loop import Loop, loop_from_format_1
from workbench.model.memory import MemoryHistory, MemorySummary
from workbench.model.results import Counters
from workbench.model.step_kinds import StepKind
from workbench.model.text import valid_text
from workbench.model.timeline import Step, Timeline
from workbench.model.traits import Trait


class Device(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: str  # "cuda" (ROCm too, as torch has it) or "cpu"
    index: int = 0
    total_bytes: int | None = None
    processors: int | None = None  # multiprocessors, or usable cores
    capability: str | None = None  # such as "9.0" or "gfx942"
    warp_size: int | None = None
    l2_bytes: int | None = None
    registers_per_processor: int | None = None
    threads_per_processor: int | None = None
    shared_bytes_per_processor: int | None = None


class Roof(msgspec.Struct, frozen=True):
    gb_per_s: float
    tflops: dict[str, float]  # by dtype, with "tf32" beside "float32"
    source: Literal["measured", "data sheet"]


class Command(msgspec.Struct, frozen=True, omit_defaults=True):
    """What to profile. Nothing from the environment is kept."""

    argv: tuple[str, ...]  # what follows the interpreter ("train.py", ... or "-m", ...), or a whole command
    cwd: str
    python: str
    is_launcher: bool = False  # argv is a whole command
    host: str | None = None  # as ssh takes it. The paths are then the host's, and `cwd` may be left empty
    stdin_file: str | None = None  # the file that was its standard input, which reruns read again

    @property
    def line(self) -> str:
        return shlex.join(self.argv if self.is_launcher else (self.python, *self.argv))


class RunInfo(msgspec.Struct, omit_defaults=True):
    """The small facts of a run: enough to list it without loading its events."""

    name: str
    origin: Literal["captured", "trace", "snapshot", "counters", "nsys"]
    note: str = ""
    created: str = ""  # ISO 8601 in UTC; the store sets it
    file: str | None = None  # the imported file
    command: Command | None = None
    input_files: list[str] = []  # files that the script read, and that an export could be named after
    diverted_files: list[str] = []  # what it wrote or removed, and was left as it was
    rank: int | None = None
    device: Device | None = None
    roof: Roof | None = None
    versions: dict[str, str] = {}  # "python", "torch", "triton", "cuda", ...
    settings: dict[str, str] = {}  # torch settings that bear on speed, such as "allow_tf32"
    traits: dict[str, Trait] = {}  # of a captured run
    applied: Settings = {}  # the settings among `changes`
    changes: list[Change] = []  # what `optimize` changed for this run
    optimized_from: int | None = None  # the run whose search made this one
    is_lossy: bool = False  # some of those trade precision
    trigger: Trigger | None = None  # if it was recorded from a waiting job
    steps: list[Step] = []  # those on the timeline
    step_marker: str | None = None  # how they were found, in words
    loop: Loop | None = None  # of a captured run
    step_time_ns: float | None = None
    step_time_source: Literal["unprofiled", "profiled"] | None = None
    step_samples_ns: list[float] = []  # the steps behind step_time_ns
    step_doubt: str | None = None  # why step_time_ns is uncertain, if it is more so than usual
    step_kinds: list[StepKind] = []  # the largest share first
    mix_steps: int = 0  # if the steps differ, how many in a row hold the whole mix, as one request does
    host_costs: HostCosts | None = None
    kernel_launches: int | None = None  # these three are None for a run with no timeline
    kernel_time_ns: int | None = None
    device_busy_ns: int | None = None
    memory: list[MemorySummary] = []
    compiler: CompilerReport | None = None
    other_events: dict[str, int] = {}  # "flow" and "metadata": read, but not rows of the timeline
    repairs: dict[str, int] = {}  # how often each kind of damage was mended
    warnings: list[str] = []  # about the data, repairs included
    error: str | None = None  # the traceback of a script that failed
    failed_in_first_step: bool = False  # it had called a model, but none of them twice
    signature: str | None = None  # shows that this user's workbench captured the run's code

    def __post_init__(self) -> None:
        self.name = valid_text(self.name)

    @property
    def all_changes(self) -> list[Change]:
        """Sessions of format 1 kept only the settings."""
        if self.changes or not self.applied:
            return self.changes
        return [settings_change("settings", self.applied, lossy=self.is_lossy)]

    @property
    def is_from_format_1(self) -> bool:
        """It was captured before phases, layers and the script's traits were."""
        return self.origin == "captured" and bool(self.steps) and self.loop is None

    @property
    def steps_loop(self) -> Loop | None:
        return self.loop or (loop_from_format_1(self.step_marker) if self.step_marker and self.steps else None)

    def require_same_setup(self, device_name: str, torch_version: str | None) -> None:
        """Generated code is made for one device and one torch, and times from two cannot be set side by side."""
        theirs = (self.device and self.device.name, self.versions.get("torch"))
        ours = (device_name, torch_version)
        if ours != theirs:
            raise SetupError(
                "The run was recorded on {} with torch {}, but here is {} with torch {}. ".format(*theirs, *ours)
                + "Profile the script again here, or name the right interpreter with --python and --host."
            )


@dataclass
class Run:
    info: RunInfo
    kernels: list[Kernel] = field(default_factory=list)  # by total time, largest first
    timeline: Timeline | None = None
    memory: list[MemoryHistory] = field(default_factory=list)
    id: int | None = None  # set once it is in a session
    counters: list[Counters] = field(default_factory=list)  # of an Nsight Compute file; a session keeps them as results
