"""The primitives of `portable.sparse`. All but `expand_products` give the same bits."""

import math
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..._backend import Array
from ..._backend.csr import CsrMatrix, get_index_dtype
from ..._backend.indexing import cdiv
from ..interface import Kernels
from ..portable import sparse as portable
from ..portable.sparse import UNDERFLOW
from ..sparse import SparseKernels
from . import CpuKernels
from .panels import allocate_aligned, as_readonly
from .simd import (
    count_lanes,
    get_item,
    jit_inline,
    jit_kernel,
    load,
    load_partial,
    make_opaque,
    multiply_add,
    prefetch,
    splat,
    store,
    to_float64,
)

LANES = 8
"""Columns of a dense operand in one vector."""
PREFETCH_DISTANCE = 16
"""Entries between the one that is multiplied and the one whose dense row is prefetched."""
PANEL_ROWS = 4 * LANES
"""Rows whose frequent columns are interleaved in one panel."""
FREQUENT_COLUMN_FRACTION = 0.2
"""A column that this fraction of the rows store is multiplied faster as a dense one."""
RANK_LANES = 32
"""Columns in one vector comparison of `argsort_entries`."""
MAX_RANKED_ROW_LENGTH = 1024
"""The length of the average entry's row up to which ranking, which is quadratic, beats a sort."""

Rows = tuple[Array, Array, Array]
"""The data, indices and indptr of a `CsrMatrix`."""
_Merge = tuple[int, int, int, int, float]
"""The next entry and the end of each of two rows, and the sum of squares so far."""
_ZERO_AND_ONE = np.array([0.0, 1.0])


def _unpack(X: CsrMatrix) -> Rows:
    return as_readonly(X.data), as_readonly(X.indices), as_readonly(X.indptr)


def transpose_matrix(kernels: Kernels, X: CsrMatrix) -> CsrMatrix:
    """SciPy's counting sort takes linear time."""
    indptr = X.indptr.astype(get_index_dtype(np, max(*X.shape, len(X.data))), copy=False)
    columns = csr_array((X.data, X.indices, indptr), X.shape).tocsc()
    indices = columns.indices.astype(get_index_dtype(np, X.shape[0]), copy=False)
    return CsrMatrix(columns.data, indices, columns.indptr.astype(np.int64), X.shape[0])


def argsort_entries(kernels: Kernels, X: CsrMatrix) -> Array:
    """An entry's rank is the count of smaller columns in its row, which takes no branch."""
    lengths, size = X.row_lengths, len(X.indices)
    if lengths @ lengths > MAX_RANKED_ROW_LENGTH * size:
        return portable.argsort_entries(kernels, X)
    order = np.full(size, -1)
    padded = np.concatenate([X.indices, np.zeros(RANK_LANES, X.indices.dtype)])
    _argsort_kernel(padded, as_readonly(X.indptr), order)
    return order


@jit_kernel
def _argsort_kernel(columns: Array, indptr: Array, order: Array) -> None:
    for row in range(indptr.size - 1):
        start, stop = get_item(indptr, row), get_item(indptr, row + 1)
        tail_start = stop - (stop - start) % RANK_LANES
        tail, tail_mask = load(columns, tail_start, RANK_LANES), (1 << (stop - tail_start)) - 1
        for entry in range(start, stop):
            column = splat(get_item(columns, entry), RANK_LANES)
            slot = start + count_lanes((tail < column) & tail_mask)
            for block in range(start, tail_start, RANK_LANES):
                slot += count_lanes(load(columns, block, RANK_LANES) < column)
            while get_item(order, slot) >= 0:  # Duplicate entries have the same rank.
                slot += 1
            order[np.uintp(slot)] = entry


@jit_inline
def _sum_squares(values: Array, start: int, stop: int, total: float) -> float:
    for entry in range(start, stop):
        value = np.float64(get_item(values, entry))
        total += value * value
    return total


def compute_row_sq_norms(kernels: Kernels, X: CsrMatrix) -> Array:
    out = np.empty(X.shape[0])
    _sq_norms_kernel(as_readonly(X.data), as_readonly(X.indptr), out)
    return out


