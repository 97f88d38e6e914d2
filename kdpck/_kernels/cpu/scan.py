"""A scan that estimates every pair, and measures only those that may enter a list.

An estimate is compared with a threshold: the query's k-th distance plus a bound on the error.
Rows arrive in order, so a row that only ties with the k-th is not needed.
"""

from typing import Any

import numpy as np

from ..._backend import Array
from ..interface import Kernels
from ..portable import scan as portable
from ..portable.norms import FAST_ORDERS, INNER_PRODUCT
from ..structures import INVALID_INDEX, Float32Transform, NeighborFilter
from . import simd
from .distances import measure_pairs
from .norms import Minima, Norm, add_approximate_term, fold_lanes, get_norm
from .panels import NO_INDICES, allocate_aligned, allocate_panel, as_readonly, fill_panel, round_up
from .simd import VECTOR_SIZE, get_item, jit_inline, jit_kernel, jit_subroutine, load, splat

BLOCK_M, BLOCK_N = 6, 2 * VECTOR_SIZE
"""Queries and rows in a tile, whose totals take twelve registers."""
MAX_UNPACKED_QUERIES = 3
"""Up to this many queries, reading the rows once for each costs less than transposing them."""
WIDE_LANES = 4 * VECTOR_SIZE
"""Columns that an unpacked pair totals in one step, in independent registers."""
PREFETCH_DISTANCE = 512
"""Values ahead of an unpacked row that are prefetched."""
MIN_PENDING_PAIRS = 4 * VECTOR_SIZE
"""Pairs that are collected from the tiles before they are measured."""
MAX_SCALED_VALUE = 2.0**30
"""Bounds the rows' values times the scale of their `Float32Transform`."""

Rule = tuple[Array, float, bool]
"""How a k-th distance gives a threshold: an offset for each query, a factor for the distance or
for each operand of an inner product, and whether it is a distance."""
Lists = tuple[Array, Array, Array, Array, float, bool]
"""The queries' squared distances and ids, their thresholds, and the fields of a `Rule`."""
Pending = tuple[Array, Array, Array, Array]
"""The queries and rows of the pairs to measure, and two scratch arrays."""


def scan_knn(
    kernels: Kernels,
    transform: Float32Transform,
    X: Array,
    ranks: Array | None,
    queries: Array,
    k: int,
    allowed: NeighborFilter,
) -> tuple[Array, Array]:
    if (p := kernels.p) not in FAST_ORDERS:
        return portable.scan_knn(kernels, transform, X, ranks, queries, k, allowed)
    (m, d), norm = queries.shape, get_norm(p)
    best, ids = np.full((m, k), np.inf), np.full((m, k), INVALID_INDEX)
    capacity = MIN_PENDING_PAIRS + BLOCK_M * BLOCK_N
    terms = allocate_aligned(VECTOR_SIZE**2 + 1, np.float64)
    pending = *np.empty((2, capacity), np.int64), terms, np.empty(capacity)
    filters = tuple(NO_INDICES if x is None else np.array(x, np.int64) for x in (*allowed, ranks))
    operands = norm, as_readonly(queries), as_readonly(X), filters, pending
    if m <= MAX_UNPACKED_QUERIES:
        rule = _describe_unpacked_error(p, queries, transform.scale)
        _scan_rows_kernel(*operands, (best, ids, np.full(m, np.inf), *rule))
        return best, ids
    origin = transform.origin * (p != INNER_PRODUCT)
    points = np.zeros((round_up(m, BLOCK_M), d), np.float32)
    points[:m] = queries * transform.scale - origin
    weights, rule = _describe_packed_error(p, points, transform.scale)
    thresholds = np.full(len(points), np.inf, np.float32)
    thresholds[m:] = -np.inf
    scratch = allocate_panel(d, BLOCK_N, np.float32), np.empty(BLOCK_M, np.int64), np.arange(len(X))
    points = np.ascontiguousarray(points.reshape(-1, BLOCK_M, d).transpose(0, 2, 1))
    packed = points, weights.astype(np.float32), origin, origin.dtype.type(transform.scale)
    estimator = Minima(1.0) if p == 1 else norm
    _scan_panels_kernel(*operands, (best, ids, thresholds, *rule), estimator, packed, scratch)
    return best, ids


