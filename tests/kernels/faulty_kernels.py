"""A Triton kernel with an injected fault, which the self-tests must detect."""

import triton
import triton.language as tl

from kdpck._kernels.gpu.distances import distances_kernel


@triton.jit
def skip_last_column(
    A, B, out, m, n, exponent,
    TAKE_SQRT: tl.constexpr, USE_FLOAT32: tl.constexpr, D: tl.constexpr, BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):  # fmt: skip
    distances_kernel(A, B, out, m, n, exponent, TAKE_SQRT, USE_FLOAT32, D - 1, BLOCK_M, BLOCK_N)
