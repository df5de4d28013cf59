"""Sentences about measurements, worded once for the terminal, the reports and the window."""

from workbench.analysis.changes.trade import best_for_each_peak
from workbench.model.changes import SETTINGS_KIND, Change
from workbench.model.goal import MemoryGoal
from workbench.model.kernel import format_config
from workbench.model.results import Benchmark, Counters, LossCurves, Optimization, OptionTrial, Variant, Verification
from workbench.model.tuning import TrialStatus
from workbench.model.units import format_bytes, format_share, format_time

_VERDICTS = {
    "faster": "Faster",
    "slower": "Slower",
    "no_gain": "No significant gain",
    "wrong": "Wrong results",
    "unproven": "Unproven",
}
_NOISE_TO_MENTION = 0.1
_WIDE_INTERVAL = 1.25  # its high end over its low one
_HOW_TO_PROVE = "To prove its changes, optimize the script at a batch that fits without them."


def newest_benchmarks(benchmarks: list[Benchmark]) -> list[Benchmark]:
    """One for each kernel, config and cache mode: in the order of the run's kernels, and the original config first."""
    newest = {(each.kernel, each.name, format_config(each.config), each.cache): each for each in benchmarks}
    return sorted(newest.values(), key=lambda each: (each.kernel is None, each.kernel or 0, not each.is_original))


def newest_counters(counters: list[Counters]) -> list[Counters]:
    """The last launch of each kernel."""
    newest = {(each.kernel, each.name): each for each in counters}
    return sorted(newest.values(), key=lambda each: (each.kernel is None, each.kernel or 0))


def failure(status: TrialStatus, message: str) -> str:
    """With the last line of the message, which in a traceback is the cause."""
    lines = message.strip().splitlines()
    return status.replace("_", " ") + (f": {lines[-1].strip()[:160]}" if lines else "")


def gain_line(result: Verification) -> str:
    low, high = result.speedup_interval
    runs = f"{result.pairs} runs of each"
    if result.earlier_runs:
        runs = f"{result.pairs + result.earlier_runs} untuned and {result.pairs} tuned runs"
    verdict = "unproven" if result.verdict == "faster" and result.outputs == "not_comparable" else result.verdict
    is_as_fast = result.goal is not None and verdict == "no_gain"  # which under a memory goal is no failure
    as_fast = "The change in time is uncertain" if high > _WIDE_INTERVAL * low else "No significant change in time"
    title = as_fast if is_as_fast else _VERDICTS[verdict]
    return (
        f"{title}: {format_time(result.before_ns)} to {format_time(result.after_ns)} a step,"
        f" {result.speedup:.3f}× (95% interval {low:.3f} to {high:.3f}, from {runs})."
    )


def verification_lines(result: Verification) -> list[str]:
    if result.is_its_own_baseline and result.agrees:
        results = f"Results: not compared. {_HOW_TO_PROVE}"
        return [*_memory_lines(result), f"A step takes {format_time(result.after_ns)}.", results]
    missed = f" Not applied: {', '.join(result.missed)}." if result.missed else ""
    count = len(result.applied) + len(result.missed)
    return [
        *(
            ["Nothing was tuned, so both sides ran the same code, and any difference is noise."]
            if result.is_blank
            else []
        ),
        *(_memory_lines(result) if result.goal else []),
        gain_line(result),
        *([] if result.goal else _memory_lines(result)),
        *([f"Configs that really ran: {len(result.applied)} of {count}.{missed}"] if count else []),
        f"Results: {result.outputs.replace('_', ' ')}. {result.outputs_detail}".strip(),
        *([f"The plainest variant's own results were not compared. {_HOW_TO_PROVE}"] if result.has_stand_in else []),
        *([_curve_line(result.curves)] if result.curves else []),
    ]


def _memory_lines(result: Verification) -> list[str]:
    before, after, lines = format_bytes(result.peak_before_bytes), format_bytes(result.peak_after_bytes), []
    reserved = f" ({format_bytes(result.reserved_after_bytes)} reserved)" if result.reserved_after_bytes else ""
    runs = f"The script now runs, with a peak of {after}{reserved}. It cannot run unchanged"
    if result.is_its_own_baseline:
        lines.append(f"{runs}, and this is the plainest variant that fits, so there is nothing to compare it with.")
    elif result.has_stand_in:
        names = ", ".join(change.name for change in result.stand_in)
        lines.append(f"{runs}, so time and results were compared with the plainest variant that fits: {names}.")
    elif result.peak_before_bytes and result.peak_after_bytes:
        lines.append(f"Peak of live tensors: {before} to {after}{reserved}.")
    return [*lines, *_goal_lines(result, result.goal)] if result.goal else lines


def _goal_lines(result: Verification, goal: MemoryGoal) -> list[str]:
    size = f"to fit in {format_bytes(goal.fit_bytes)}" if goal.fit_bytes else "a lower peak"
    slowdown = f"at most {100 * goal.max_slowdown:g}%" if goal.max_slowdown else "none that is significant"
    limit = "" if goal.max_slowdown is None else f", with a slowdown of {slowdown}"
    lines = [] if result.meets_goal else [f"That does not meet the goal: {size}{limit}."]
    if goal.is_in_doubt(result.speedup_interval) and not result.is_its_own_baseline:
        lines.append(f"The times are too noisy to be sure whether the slowdown is {slowdown}.")
    return lines