def _describe_unpacked_error(p: float, queries: Array, scale: float) -> Rule:
    """Return the threshold rule for sums in the dtype of the rows, in any order."""
    (m, d), finfo = queries.shape, np.finfo(queries.dtype)
    error = 2 * (d + 8) * float(finfo.eps)
    if p != INNER_PRODUCT:
        return np.zeros(m), 1 + error, True
    sums = np.abs(queries).sum(axis=1, dtype=np.float64)
    underflow = (sums > 0) * d * float(finfo.smallest_normal)
    return sums * (error * MAX_SCALED_VALUE / scale) + underflow, 1.0, False


def _describe_packed_error(p: float, points: Array, scale: float) -> tuple[Array, Rule]:
    """Return the weights of the panel's terms, and the threshold rule, for float32 `points`.

    The error of a distance D is relative to ``|a| + |b| <= 2 |a| + D``.
    """
    m, error = len(points), 4 * (points.shape[1] + 4) * 2.0**-24
    if p == INNER_PRODUCT:
        norms = np.sqrt(np.einsum("ij,ij->i", points, points, dtype=np.float64))
        return -error / 2 * norms, (norms * 2.0**-50 + 2.0**-70, scale, False)
    if p == 1:  # |a - b| = a + b - 2 min(a, b), which takes two instructions instead of three.
        norms, sums = (x.sum(axis=1, dtype=np.float64) for x in (np.abs(points), points))
        return np.ones(m), (error * norms - sums + 2.0**-100, scale * (1 + error), True)
    norms = np.abs(points).max(axis=1).astype(np.float64)
    return np.zeros(m), (norms * 2.0**-21 + 2.0**-100, scale * (1 + 2.0**-21), True)


@jit_inline
def _push_pair(pending: Pending, count: int, filters: tuple[Array, ...], i: int, j: int) -> int:
    """Append query `i` and row `j`, if `filters` allow it. Returns the new count."""
    skip_ids, limits, ranks = filters
    pending[0][np.uintp(count)], pending[1][np.uintp(count)] = i, j
    if skip_ids.size and get_item(skip_ids, i) == j:
        return count
    return count + (not ranks.size or get_item(ranks, j) < get_item(limits, i))


@jit_inline
def _insert_sorted(best: Array, ids: Array, i: int, value: float, row_index: int) -> None:
    """Replace the last entry of list `i` by a smaller one, which follows any that it equals."""
    row, k, target = np.uintp(i), best.shape[1], 0
    for slot in range(k - 1, 0, -1):
        source = i * k + slot - 1
        if get_item(best, source) <= value:
            target = slot
            break
        best[row, np.uintp(slot)] = get_item(best, source)
        ids[row, np.uintp(slot)] = get_item(ids, source)
    best[row, np.uintp(target)], ids[row, np.uintp(target)] = value, row_index


@jit_subroutine
def _insert_pending(
    norm: Norm, queries: Array, X: Array, pending: Pending, count: int, lists: Lists
) -> None:
    """Measure the pending pairs, insert them into the lists, and lower the thresholds."""
    query_indices, row_indices, terms, values = pending
    best, ids, thresholds, offsets, factor, is_norm = lists
    measure_pairs(norm, queries, query_indices, X, row_indices, count, terms, values)
    k = best.shape[1]
    for pair in range(count):
        i, value = get_item(query_indices, pair), get_item(values, pair)
        if value < get_item(best, (i + 1) * k - 1):
            _insert_sorted(best, ids, i, value, get_item(row_indices, pair))
        kth = get_item(best, (i + 1) * k - 1)
        if kth < np.inf:
            threshold = np.sqrt(kth) if is_norm else kth * factor
            threshold = threshold * factor + offsets[i]
            threshold += abs(threshold) * 2.0**-22  # It may be stored as float32.
            thresholds[i] = -np.inf if is_norm and kth == 0 else threshold


@jit_inline
def _add_column(norm: Norm, total: Any, points: Array, offset: int, column: Any) -> Any:
    return add_approximate_term(norm, total, splat(get_item(points, offset), BLOCK_N), column)


@jit_inline
def _estimate_tile(norm: Norm, points: Array, start: int, panel: Array) -> Any:
    """`points` is (n_tiles, d, BLOCK_M), and `start` is the first query of a tile."""
    d = points.shape[1]
    s0 = s1 = s2 = s3 = s4 = s5 = splat(np.float32(0), BLOCK_N)
    for j in range(d):
        column, offset = load(panel, j * BLOCK_N, BLOCK_N), start * d + j * BLOCK_M
        s0 = _add_column(norm, s0, points, offset, column)
        s1 = _add_column(norm, s1, points, offset + 1, column)
        s2 = _add_column(norm, s2, points, offset + 2, column)
        s3 = _add_column(norm, s3, points, offset + 3, column)
        s4 = _add_column(norm, s4, points, offset + 4, column)
        s5 = _add_column(norm, s5, points, offset + 5, column)
    return s0, s1, s2, s3, s4, s5


