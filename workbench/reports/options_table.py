"""The candidates of `optimize` as text, for the terminal, the window and reports."""

from workbench.model.results import OptionTrial
from workbench.model.units import UNKNOWN, format_bytes, format_time

OPTION_HEADINGS = ("Candidate", "Step", "95% interval", "Gain", "Compile", "Peak memory", "Outputs", "Result")


def option_cells(trial: OptionTrial) -> list[str]:
    result = trial.status.replace("_", " ")
    if trial.status in ("skipped", "failed", "out_of_memory", "wrong"):
        result += f": {trial.message}"
    return [
        trial.name + " (lossy)" * trial.lossy,
        format_time(trial.step_ns),
        " to ".join(map(format_time, trial.interval_ns)) if trial.interval_ns else UNKNOWN,
        UNKNOWN if trial.speedup is None else f"{trial.speedup:.3f}×",
        UNKNOWN if trial.compile_s is None else f"{trial.compile_s:.1f} s",
        format_bytes(trial.peak_bytes),
        (trial.outputs or UNKNOWN).replace("_", " "),
        result,
    ]
