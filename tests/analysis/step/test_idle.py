"""Causes of idle time, and the findings about the host and about eager kernels, in made-up traces."""

import pytest

from tests.importers.builders import RECORDINGS, event, kernel, launch, op, read_events
from workbench.analysis.findings import Kind, find
from workbench.analysis.step.breakdown import Breakdown
from workbench.analysis.step.idle import idle_causes
from workbench.analysis.step.mfu import mfu
from workbench.importers.files import read_runs
from workbench.model.host import HostCosts, LineShare
from workbench.model.job import Job
from workbench.model.run import Device
from workbench.model.source import Frame
from workbench.model.traits import Trait

US, MS = 1000, 1_000_000
NEXT_BATCH = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
RELU = "void at::native::vectorized_elementwise_kernel<4, at::native::clamp_min_kernel>(int)"
LERP = "void at::native::multi_tensor_apply_kernel<TensorListMetadata<2>, TernaryOpScalarFunctor<float>>(int)"
SQRT = "void at::native::multi_tensor_apply_kernel<TensorListMetadata<2>, UnaryOpFunctor<float>>(int)"
FUSED = "void at::native::multi_tensor_apply_kernel<FusedOptimizerTensorListMetadata<4>, FusedAdamMathFunctor>(int)"


def traced(folder, stall=None, *, stalls_in=range(8), kernels=(("gemm", 10_000),), optimizer=()):
    """Eight steps. Each may begin with 20 ms of `stall(start, duration)`, and then runs the kernels and waits."""
    events, now = [], 0
    for number in range(8):
        began = now
        if stall is not None and number in stalls_in:
            events += stall(now + 1, 20_000)
            now += 20_002
        host = now
        if optimizer:
            events.append(event("user_annotation", "Optimizer.step#AdamW.step", host + len(kernels), len(optimizer)))
        for at, (name, duration) in enumerate((*kernels, *optimizer)):
            link = 1000 * number + at + 1
            events += [launch(link, host + at), kernel(name, link, now + 2, duration)]
            now += duration
        now += 4
        events.append(event("user_annotation", f"ProfilerStep#{number}", began, now - began))
    return read_events(folder, events)


def during(category, name, **fields):
    return lambda start, duration: [event(category, name, start, duration, **fields)]


def as_captured(run, *traits, **settings):
    run.info.origin, run.info.step_time_source = "captured", "unprofiled"
    run.info.device, run.info.settings = Device("NVIDIA H200", "cuda"), settings
    run.info.traits = dict.fromkeys(traits, Trait())
    return run


def summary(run):
    return [(finding.kind, finding.changes) for finding in find(Breakdown(run))]


@pytest.mark.parametrize(
    ("stall", "key", "kind"),
    [
        (during("user_annotation", NEXT_BATCH), "loader", Kind.DATA_LOADING),
        (during("python_function", "<built-in function collect>"), "garbage_collection", Kind.GARBAGE_COLLECTION),
        (during("python_function", "train.py(7): log"), "python", Kind.SLOW_PYTHON),
        (during("cuda_runtime", "cudaFree"), "allocator", Kind.ALLOCATOR_STALL),
        (during("cuda_runtime", "hipMalloc"), "allocator", Kind.ALLOCATOR_STALL),
        (during("cuda_runtime", "cudaHostAlloc"), "pinning", Kind.PINNING),
        (during("cuda_runtime", "cudaMallocHost"), "pinning", Kind.PINNING),
        (during("user_annotation", "gloo:broadcast", tid=11), "communication", Kind.EXPOSED_COMMUNICATION),
        (during("user_annotation", "entire_frame_compile"), "compiling", Kind.RECOMPILE),
        (during("cuda_runtime", "cudaHostAlloc", tid=11), "unknown", Kind.DEVICE_IDLE),
        (lambda start, duration: [op("aten::sort", start, duration)], "unknown", Kind.DEVICE_IDLE),
    ],
)
def test_a_stall_goes_to_what_the_host_was_doing(tmp_path, stall, key, kind):
    breakdown = Breakdown(traced(tmp_path, stall))
    causes = idle_causes(breakdown)
    assert (causes[0].key, causes[0].time_ns) == (key, pytest.approx(20 * MS, rel=0.01))
    assert sum(cause.time_ns for cause in causes) == pytest.approx(breakdown.idle_ns)
    assert [finding.kind for finding in find(breakdown)] == [kind]


@pytest.mark.parametrize(("stalls_in", "savings"), [((2, 6), [5 * MS]), ((0,), []), ((0, 1), [])])
def test_a_loaders_stall_counts_only_if_it_recurs(tmp_path, stalls_in, savings):
    run = traced(tmp_path, during("user_annotation", NEXT_BATCH), stalls_in=stalls_in)
    assert [finding.saving_ns for finding in find(Breakdown(run))] == pytest.approx(savings, rel=0.02)


