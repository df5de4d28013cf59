"""What later commands measured about a run. A session keeps each under its KIND; for one subject, the newest counts."""

from typing import ClassVar, Literal

import msgspec

from workbench.model.changes import Change, Settings, settings_of
from workbench.model.goal import MemoryGoal
from workbench.model.kernel import Config, Resources
from workbench.model.tuning import TrialStatus

Grade = Literal["identical", "within_noise", "different", "not_comparable"]
Judgement = Literal["faster", "slower", "no_gain", "wrong", "unproven"]
CandidateStatus = Literal[Judgement, "baseline", "failed", "out_of_memory", "skipped"]
CacheMode = Literal["cold", "warm", "graph"]


class Benchmark(msgspec.Struct, omit_defaults=True):
    """One config of one kernel, or one whole compiled graph, timed on its own. Figures are for a mean call."""

    KIND: ClassVar[str] = "benchmark"

    name: str
    status: TrialStatus
    cache: CacheMode
    kernel: int | None = None  # index into Run.kernels; None for a graph
    config: Config | None = None
    is_original: bool = True
    time_ns: float | None = None
    interval_ns: tuple[float, float] | None = None  # 95%, of the median
    in_step_ns: float | None = None
    do_bench_ns: float | None = None
    bytes: int | None = None
    resources: Resources | None = None
    message: str = ""

    @property
    def gb_per_s(self) -> float | None:
        return self.bytes / self.time_ns if self.bytes is not None and self.time_ns else None


class Variant(msgspec.Struct, omit_defaults=True):
    """A kernel's source as the user edited it, checked and timed against the original."""

    KIND: ClassVar[str] = "variant"

    kernel: int
    code: str
    status: TrialStatus
    checked: bool = False
    identical: bool = False
    before_ns: float | None = None
    after_ns: float | None = None
    speedup_interval: tuple[float, float] | None = None  # 95%
    resources: Resources | None = None
    message: str = ""


class Assembly(msgspec.Struct):
    KIND: ClassVar[str] = "assembly"

    kernel: int
    stages: dict[str, str]  # "ttir", "ttgir", "ptx", "sass"
    binary: bytes  # the cubin


class Counters(msgspec.Struct, omit_defaults=True):
    """Nsight Compute's figures for one launch."""

    KIND: ClassVar[str] = "counters"
    BYTES_SOURCE: ClassVar[str] = "DRAM traffic, measured by Nsight Compute"

    name: str
    kernel: int | None = None
    estimated_bytes: int | None = None  # the workbench's own count, for the very shapes that were launched
    duration_ns: float | None = None
    dram_bytes: int | None = None  # read and written
    l1_hit_rate: float | None = None  # this and the next two run from 0 to 1
    l2_hit_rate: float | None = None
    occupancy: float | None = None  # achieved
    metrics: dict[str, float | str] = {}  # all of them, in base units


class LossCurves(msgspec.Struct):
    """The loss of each step, without and with the changes."""

    asked_steps: int  # there are fewer if the script ended first
    before: list[float]
    after: list[float]


class Verification(msgspec.Struct, omit_defaults=True):
    """The script rerun with and without the tuned settings."""

    KIND: ClassVar[str] = "verification"

    verdict: Judgement
    before_ns: float
    after_ns: float
    speedup: float
    speedup_interval: tuple[float, float]  # 95%
    pairs: int  # of reruns
    applied: list[str]  # kernels that really ran with their tuned config
    missed: list[str]
    outputs: Grade
    outputs_detail: str
    is_blank: bool = False  # there was nothing to apply
    earlier_runs: int = 0  # untuned ones that counted beside the pairs, in sessions of format 1
    difference: float | None = None  # the largest relative one in outputs and losses
    curves: LossCurves | None = None
    peak_before_bytes: int | None = None  # of live tensors in a steady step
    peak_after_bytes: int | None = None
    reserved_after_bytes: int | None = None  # on a GPU
    goal: MemoryGoal | None = None  # None if the goal is time
    meets_goal: bool = False
    changes: list[Change] = []  # all that were applied, kernel configs included; older sessions lack them
    finished_at: float | None = None  # seconds since 1970

    @property
    def accepted(self) -> bool:
        """In sessions of format 1, a result could be `faster` although it was not comparable."""
        is_good = self.verdict == "faster" if self.goal is None else self.meets_goal
        return is_good and self.agrees

    @property
    def agrees(self) -> bool:
        return self.outputs in ("identical", "within_noise")

    @property
    def has_stand_in(self) -> bool:
        """The figures for "before" are then not those of the unchanged script, which cannot run."""
        return bool(self.stand_in)

    @property
    def stand_in(self) -> list[Change]:
        return self.goal.stand_in if self.goal else []

    @property
    def is_its_own_baseline(self) -> bool:
        """Both sides ran the plainest variant that fits, which shows only that it runs."""
        return self.goal is not None and self.goal.is_stand_in(self.changes)