@jit_kernel
def _sq_norms_kernel(values: Array, indptr: Array, out: Array) -> None:
    for row in range(out.size):
        out[row] = _sum_squares(values, get_item(indptr, row), get_item(indptr, row + 1), 0.0)


def merge_rows(kernels: Kernels, A: CsrMatrix, i: Array, B: CsrMatrix, j: Array) -> Array:
    out = np.empty(len(i))
    if len(i):
        _merge_kernel(_unpack(A), as_readonly(i), _unpack(B), as_readonly(j), out)
    return out


@jit_inline
def _start_merge(A: Rows, i: Array, B: Rows, j: Array, pair: int) -> _Merge:
    a_row, b_row = get_item(i, min(pair, i.size - 1)), get_item(j, min(pair, i.size - 1))
    a, b = get_item(A[2], a_row), get_item(B[2], b_row)
    return a, get_item(A[2], a_row + 1), b, get_item(B[2], b_row + 1), 0.0


@jit_inline
def _can_advance(merge: _Merge) -> bool:
    return merge[0] < merge[1] and merge[2] < merge[3]


@jit_inline
def _advance_merge(A: Rows, B: Rows, merge: _Merge) -> _Merge:
    """Add the next column. Multiplying by 0 or 1 replaces a branch that is not predictable."""
    a, a_stop, b, b_stop, total = merge
    gap = np.intp(get_item(B[1], b)) - np.intp(get_item(A[1], a))
    a_step, b_step = 1 + (make_opaque(gap) >> 63), 1 + (make_opaque(-gap) >> 63)
    left = np.float64(get_item(A[0], a)) * _ZERO_AND_ONE[np.uintp(a_step)]
    diff = left - np.float64(get_item(B[0], b)) * _ZERO_AND_ONE[np.uintp(b_step)]
    return a + a_step, a_stop, b + b_step, b_stop, total + diff * diff


@jit_inline
def _finish_merge(A: Rows, B: Rows, merge: _Merge) -> float:
    while _can_advance(merge):
        merge = _advance_merge(A, B, merge)
    a, a_stop, b, b_stop, total = merge
    return _sum_squares(B[0], b, b_stop, _sum_squares(A[0], a, a_stop, total))


@jit_kernel
def _merge_kernel(A: Rows, i: Array, B: Rows, j: Array, out: Array) -> None:
    """Each step waits for the loads of the one before, so two merges run together: 1.7× faster."""
    pair, other_pair = 0, 1
    merge, other = _start_merge(A, i, B, j, pair), _start_merge(A, i, B, j, other_pair)
    while other_pair < out.size:
        while _can_advance(merge) and _can_advance(other):
            merge, other = _advance_merge(A, B, merge), _advance_merge(A, B, other)
        next_pair = other_pair + 1
        if _can_advance(other):
            merge, pair, other, other_pair = other, other_pair, merge, pair
        out[other_pair] = _finish_merge(A, B, other)
        other, other_pair = _start_merge(A, i, B, j, next_pair), next_pair
    out[pair] = _finish_merge(A, B, merge)


def compute_paired_products(kernels: Kernels, A: CsrMatrix, i: Array, B: Array, j: Array) -> Array:
    out = np.empty((2, len(i)))
    _paired_products_kernel(_unpack(A), as_readonly(i), as_readonly(B), as_readonly(j), out)
    return out


@jit_kernel
def _paired_products_kernel(A: Rows, i: Array, B: Array, j: Array, out: Array) -> None:
    values, columns, indptr = A
    for pair in range(i.size):
        row, offset, sq_norm, product = get_item(i, pair), get_item(j, pair) * B.shape[1], 0.0, 0.0
        for entry in range(get_item(indptr, row), get_item(indptr, row + 1)):
            value = np.float64(get_item(values, entry))
            sq_norm += value * value
            product += value * get_item(B, offset + get_item(columns, entry))
        out[0, pair], out[1, pair] = sq_norm, product


