"""The pages of a run. To add one, write a widget that takes the State (see widgets.view.View) and list it here."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtWidgets import QWidget

from workbench.model.run import Run
from workbench.ui.compare.page import ComparePage
from workbench.ui.compiler.page import CompilerPage
from workbench.ui.findings.charts import ChartsPage
from workbench.ui.findings.page import FindingsPage
from workbench.ui.kernel.page import KernelPage
from workbench.ui.memory.view import MemoryView
from workbench.ui.pages.bandwidth import BandwidthPage
from workbench.ui.pages.overview import OverviewPage
from workbench.ui.pages.timeline import TimelinePage
from workbench.ui.pages.totals import TotalsTable
from workbench.ui.state import State
from workbench.ui.tuning.optimize import OptimizePage, can_optimize
from workbench.ui.tuning.page import TuningPage


@dataclass(frozen=True)
class Page:
    id: str
    title: str
    make: Callable[[State], QWidget]
    suits: Callable[[Run], bool] = lambda run: True  # it has something to show for the run
    leads: bool = False  # a run opens on the first leading page that suits it


PAGES = [
    Page(
        "findings",
        "Findings",
        FindingsPage,
        lambda run: run.info.origin != "snapshot" and bool(run.kernels or run.memory or run.info.compiler),
        leads=True,
    ),
    Page("overview", "Overview", OverviewPage),
    Page("timeline", "Timeline", TimelinePage, lambda run: bool(run.timeline), leads=True),
    Page("kernels", "Kernels", TotalsTable, lambda run: bool(run.timeline or run.kernels)),
    Page("kernel", "Kernel", KernelPage, lambda run: bool(run.kernels)),
    Page("bandwidth", "Bandwidth", BandwidthPage, lambda run: any(kernel.gb_per_s for kernel in run.kernels)),
    Page("charts", "Charts", ChartsPage, lambda run: bool(run.kernels)),
    Page("memory", "Memory", MemoryView, lambda run: bool(run.memory), leads=True),
    Page("compiler", "Compiler", CompilerPage, lambda run: run.info.compiler is not None),
    Page("tuning", "Tuning", TuningPage, lambda run: any(kernel.replay for kernel in run.kernels)),
    Page("optimize", "Optimize", OptimizePage, lambda run: can_optimize(run.info)),
    Page("compare", "Compare", ComparePage),
]
