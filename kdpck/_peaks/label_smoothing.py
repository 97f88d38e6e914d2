"""Correct the labels at the clusters' borders by a vote among neighbors."""

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import flatnonzero, put, take
from .._backend.segments import bincount

ROUND_COUNT = 3


def smooth_labels(
    context: ExecutionContext, voters: Array, labels: Array, is_fixed: Array, is_distinct: Array
) -> Array:
    """Give each row that is not fixed the most frequent label of itself and its `voters`."""
    xp, (n, k) = context.xp, voters.shape

    def find_label_mismatches(tile: slice) -> Array:
        return xp.any(take(labels, voters[tile, :]) != labels[tile][:, None], axis=1)

    is_contested = xp.concat(
        list(context.map(find_label_mismatches, context.make_tiles(n, 24 * k)))
    )
    rows = flatnonzero(is_contested & ~is_fixed)
    if not rows.shape[0]:
        return labels
    # With unweighted votes, a large cluster would grow at the expense of its smaller neighbors.
    sizes = np.bincount(to_host(labels), to_host(is_distinct))
    weights = context.device.transfer(1 / np.sqrt(np.maximum(sizes, 1)))

    def select_labels(tile: slice) -> Array:
        get_tile_rows = rows[tile]
        votes = take(
            labels, xp.concat([get_tile_rows[:, None], take(voters, get_tile_rows)], axis=1)
        )
        counts = xp.count_nonzero(votes[:, :, None] == votes[:, None, :], axis=2)
        best = xp.argmax(xp.astype(counts, xp.float64) * take(weights, votes), axis=1)
        return xp.take_along_axis(votes, best[:, None], axis=1)[:, 0]

    labels, tiles = (
        xp.asarray(labels, copy=True),
        context.make_tiles(rows.shape[0], 9 * (k + 2) ** 2),
    )
    for _ in range(ROUND_COUNT):
        put(labels, rows, xp.concat(list(context.map(select_labels, tiles))))
    return labels


def restore_small_clusters(
    context: ExecutionContext,
    smoothed: Array,
    original: Array,
    weights: Array | None,
    min_weight: float,
) -> Array:
    """Return their `original` rows to the clusters that smoothing left below `min_weight`."""
    xp, n_clusters = context.xp, int(context.xp.max(original)) + 1
    while True:
        is_small = xp.astype(bincount(smoothed, n_clusters, weights), xp.float64) < min_weight
        is_restored = take(is_small, original) & (smoothed != original)
        if not xp.any(is_restored):
            return smoothed
        smoothed = xp.where(is_restored, original, smoothed)