@jit_inline
def _multiply_row(A: Rows, row: int, B: Array, out: Array, offset: int) -> None:
    """Write ``A[row] @ B`` at `offset`. Less than a vector is rounded up to one."""
    (values, columns, indptr), n = A, B.shape[1]
    start, stop, last = get_item(indptr, row), get_item(indptr, row + 1), columns.size - 1
    if n <= LANES:
        total = splat(0.0, LANES)
        for entry in range(start, stop):
            prefetch(B, get_item(columns, min(entry + PREFETCH_DISTANCE, last)) * n + n - 1)
            others = load_partial(B, get_item(columns, entry) * n, LANES, n)
            total = total + splat(np.float64(get_item(values, entry)), LANES) * to_float64(others)
        store(out, offset, total)
        return
    # Three vectors at once are up to twice as fast. The last ones may overlap.
    for block in range(0, n, 3 * LANES):
        j0, j1 = min(block, n - LANES), min(block + LANES, n - LANES)
        j2 = min(block + 2 * LANES, n - LANES)
        s0 = s1 = s2 = splat(0.0, LANES)
        for entry in range(start, stop):
            ahead = get_item(columns, min(entry + PREFETCH_DISTANCE, last)) * n
            for j in j0, j1, j2, j2 + LANES - 1:
                prefetch(B, ahead + j)
            value = splat(np.float64(get_item(values, entry)), LANES)
            row_start = get_item(columns, entry) * n
            s0 = s0 + value * to_float64(load(B, row_start + j0, LANES))
            s1 = s1 + value * to_float64(load(B, row_start + j1, LANES))
            s2 = s2 + value * to_float64(load(B, row_start + j2, LANES))
        store(out, offset + j0, s0)
        store(out, offset + j1, s1)
        store(out, offset + j2, s2)


def multiply_dense(kernels: Kernels, A: CsrMatrix, B: Array) -> Array:
    size = A.shape[0] * B.shape[1]
    out = np.empty(size + LANES)
    _multiply_kernel(_unpack(A), as_readonly(B), out)
    return out[:size].reshape(A.shape[0], B.shape[1])


@jit_kernel
def _multiply_kernel(A: Rows, B: Array, out: Array) -> None:
    for row in range(A[2].size - 1):
        _multiply_row(A, row, B, out, row * B.shape[1])


def assign_by_products(
    kernels: Any, X: CsrMatrix, indices: Array, B: Array, b_sq_norms: Array, error: float
) -> tuple[Array, Array, Array]:
    m = len(indices)
    results = np.empty(m, np.int64), np.empty(m), np.empty(m)
    operands = _unpack(X), as_readonly(indices), as_readonly(B), b_sq_norms
    _assign_kernel(*operands, error, np.empty(len(b_sq_norms) + LANES), results)
    return results


@jit_kernel
def _assign_kernel(
    X: Rows, indices: Array, B: Array, b_sq_norms: Array, error: float, products: Array,
    results: tuple[Array, Array, Array],
) -> None:  # fmt: skip
    (labels, bound_gaps, upper), b_terms = results, b_sq_norms * (1 - error)
    for i in range(indices.size):
        row, label, best, second = get_item(indices, i), 0, np.inf, np.inf
        _multiply_row(X, row, B, products, np.intp(0))
        for j in range(b_terms.size):
            score = get_item(b_terms, j) - 2 * get_item(products, j)
            second = min(second, max(best, score))
            label = j if score < best else label
            best = min(best, score)
        sq_norm = _sum_squares(X[0], get_item(X[2], row), get_item(X[2], row + 1), 0.0)
        second += sq_norm * (1 - error) - UNDERFLOW
        best = abs(best + sq_norm + error * (sq_norm + 2 * get_item(b_sq_norms, label))) + UNDERFLOW
        labels[i], bound_gaps[i], upper[i] = label, np.sqrt(max(second, 0.0)) - np.sqrt(best), best


def pack_frequent_columns(kernels: Kernels, B: CsrMatrix) -> tuple[Array, ...]:
    """Return each row's slot or -1, and the rows that have one as dense panels."""
    frequent = np.flatnonzero(B.row_lengths > FREQUENT_COLUMN_FRACTION * B.shape[1])
    slots = np.full(B.shape[0], -1, np.int32)
    slots[frequent] = np.arange(len(frequent))
    shape = cdiv(B.shape[1], PANEL_ROWS), len(frequent), PANEL_ROWS
    panels = allocate_aligned(math.prod(shape), np.float64).reshape(shape)
    _pack_kernel(_unpack(B), frequent, panels)
    return slots, panels


