"""Register tiles of float32 inner products, for `candidates` and `assign`."""

from typing import Any

import numpy as np

from ..._backend import Array
from ..structures import UNDERFLOW, Float32Transform
from .panels import allocate_panel, fill_panel
from .simd import get_block_n, get_item, jit_inline, load, multiply_add, splat

BLOCK_N = get_block_n(4)
"""Rows in a panel."""
BLOCK_M = 8
"""Rows in a tile. BLOCK_M × BLOCK_N accumulators take half of the vector registers."""

Operands = tuple[Array, Array, Array, Array, Any, float]
"""The left rows and their norm terms; a panel for the right rows, and their transform."""


def pad_rows(points: Array, norm_terms: Array) -> tuple[Array, Array]:
    """Pad to a multiple of `BLOCK_M`, with rows whose lower bounds are infinite."""
    if not (n_padding := -len(points) % BLOCK_M):
        return points, norm_terms
    points = np.concatenate([points, np.zeros((n_padding, points.shape[1]), np.float32)])
    return points, np.concatenate([norm_terms, np.full(n_padding, np.inf, np.float32)])


def make_operands(transform: Float32Transform, projected: tuple[Array, ...]) -> Operands:
    """Lay out a result of ``transform.project`` as the left side of `multiply_float32`."""
    (points, norm_terms), origin = pad_rows(*projected), transform.origin
    panel = allocate_panel(len(origin), BLOCK_N, np.float32)
    scale = origin.dtype.type(transform.scale)
    return points, norm_terms, panel, origin, scale, transform.relative_error


@jit_inline
def splat_float32(value: Any) -> Any:
    return splat(np.float32(value), BLOCK_N)


@jit_inline
def compute_panel_sq_norms(panel: Array, d: int) -> Any:
    sq_norms = splat_float32(0.0)
    for j in range(d):
        column = load(panel, j * BLOCK_N, BLOCK_N)
        sq_norms = multiply_add(column, column, sq_norms)
    return sq_norms


@jit_inline
def load_panel(operands: Operands, X: Array, indices: Array, start: int) -> Any:
    """Transform rows of ``X[indices[start:]]`` into the panel, and return their norm terms."""
    _, _, panel, origin, scale, relative_error = operands
    fill_panel(panel, np.intp(BLOCK_N), X, indices, start, origin, scale)
    sq_norms = compute_panel_sq_norms(panel, X.shape[1])
    return sq_norms * splat_float32(1 - relative_error) - splat_float32(UNDERFLOW)


@jit_inline
def _accumulate(A: Array, offset: int, column: Any, total: Any) -> Any:
    return multiply_add(splat(get_item(A, offset), BLOCK_N), column, total)


@jit_inline
def multiply_float32(A: Array, start: int, panel: Array) -> Any:
    """Return the products of `BLOCK_M` rows of `A`, from `start` on, with a panel."""
    d = A.shape[1]
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat_float32(0.0)
    for j in range(d):
        column, offset = load(panel, j * BLOCK_N, BLOCK_N), start * d + j
        s0 = _accumulate(A, offset, column, s0)
        s1 = _accumulate(A, offset + d, column, s1)
        s2 = _accumulate(A, offset + 2 * d, column, s2)
        s3 = _accumulate(A, offset + 3 * d, column, s3)
        s4 = _accumulate(A, offset + 4 * d, column, s4)
        s5 = _accumulate(A, offset + 5 * d, column, s5)
        s6 = _accumulate(A, offset + 6 * d, column, s6)
        s7 = _accumulate(A, offset + 7 * d, column, s7)
    return s0, s1, s2, s3, s4, s5, s6, s7


@jit_inline
def compute_partial_bounds(products: Any, norm_terms: Array, row: int) -> Any:
    """Return the lower bounds of one left row with a panel, without the panel's norm terms."""
    return multiply_add(products, splat_float32(-2.0), splat(get_item(norm_terms, row), BLOCK_N))
