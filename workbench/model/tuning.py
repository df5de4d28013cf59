"""Trials, what tuning concluded from them, and the events that it emits on the way."""

from dataclasses import dataclass
from enum import StrEnum

import msgspec

from workbench.model.kernel import Config, Resources


class TrialStatus(StrEnum):
    OK = "ok"
    SLOW = "slow"  # given up on after one launch
    WRONG = "wrong"
    COMPILE_ERROR = "compile_error"
    OUT_OF_RESOURCES = "out_of_resources"  # registers or shared memory
    OUT_OF_MEMORY = "out_of_memory"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"


class Trial(msgspec.Struct, omit_defaults=True):
    kernel: int  # index into Run.kernels
    config: Config
    status: TrialStatus
    time_ns: float | None = None  # of one call, weighted over the kernel's shapes
    samples_ns: list[float] = []
    checked: bool = False  # its outputs were compared with a reference that could have shown a fault
    identical: bool = False  # bit for bit
    resources: Resources | None = None
    compile_s: float | None = None
    message: str = ""
    reused: bool = False  # taken from the cache that sessions share


class Verdict(StrEnum):
    FASTER = "faster"
    NO_GAIN = "no_gain"  # nothing beat the original by more than the noise
    UNCHECKED = "unchecked"  # the outputs prove nothing, so the original stays
    NOT_TUNED = "not_tuned"
    FAILED = "failed"  # the original config itself could not be replayed


class Outcome(msgspec.Struct, omit_defaults=True):
    """Unless the verdict is FASTER, `config` is the original and `after_ns` equals `before_ns`."""

    kernel: int
    verdict: Verdict
    config: Config | None = None
    before_ns: float | None = None
    after_ns: float | None = None
    speedup_interval: tuple[float, float] | None = None  # 95%
    reason: str = ""
    trials: int = 0  # what it was concluded from, so that a later tuning knows whether it still stands
    bitwise: bool = False
    ran_out_of_time: bool = False


def out_of_time(kernel: int, original: Config, time_ns: float | None = None) -> Outcome:
    reason = "The time ran out before another config was tried."
    return Outcome(kernel, Verdict.NOT_TUNED, original, time_ns, time_ns, reason=reason, ran_out_of_time=True)


@dataclass(frozen=True)
class WorkerChanged:
    worker: str  # such as "measure 0" or "compile 3"
    state: str  # "starting", "idle", "compiling", "measuring", "restarting" or "stopped"
    task: str = ""


@dataclass(frozen=True)
class QueueChanged:
    to_compile: int
    to_measure: int


@dataclass(frozen=True)
class TrialFinished:
    trial: Trial


@dataclass(frozen=True)
class KernelFinished:
    outcome: Outcome
