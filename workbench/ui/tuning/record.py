"""A run's trials and outcomes, as stored and as they arrive, and the tables and grids made from them. No widgets."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate

from workbench.analysis.tuning import has_failed, saved_ns, speedup_of
from workbench.model.kernel import Backend, Kernel, format_config
from workbench.model.tuning import Outcome, Trial, TrialStatus, Verdict
from workbench.model.units import UNKNOWN, format_time
from workbench.ui.theme import CATEGORY_FILLS
from workbench.ui.widgets.table import Column, format_count
from workbench.ui.widgets.text import one_line

Knob = int | float | bool | str | None  # None where a config lacks the knob


def usable_time(trial: Trial) -> float | None:
    """A wrong answer is not a fast one."""
    return trial.time_ns if trial.status == TrialStatus.OK and trial.time_ns else None


@dataclass(eq=False)
class Record:
    _trials: dict[int, dict[str, Trial]] = field(default_factory=lambda: defaultdict(dict))
    outcomes: dict[int, Outcome] = field(default_factory=dict)

    def add(self, trial: Trial) -> None:
        """A config is listed once, however often it is reported."""
        self._trials[trial.kernel][repr(sorted(trial.config.items()))] = trial

    def add_stored(self, trials: Iterable[Trial], outcomes: Iterable[Outcome]) -> None:
        """What has arrived meanwhile is newer, and stays."""
        arrived = [trial for kernel in self.tried for trial in self.trials(kernel)]
        self._trials.clear()
        for trial in (*trials, *arrived):
            self.add(trial)
        self.outcomes = {outcome.kernel: outcome for outcome in outcomes} | self.outcomes

    @property
    def tried(self) -> list[int]:
        return list(self._trials)

    @property
    def trial_count(self) -> int:
        return sum(map(len, self._trials.values()))

    def trials(self, kernel: int | None) -> list[Trial]:
        return list(self._trials[kernel].values()) if kernel is not None and kernel in self._trials else []

    def summary(self, kernels: list[Kernel], steps: int) -> str:
        faster = [outcome for outcome in self.outcomes.values() if outcome.verdict == Verdict.FASTER]
        finished = sum(outcome.verdict != Verdict.NOT_TUNED for outcome in self.outcomes.values())
        text = f"{self.trial_count:,} trials · {len(faster):,} of {finished:,} tuned kernels are faster"
        if saved := saved_ns(kernels, faster):
            amount = f"{format_time(saved / steps)} a step" if steps else f"{format_time(saved)} in the recording"
            text += f" · an estimated saving of {amount}"
        return text


def best_so_far(trials: list[Trial]) -> tuple[list[int], list[float], list[float]]:
    """For the usable trials: their numbers, their times and the best until then, as percentages of the first."""
    timed = [(number, time) for number, trial in enumerate(trials, 1) if (time := usable_time(trial))]
    shares = [100 * time / timed[0][1] for _, time in timed]
    return [number for number, _ in timed], shares, list(accumulate(shares, min))


def knob_values(trials: list[Trial]) -> dict[str, list[Knob]]:
    """The knobs with the most values first; each one's values in rising order."""
    knobs = dict.fromkeys(knob for trial in trials for knob in trial.config)
    values = {knob: sorted({trial.config.get(knob) for trial in trials}, key=_knob_order) for knob in knobs}
    return dict(sorted(values.items(), key=lambda item: -len(item[1])))


def knob_label(value: Knob) -> str:
    return UNKNOWN if value is None else one_line(str(value)) or "(none)"


def _knob_order(value: Knob) -> tuple[int, float, str]:
    return (1, value, "") if isinstance(value, int | float) else (0, 0, "") if value is None else (2, 0, value)


def is_library_call(kernel: Kernel) -> bool:
    return kernel.replay is not None and kernel.replay.backend == Backend.EXTERN


def _verdict(record: Record, index: int, kernel: Kernel) -> str:
    if outcome := record.outcomes.get(index):
        return outcome.verdict.replace("_", " ")
    return "unfinished" if record.trials(index) else "library call" if is_library_call(kernel) else "not tried"


def outcome_columns(record: Record, kernels: list[Kernel], listed: list[int]) -> list[Column]:
    outcomes = [record.outcomes.get(index) for index in listed]
    counts = [len(record.trials(index)) for index in listed]
    verdicts = [_verdict(record, index, kernels[index]) for index in listed]
    reasons = [f"{each.reason}\n{format_config(each.config)}".strip() if each else "" for each in outcomes]
    intervals = [
        "95% interval: {:.3f} to {:.3f}".format(*each.speedup_interval) if each and each.speedup_interval else ""
        for each in outcomes
    ]
    names, colors = [kernels[i].short_name for i in listed], [CATEGORY_FILLS[kernels[i].category] for i in listed]
    return [
        Column("Kernel", names, stretch=True, colors=colors),
        Column(
            "Before", [each.before_ns if each else None for each in outcomes], format_time, help="One call, timed alone"
        ),
        Column("After", [each.after_ns if each else None for each in outcomes], format_time),
        Column("Gain", [each and speedup_of(each) for each in outcomes], "{:.2f}×".format, tooltips=intervals),
        Column("Verdict", verdicts, tooltips=reasons),
        Column("Trials", counts, format_count),
    ]


def _knob_columns(trials: list[Trial]) -> list[Column]:
    """One for each knob that varies, so that they can be compared and sorted."""
    configs = [format_config(trial.config) for trial in trials]
    columns = []
    for knob, values in sorted(knob_values(trials).items()):
        cells = [trial.config.get(knob) for trial in trials]
        if len(values) < 2:
            continue
        if all(value is None or type(value) is int for value in values):
            columns.append(Column(knob, cells, "{:.0f}".format, tooltips=configs))
        else:
            columns.append(Column(knob, [knob_label(cell) for cell in cells], tooltips=configs))
    return columns or [Column("Config", configs)]


def trial_columns(trials: list[Trial]) -> list[Column]:
    results = [
        trial.status.replace("_", " ")
        + ", unchecked" * (trial.status == TrialStatus.OK and not trial.checked)
        + ", reused" * trial.reused
        for trial in trials
    ]
    columns = [
        Column("#", range(1, len(trials) + 1), format_count),
        Column("Time", [None if has_failed(trial) else trial.time_ns for trial in trials], format_time),
        Column("Result", results, stretch=True, tooltips=[trial.message for trial in trials]),
        *_knob_columns(trials),
    ]
    for title, name in (("Regs", "registers"), ("Spills", "spills")):
        values = [getattr(trial.resources, name, None) for trial in trials]
        if any(values):
            columns.append(Column(title, values, format_count))
    return columns
