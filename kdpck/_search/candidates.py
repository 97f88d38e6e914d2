"""Select candidates by lower bounds from matrix products, and then rank them exactly."""

import math

import numpy as np

from .._backend import Array, ExecutionContext
from .._backend.top_k import select_k_nearest
from .._kernels import INVALID_INDEX, CandidateLists, get_kernels
from .._kernels.prefilter import PrefilterTile
from .._kernels.prefilter_dispatch import get_prefilter
from .knn import KnnQuery
from .layout import Layout, Operand
from .product_costs import get_refinement_budget
from .schedule import Tile, make_rounds

THRESHOLD_SAMPLE_RATIO = 16
"""Initial thresholds are estimated from one row in this many."""


def make_candidate_lists(
    context: ExecutionContext,
    layout: Layout,
    queries: Operand | None,
    length: int,
    rank_filter: tuple[Array, Array] | None,
    thresholds: Array | None = None,
) -> CandidateLists:
    """List the `length` rows of its cell with the lowest bounds for each query, or for each row.

    Queries and rows are identified by position. Only bounds below a query's entry in
    `thresholds` count. An empty slot has index -1.
    """
    xp, kernels, rows = context.xp, get_kernels(context), layout.rows
    left, (n, d) = queries or rows, rows.values.shape
    m, prefilter = left.values.shape[0], get_prefilter(kernels, d) if left.encoded else None
    bounds = context.full((m, length), xp.inf, xp.float32)
    indices = context.full((m, length), -1, xp.int64)
    if thresholds is not None:
        bounds[...] = thresholds
    if prefilter:
        budgets = context.full(m, get_refinement_budget(n, d, length), xp.int64)

    def get_lists(tile: slice) -> CandidateLists:
        return CandidateLists(bounds[tile, :], indices[tile, :], tile.start)

    def scan_tile(tile: Tile) -> None:
        cell, a, b = tile
        lists, mirror = get_lists(a), get_lists(b) if queries is None and a != b else None
        ranks = rank_filter and (rank_filter[0][a], rank_filter[1][b])
        if prefilter:
            A, B = _make_prefilter_tile(left, a), _make_prefilter_tile(rows, b)
            prefilter.select_candidates(layout.transform, A, lists, B, budgets, mirror, ranks)
        else:
            A, B, transform = left.get_rows(a), rows.get_rows(b), layout.get_transform(cell)
            kernels.select_candidates(transform, A, lists, B, b.start, mirror, ranks)

    query_cells, is_exact = queries and queries.cell_slices, layout.transform.exact
    rounds = make_rounds(context, query_cells, rows.cell_slices, d, is_exact)
    for tiles in context.show_progress(iter(rounds), "Neighbors", len(rounds)):
        context.run(scan_tile, tiles)
    if prefilter:
        bounds[budgets < 0, -1] = -xp.inf
    return CandidateLists(bounds, indices, 0)


def _make_prefilter_tile(operand: Operand, tile: slice) -> PrefilterTile:
    assert operand.encoded
    indices = operand.order.indices if operand.order else None
    return PrefilterTile(operand.values, indices, operand.encoded, tile.start, tile.stop)


def estimate_initial_thresholds(
    context: ExecutionContext, layout: Layout, queries: Array, k: int
) -> Array:
    """Return, for each query, a threshold that at least `k` bounds are nearly always below.

    Without one, most rows that are inserted into a long list are evicted again.
    """
    X, mean = layout.rows.values, k / THRESHOLD_SAMPLE_RATIO
    n, length = X.shape[0], math.ceil(mean + 3 * math.sqrt(mean) + 3)
    sampled = np.random.default_rng(0).choice(n, n // THRESHOLD_SAMPLE_RATIO, replace=False)
    sample = Layout(layout.transform, Operand(X[np.sort(sampled), :]))
    lists = make_candidate_lists(context.without_progress, sample, Operand(queries), length, None)
    return lists.bounds[:, -1:]


def rank_candidates(
    context: ExecutionContext, query: KnnQuery, query_indices: Array, indices: Array
) -> tuple[Array, Array]:
    """Return the squared distances and indices of the nearest rows among `indices`.

    `indices` has a row for each of `query_indices`, with -1 in empty slots.
    """
    xp, is_valid, k = context.xp, indices >= 0, query.result.indices.shape[1]
    Q, X = query.query_points.values, query.points.values
    i = xp.broadcast_to(query_indices[:, None], indices.shape)
    i, j = (xp.reshape(x, (-1,)) for x in (i, xp.where(is_valid, indices, 0)))
    sq_distances = get_kernels(context).compute_paired_sq_distances(Q, i, X, j)
    sq_distances = xp.where(is_valid, xp.reshape(sq_distances, indices.shape), xp.inf)
    indices = xp.where(is_valid, indices, INVALID_INDEX)
    if query.queries:
        return select_k_nearest(sq_distances, indices, k)
    # Sort the query's own row to the front, where it usually is already, and drop it.
    sq_distances = xp.where(indices == query_indices[:, None], -1.0, sq_distances)
    nearest = select_k_nearest(sq_distances, indices, k + 1)
    has_self = nearest[0][:, :1] < 0
    sq_distances, indices = (xp.where(has_self, x[:, 1:], x[:, :-1]) for x in nearest)
    return sq_distances, indices
