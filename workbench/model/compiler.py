"""What torch.compile did while the script ran."""

import msgspec

from workbench.model.source import Frame


class Graph(msgspec.Struct, omit_defaults=True):
    key: str
    code: str  # the generated module
    backward: bool = False
    calls: int = 0  # in the recorded steps
    kernel_calls: int = 0  # in one run of the graph
    from_cache: bool = False
    compile_s: float | None = None  # of the compile that made it, which may have been an earlier run's


class CompileEvent(msgspec.Struct, omit_defaults=True):
    """A graph break or a recompile."""

    reason: str
    frame: Frame | None = None
    count: int = 1


class MetricTable(msgspec.Struct):
    columns: list[str]
    rows: list[list[str | float | int | None]]


class CompilerReport(msgspec.Struct, omit_defaults=True):
    compile_s: float | None = None
    graphs: list[Graph] = []
    graph_breaks: list[CompileEvent] = []
    recompiles: list[CompileEvent] = []
    counters: dict[str, int] = {}  # such as "inductor.fxgraph_cache_hit"
    tables: dict[str, MetricTable] = {}
