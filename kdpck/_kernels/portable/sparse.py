"""The primitives that read the entries of a `CsrMatrix`, each in column order."""

from typing import Any

from ..._backend import Array
from ..._backend.csr import CsrMatrix
from ..._backend.indexing import put, take
from ..._backend.segments import bincount, scatter_min, sum_by_key
from ..._backend.sorting import argsort_stable
from ..._backend.sparse import (
    from_entries,
    get_entry_rows,
    get_row_width,
    iter_row_positions,
    sum_row_terms,
    sum_rows,
)
from ..interface import Kernels

ENTRY_BYTES = 96
"""Bytes of temporary arrays for each entry of a tile."""
UNDERFLOW = 2.0**-1000
"""An upper bound on the underflow error of a squared distance that is expanded into products."""


def transpose_matrix(kernels: Kernels, X: CsrMatrix) -> CsrMatrix:
    """Return the transpose, which lists the rows that have an entry in each column."""
    columns = kernels.context.xp.astype(X.indices, kernels.context.xp.int64)
    order = argsort_stable(columns)
    entries = (take(x, order) for x in (X.data, columns, get_entry_rows(X)))
    return from_entries(next(entries), next(entries), next(entries), (X.shape[1], X.shape[0]))


def argsort_entries(kernels: Kernels, X: CsrMatrix) -> Array:
    """Return the stable order that sorts each row by column. Only here may `X` be unsorted."""
    order = argsort_stable(kernels.context.xp.astype(X.indices, kernels.context.xp.int64))
    return take(order, argsort_stable(take(get_entry_rows(X), order)))


