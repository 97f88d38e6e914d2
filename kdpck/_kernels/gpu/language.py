"""Small functions that Triton kernels call, mostly to read the arguments of `launch`."""

import triton
import triton.language as tl


@triton.jit
def exp2(exponent: tl.tensor) -> tl.tensor:
    return ((tl.cast(exponent, tl.int64) + 1023) << 52).to(tl.float64, bitcast=True)


@triton.jit
def get_block_indices(size: tl.constexpr) -> tl.tensor:
    """Return the indices of this program's block, as int64 so that offsets do not overflow."""
    return tl.program_id(0).to(tl.int64) * size + tl.arange(0, size)


@triton.jit
def get_pointers(matrix: tl.tuple, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """Return pointers to elements of a `Strided` matrix."""
    offsets = tl.cast(rows, tl.int64) * matrix[1] + tl.cast(columns, tl.int64) * matrix[2]
    return matrix[0] + offsets


@triton.jit
def load_strided(
    matrix: tl.tuple, rows: tl.tensor, columns: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """Load elements of a `Strided` matrix, and zeros outside `mask`."""
    return tl.load(get_pointers(matrix, rows, columns), mask, 0.0)


@triton.jit
def any_true(mask: tl.tensor) -> tl.tensor:
    return tl.max(mask.to(tl.int32), 0) > 0
