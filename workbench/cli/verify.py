"""`workbench verify SESSION`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli.options import AsJson, Python, SessionTarget, Trust, absolute_python

if TYPE_CHECKING:
    from workbench.model.results import Verification

_VERDICTS = {"faster": "Faster", "slower": "Slower", "no_gain": "No significant gain"}


def verify(
    target: SessionTarget,
    pairs: Annotated[int, typer.Option(min=2, metavar="N", help="Reruns on each side; more narrow the interval.")] = 3,
    python: Python = None,
    trust: Trust = False,
    as_json: AsJson = False,
) -> None:
    """Rerun the script with and without the tuned configs, and compare step time and results."""
    from workbench.cli.console import console_job
    from workbench.services import verify as service
    from workbench.services.targets import parse_target

    with console_job() as job:
        result = service.verify(
            *parse_target(target), service.VerifyOptions(pairs, trust, absolute_python(python)), job
        )
    if as_json:
        print(json.dumps({"schema": 1, **verification_json(result)}))
    else:
        print_verification(result)


def verification_json(result: "Verification") -> dict[str, Any]:
    from workbench.model.units import to_microseconds

    names = ("verdict", "speedup", "speedup_interval", "pairs", "applied", "missed", "outputs", "outputs_detail")
    times = {"before_us": to_microseconds(result.before_ns), "after_us": to_microseconds(result.after_ns)}
    return {**times, **{name: getattr(result, name) for name in names}}


def print_verification(result: "Verification") -> None:
    from workbench.cli.console import printable
    from workbench.model.units import format_time

    low, high = result.speedup_interval
    print(
        f"{_VERDICTS[result.verdict]}: {format_time(result.before_ns)} to {format_time(result.after_ns)} a step, "
        f"{result.speedup:.3f}× (95% interval {low:.3f} to {high:.3f}, from {result.pairs} runs of each)."
    )
    if result.applied or result.missed:
        print(f"Configs that really ran: {len(result.applied)} of {len(result.applied) + len(result.missed)}.")
    for name in result.missed:
        print(printable(f"  Not applied: {name}"))
    print(f"Results: {result.outputs.replace('_', ' ')}. {result.outputs_detail}")
