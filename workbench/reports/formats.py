"""The formats that `export` writes. A new one is a function here and a line in FORMATS."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.model.errors import InputError
from workbench.model.job import Job, Notice
from workbench.model.results import Optimization
from workbench.model.run import Run
from workbench.reports.data import RunResults, build_report
from workbench.reports.document import Document
from workbench.reports.render.data_files import write_csv, write_json, write_xlsx
from workbench.reports.render.html import write_html
from workbench.reports.render.markdown import write_markdown
from workbench.reports.render.pdf import write_pdf
from workbench.reports.run_document import describe_run

Render = Callable[[Document, Path], None]


@dataclass(frozen=True)
class Format:
    name: str
    title: str
    endings: tuple[str, ...]
    write: Callable[[RunResults, Path, Job], None]
    render: Render | None = None  # for the formats that take any document, such as a comparison
    is_data: bool = False  # it holds only the tables
    suits: Callable[[Run], bool] = lambda run: True  # the window offers it for that run


def _write_tuned(results: RunResults, path: Path, job: Job) -> None:
    from workbench.reports.codegen.tuned_script import render_changes, render_tuned
    from workbench.tuning.winners import find_winners

    search, info = next(reversed(results.optimizations), None), results.run.info
    if search and search.is_proved and search.run in (None, results.run.id) and search.changes != info.all_changes:
        # The search proved these, but was interrupted or failed before it had a run to show for them.
        path.write_text(render_changes(info, search.changes), encoding="utf-8")
        return
    verified = next(reversed(results.verifications), None)
    text = render_tuned(info, results.run.kernels, results.outcomes, verified, results.optimizations)
    path.write_text(text, encoding="utf-8")
    if not (results.run.info.all_changes or find_winners(results.run.kernels, results.outcomes)):
        job.emit(Notice("Tuning found nothing faster, so importing this file changes nothing."))


def tuned_candidate(search: Optimization | None, name: str) -> Format:
    """The format `tuned`, for another candidate than the search's result."""
    proven = {trial.name: trial for trial in search.trials if trial.is_proven and trial.changes} if search else {}
    if name not in proven:
        choices = f"The proven ones are: {'; '.join(proven)}." if proven else "This run's search has proven none."
        raise InputError(f"There is no proven candidate called {name!r}. {choices}")

    def write(results: RunResults, path: Path, job: Job) -> None:
        from workbench.reports.codegen.tuned_script import render_changes

        path.write_text(render_changes(results.run.info, proven[name].changes), encoding="utf-8")
        lossy = " It trades precision." if proven[name].lossy else ""
        beside = " against the plainest variant that fits" if search and search.goal and search.goal.stand_in else ""
        job.emit(Notice(f"The results of this candidate were checked{beside}, but its time comes from one run.{lossy}"))

    return replace(choose_format(Path(), "tuned"), write=write)


def _write_trace(results: RunResults, path: Path, job: Job) -> None:
    from workbench.reports.render.chrome_trace import write_trace

    with path.open("wb") as file:
        write_trace(results.run, file, job)


def _write_snapshot(results: RunResults, path: Path, job: Job) -> None:
    from workbench.reports.render.torch_snapshot import write_snapshot

    with path.open("wb") as file:
        write_snapshot(results.run, file)


def _write_gzipped_trace(results: RunResults, path: Path, job: Job) -> None:
    from workbench.reports.render.chrome_trace import write_trace

    # With no name given, the header would hold that of the draft.
    with path.open("wb") as file, gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0) as packed:
        write_trace(results.run, packed, job)


def _has_timeline(run: Run) -> bool:
    return run.timeline is not None


def _of_document(name: str, title: str, endings: tuple[str, ...], render: Render, *, is_data: bool = False) -> Format:
    def write(results: RunResults, path: Path, job: Job) -> None:
        render(describe_run(build_report(results)), path)

    return Format(name, title, endings, write, render, is_data)


FORMATS = (
    _of_document("html", "HTML report", (".html", ".htm"), write_html),
    _of_document("pdf", "PDF report", (".pdf",), write_pdf),
    _of_document("markdown", "Markdown, for a pull request", (".md", ".markdown"), write_markdown),
    _of_document("xlsx", "Tables as an Excel workbook", (".xlsx",), write_xlsx, is_data=True),
    _of_document("csv", "The main table as CSV", (".csv",), write_csv, is_data=True),
    _of_document("json", "Tables as JSON", (".json",), write_json, is_data=True),
    Format("trace", "Chrome trace", (".trace.json",), _write_trace, suits=_has_timeline),
    Format(
        "trace.gz", "Chrome trace, gzipped", (".trace.json.gz", ".json.gz"), _write_gzipped_trace, suits=_has_timeline
    ),
    Format(
        "snapshot",
        "Memory snapshot, for torch's viewer",
        (".pickle", ".pkl"),
        _write_snapshot,
        suits=lambda run: bool(run.memory),
    ),
    Format(
        "tuned",
        "Tuned configs, to import in the script",
        (".py",),
        _write_tuned,
        suits=lambda run: run.info.origin == "captured",
    ),
)


def choose_format(out: Path, name: str | None = None, table: str | None = None) -> Format:
    """`table` limits a data format to the table with that key."""
    chosen = _find_format(out, name)
    if table is None:
        return chosen
    if not chosen.is_data or (render := chosen.render) is None:
        raise InputError(f"--table is for csv, xlsx and json, not for {chosen.name}. Leave it out, or change format.")
    return _of_document(chosen.name, chosen.title, chosen.endings, lambda d, path: render(d.with_only(table), path))


def _find_format(out: Path, name: str | None) -> Format:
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
