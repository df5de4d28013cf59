"""`workbench verify SESSION`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli.options import AsJson, Host, Python, RealWrites, SessionTarget, Trust, own_stdin

if TYPE_CHECKING:
    from workbench.model.results import Verification


def verify(
    target: SessionTarget,
    pairs: Annotated[
        int | None,
        typer.Option(min=2, metavar="N", help="Reruns on each side. By default 3, and up to 6 if a gain is in doubt."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Also run N steps on each side, and compare the losses.")
    ] = None,
    real_writes: RealWrites = False,
    python: Python = None,
    host: Host = None,
    trust: Trust = False,
    as_json: AsJson = False,
) -> None:
    """Rerun the script with and without its changes, and compare step time and results."""
    from workbench.cli.console import console_job, printable
    from workbench.cli.table import print_table
    from workbench.reports.measured import verification_lines
    from workbench.reports.tables.options import curve_table
    from workbench.services import verify as service
    from workbench.services.targets import parse_target
    from workbench.transport.interpreter import InterpreterChoice

    options = service.VerifyOptions(pairs, trust, InterpreterChoice(python, host), real_writes, own_stdin(), steps)
    with console_job() as job:
        result = service.verify(*parse_target(target), options, job)
    if as_json:
        print(json.dumps({"schema": 1, **verification_json(result)}))
    else:
        print(printable("\n".join(verification_lines(result))))
        if result.curves and result.curves.before:
            print()
            print_table(curve_table(result.curves))


def verification_json(result: "Verification") -> dict[str, Any]:
    from workbench.model.units import to_microseconds

    names = ("verdict", "speedup", "speedup_interval", "pairs", "applied", "missed", "outputs", "outputs_detail")
    before = {"before_us": to_microseconds(result.before_ns), "peak_before_bytes": result.peak_before_bytes}
    return {
        **(dict.fromkeys(before) if result.has_stand_in else before),
        "after_us": to_microseconds(result.after_ns),
        "peak_after_bytes": result.peak_after_bytes,
        "reserved_after_bytes": result.reserved_after_bytes,
        "compared_with": [change.name for change in result.stand_in],
        **{name: getattr(result, name) for name in names},
        "earlier_runs": result.earlier_runs,
        "accepted": result.accepted,
        "difference": result.difference,
        "losses": result.curves and {"before": result.curves.before, "after": result.curves.after},
    }
