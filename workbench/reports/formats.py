"""The formats that `export` writes. A new one is a function here and a line in FORMATS."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from workbench.model.errors import InputError
from workbench.reports.data import RunResults, build_report


@dataclass(frozen=True)
class Format:
    name: str
    title: str
    endings: tuple[str, ...]
    write: Callable[[RunResults, Path], None]  # imports its renderer itself, so that listing the formats is quick


def _write_html(results: RunResults, path: Path) -> None:
    from workbench.reports.html import render_html

    path.write_text(render_html(build_report(results)), encoding="utf-8", errors="backslashreplace", newline="\n")


def _write_tuned(results: RunResults, path: Path) -> None:
    from workbench.reports.tuned_script import render_tuned

    path.write_text(render_tuned(results.run.info, results.run.kernels, results.outcomes), encoding="utf-8")


FORMATS = (
    Format("html", "HTML report", (".html", ".htm"), _write_html),
    Format("tuned", "Tuned configs, to import in the script", (".py",), _write_tuned),
)


def choose_format(out: Path, name: str | None = None) -> Format:
    """By name, or else by the longest ending that fits, so that `.trace.json` wins over `.json`."""
    choices = ", ".join(f"{each.name} ({each.endings[0]})" for each in FORMATS)
    if name is not None:
        named = next((each for each in FORMATS if each.name == name.lower()), None)
        if named is None:
            raise InputError(f"There is no format called {name!r}. The formats are: {choices}.")
        return named
    fitting = {len(ending): each for each in FORMATS for ending in each.endings if out.name.lower().endswith(ending)}
    if not fitting:
        raise InputError(f"The ending of {out.name!r} names no format. Change it, or give --format: {choices}.")
    return fitting[max(fitting)]