def _curve_line(curves: LossCurves) -> str:
    if not (count := len(curves.before)):
        return "There are no losses to compare, since the script ran no backward pass."
    last = max(1, count // 10)
    before, after = (sum(losses[-last:]) / last for losses in (curves.before, curves.after))
    short = f" The script ended before {curves.asked_steps:,}." if count < curves.asked_steps else ""
    return f"After {count:,} steps the loss is {before:.5g} without the changes, and {after:.5g} with them.{short}"


def by_hand_lines(changes: list[Change]) -> list[str]:
    """Each place in the script, then what to type there, for people who would rather not import tuned.py."""
    places: dict[str, list[str]] = {}
    for change in sorted(changes, key=lambda change: change.line.line if change.line else 0):
        place = "At the top" if change.kind == SETTINGS_KIND else "In the script"
        place = f"{change.line.label}: {change.line.text}" if change.line else place
        if change.by_hand:
            places.setdefault(place, []).append(f"    {change.by_hand}")
    return [line for place, edits in places.items() for line in (place, *edits)]


def optimization_lines(result: Optimization, *, names_commands: bool = True) -> list[str]:
    """The window has buttons in place of the commands, and a chart in place of the list of peaks."""

    def with_command(text: str, command: str) -> str:
        return f"{text} {command}" if names_commands else text

    named = f"Changes: {', '.join(change.name for change in result.changes)}."
    if result.run is None:
        if result.verification is None or not result.is_proved:
            return []
        return ["The search has not finished, but has proven this.", *verification_lines(result.verification), named]
    statuses = {trial.status for trial in result.trials}
    if result.verification is not None:
        lines = verification_lines(result.verification)
    elif "unproven" in statuses:
        lines = ["No proven gain: the script's results could not be compared. The table says why."]
    elif result.goal is not None:
        lines = [with_command("No change that was tried meets the goal.", "--max-slowdown or --fit can set another.")]
    else:
        lines = ["No significant gain: nothing that was tried beat the script as it is."]
    if result.goal is not None and result.verification is not None and not result.verification.meets_goal:
        lines.append(with_command("Nothing is in the result.", "--max-slowdown or --fit can set another goal."))
    if result.changes:
        lines.append(named)
    lines += [f"With {change.name}, {change.risk}." for change in result.changes if change.risk]
    if result.largest_batch:
        lines.append(f"As an estimate, a batch of up to {result.largest_batch:,} would fit.")
    if result.goal is not None and len(best := best_for_each_peak(result.trials)) > 1:
        lines += _trade_lines(best) if names_commands else ["The chart's line joins the fastest for each peak."]
    if result.payoff_steps:
        lines.append(f"The extra compile time is paid back after about {result.payoff_steps:,} steps.")
    if (offer := result.offer) is not None:
        lines.append(with_command(offer_line(offer), "--allow-lossy puts it in the result."))
    if result.verification is not None and not result.is_proved and "faster" in statuses and not result.goal:
        lines.append("The table's gain came from one run, and these further runs do not bear it out.")
    if result.noise > _NOISE_TO_MENTION and result.goal is None:
        lines.append(
            f"The two untuned runs were so far apart that a candidate had to gain {1 + result.noise:.2f}× to count."
            " A quieter machine may show smaller gains."
        )
    if left := result.out_of_time:
        untried = f"{len(left)} candidates were" if len(left) > 1 else "One candidate was"
        lines.append(with_command(f"{untried} not tried, for lack of time.", "A larger --budget gets further."))
    if result.untried_kernels:
        lines.append(untried_line(result.untried_kernels, names_commands=names_commands))
    return lines


def _trade_lines(best: list[OptionTrial]) -> list[str]:
    rows = (f"  {format_bytes(each.live_bytes)} at {format_time(each.step_ns)}: {each.name}" for each in best)
    return ["The fastest for each peak (`export --candidate NAME` exports any proven one):", *rows]


def offer_line(offer: OptionTrial) -> str:
    lossy = " and ".join(change.name for change in offer.changes if change.lossy)
    differ = "" if offer.difference is None else f"; results differ by {format_share(offer.difference)}"
    return f"{offer.speedup:.2f}× with {lossy}{differ}."


def untried_line(count: int, *, names_commands: bool = True) -> str:
    kernels = "1 kernel was" if count == 1 else f"{count:,} kernels were"
    command = " `workbench tune` goes on from there." if names_commands else ""
    return f"{kernels} not tried, for lack of time.{command}"


def variant_line(variant: Variant) -> str:
    if variant.status != TrialStatus.OK or not variant.before_ns or not variant.after_ns:
        return f"Rejected, {failure(variant.status, variant.message)}"
    low, high = variant.speedup_interval or (0.0, float("inf"))
    verdict = _VERDICTS["faster" if low > 1 else "slower" if high < 1 else "no_gain"]
    spread = f" ({low:.2f} to {high:.2f})" if variant.speedup_interval else ""
    outputs = "identical" if variant.identical else "within tolerance"
    return (
        f"{verdict}: {format_time(variant.before_ns)} to {format_time(variant.after_ns)},"
        f" {variant.before_ns / variant.after_ns:.2f}×{spread}."
        f" Outputs {outputs if variant.checked else 'could not be checked'}."
    )
