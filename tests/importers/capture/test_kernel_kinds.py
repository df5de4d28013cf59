from workbench.analysis.step.roofline import does_products
from workbench.importers.capture.description import CapturedKernel
from workbench.importers.capture.kernels import _describe
from workbench.model.kernel import Backend


def test_a_cutlass_kernel_is_a_matmul_and_so_is_not_held_to_the_memory_roof():
    kernel = _describe(CapturedKernel("cutlass_fused_mm_0", Backend.GENERATED, [], "", facts={"compiler": "cuda"}))
    assert does_products(kernel)