def test_measured_host_costs_replace_the_recorded_ones(tmp_path):
    run = as_captured(traced(tmp_path, during("user_annotation", NEXT_BATCH)))
    line = Frame("train.py", 9)
    run.info.step_time_ns = 14 * MS
    run.info.host_costs = HostCosts(loader_ns=MS, python_ns=2.5 * MS, python_lines=[LineShare(line, 1)])
    python, loader, unknown, *_ = idle_causes(Breakdown(run))
    assert (python.time_ns, python.frame, loader.time_ns, unknown.key) == (2.5 * MS, line, MS, "unknown")
    assert summary(run) == [(Kind.SLOW_PYTHON, [])]
    run.info.step_time_ns = 10 * MS
    assert idle_causes(Breakdown(run)) == [], "work that is hidden behind the device's is not idle time"


@pytest.mark.parametrize(
    ("memory", "kernel_us", "expected"),
    [
        ("Pageable", 10_000, [(Kind.PAGEABLE_COPY, [])]),
        ("Pageable", 100_000, [(Kind.PAGEABLE_COPY, [])]),
        ("Pinned", 10_000, [(Kind.EXPOSED_COPY, [])]),
        ("Pinned", 100_000, []),
    ],
)
def test_a_copy_from_pinned_memory_is_reported_only_if_it_takes_much_of_the_step(tmp_path, memory, kernel_us, expected):
    def copy(start, duration):
        work = event("gpu_memcpy", f"Memcpy HtoD ({memory} -> Device)", start, duration, 0, 7, correlation=-start)
        return [launch(-start, start, "cudaMemcpyAsync"), work]

    assert summary(traced(tmp_path, copy, kernels=(("gemm", kernel_us),))) == expected


def test_compiling_an_eager_convnet_saves_its_layout_conversions_too(tmp_path):
    norm, conversion = "void cudnn::bn_bw_1C11_kernel_new<float>(int)", "void cudnn::nchwToNhwcKernel<float>(int)"
    layers = (("sm90_xmma_fprop", 1000), (conversion, 330), (norm, 900), (RELU, 500)) * 20
    run = as_captured(traced(tmp_path, kernels=layers), "eager_model", "channels_first", "convolutions")
    assert summary(run) == [
        (Kind.UNFUSED_KERNELS, ["compile"]),
        (Kind.LAYOUT_CONVERSION, ["channels-last", "cudnn-benchmark"]),
    ]


@pytest.mark.parametrize(
    ("flag", "trait", "count"), [("False", "", 1), ("True", "", 0), ("False", "varying_shapes", 0)]
)
def test_timing_convolutions_is_advised_where_it_can_pay(tmp_path, flag, trait, count):
    run = as_captured(
        traced(tmp_path, kernels=[("sm90_xmma_fprop", 9000)]), "convolutions", trait, cudnn_benchmark=flag
    )
    assert summary(run) == [(Kind.UNTUNED_CONVOLUTION, ["cudnn-benchmark"])] * count


@pytest.mark.parametrize(("second", "count"), [(SQRT, 1), (FUSED, 0)])
def test_an_unfused_optimizer(tmp_path, second, count):
    run = as_captured(traced(tmp_path, optimizer=[(LERP, 500), (second, 500)]), "unfused_optimizer")
    assert summary(run) == [(Kind.UNFUSED_OPTIMIZER, ["fused-optimizer"])] * count


def test_mfu_agrees_with_the_textbook_and_is_unknown_without_shapes():
    breakdown = Breakdown(next(read_runs(RECORDINGS / "gpt2_train.trace.json.gz", Job())))
    layers, width, context, tokens = 4, 768, 1024, 16 * 1024
    flops = (6 * (12 * layers * width**2 + 50304 * width) + 12 * layers * width * context) * tokens
    found = mfu(breakdown)
    assert (found.flops, found.value) == pytest.approx((flops, flops / 989.5e3 / breakdown.step_ns), rel=0.05)
    breakdown.run.kernels[0].flops = None
    assert mfu(breakdown) is None


def test_a_long_copy_is_the_wait_and_is_not_taken_for_the_profilers_cost(tmp_path):
    def copy_back(start, duration):
        copy = event("cuda_runtime", "cudaMemcpyAsync", start + 1, duration - 20, **{"External id": start})
        sync = event("cuda_runtime", "cudaStreamSynchronize", start + duration - 15, 5, **{"External id": start})
        return [event("cpu_op", "aten::copy_", start, duration - 5, **{"External id": start}), copy, sync]

    breakdown = Breakdown(traced(tmp_path, copy_back, kernels=[("gemm", 2)] * 900))
    assert breakdown.recorded_ns == pytest.approx(21.8 * MS, rel=0.01)
    assert breakdown.profiler_ns == pytest.approx(0.55 * 1.8 * MS, rel=0.02)
    cause = idle_causes(breakdown)[0]
    assert cause.detail == "The longest wait is cudaStreamSynchronize in aten::copy_, at 19.98 ms."
