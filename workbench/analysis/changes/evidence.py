"""A run's traits: those that the capture noted, and those that its ops and kernels show."""

from workbench.analysis.step.timeline import COMPILED_GRAPH_CALL
from workbench.model.kernel import Category
from workbench.model.run import Run
from workbench.model.source import Frame
from workbench.model.traits import Trait

_FEWEST_WORKERS, _MOST_WORKERS = 4, 16  # workers that wait for a disk need no core

_INDUCTOR_KERNELS = ("triton_poi_", "triton_red_", "triton_per_", "triton_tem_")


def traits_of(run: Run) -> dict[str, Trait]:
    info, traits = run.info, dict(run.info.traits)
    ops = {*(run.timeline.names if run.timeline is not None else ()), *(op for each in run.kernels for op in each.ops)}

    def has_op(*words: str) -> bool:
        return any(word in op for op in ops for word in words)

    is_compiled = info.origin == "trace" and has_op(COMPILED_GRAPH_CALL)
    if info.compiler is not None or is_compiled or (info.origin == "nsys" and has_op(*_INDUCTOR_KERNELS)):
        traits["compiled"] = Trait()
    trains = any(kernel.backward for kernel in run.kernels) or has_op("autograd::engine", "Optimizer.step#")
    # Nsight Systems sees ops only under emit_nvtx().
    if not trains and (info.origin != "nsys" or has_op("aten::")):
        traits["inference"] = Trait()
    if any(kernel.dtype == "float32" and kernel.category == Category.MATMUL for kernel in run.kernels):
        traits.setdefault("float32", Trait())
    if has_op("scaled_dot_product"):
        traits["attention"] = Trait(_line_of(run, "scaled_dot_product"))
    if has_op("::softmax", "._softmax", "::_softmax") and has_op("bmm"):
        traits["written_attention"] = Trait(_line_of(run, "_softmax"))
    if (model := traits.get("eager_model")) is not None:
        dynamic = True if "varying_shapes" in traits else None
        traits["eager_model"] = Trait(model.line, {"dynamic": dynamic, "is_late": "sets_up_in_first_call" in traits})
    if (loader := traits.pop("indexed_loader", None)) is not None:
        fitting = min(_MOST_WORKERS, max(_FEWEST_WORKERS, loader.values["cores"] * 3 // 4))
        count = max(fitting, loader.values["workers"] + 2)
        traits["indexed_loader"] = Trait(loader.line, {**loader.values, "count": count, "twice": 2 * count})
    return traits


def _line_of(run: Run, word: str) -> Frame | None:
    kernels = (each for each in run.kernels if any(word in op and "log" not in op for op in each.ops))
    return next((kernel.source for kernel in kernels if kernel.source), None)
