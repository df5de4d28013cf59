"""tuned.py: one file that makes a run's proven changes take effect in the user's script."""

from collections.abc import Sequence
from typing import Any

from workbench.model.changes import SETTINGS_KIND, Change, settings_of
from workbench.model.errors import InputError
from workbench.model.kernel import Kernel
from workbench.model.results import Optimization, Verification
from workbench.model.run import RunInfo
from workbench.model.tuning import Outcome
from workbench.reports.codegen.assembly import assemble, class_name
from workbench.reports.codegen.python_files import comment, literal
from workbench.reports.measured import verification_lines
from workbench.tuning.winners import find_winners, kernel_changes

_HEAD = '''"""Changes that Kernel Workbench found to save time or memory. Put `import tuned` at the top of the script.

It needs only torch. The changes are listed at the end, in CHANGES. Kernels are recognised by their code, so one that
has changed since is left alone. Remove the import to undo it all.
"""

'''
# These settings can be right for the timed steps and wrong later. Each gets a change of that kind beside it.
_GUARDS = {
    "torch._inductor.config.freezing": "frozen_weights_guard",
    "torch._inductor.config.triton.cudagraphs": "graph_outputs_guard",
    "torch.backends.cudnn.benchmark": "varying_shapes_guard",
    "torch._functorch.config.activation_memory_budget": "random_recompute_guard",
}
_LONGEST_LINE = 110
_NOT_TUNED = (
    "The run has not been tuned, so there is nothing to apply. Run `workbench optimize` or `tune` first. "
    "`optimize` puts what it proves in a new run: name that one, as in s.kwb:2."
)


def require_tuning(info: RunInfo, outcomes: Sequence[Outcome], searches: Sequence[Optimization] = ()) -> None:
    if outcomes or info.all_changes:
        return
    if searches and searches[-1].is_proved and searches[-1].run is None:
        raise InputError(
            "The search of this run was interrupted. `workbench export` writes what it had proven, and `workbench "
            "optimize` finishes it, after which it can be verified again."
        )
    if searches and searches[-1].run is not None and not any(each.is_proved for each in searches):
        missed = "did not meet its goal" if searches[-1].goal else "proved no gain"
        other = " --candidate NAME exports one of its candidates." if searches[-1].goal else ""
        raise InputError(f"The search of this run {missed}, so there is nothing to apply.{other}")
    raise InputError(_NOT_TUNED)


def render_tuned(
    info: RunInfo,
    kernels: Sequence[Kernel],
    outcomes: Sequence[Outcome],
    verified: Verification | None = None,
    searches: Sequence[Optimization] = (),
) -> str:
    """Refuses what is not proven. A kernel's config is proven when it is tuned, but other changes only by `verify`."""
    changes = info.all_changes
    require_tuning(info, outcomes, searches)
    if verified is None and changes:
        raise InputError("The run's changes have not been verified. Run `workbench verify`, or `optimize` again.")
    if verified is not None and not verified.accepted and (changes or verified.verdict in ("wrong", "slower")):
        said = " ".join([*verification_lines(verified), _advice(verified)]).strip()
        raise InputError(f"The newest verification does not support this tuning. {said}")
    return render_changes(info, [*changes, *kernel_changes(find_winners(kernels, outcomes), info)])


def render_changes(info: RunInfo, changes: Sequence[Change]) -> str:
    assert info.device is not None
    settings = settings_of(changes)
    guards = [kind for name, kind in _GUARDS.items() if settings.get(name, False) is not False]  # a budget can be 0
    changes = [*changes, *(Change("", kind) for kind in guards)]
    has_kernels = any("kernels" in change.options for change in changes)
    triton = info.versions.get("triton") if has_kernels and info.device.type == "cuda" else None
    setup = (info.device.name, info.device.type, info.versions.get("torch"), triton)
    lines = [
        "CHANGES: list[Change] = [",
        *(f"    {line}" for change in changes for line in _listed(change)),
        "]",
        f"install(CHANGES, Setup({', '.join(map(literal, setup))}))",
    ]
    return _HEAD + assemble(change.kind for change in changes) + "\n\n" + "\n".join(lines) + "\n"


def _advice(verified: Verification) -> str:
    if verified.verdict == "wrong":
        return "Tune again with --bitwise, or optimize without --allow-lossy."
    if verified.outputs == "not_comparable":
        return ""  # its detail says what to do
    return "`workbench verify` with more --pairs can tell a small gain from noise."


def _listed(change: Change) -> list[str]:
    where = f", at {change.line.label}" if change.line else ""
    notes = [
        ": ".join(filter(None, [change.name, change.summary])),
        "It trades precision for speed." if change.lossy else "",
        change.risk and f"Risk: {change.risk}",
        change.by_hand and change.kind != SETTINGS_KIND and f"By hand{where}: {change.by_hand}",
    ]
    if not all(name.isidentifier() for name in change.options):
        raise InputError(f"The change {change.name!r} has an option whose name is not valid.")
    options = [f"    {line}" for name, value in change.options.items() for line in _spelled(f"{name}=", value)]
    call = [f"{class_name(change.kind)}(", *options, "),"] if options else [f"{class_name(change.kind)}(),"]
    return [*(f"# {comment(note)}" for note in notes if note), *call]


def _spelled(prefix: str, value: Any) -> list[str]:
    """As a literal with a comma after it: on one line if it fits, else with a line for each item."""
    if len(line := f"{prefix}{literal(value)},") <= _LONGEST_LINE or not isinstance(value, dict | list):
        return [line]
    if isinstance(value, dict):
        brackets, items = "{}", [(f"{literal(key)}: ", item) for key, item in value.items()]
    else:
        brackets, items = "[]", [("", item) for item in value]
    return [prefix + brackets[0], *(f"    {line}" for item in items for line in _spelled(*item)), f"{brackets[1]},"]
