"""The nearest rows by a scan of all rows, for the orders that matrix products cannot bound."""

from ..._backend import Array
from ..._backend.indexing import flatnonzero, put
from ..._backend.products import compute_sq_norms
from ..interface import Kernels
from ..structures import INVALID_INDEX, Float32Transform, NeighborFilter
from .norms import INNER_PRODUCT


def scan_knn(
    kernels: Kernels,
    transform: Float32Transform,
    X: Array,
    ranks: Array | None,
    queries: Array,
    k: int,
    allowed: NeighborFilter,
) -> tuple[Array, Array]:
    context, xp, (m, d) = kernels.context, kernels.context.xp, queries.shape
    best = context.full((m, k), xp.inf, xp.float64)
    ids = context.full((m, k), INVALID_INDEX, xp.int64)
    for tile in context.iter_until_cancelled(context.make_tiles(X.shape[0], 48 * m + 16 * d)):
        if kernels.p == INNER_PRODUCT and tile.stop - tile.start > k + 1 and ranks is None:
            values = _compute_leading_products(kernels, queries, X[tile, :], k + 1, best[:, -1:])
        else:
            values = kernels.compute_sq_distances(queries, X[tile, :])
        if allowed.skip is not None:
            is_skipped = allowed.skip[:, None] == context.arange(tile.start, tile.stop)
            values = xp.where(is_skipped, xp.inf, values)
        if ranks is not None and allowed.below is not None:
            values = xp.where(ranks[tile] < allowed.below[:, None], values, xp.inf)
        merged = xp.concat([best, values], axis=1)
        slots: Array = kernels.select_top_k(merged, k, False)
        old_ids = xp.take_along_axis(ids, slots % k, axis=1)
        ids = xp.where(slots < k, old_ids, slots + (tile.start - k))
        best = xp.take_along_axis(merged, slots, axis=1)
    return best, ids


def _compute_leading_products(
    kernels: Kernels, A: Array, B: Array, count: int, thresholds: Array
) -> Array:
    """Return the negated inner products, with infinity for some that cannot be selected.

    Those are above `thresholds`, or above the `count` lowest of their row.
    """
    xp, (n, d) = kernels.context.xp, B.shape
    left, right = (xp.astype(x, xp.float64, copy=False) for x in (A, B))
    estimates = -left @ right.T
    a_norms, b_norms = (xp.sqrt(compute_sq_norms(x)) for x in (left, right))
    errors = (a_norms * ((d + 8) * 2.0**-51))[:, None] * b_norms
    upper = estimates + errors
    last: Array = kernels.select_top_k(upper, count, False)
    thresholds = xp.minimum(thresholds, xp.take_along_axis(upper, last[:, -1:], axis=1))
    pairs = flatnonzero(xp.reshape(estimates - errors <= thresholds, (-1,)))
    flat = kernels.context.full(A.shape[0] * n, xp.inf, xp.float64)
    put(flat, pairs, kernels.compute_paired_sq_distances(A, pairs // n, B, pairs % n))
    return xp.reshape(flat, (-1, n))
