from workbench.analysis.step.breakdown import is_tunable
from workbench.analysis.step.roofline import does_products
from workbench.importers.capture.description import CapturedKernel
from workbench.importers.capture.kernels import _describe
from workbench.model.kernel import Backend, Replay


def test_a_cutlass_kernel_is_a_matmul_that_cannot_be_tuned():
    kernel = _describe(CapturedKernel("cutlass_fused_mm_0", Backend.GENERATED, [], "", facts={"compiler": "cuda"}))
    assert does_products(kernel)
    kernel.replay = Replay(Backend.GENERATED, "key", [])
    assert not is_tunable(kernel)
