"""Reads the user's own candidates, and ranks the catalogue's changes by what a run suggests they could save."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.analysis.changes.catalogue import FUNCTIONS, Entry, entries_for, full_name, read_entries
from workbench.analysis.changes.evidence import traits_of
from workbench.analysis.changes.memory_evidence import memory_traits
from workbench.analysis.findings import Finding, find
from workbench.analysis.memory.roles import highest_peak_by_role
from workbench.analysis.step.breakdown import Breakdown
from workbench.model.changes import SETTINGS_KIND, Change
from workbench.model.errors import InputError
from workbench.model.kernel import Kernel
from workbench.model.run import Run
from workbench.model.traits import Trait
from workbench.reports.codegen.assembly import require_kind

DEFAULT_BUDGET_S = 180.0
_LEAST_PROMISE = 0.001
_SMALL_KERNEL_NS = 5000
_LAUNCH_NS = 5000
_SETTING = re.compile(r"torch\.(_inductor\.config|_dynamo\.config|_functorch\.config|backends)(\.[A-Za-z]\w*)+")


@dataclass(frozen=True, eq=False)
class Option:
    """A change that the search may add to the script."""

    entry: Entry
    change: Change
    is_own: bool = False  # the user asked for it
    is_likely: bool = False  # to help, so it is first tried together with the other likely ones
    is_main_remedy: bool = False  # for a finding that could save most of the step


def read_candidates(path: Path) -> list[Entry]:
    candidates = read_entries(path)
    for candidate in candidates:
        require_kind(candidate.kind)
        if candidate.kind == SETTINGS_KIND and not candidate.settings:
            raise InputError(f"The candidate {candidate.name!r} in {path} has no settings.")
        candidate.settings = {_setting(name): _flag_or(value) for name, value in candidate.settings.items()}
    return candidates


def parse_candidate(text: str) -> Entry:
    """Reads SETTING=VALUE, or several of them with commas between."""
    entry = Entry(text)
    for part in re.split(r",(?= *[\w.]+ *=)", text):
        name, equals, value = part.partition("=")
        if not equals:
            raise InputError(f"{text!r} is not a candidate. Write a setting and its value, such as freezing=true.")
        is_number = re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", value.strip())
        entry.settings[_setting(name.strip())] = json.loads(value) if is_number else _flag_or(value)
    return entry


def _setting(typed: str) -> str:
    if (name := full_name(typed)) not in FUNCTIONS and not _SETTING.fullmatch(name):
        raise InputError(f"{typed!r} is not a setting of Inductor, Dynamo or torch.backends.")
    return name


def _flag_or(value: bool | int | float | str) -> bool | int | float | str:
    """The text "false" would count as true."""
    return {"true": True, "false": False}.get(value.strip().lower(), value) if isinstance(value, str) else value


def all_traits(run: Run) -> dict[str, Trait]:
    return memory_traits(run, traits_of(run))


def choose_options(run: Run, own: Sequence[Entry], skip: Sequence[str], *, for_memory: bool = False) -> list[Option]:
    """The user's own, then those of the catalogue that have something to act on, the most promising first."""
    traits = all_traits(run)
    if for_memory and (model := traits.get("eager_model")):  # one eager call would reach the old peak
        traits["eager_model"] = Trait(model.line, {**model.values, "is_late": False})
    options = _ranked_options(run, traits, own, with_memory=for_memory)
    if for_memory:
        held = highest_peak_by_role(run.memory)
        options.sort(key=lambda each: (not each.is_own, -sum(held.get(role, 0) for role in each.entry.frees)))
    return [option for option in options if not any(word in option.entry.name for word in skip)]


def _ranked_options(run: Run, traits: dict[str, Trait], own: Sequence[Entry], *, with_memory: bool) -> list[Option]:
    findings, device = find(Breakdown(run)), run.info.device
    assert device is not None
    cores = (device.processors if device.type == "cpu" else None) or 1
    advised = {name for finding in findings for name in finding.changes}
    half_step_ns = (run.info.step_time_ns or math.inf) / 2
    main = {name for finding in findings if (finding.saving_ns or 0) > half_step_ns for name in finding.changes}
    scored = [(promise(entry, run, findings), entry) for entry in entries_for(device.type, traits)]
    return [Option(entry, entry.change(cores, traits), is_own=True) for entry in own] + [
        Option(
            entry,
            entry.change(cores, traits),
            is_likely=entry.likely or entry.name in advised,
            is_main_remedy=entry.name in main,
        )
        for score, entry in sorted(scored, key=lambda pair: -pair[0])
        if score >= _LEAST_PROMISE or entry.likely or (with_memory and entry.saves_memory)
    ]


def options_named(run: Run, names: Sequence[str]) -> list[Option]:
    """Those of the catalogue, and one that they need if the script lacks it, as CUDA graphs need compiling."""
    traits = all_traits(run)
    options = _ranked_options(run, traits, [], with_memory=True)
    chosen = [each for name in names for each in options if each.entry.name == name]
    present = {*traits, *(trait for each in chosen for trait in each.entry.brings)}
    missing = {trait for each in chosen for trait in each.entry.needed} - present
    needed = [each for each in options if missing.intersection(each.entry.brings)]
    return [replace(each, is_likely=True) for each in (*needed[:1], *chosen)]


def promise(entry: Entry, run: Run, findings: Sequence[Finding]) -> float:
    """The share of the step that it might save, for each unit of compile time."""
    info = run.info
    if not info.step_time_ns:
        return 0
    recorded_ns = max(info.step_time_ns * len(info.steps), info.device_busy_ns or 0, 1)
    shares = {
        "all": 1.0,
        "idle": 1 - (info.device_busy_ns or 0) / recorded_ns,
        "launches": min(1, (info.kernel_launches or 0) * _LAUNCH_NS / recorded_ns),
    }
    share = sum(shares.get(target) or _time_ns(target, run.kernels) / recorded_ns for target in entry.acts_on)
    advised = [max((each.saving_ns or 0) / info.step_time_ns, 0.05) for each in findings if entry.name in each.changes]
    return max(share * entry.gain, *advised, 0) / max(entry.cost, 1)


def _time_ns(target: str, kernels: Iterable[Kernel]) -> int:
    def matches(kernel: Kernel) -> bool:
        if target == "small_kernels":
            return kernel.code is not None and (kernel.mean_ns or 0) < _SMALL_KERNEL_NS
        if target.startswith("code:"):
            return target.removeprefix("code:") in (kernel.code or "").lower()
        return kernel.category == target

    return sum(kernel.total_ns for kernel in kernels if matches(kernel))
