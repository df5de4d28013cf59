"""`workbench export`."""

from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.show import FileArgument


def export(
    file: FileArgument,
    out: Annotated[Path, typer.Option("-o", "--output", metavar="OUT", help="Its ending picks the format.")],
    format: Annotated[str | None, typer.Option(metavar="NAME", help="The format, whatever the ending.")] = None,
) -> None:
    """Write a run as a report."""
    from workbench.cli.console import console_job, print_notice
    from workbench.services.export import export_file
    from workbench.services.sessions import parse_target

    with console_job() as job:
        export_file(*parse_target(file), out, format, job)
    print_notice(f"Wrote {out}")
