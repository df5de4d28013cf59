"""Scripts' first lines that make Inductor use its CUTLASS or CuteDSL back end."""

USE_CUTLASS = """
    import os, pathlib, cutlass_cppgen, cutlass_library, pycute
    from torch._inductor import config

    # Inductor expects the layout of CUTLASS's repository.
    root = pathlib.Path("cutlass-repository").absolute()
    (root / "python").mkdir(parents=True)
    for package in (cutlass_cppgen, cutlass_library, pycute):
        (root / "python" / package.__name__).symlink_to(package.__path__[0])
    for name in ("include", "tools"):
        (root / name).symlink_to(os.path.join(cutlass_library.__path__[0], "source", name))
    config.cutlass.cutlass_dir = str(root)
    config.cutlass.cutlass_max_profiling_configs = 1
    config.max_autotune_gemm, config.max_autotune_gemm_backends = True, "CUTLASS"
"""

# Inductor's own CuteDSL templates need a Blackwell GPU or FlashAttention 4, so the script brings one.
USE_CUTEDSL = """
    from torch._inductor import ir, lowering
    from torch._inductor.codegen.cutedsl.cutedsl_template import CuteDSLTemplate

    SOURCE = '''
    {{gen_defines()}}

    @cute.kernel
    def {{kernel_name}}_device(a: cute.Tensor, b: cute.Tensor, out: cute.Tensor):
        column, _, _ = cute.arch.thread_idx()
        row, _, _ = cute.arch.block_idx()
        out[row, column] = a[row, column] + b[row, column]

    @cute.jit
    def {{kernel_name}}_host(a: cute.Tensor, b: cute.Tensor, out: cute.Tensor, stream: cuda.CUstream):
        {{kernel_name}}_device(a, b, out).launch(grid=[ROWS, 1, 1], block=[COLUMNS, 1, 1], stream=stream)

    compiled = []

    {{def_kernel("left", "right")}}
        arguments = (from_dlpack(left), from_dlpack(right), from_dlpack({{get_output()}}), cuda.CUstream(stream))
        if not compiled:
            compiled.append(cute.compile({{kernel_name}}_host, *arguments))
        compiled[0](*arguments)
    '''
    template = CuteDSLTemplate(name="add", source=SOURCE)

    def lower_add(a, b):
        choices, (rows, columns) = [], a.get_size()
        layout = ir.FixedLayout(a.get_device(), a.get_dtype(), [rows, columns])
        error = template.maybe_append_choice(choices, input_nodes=[a, b], layout=layout, ROWS=rows, COLUMNS=columns)
        assert choices, error
        return choices[0].output_node()

    lowering.lowerings[torch.ops.aten.add.Tensor] = lower_add
"""
