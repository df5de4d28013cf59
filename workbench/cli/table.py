"""Plain aligned columns on standard output."""

from collections.abc import Sequence

from workbench.cli.console import printable

_WIDEST_NAME = 64


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], alignments: str) -> None:
    """`alignments` has a < or a > for each column. The first column holds names, and long ones lose their middle."""
    lines = [list(headings), *([_shorten(printable(row[0])), *map(printable, row[1:])] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, alignments, widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())


def _shorten(name: str) -> str:
    return name if len(name) <= _WIDEST_NAME else f"{name[: _WIDEST_NAME - 21]}…{name[-20:]}"
