"""Memory layout for the kernels. A *panel* is a few rows transposed, one in each SIMD lane."""

from ctypes import addressof, c_char
from typing import Any

import numpy as np

from ..._backend import Array
from .simd import VECTOR_SIZE, get_item, jit_inline, load_partial, prefetch, splat, store, transpose

CACHE_LINE_BYTES = 64
MAX_SCALAR_COLUMNS = 3
"""Up to this many trailing columns are copied one by one, rather than transposed."""

NO_INDICES = np.empty(0, np.int64)
"""Replaces an absent index array, so that a kernel has one signature."""


def round_up(n: int, multiple: int) -> int:
    return n + -n % multiple


def as_readonly(x: Array) -> Array:
    """Return a contiguous, read-only view, so that all inputs share one compiled signature."""
    view = np.ascontiguousarray(x).view()
    view.setflags(write=False)
    return view


def allocate_aligned(size: int, dtype: Any) -> Array:
    """Return zeros that start on a cache line, so that no vector crosses two."""
    buffer = np.zeros(size + CACHE_LINE_BYTES // 4, dtype)
    offset = -addressof(c_char.from_buffer(buffer)) % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + size]


def allocate_panel(d: int, lanes: int, dtype: Any) -> Array:
    """Return a buffer for `fill_panel`, which writes whole square tiles."""
    return allocate_aligned((d + VECTOR_SIZE) * lanes, dtype)


@jit_inline
def fill_panel(
    panel: Array, lanes: int, X: Array, indices: Array, start: int, origin: Array, scale: Any
) -> None:
    """Set ``panel[j * lanes + i]`` to ``X[indices[start + i], j] * scale - origin[j]``.

    Lanes past the end of `indices` repeat the last row.
    """
    d, last = X.shape[1], indices.size - 1
    n_transposed = d if d % VECTOR_SIZE > MAX_SCALAR_COLUMNS else d - d % VECTOR_SIZE
    for lane in range(0, lanes, VECTOR_SIZE):
        for j in range(0, n_transposed, VECTOR_SIZE):
            shifts = load_partial(origin, j, VECTOR_SIZE, min(VECTOR_SIZE, d - j))
            for i in range(VECTOR_SIZE):
                prefetch(X, get_item(indices, min(start + lanes + lane + i, last)) * d + j)
                # This may read into the next row, which is stored past the panel's d columns.
                offset = get_item(indices, min(start + lane + i, last)) * d + j
                values = load_partial(X, offset, VECTOR_SIZE, min(VECTOR_SIZE, X.size - offset))
                store(panel, (j + i) * lanes + lane, values * splat(scale, VECTOR_SIZE) - shifts)
            transpose(panel, j * lanes + lane, lanes)
    for j in range(n_transposed, d):
        shift = get_item(origin, j)
        for i in range(lanes):
            row = get_item(indices, min(start + i, last))
            panel[np.uintp(j * lanes + i)] = get_item(X, row * d + j) * scale - shift
