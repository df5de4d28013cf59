"""`workbench ncu SESSION`."""

import json
from typing import Annotated

import typer

from workbench.cli.options import AsJson, KernelPattern, Python, SessionTarget, Trust, absolute_python


def ncu(
    target: SessionTarget,
    kernel: KernelPattern = None,
    metrics: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="More metrics, separated by commas; or `full` for ncu's full set."),
    ] = None,
    python: Python = None,
    trust: Trust = False,
    as_json: AsJson = False,
) -> None:
    """Collect Nsight Compute's counters, by default for the ten costliest Triton kernels."""
    import msgspec

    from workbench.cli.console import console_job
    from workbench.cli.table import print_table
    from workbench.importers.kernel_names import short_name
    from workbench.model.units import format_bytes, format_share, format_time
    from workbench.services.ncu import NcuOptions, collect_counters
    from workbench.services.targets import parse_target

    options = NcuOptions(kernel, None, metrics, trust, absolute_python(python))
    with console_job() as job:
        results = collect_counters(*parse_target(target), options, job)
    if as_json:
        print(json.dumps({"schema": 1, "kernels": [msgspec.structs.asdict(result) for result in results]}))
        return
    extra = [] if metrics in (None, "full") else (metrics or "").split(",")
    rows = [
        [
            short_name(result.name),
            format_time(result.duration_ns),
            *map(format_bytes, (result.dram_bytes, result.estimated_bytes)),
            *map(format_share, (result.l1_hit_rate, result.l2_hit_rate, result.occupancy)),
            *(str(result.metrics.get(name, "–")) for name in extra),
        ]
        for result in results
    ]
    headings = ["Kernel", "Time", "DRAM", "Estimated", "L1 hits", "L2 hits", "Occupancy", *extra]
    print_table(headings, rows, "<" + ">" * (len(headings) - 1))