NO_TIME_TO_START, NO_TIME_TO_FINISH = "it would not fit in the budget", "the budget ran out while it ran"


class OptionTrial(msgspec.Struct, omit_defaults=True):
    """One rerun of the script with a candidate's changes."""

    name: str
    status: CandidateStatus  # against the best candidate before it, or else the unchanged script
    settings: Settings = {}
    lossy: bool = False
    step_ns: float | None = None
    interval_ns: tuple[float, float] | None = None  # 95%, within that one process
    speedup: float | None = None  # over the unchanged script
    compile_s: float | None = None
    peak_bytes: int | None = None  # reserved on the GPU; on a CPU, the process's resident memory
    live_bytes: int | None = None  # the peak of live tensors, if the goal is memory
    outputs: str | None = None  # as in Verification
    difference: float | None = None  # likewise
    message: str = ""
    changes: list[Change] = []
    idle: list[Change] = []  # they were applied too, but had no effect

    @property
    def is_proven(self) -> bool:
        return self.outputs in ("identical", "within_noise")


class Contribution(msgspec.Struct, omit_defaults=True):
    """What one change of a result adds to the others. None if no two trials differ by just that change."""

    change: Change
    speedup: float | None = None
    added_bytes: int | None = None  # to the peak, as in OptionTrial


class Optimization(msgspec.Struct, omit_defaults=True):
    KIND: ClassVar[str] = "optimization"

    trials: list[OptionTrial] = []
    settings: Settings = {}  # of the accepted result
    run: int | None = None  # the run that was profiled and tuned with the best changes; None until the search ends
    verification: Verification | None = None  # None if nothing won
    untried_kernels: int = 0  # for lack of time
    changes: list[Change] = []  # of the accepted result
    contributions: list[Contribution] = []
    payoff_steps: int | None = None  # until the gain has made up for the extra compile time
    first_gain_s: float | None = None  # from the start until a gain was first proven
    goal: MemoryGoal | None = None
    largest_batch: int | None = None  # an estimate

    @property
    def baseline(self) -> OptionTrial | None:
        return next((trial for trial in self.trials if trial.status == "baseline"), None)

    @property
    def noise(self) -> float:
        """The gain that a candidate must pass to stand out: twice the baselines' difference, as a share."""
        steps = [trial.step_ns for trial in self.trials if trial.status == "baseline" and trial.step_ns]
        return 2 * (max(steps) / min(steps) - 1) if steps else 0.0

    @property
    def is_proved(self) -> bool:
        return self.verification is not None and self.verification.accepted

    @property
    def out_of_time(self) -> list[OptionTrial]:
        return [trial for trial in self.trials if trial.message in (NO_TIME_TO_START, NO_TIME_TO_FINISH)]

    @property
    def offer(self) -> OptionTrial | None:
        """The fastest lossy candidate, if the result is not lossy itself."""
        lossy = [trial for trial in self.trials if trial.lossy and trial.status == "faster"]
        best = max(lossy, key=lambda trial: trial.speedup or 0, default=None)
        gain = self.verification.speedup if self.verification is not None and self.is_proved else 1
        is_better = best is not None and (best.speedup or 0) > gain
        return best if is_better and self.goal is None and not any(change.lossy for change in self.changes) else None

    def keep(self, changes: list[Change], verification: Verification, elapsed_s: float) -> None:
        self.changes, self.settings, self.verification = changes, settings_of(changes), verification
        self.first_gain_s = self.first_gain_s or elapsed_s


class Attempt(msgspec.Struct):
    """Changes that the user asked to have measured. It is kept apart from the run's searches, and replaces none."""

    KIND: ClassVar[str] = "attempt"

    title: str
    result: Optimization  # it has no trials if the changes were only verified
    base: list[Change] = []  # those of the run that it is kept with; the others were tried on top of them


class OptionTried(msgspec.Struct):
    """The event that `optimize` emits after each candidate."""

    trial: OptionTrial
