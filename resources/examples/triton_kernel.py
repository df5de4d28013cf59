"""A gated MLP layer from two hand-written Triton kernels. Without a GPU, Triton's interpreter runs a tiny one."""

import argparse
import os
import time

import torch

ON_GPU = torch.cuda.is_available()
if not ON_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported

import triton  # noqa: E402
import triton.language as tl  # noqa: E402


@triton.jit
def matmul(a, b, out, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        left = tl.load(a + rows * K + inner[None, :], mask=(rows < M) & (inner[None, :] < K), other=0)
        right = tl.load(b + inner[:, None] * N + columns, mask=(inner[:, None] < K) & (columns < N), other=0)
        total = tl.dot(left, right, total)
    tl.store(out + rows * N + columns, total.to(out.dtype.element_ty), mask=(rows < M) & (columns < N))


@triton.jit
def silu(x):
    return x / (1 + tl.exp(-x))


@triton.jit
def gate(projected, gates, out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    value = tl.load(projected + offsets, mask=inside).to(tl.float32)
    opening = tl.load(gates + offsets, mask=inside).to(tl.float32)
    tl.store(out + offsets, silu(value) * opening, mask=inside)


def layer(x, weight, gates):
    (rows, inner), columns = x.shape, weight.shape[1]
    projected = x.new_empty(rows, columns)
    out = torch.empty_like(projected)

    def tiles(meta):
        return triton.cdiv(rows, meta["BLOCK_M"]), triton.cdiv(columns, meta["BLOCK_N"])

    matmul[tiles](x, weight, projected, rows, columns, inner, BLOCK_M=64, BLOCK_N=64, BLOCK_K=32)
    gate[lambda meta: (triton.cdiv(out.numel(), meta["BLOCK"]),)](projected, gates, out, out.numel(), BLOCK=128)
    return out


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000 if ON_GPU else 30)
    steps = parser.parse_args().steps

    rows, inner, columns = (16384, 1024, 4096) if ON_GPU else (64, 32, 64)
    like = {"device": "cuda", "dtype": torch.bfloat16} if ON_GPU else {"dtype": torch.float32}
    torch.manual_seed(0)
    x, gates = torch.randn(rows, inner, **like), torch.randn(rows, columns, **like)
    weight = torch.randn(inner, columns, **like) / inner**0.5

    error = (layer(x, weight, gates) - torch.nn.functional.silu(x @ weight) * gates).abs().mean().item()
    started = time.perf_counter()
    for _ in range(steps):
        out = layer(x, weight, gates)
    out.sum().item()  # waits for the GPU
    print(f"{(time.perf_counter() - started) / steps * 1000:.3f} ms a step; mean error {error:.2g}")


if __name__ == "__main__":
    main()
