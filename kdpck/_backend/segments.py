"""Sums and minima by group, which the array API standard lacks.

The order of addition is the same from run to run. Atomic adds on a GPU would not give
that, and differences of cumulative sums lose digits.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from .context import ExecutionContext
from .device import Array, get_namespace
from .indexing import arange_like, flatnonzero, put, take
from .sorting import argsort_stable

type TermFunction = Callable[[Array], Array]
"""Returns a float64 row of terms for each row index in a vector."""


def find_run_starts(keys: Array) -> Array:
    """Return the index at which each run of equal, non-negative keys begins."""
    if not keys.shape[0]:
        return keys
    return flatnonzero(get_namespace(keys).concat([keys[:1] >= 0, keys[1:] != keys[:-1]]))


def sum_by_key(keys: Array, *values: Array) -> tuple[Array, ...]:
    """Return the distinct keys, ascending, and each vector of `values` summed by key."""
    xp, n = get_namespace(keys), keys.shape[0]
    if not n:
        return keys, *values
    order = argsort_stable(keys)
    keys = take(keys, order)
    starts = find_run_starts(keys)
    if xp is np:
        return keys[starts], *(np.add.reduceat(x.take(order), starts) for x in values)
    max_run_length = int(xp.max(xp.concat([starts[1:], starts[:1] + n]) - starts))
    sums = xp.stack([take(x, order) for x in values])
    for level in range((max_run_length - 1).bit_length()):
        step = 1 << level
        sums[:, :-step] += xp.where(keys[:-step] == keys[step:], sums[:, step:], 0.0)
    return take(keys, starts), *(take(sums[i, :], starts) for i in range(len(values)))


def bincount(keys: Array, n: int, weights: Array | None = None) -> Array:
    """Count each key below `n`, or sum its float64 `weights`."""
    xp = get_namespace(keys)
    if xp is np:
        return np.bincount(keys, weights, n)
    if weights is None:
        indptr = xp.searchsorted(xp.sort(keys, stable=False), arange_like(n + 1, keys))
        return indptr[1:] - indptr[:-1]
    totals = xp.zeros(n, dtype=xp.float64, device=keys.device)
    put(totals, *sum_by_key(keys, weights))
    return totals


def scatter_add(x: Array, keys: Array, values: Array) -> None:
    """Do ``x[key] += value`` for each pair. Keys may repeat."""
    if get_namespace(x) is np:
        np.add.at(x, keys, values)
    else:
        keys, sums = sum_by_key(keys, values)
        put(x, keys, take(x, keys) + sums)


def scatter_min(x: Array, keys: Array, values: Array) -> None:
    """Do ``x[key] = min(x[key], value)`` for each pair. Keys may repeat."""
    xp = get_namespace(x)
    if xp is np:
        np.minimum.at(x, keys, values)
    elif keys.shape[0]:
        order = xp.argsort(values, stable=False)
        order = take(order, argsort_stable(take(keys, order)))
        argmin = take(order, find_run_starts(take(keys, order)))
        keys = take(keys, argmin)
        put(x, keys, xp.minimum(take(x, keys), take(values, argmin)))


def sum_rows_by_group(groups: Array, weights: Array, n_groups: int) -> Array:
    """Sum each row of `weights` by that row's `groups`, into shape (n_rows, n_groups)."""
    xp, (m, k) = get_namespace(groups), groups.shape
    if xp is np:
        bins = groups + np.arange(0, m * n_groups, n_groups)[:, None]
        return np.bincount(bins.reshape(-1), weights.reshape(-1), m * n_groups).reshape(m, -1)
    all_groups = arange_like(n_groups, groups)
    totals = xp.zeros((m, n_groups), dtype=weights.dtype, device=weights.device)
    for j in range(k):
        totals += xp.where(groups[:, j : j + 1] == all_groups, weights[:, j : j + 1], 0.0)
    return totals


