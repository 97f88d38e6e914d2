"""Candidate neighbors, selected by lower bounds from float32 matrix products."""

import math

from ..._backend import Array, get_namespace
from ..._backend.indexing import make_slices
from ..._backend.products import compute_inner_products
from ..._backend.top_k import argsmallest
from ..interface import Kernels
from ..structures import CandidateLists, Float32Transform


def compute_lower_bounds(a: tuple[Array, ...], b: tuple[Array, ...]) -> Array:
    """Bound every scaled squared distance between two results of `Float32Transform.project`."""
    bounds = compute_inner_products(a[0] * -2, b[0])
    bounds += a[1][:, None]
    bounds += b[1]
    return bounds


def select_candidates(
    kernels: Kernels,
    transform: Float32Transform,
    queries: Array,
    lists: CandidateLists,
    X: Array,
    start: int,
    reverse_lists: CandidateLists | None = None,
    rank_filter: tuple[Array, Array] | None = None,
) -> None:
    context, xp, (n, d) = kernels.context, kernels.context.xp, X.shape
    max_pairs, max_rows = context.get_tile_rows(32), context.get_tile_rows(32 * d)
    block_m = min(math.isqrt(max_pairs), max_rows, queries.shape[0])
    for a in make_slices(queries.shape[0], block_m):
        projected = transform.project(queries[a, :])
        for b in make_slices(n, min(max_pairs // block_m, max_rows)):
            bounds = compute_lower_bounds(projected, transform.project(X[b, :]))
            if rank_filter is not None:
                bounds = xp.where(rank_filter[1][b] < rank_filter[0][a][:, None], bounds, xp.inf)
            _merge_bounds(lists, a, bounds, start + b.start)
            if reverse_lists is not None:
                _merge_bounds(reverse_lists, b, bounds.T, lists.start + a.start)


def _merge_bounds(lists: CandidateLists, tile: slice, bounds: Array, start: int) -> None:
    xp, length = get_namespace(bounds), lists.ids.shape[1]
    merged = xp.concat([lists.bounds[tile, :], bounds], axis=1)
    best = argsmallest(merged, length)
    old_ids = xp.take_along_axis(lists.ids[tile, :], best % length, axis=1)
    lists.ids[tile, :] = xp.where(best < length, old_ids, best + (start - length))
    lists.bounds[tile, :] = xp.take_along_axis(merged, best, axis=1)