def merge_rows(kernels: Kernels, A: CsrMatrix, i: Array, B: CsrMatrix, j: Array) -> Array:
    """Return the exact squared distance of each row of ``A[i]`` to the same row of ``B[j]``.

    A column that neither row stores adds zero, so the sum has the bits of the dense one.
    """
    context, xp, d = kernels.context, kernels.context.xp, A.shape[1]
    sq_distances = context.empty(i.shape, xp.float64)
    # The second term keeps the keys within int64.
    row_bytes = ENTRY_BYTES * (get_row_width(A) + get_row_width(B)) + (d >> 24)
    for tile in context.make_tiles(i.shape[0], row_bytes):
        left, right, m = A.take(i[tile]), B.take(j[tile]), tile.stop - tile.start
        keys = xp.concat([get_entry_rows(X) * d + X.indices for X in (left, right)])
        values = xp.concat([xp.astype(x, xp.float64) for x in (left.data, -right.data)])
        keys, diffs = sum_by_key(keys, values)
        sq_distances[tile] = sum_rows(from_entries(diffs * diffs, keys // d, keys % d, (m, d)))
    return sq_distances


def compute_row_sq_norms(kernels: Kernels, X: CsrMatrix) -> Array:
    """Return the exact squared distance of each row to the origin."""
    values = kernels.context.xp.astype(X.data, kernels.context.xp.float64, copy=False)
    return sum_rows(X.with_data(values * values))


def compute_paired_products(kernels: Kernels, A: CsrMatrix, i: Array, B: Array, j: Array) -> Array:
    """Return the squared norm of each row of ``A[i]``, and its product with that of ``B[j]``."""
    context, xp, flat = kernels.context, kernels.context.xp, kernels.context.xp.reshape(B, (-1,))
    sums = context.empty((2, i.shape[0]), xp.float64)
    for tile in context.make_tiles(i.shape[0], ENTRY_BYTES * get_row_width(A)):
        X = A.take(i[tile])
        values = xp.astype(X.data, xp.float64, copy=False)
        others = take(flat, X.repeat_by_row(j[tile] * B.shape[1]) + X.indices)
        sums[0, tile] = sum_rows(X.with_data(values * values))
        sums[1, tile] = sum_rows(X.with_data(values * others))
    return sums


def multiply_dense(kernels: Kernels, A: CsrMatrix, B: Array) -> Array:
    """Return ``A @ B`` in float64."""
    values = kernels.context.xp.astype(A.data, kernels.context.xp.float64, copy=False)

    def compute_terms(entries: Array) -> Array:
        return take(values, entries)[:, None] * take(B, take(A.indices, entries))

    return sum_row_terms(A, B.shape[1], compute_terms)


def pack_frequent_columns(kernels: Kernels, B: CsrMatrix) -> tuple[Array, ...]:
    """Return a copy of the longest rows of a transpose, if that speeds up `expand_products`."""
    return ()


def expand_products(
    kernels: Kernels,
    A: CsrMatrix,
    B: CsrMatrix,
    packed: tuple[Array, ...],
    a_terms: Array,
    b_terms: Array,
) -> Array:
    """Return the dense float64 matrix ``a_terms[:, None] + b_terms - 2 * A @ B``."""
    xp, n = kernels.context.xp, B.shape[1]
    flat = xp.reshape(a_terms[:, None] + b_terms, (-1,))
    factors = -2 * xp.astype(A.data, xp.float64, copy=False)
    # One entry of each row at a time writes no element twice, and bounds the memory.
    for rows, entries in iter_row_positions(A):
        matches = B.take(xp.astype(take(A.indices, entries), xp.int64))
        keys = matches.repeat_by_row(rows * n) + matches.indices
        terms = matches.repeat_by_row(take(factors, entries)) * matches.data
        put(flat, keys, take(flat, keys) + terms)
    return xp.reshape(flat, (A.shape[0], n))


def assign_by_products(
    kernels: Any, X: CsrMatrix, indices: Array, B: Array, b_sq_norms: Array, error: float
) -> tuple[Array, Array, Array]:
    """Do `assign_approximate` for the columns of `B`, given the relative `error` of a bound.

    Also returns an upper bound on each row's squared distance to its center.
    """
    context, xp, n = kernels.context, kernels.context.xp, B.shape[1]
    labels = context.empty(indices.shape, xp.int64)
    bound_gaps, upper = (context.empty(indices.shape, xp.float64) for _ in range(2))
    for tile in context.make_tiles(indices.shape[0], 48 * (n + get_row_width(X))):
        A = X.take(indices[tile])
        scores = b_sq_norms * (1 - error) - 2 * kernels.multiply_dense(A, B)
        best, sq_norms = xp.argmin(scores, axis=1), kernels.compute_row_sq_norms(A)
        second = xp.min(xp.where(best[:, None] == context.arange(n), xp.inf, scores), axis=1)
        second += sq_norms * (1 - error) - UNDERFLOW
        margin = error * (sq_norms + 2 * take(b_sq_norms, best))
        labels[tile] = best
        upper[tile] = xp.abs(xp.min(scores, axis=1) + sq_norms + margin) + UNDERFLOW
        bound_gaps[tile] = xp.sqrt(xp.where(second > 0, second, 0.0)) - xp.sqrt(upper[tile])
    return labels, bound_gaps, upper


def normalize_entries(kernels: Any, X: CsrMatrix, out: Array) -> None:
    """Write the values of the rows, divided by their largest and then by their norm."""
    xp = kernels.context.xp
    values = xp.astype(X.data, xp.float64)
    negated_max = kernels.context.full(X.shape[0], 0, xp.float64)
    scatter_min(negated_max, get_entry_rows(X), -xp.abs(values))
    values /= X.repeat_by_row(-negated_max)
    values /= X.repeat_by_row(xp.sqrt(kernels.compute_row_sq_norms(X.with_data(values))))
    out[...] = xp.astype(values, out.dtype, copy=False)


def write_distances(
    kernels: Kernels, sq_distances: Array, take_sqrt: bool, factor: float, out: Array
) -> None:
    """Apply a `DistanceEpilogue`. `out` is contiguous."""
    xp = kernels.context.xp
    values = (xp.sqrt(sq_distances) if take_sqrt else sq_distances) * factor
    out[...] = xp.astype(values, out.dtype, copy=False)


def accumulate_cluster_sums(
    kernels: Kernels, X: CsrMatrix, indices: Array, groups: Array, weights: Array, anchors: Array
) -> Array:
    """The rows that store no value in a column all have the same residual, minus the anchor's."""
    xp, (n_groups, d), rows = kernels.context.xp, anchors.shape, X.take(indices)

    def sum_by(keys: Array, n: int, terms: Array) -> Array:
        return xp.astype(bincount(keys, n, terms), xp.float64, copy=False)

    entry_groups, entry_weights = rows.repeat_by_row(groups), rows.repeat_by_row(weights)
    keys = entry_groups * d + rows.indices
    residuals = rows.data - take(xp.reshape(anchors, (-1,)), keys)
    terms = entry_weights * residuals
    stored_weight, stored_terms = (
        xp.reshape(sum_by(keys, n_groups * d, x), (n_groups, d)) for x in (entry_weights, terms)
    )
    group_weight = sum_by(groups, n_groups, weights)[:, None]
    absent_terms = (group_weight - stored_weight) * anchors
    sse = sum_by(entry_groups, n_groups, terms * residuals)[:, None]
    sse += xp.cumulative_sum(absent_terms * anchors, axis=1)[:, -1:]
    return xp.concat([group_weight, sse, stored_terms - absent_terms], axis=1)