@jit_kernel
def _pack_kernel(B: Rows, frequent: Array, panels: Array) -> None:
    values, columns, indptr = B
    for slot in range(frequent.size):
        for entry in range(indptr[frequent[slot]], indptr[frequent[slot] + 1]):
            column = get_item(columns, entry)
            panels[column // PANEL_ROWS, slot, column % PANEL_ROWS] = get_item(values, entry)


def expand_products(
    kernels: Kernels,
    A: CsrMatrix,
    B: CsrMatrix,
    packed: tuple[Array, ...],
    a_terms: Array,
    b_terms: Array,
) -> Array:
    m, n = A.shape[0], B.shape[1]
    slots, panels = packed or pack_frequent_columns(kernels, B)
    out, padded_terms = np.empty(m * n + PANEL_ROWS), np.zeros(n + PANEL_ROWS)
    padded_terms[:n] = b_terms
    _expand_kernel(_unpack(A), _unpack(B), slots, panels, a_terms, padded_terms, out)
    return out[: m * n].reshape(m, n)


@jit_inline
def _add_product(total: Any, factor: Any, panels: Array, offset: int) -> Any:
    return multiply_add(factor, load(panels, offset, LANES), total)


@jit_inline
def _multiply_panel(
    A: Rows, row: int, panels: Array, panel: int, a_term: float, b_terms: Array
) -> Any:
    (factors, offsets, indptr), start, terms = A, panel * PANEL_ROWS, splat(a_term, LANES)
    s0, s1 = terms + load(b_terms, start, LANES), terms + load(b_terms, start + LANES, LANES)
    s2 = terms + load(b_terms, start + 2 * LANES, LANES)
    s3 = terms + load(b_terms, start + 3 * LANES, LANES)
    for entry in range(get_item(indptr, row), get_item(indptr, row + 1)):
        factor = splat(get_item(factors, entry), LANES)
        offset = start * panels.shape[1] + get_item(offsets, entry)
        s0 = _add_product(s0, factor, panels, offset)
        s1 = _add_product(s1, factor, panels, offset + LANES)
        s2 = _add_product(s2, factor, panels, offset + 2 * LANES)
        s3 = _add_product(s3, factor, panels, offset + 3 * LANES)
    return s0, s1, s2, s3


@jit_kernel
def _expand_kernel(
    A: Rows, B: Rows, slots: Array, panels: Array, a_terms: Array, b_terms: Array, out: Array
) -> None:
    (a_values, a_columns, a_indptr), (b_values, b_columns, b_indptr) = A, B
    m, n, size = a_terms.size, b_terms.size - PANEL_ROWS, 0
    factors, offsets = np.empty(a_values.size + 1), np.empty(a_values.size + 1, np.int64)
    indptr = np.zeros(m + 1, np.int64)
    for row in range(m):
        for a in range(get_item(a_indptr, row), get_item(a_indptr, row + 1)):
            slot = get_item(slots, get_item(a_columns, a))
            factors[size], offsets[size] = -2 * np.float64(get_item(a_values, a)), slot * PANEL_ROWS
            size += slot >= 0
        indptr[row + 1] = size
    # The last panel is first, since it writes past the end of a row.
    n_panels, panel_size = panels.shape[0], panels.shape[1] * PANEL_ROWS
    rows, prefetch_size = (factors, offsets, indptr), (panel_size // (LANES * m) + 1) * LANES
    for step in range(n_panels):
        panel = step - 1 if step else n_panels - 1
        for row in range(m):
            # The hardware does not predict which parts of the next panel are read.
            for j in range(row * prefetch_size, min((row + 1) * prefetch_size, panel_size), LANES):
                prefetch(panels, (panel + 1) * panel_size + j)
            offset, a_term = row * n + panel * PANEL_ROWS, get_item(a_terms, row)
            for total in _multiply_panel(rows, row, panels, panel, a_term, b_terms):
                store(out, offset, total)
                prefetch(out, offset + 2 * PANEL_ROWS)
                offset += LANES
    for row in range(m):
        sums = out[row * n :]
        for a in range(get_item(a_indptr, row), get_item(a_indptr, row + 1)):
            column, factor = get_item(a_columns, a), -2 * np.float64(get_item(a_values, a))
            if get_item(slots, column) < 0:
                for b in range(get_item(b_indptr, column), get_item(b_indptr, column + 1)):
                    sums[np.uintp(get_item(b_columns, b))] += factor * get_item(b_values, b)


def normalize_entries(kernels: Any, X: CsrMatrix, out: Array) -> None:
    scratch = np.empty(X.row_lengths.max())
    _normalize_kernel(as_readonly(X.data), as_readonly(X.indptr), scratch, out)


@jit_kernel
def _normalize_kernel(values: Array, indptr: Array, scratch: Array, out: Array) -> None:
    for row in range(indptr.size - 1):
        start, length, max_abs = indptr[row], indptr[row + 1] - indptr[row], 0.0
        for j in range(length):
            max_abs = max(max_abs, abs(np.float64(get_item(values, start + j))))
        for j in range(length):
            scratch[j] = get_item(values, start + j) / max_abs
        norm = np.sqrt(_sum_squares(scratch, np.intp(0), length, 0.0))
        for j in range(length):
            out[np.uintp(start + j)] = scratch[j] / norm


def write_distances(
    kernels: Kernels, sq_distances: Array, take_sqrt: bool, factor: float, out: Array
) -> None:
    _distances_kernel(sq_distances.reshape(-1), take_sqrt, factor, out.reshape(-1, copy=False))


@jit_kernel
def _distances_kernel(sq_distances: Array, take_sqrt: bool, factor: float, out: Array) -> None:
    for i in range(out.size):
        out[i] = (np.sqrt(sq_distances[i]) if take_sqrt else sq_distances[i]) * factor


def accumulate_cluster_sums(
    kernels: Kernels, X: CsrMatrix, indices: Array, groups: Array, weights: Array, anchors: Array
) -> Array:
    n_groups, d = anchors.shape
    order = np.argsort(groups.astype(np.min_scalar_type(n_groups)), stable=True)  # A radix sort.
    sums, terms = np.zeros((n_groups, 2 + d)), (x.take(order) for x in (indices, groups, weights))
    _cluster_sums_kernel(_unpack(X), *terms, as_readonly(anchors), np.zeros(d), sums)
    return sums


@jit_kernel
def _cluster_sums_kernel(
    X: Rows, indices: Array, groups: Array, weights: Array, anchors: Array, stored: Array,
    sums: Array,
) -> None:  # fmt: skip
    """`groups` is sorted. `stored` sums the weight of the rows that store each column."""
    (values, columns, indptr), i = X, 0
    while i < indices.size:
        group, group_weight, sse, absent_sse = get_item(groups, i), 0.0, 0.0, 0.0
        anchor, residuals = anchors[group], sums[group, 2:]
        while i < indices.size and get_item(groups, i) == group:
            row, weight = get_item(indices, i), get_item(weights, i)
            group_weight += weight
            for entry in range(get_item(indptr, row), get_item(indptr, row + 1)):
                column = np.uintp(get_item(columns, entry))
                residual = get_item(values, entry) - anchor[column]
                stored[column] += weight
                residuals[column] += weight * residual
                sse += weight * residual * residual
            i += 1
        for j in range(stored.size):
            absent_term = (group_weight - stored[j]) * anchor[j]
            residuals[j] -= absent_term
            absent_sse += absent_term * anchor[j]
            stored[j] = 0
        sums[group, 0], sums[group, 1] = group_weight, sse + absent_sse


class CpuSparseKernels(SparseKernels):
    """The primitives on a `CsrMatrix` of NumPy arrays."""

    transpose_matrix = transpose_matrix
    argsort_entries = argsort_entries
    merge_rows = merge_rows
    compute_row_sq_norms = compute_row_sq_norms
    compute_paired_products = compute_paired_products
    multiply_dense = multiply_dense
    expand_products = expand_products
    assign_by_products = assign_by_products
    pack_frequent_columns = pack_frequent_columns
    normalize_entries = normalize_entries
    write_distances = write_distances
    accumulate_cluster_sums = accumulate_cluster_sums
    # These read no rows.
    select_top_k = CpuKernels.select_top_k
    update_bounds = CpuKernels.update_bounds
    apply_reassignments = CpuKernels.apply_reassignments
