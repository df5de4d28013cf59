"""The candidates that `optimize` tried, and its result."""

import math
import re
from collections.abc import Sequence

from workbench.model.changes import Change, joined_names
from workbench.model.results import Contribution, LossCurves, Optimization, OptionTrial
from workbench.reports.tables.common import interval_column
from workbench.reports.tables.table import Column, Table, Where, words
from workbench.reports.tables.units import BYTES, BYTES_CHANGE, FACTOR, TIME, Unit

_CLEAR_GAIN = 1.1
_FAILED_REQUEST = re.compile(r"[Tt]ried to allocate ([\d.]+ \w+)")  # the rest of torch's message is in the tooltip
_GAIN_HELP = (
    "Against the unchanged script. It comes from runs that took turns, so it holds if the machine's speed drifts"
)
_PEAK_HELP = (
    "The most that the allocator reserved on a GPU. On a CPU, that of the whole process, with Python and its libraries"
)


def _result(trial: OptionTrial) -> str:
    """The status is against the best candidate before it, and the gain beside it is against the unchanged script."""
    if trial.status in ("no_gain", "slower") and (trial.speedup or 0) > _CLEAR_GAIN:
        return "no gain over the best" if trial.status == "no_gain" else "slower than the best"
    if trial.name == "baseline" and trial.changes:
        return f"baseline, with {joined_names(trial.changes)}"
    if trial.status == "out_of_memory" and (request := _FAILED_REQUEST.search(trial.message)):
        return f"out of memory: a request for {request[1]} failed"
    needs_reason = trial.status in ("skipped", "failed", "out_of_memory", "wrong", "unproven")
    return f"{words(trial.status)}: {trial.message}" if needs_reason else words(trial.status)


def _contents(trial: OptionTrial) -> str:
    settings = (f"{name} = {value!r}" for name, value in trial.settings.items())
    return "\n".join([joined_names(trial.changes), *settings]).strip()


OPTION_COLUMNS: list[Column[OptionTrial]] = [
    Column(
        "name",
        "Candidate",
        lambda trial: f"{trial.name} (lossy)" if trial.lossy else trial.name,
        tip=_contents,
    ),
    Column("step", "Step", lambda trial: trial.step_ns, TIME, has_bar=True),
    interval_column(lambda trial: trial.interval_ns),
    Column("gain", "Gain", lambda trial: trial.speedup, Unit("{:.3f}×".format), help=_GAIN_HELP, exports_text=True),
    Column("compile", "Compile", lambda trial: trial.compile_s, Unit("{:.1f} s".format), exports_text=True),
    Column("peak_memory", "Peak memory", lambda trial: trial.peak_bytes, BYTES, help=_PEAK_HELP),
    Column("live_memory", "Live tensors", lambda trial: trial.live_bytes, BYTES, where=~Where.DATA, hides_zeros=True),
    Column("outputs", "Outputs", lambda trial: words(trial.outputs) if trial.outputs else None, exports_text=True),
    Column("result", "Result", _result, tip=lambda trial: trial.message, is_long=True),
]


def option_table(trials: Sequence[OptionTrial]) -> Table[OptionTrial]:
    return Table("options", OPTION_COLUMNS, trials)


def _proof(result: Optimization, change: Change) -> str | None:
    if (proof := result.verification) is None:
        return None
    return "not compared" if any(each.name == change.name for each in proof.stand_in) else words(proof.outputs)


def change_table(result: Optimization) -> Table[Contribution]:
    columns: list[Column[Contribution]] = [
        Column("name", "Change", lambda each: f"{each.change.name} (lossy)" if each.change.lossy else each.change.name),
        Column("adds", "Adds", lambda each: each.speedup, FACTOR),
        Column("memory", "Memory", lambda each: each.added_bytes, BYTES_CHANGE),
        Column("proof", "Results", lambda each: _proof(result, each.change)),
        Column("summary", "What it does", lambda each: each.change.summary or each.change.by_hand, is_long=True),
    ]
    return Table("changes", columns, result.contributions)


def curve_table(curves: LossCurves) -> Table[range]:
    """The mean losses of up to ten stretches of steps."""
    count, loss = len(curves.before), Unit("{:.5g}".format)
    size = math.ceil(count / 10)

    def mean(losses: list[float], steps: range) -> float:
        return sum(losses[steps.start : steps.stop]) / len(steps)

    columns: list[Column[range]] = [
        Column("steps", "Steps", lambda steps: " to ".join(map(str, dict.fromkeys([steps.start + 1, steps.stop])))),
        Column("before", "Loss before", lambda steps: mean(curves.before, steps), loss),
        Column("after", "Loss after", lambda steps: mean(curves.after, steps), loss),
    ]
    return Table("losses", columns, [range(start, min(start + size, count)) for start in range(0, count, size)])
