"""Select the `k` smallest values of each row. Ties go to the lower index."""

import math

import numpy as np

from .device import Array, get_namespace
from .indexing import arange_like


def select_k_nearest(sq_distances: Array, indices: Array, k: int) -> tuple[Array, Array]:
    """Keep the first `k` entries of each row, ordered by squared distance and then by index."""
    if get_namespace(indices) is not np or indices.shape[1] > 2 * k + 8:
        return _sort_breaking_ties_by_index(sq_distances, indices, k)
    # Most short rows are strictly ascending already.
    unsorted = ~np.all(sq_distances[:, :-1] < sq_distances[:, 1:], axis=1)
    nearest = sq_distances[:, :k].copy(), indices[:, :k].copy()
    resorted = _sort_breaking_ties_by_index(sq_distances[unsorted], indices[unsorted], k)
    nearest[0][unsorted], nearest[1][unsorted] = resorted
    return nearest


def _sort_breaking_ties_by_index(values: Array, indices: Array, k: int) -> tuple[Array, Array]:
    xp = get_namespace(values)
    by_index = xp.argsort(indices, axis=1, stable=False)
    order = argsmallest(xp.take_along_axis(values, by_index, axis=1), k)
    order = xp.take_along_axis(by_index, order, axis=1)
    return xp.take_along_axis(values, order, axis=1), xp.take_along_axis(indices, order, axis=1)


def argsmallest(values: Array, k: int) -> Array:
    """Return the first `k` columns of a stable argsort of each row."""
    xp = get_namespace(values)
    if values.shape[1] <= 2 * k:
        return xp.argsort(values, axis=1, stable=True)[:, :k]
    if k == 1:
        return xp.argmin(values, axis=1, keepdims=True)
    return _select_by_partition(values, k) if xp is np else _select_by_minima(values, k, 3)


def _select_by_partition(values: Array, k: int) -> Array:
    kth_value = np.partition(values, k - 1, axis=1)[:, k - 1 : k]
    mask = values <= kth_value
    if np.count_nonzero(mask) > k * values.shape[0]:
        is_below, is_tied = values < kth_value, values == kth_value
        n_remaining = k - np.count_nonzero(is_below, axis=1, keepdims=True)
        mask = is_below | (is_tied & (np.cumsum(is_tied, axis=1) <= n_remaining))
    return _select_among(values, (np.flatnonzero(mask) % values.shape[1]).reshape(-1, k), k)


def _select_by_minima(values: Array, k: int, n_sorts: int) -> Array:
    """Select with `n_sorts` short sorts, and without synchronizing with the device.

    The `k` smallest values lie in the `k` segments of columns with the smallest minima.
    """
    xp, (m, n) = get_namespace(values), values.shape
    if n_sorts == 1 or n <= 8 * k:
        return xp.argsort(values, axis=1, stable=True)[:, :k]
    length = math.floor((n / k) ** (1 / n_sorts))
    stop = n - n % length
    minima = xp.min(xp.reshape(values[:, :stop], (m, stop // length, length)), axis=2)
    starts = xp.sort(_select_by_minima(minima, k, n_sorts - 1), axis=1, stable=False) * length
    columns = xp.reshape(starts[:, :, None] + arange_like(length, starts), (m, k * length))
    remainder = xp.broadcast_to(arange_like(n - stop, starts) + stop, (m, n - stop))
    return _select_among(values, xp.concat([columns, remainder], axis=1), k)


def _select_among(values: Array, columns: Array, k: int) -> Array:
    """Order each row's ascending `columns` by their values, and keep `k`."""
    xp = get_namespace(values)
    order = xp.argsort(xp.take_along_axis(values, columns, axis=1), axis=1, stable=True)
    return xp.take_along_axis(columns, order[:, :k], axis=1)