def sum_by_group(
    context: ExecutionContext, groups: Array, n_groups: int, width: int, get_terms: TermFunction
) -> Array:
    """Sum the terms of the rows in each group, into shape (n_groups, width).

    The order of addition does not depend on the memory budget. On NumPy it is row order.
    """
    xp, tuning, n = context.xp, context.tuning, groups.shape[0]
    totals = context.full((n_groups, width), 0, xp.float64)
    if xp is np:
        for tile in context.make_tiles(n, 40 * width):
            bins = groups[tile, None] * width + np.arange(width)
            terms = get_terms(np.arange(tile.start, tile.stop))
            np.add.at(totals.reshape(-1), bins.reshape(-1), terms.reshape(-1))
    if xp is np or not n:
        return totals
    n_values, work = n * (n_groups + width), n * n_groups * width
    if n_values <= tuning.max_one_hot_values and work <= tuning.max_one_hot_work:
        # One matrix product replaces over 100 launches.
        one_hot = xp.astype(context.arange(n_groups)[:, None] == groups, xp.float64)
        return one_hot @ get_terms(context.arange(n))
    # Three rounds over segments of this length leave one segment for each group.
    sum_segments = partial(_sum_segments, context, math.ceil(n ** (1 / 3)) + 1, width)
    order, indptr = sort_into_groups(context, groups, n_groups)
    sums, indptr = sum_segments(indptr, n, lambda indices: get_terms(take(order, indices)))
    for _ in range(2):
        sums, indptr = sum_segments(indptr, sums.shape[0], partial(take, sums))
    is_nonempty = indptr[1:] > indptr[:-1]
    return xp.where(is_nonempty[:, None], take(sums, indptr[:-1] % sums.shape[0]), totals)


def sum_runs(context: ExecutionContext, x: Array, starts: Array, groups: Array, axis: int) -> Array:
    """Sum runs along one `axis` of a matrix, into float64 with a column for each run.

    `starts` has, on the host, the index at which each run begins; `groups` the run of each index.
    """
    xp = context.xp
    if xp is np and axis == 1:
        return np.add.reduceat(x, starts, axis=1).astype(np.float64, copy=False)
    if xp is np:  # Along the first axis, reduceat is several times slower than this product.
        n = len(groups)
        indicators = csr_array((np.ones(n, x.dtype), np.arange(n), np.append(starts, n)))
        return (indicators @ x).astype(np.float64, copy=False).T
    terms = xp.astype(x.T if axis else x, xp.float64, copy=False)
    return sum_by_group(context, groups, len(starts), terms.shape[1], partial(take, terms)).T


def sort_into_groups(
    context: ExecutionContext, groups: Array, n_groups: int
) -> tuple[Array, Array]:
    """Return the row indices group by group, and the ``n_groups + 1`` offsets of the groups."""
    xp, n = context.xp, groups.shape[0]
    # Plain integers get a radix sort, where a stable argsort may not.
    codes = xp.sort(groups * n + context.arange(n), stable=False)
    return codes % n, xp.searchsorted(codes, context.arange(n_groups + 1) * n)


def _sum_segments(
    context: ExecutionContext, size: int, width: int, indptr: Array, n: int, get_terms: TermFunction
) -> tuple[Array, Array]:
    """Split each group into segments of `size` rows. Return their sums, and the groups' offsets.

    The result holds as many segments as `n` rows could form, so no count is read by the host.
    """
    xp, n_groups = context.xp, indptr.shape[0] - 1
    counts = (indptr[1:] - indptr[:-1] + (size - 1)) // size
    segment_indptr = xp.cumulative_sum(counts, include_initial=True)
    segments = context.arange(min(n, n // size + n_groups))
    groups = xp.searchsorted(segment_indptr[1:-1], segments, side="right")
    starts = take(indptr, groups) + (segments - take(segment_indptr, groups)) * size
    stops = take(indptr, groups + 1)
    sums = context.empty((segments.shape[0], width), xp.float64)
    for tile in context.make_tiles(segments.shape[0], (40 * width + 64) * size):
        indices = starts[tile][:, None] + context.arange(size)
        mask = indices < stops[tile][:, None]
        terms = get_terms(xp.reshape(xp.where(mask, indices, 0), (-1,)))
        terms = xp.where(mask[..., None], xp.reshape(terms, (-1, size, width)), 0.0)
        sums[tile, :] = xp.sum(terms, axis=1)
    return sums, segment_indptr