@jit_kernel
def _scan_panels_kernel(
    norm: Norm, queries: Array, X: Array, filters: tuple[Array, ...], pending: Pending,
    lists: Lists, estimator: Any, packed: tuple[Any, ...], scratch: tuple[Array, ...],
) -> None:  # fmt: skip
    """Estimate tiles of `BLOCK_M` queries and a panel of rows, in float32."""
    (points, weights, origin, scale), (panel, masks, indices) = packed, scratch
    (n, d), thresholds, count = X.shape, lists[2], 0
    factor = splat(np.float32(-2.0 if estimator.p == 1 else 1.0), BLOCK_N)
    for panel_start in range(0, n, BLOCK_N):
        fill_panel(panel, np.intp(BLOCK_N), X, indices, panel_start, origin, scale)
        sums = sq_norms = splat(np.float32(0), BLOCK_N)
        for j in range(d):
            column = load(panel, j * BLOCK_N, BLOCK_N)
            sums, sq_norms = sums + column, simd.multiply_add(column, column, sq_norms)
        row_terms = sums if lists[5] else simd.sqrt(sq_norms)
        row_mask = (1 << min(BLOCK_N, n - panel_start)) - 1
        for start in range(0, thresholds.size, BLOCK_M):
            hits, row = 0, 0
            for total in _estimate_tile(estimator, points, start, panel):
                terms = row_terms * splat(get_item(weights, start + row), BLOCK_N)
                threshold = splat(get_item(thresholds, start + row), BLOCK_N)
                masks[np.uintp(row)] = mask = simd.multiply_add(total, factor, terms) < threshold
                hits |= (mask != 0) << row
                row += 1  # noqa: SIM113 - enumerate would keep LLVM from unrolling.
            while hits:
                row = simd.find_first_lane(hits)
                mask = get_item(masks, row) & row_mask
                hits &= hits - 1
                while mask:
                    j = panel_start + simd.find_first_lane(mask)
                    count = _push_pair(pending, count, filters, start + row, j)
                    mask &= mask - 1
            if count >= MIN_PENDING_PAIRS:
                _insert_pending(norm, queries, X, pending, count, lists)
                count = 0
    _insert_pending(norm, queries, X, pending, count, lists)


@jit_inline
def _estimate_pair(norm: Norm, queries: Array, a: int, X: Array, b: int) -> Any:
    """Return the total of the rows at the offsets `a` and `b`, with columns in the lanes."""
    d = X.shape[1]
    wide_stop, wide = d - d % WIDE_LANES, splat(X.dtype.type(0), WIDE_LANES)
    for j in range(0, wide_stop, WIDE_LANES):
        simd.prefetch(X, b + j + PREFETCH_DISTANCE)
        simd.prefetch(X, b + j + PREFETCH_DISTANCE + WIDE_LANES // 2)
        left, right = load(queries, a + j, WIDE_LANES), load(X, b + j, WIDE_LANES)
        wide = add_approximate_term(norm, wide, left, right)
    total = fold_lanes(norm, wide, VECTOR_SIZE)
    for j in range(wide_stop, d, VECTOR_SIZE):
        width = min(VECTOR_SIZE, d - j)
        query = simd.load_partial(queries, a + j, VECTOR_SIZE, width)
        values = simd.load_partial(X, b + j, VECTOR_SIZE, width)
        total = add_approximate_term(norm, total, query, values)
    return simd.sum_lanes(fold_lanes(norm, total, 1))


@jit_kernel
def _scan_rows_kernel(
    norm: Norm, queries: Array, X: Array, filters: tuple[Array, ...], pending: Pending,
    lists: Lists,
) -> None:  # fmt: skip
    """Estimate each pair from the rows as they are stored. An estimate may overflow."""
    (n, d), thresholds, count = X.shape, lists[2], 0
    for j in range(n):
        for i in range(queries.shape[0]):
            estimate = _estimate_pair(norm, queries, i * d, X, j * d)
            if not get_item(thresholds, i) <= estimate < np.inf:
                count = _push_pair(pending, count, filters, i, j)
        if count >= VECTOR_SIZE:
            _insert_pending(norm, queries, X, pending, count, lists)
            count = 0
    _insert_pending(norm, queries, X, pending, count, lists)
