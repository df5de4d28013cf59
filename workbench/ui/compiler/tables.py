"""The compiler's records as columns."""

from workbench.analysis.findings.compiler import first_line
from workbench.model.compiler import CompileEvent, Graph, MetricTable
from workbench.model.units import format_time
from workbench.ui.widgets.table import Column, format_count

_OPT_IN = "This table needs extra compile work. Profile with --all-tables to collect it."
# Each of Inductor's tables: its title, and why it may be empty.
METRIC_TABLES = {
    "kernel_metadata": ("Kernel metadata", "No kernel’s source is known."),
    "kernel_autotune": (
        "Autotune results",
        "Inductor timed no configs: it does so on a GPU, for kernels with several, unless its cache has the answer.",
    ),
    "graph_stats": ("Graph statistics", "Inductor compiled no graph."),
    "slow_fusion": ("Slow fusions", _OPT_IN),
    "persistent_red_perf": ("Persistent-reduction timings", _OPT_IN),
    "fusion_failure_due_to_indexing_mismatch": ("Fusions refused for indexing", _OPT_IN),
}


def graph_columns(graphs: list[Graph]) -> list[Column]:
    seconds = [None if graph.compile_s is None else graph.compile_s * 1e9 for graph in graphs]
    return [
        Column("Graph", range(1, len(graphs) + 1), format_count),
        Column("Pass", ["backward" if graph.backward else "forward" for graph in graphs]),
        Column("Calls", [graph.calls for graph in graphs], format_count, help="In the recorded steps"),
        Column("Kernel calls", [graph.kernel_calls for graph in graphs], format_count, help="In one run of the graph"),
        Column("Compile time", seconds, format_time, help="For a graph from the cache, of the compile that made it"),
        Column("From", ["the cache" if graph.from_cache else "this run" for graph in graphs]),
        Column("Module", [graph.key for graph in graphs], stretch=True),
    ]


def event_columns(events: list[CompileEvent]) -> list[Column]:
    return [
        Column("Line", [event.frame and event.frame.label for event in events]),
        Column("Times", [event.count for event in events], format_count),
        Column("Code", [event.frame and (event.frame.text or event.frame.function) for event in events], stretch=True),
        Column("Reason", [first_line(event.reason) for event in events], stretch=True),
    ]


def counter_columns(counters: dict[str, int]) -> list[Column]:
    return [Column("Counter", list(counters), stretch=True), Column("Count", list(counters.values()), format_count)]


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) or abs(value) >= 1000 else f"{value:.4g}"


def metric_columns(table: MetricTable) -> list[Column]:
    columns: list[Column] = []
    for place, title in enumerate(table.columns):
        values = [row[place] if place < len(row) else None for row in table.rows]
        if any(isinstance(value, str) for value in values):
            texts = [None if value is None else str(value) for value in values]
            columns.append(Column(title, texts, stretch=not any(column.stretch for column in columns)))
        else:
            columns.append(Column(title, values, _format_number))
    return columns
