"""Split the nodes of a `KDTree`. NumPy's vectorized sort runs between two kernels."""

import numpy as np

from ..._backend import Array
from ..interface import Kernels
from ..portable.tree_query import SPLIT_SAMPLE_SIZE
from .panels import as_readonly
from .simd import get_item, jit_kernel


def sort_nodes(kernels: Kernels, X: Array, order: Array, node_size: int, tile: slice) -> None:
    row_indices, n_rows = order[tile], len(X) - tile.start
    if len(row_indices) == node_size:  # A single node needs no padding.
        row_indices = row_indices[:n_rows]
        node_size = len(row_indices)
    codes, slot_mask = np.empty(len(row_indices), np.int64), (1 << (node_size - 1).bit_length()) - 1
    _encode_kernel(as_readonly(X), row_indices, n_rows, node_size, slot_mask, codes)
    codes.reshape(-1, node_size).sort()
    _permute_kernel(row_indices, node_size, slot_mask, codes)


@jit_kernel
def _encode_kernel(
    X: Array, row_indices: Array, n_rows: int, node_size: int, slot_mask: int, codes: Array
) -> None:
    """Fill `codes` as `argsort_approximate` does. Entries from `n_rows` on are padding."""
    d, diffs, half = X.shape[1], codes.view(np.float64), X.dtype.type(0.5)
    low, high = np.empty(d, X.dtype), np.empty(d, X.dtype)
    for start in range(0, row_indices.size, node_size):
        for i in range(start, start + node_size, max(2, node_size // SPLIT_SAMPLE_SIZE)):
            for j in range(d):
                value, column = get_item(X, get_item(row_indices, i) * d + j), np.uintp(j)
                low[column] = value if i == start else min(low[column], value)
                high[column] = value if i == start else max(high[column], value)
        widest = 0
        for j in range(1, d):
            if high[j] * half - low[j] * half > high[widest] * half - low[widest] * half:
                widest = j
        origin = np.float64(get_item(X, get_item(row_indices, start) * d + widest))
        for i in range(start, start + node_size):
            diff = np.float64(get_item(X, get_item(row_indices, i) * d + widest)) - origin
            diffs[np.uintp(i)] = diff if i < n_rows else np.inf
        for slot in range(node_size):
            code = get_item(codes, start + slot)
            codes[np.uintp(start + slot)] = (code ^ (code >> 63) & (2**63 - 1)) & ~slot_mask | slot


@jit_kernel
def _permute_kernel(row_indices: Array, node_size: int, slot_mask: int, codes: Array) -> None:
    """Order each node of `row_indices` by the slots in its sorted codes. Overwrites `codes`."""
    for start in range(0, row_indices.size, node_size):
        for i in range(start, start + node_size):
            codes[np.uintp(i)] = get_item(row_indices, start + (get_item(codes, i) & slot_mask))
        for i in range(start, start + node_size):
            row_indices[np.uintp(i)] = get_item(codes, i)
