"""The k-nearest-neighbor search by matrix products."""

import math
from typing import NamedTuple

from .._backend import Array, ExecutionContext
from .._backend.indexing import flatnonzero, make_slices, take
from .._data.points import Points
from .._kernels import get_kernels
from .._kernels.prefilter_dispatch import get_prefilter
from .._kernels.structures import UNDERFLOW
from . import product_costs
from .candidates import estimate_initial_thresholds, make_candidate_lists, rank_candidates
from .cells import Cells, find_cells
from .cost_model import estimate_visited_fraction
from .kdtree import argsort_spatial
from .knn import KnnQuery
from .layout import Layout, Operand
from .projection import fit_search_basis
from .surrogate import make_surrogate

PROBE_QUERY_COUNT, MAX_UNCERTIFIED_PROBES = 32, 6
"""The plain layout is used instead of one that leaves so many more probe queries uncertified."""
FAR_RATIO = 128
"""A query this many times farther from the rows than they are from each other is left to the
tree. Its distances differ by too little for products, but a few columns decide them."""
MAX_FAR_FRACTION = 1 / 8
MIN_CELL_RETRY_QUERIES = 128
"""Uncertified queries from which, if they are most queries, even a small search looks for cells."""


class Uncertified(NamedTuple):
    """Queries whose stored neighbors may not be the nearest."""

    indices: Array
    sq_limits: Array
    """The squared distance of the k-th stored neighbor."""

    def take(self, positions: Array) -> "Uncertified":
        return Uncertified(*(take(x, positions) for x in self))


class ProductIndex:
    """The rows of an `Index` in the layouts for products, each built once it is worth its cost."""

    def __init__(self, context: ExecutionContext, points: Points, allow_exact: bool = True) -> None:
        self._points, self._surrogate = points, make_surrogate(context, points, allow_exact)
        self._plain = Layout(self._surrogate.transform, Operand(self._surrogate.points.values))
        self._cells: list[Cells | None] = []
        # By whether it has cells: an encoded layout, and whether a basis was tried for it.
        self._encoded: dict[bool, tuple[Layout, bool]] = {}
        self._inexact: ProductIndex | None = None
        self._is_faster_than_tree: bool | None = None
        self._n_queries = 0

    def search(self, context: ExecutionContext, query: KnnQuery) -> Array:
        """Store the neighbors of the queries that can be certified, and return the others."""
        xp, surrogate, queries = context.xp, self._surrogate, query.queries
        subset, far = None, context.arange(0)
        if queries and queries.max_abs > (limit := FAR_RATIO * self._points.max_abs):
            is_far = xp.astype(xp.max(xp.abs(queries.values), axis=1), xp.float64) > limit
            subset, far = flatnonzero(~is_far), flatnonzero(is_far)
            if not subset.shape[0]:
                return far
            queries = queries.take(subset)
        Q = surrogate.convert(context, queries) if queries else surrogate.points.values
        if Q is None:
            self._inexact = self._inexact or ProductIndex(context, self._points, allow_exact=False)
            return self._inexact.search(context, query)
        uncertified = self._search_best_layout(context, query, Q, subset)
        if not uncertified.indices.shape[0]:
            return far
        if uncertified.indices.shape[0] > max(MIN_CELL_RETRY_QUERIES, Q.shape[0] // 2):
            uncertified = self._retry_in_cells(context.without_progress, query, uncertified)
        distances = xp.sqrt(uncertified.sq_limits)
        is_far = (distances > FAR_RATIO * surrogate.typical_distance) & (distances < xp.inf)
        # Where many rows are far, they are near each other, and the tree separates them poorly.
        is_far &= xp.count_nonzero(is_far) <= 1 + int(MAX_FAR_FRACTION * Q.shape[0])
        retried = _retry(context.without_progress, query, uncertified.take(flatnonzero(~is_far)))
        return xp.concat([far, uncertified.indices[is_far], retried])

    def is_faster_than_tree(self, context: ExecutionContext) -> bool:
        """Return whether cells or the prefilter beat a tree that beats plain products."""
        if self._is_faster_than_tree is None:
            X = self._points.values
            visited_fraction = estimate_visited_fraction(context, X, 2.0)
            limit = product_costs.get_max_pair_fraction(context, X, visited_fraction)
            cells = self._get_cells(context, 0) if limit > 0 else None
            has_prefilter = get_prefilter(get_kernels(context), X.shape[1]) is not None
            fraction = cells.pair_fraction if cells else 1 if has_prefilter else math.inf
            self._is_faster_than_tree = fraction < limit
        return self._is_faster_than_tree

    def _get_cells(self, context: ExecutionContext, min_rows: int) -> Cells | None:
        """Return the cells, and look for them once if there are at least `min_rows` rows."""
        points, transform = self._surrogate[:2]
        if not self._cells and not transform.exact and points.values.shape[0] >= min_rows:
            self._cells.append(find_cells(context, points, transform))
        return self._cells[0] if self._cells else None

    def _retry_in_cells(
        self, context: ExecutionContext, query: KnnQuery, uncertified: Uncertified
    ) -> Uncertified:
        """Search again in cells, unless the first search already looked for them."""
        surrogate, k = self._surrogate, query.result.indices.shape[1]
        if self._cells or not (cells := self._get_cells(context, MIN_CELL_RETRY_QUERIES)):
            return uncertified
        Q = surrogate.convert(context, query.query_points.take(uncertified.indices))
        layout, length = self._plain.add_cells(cells), 2 * k + 8
        return _search_layout(context, query, layout, Q, uncertified.indices, length)

    def _search_best_layout(
        self, context: ExecutionContext, query: KnnQuery, Q: Array, subset: Array | None
    ) -> Uncertified:
        tuning, m, k = context.tuning, Q.shape[0], query.result.indices.shape[1]
        n_extra = tuning.extra_candidates + k // tuning.neighbors_per_extra_candidate
        length = k + (1 if self._plain.transform.exact else n_extra)
        # A pass over the rows has a fixed cost, so a second search always builds the layout.
        self._n_queries += max(m, tuning.min_layout_queries // 2)
        layout = self._get_layout(context, m, length)
        if layout is not self._plain and m >= tuning.min_probed_queries:
            probes = context.arange(0, m, m // PROBE_QUERY_COUNT + 1)
            arguments = take(Q, probes), probes if subset is None else take(subset, probes), length

            def count_uncertified(layout: Layout) -> int:
                result = _search_layout(context.without_progress, query, layout, *arguments)
                return int(result.indices.shape[0])

            excess = count_uncertified(layout) - MAX_UNCERTIFIED_PROBES
            if excess > 0 and excess > count_uncertified(self._plain):
                layout = self._plain
        thresholds = None
        is_plain_scan = not (query.rank_filter or layout.cells or layout.transform.exact)
        if is_plain_scan and product_costs.prefers_initial_thresholds(
            context, layout.rows.values, k
        ):
            thresholds = estimate_initial_thresholds(context, layout, Q, k)
        return _search_layout(context, query, layout, Q, subset, length, thresholds)

    def _get_layout(self, context: ExecutionContext, n_queries: int, length: int) -> Layout:
        tuning, layout, X = context.tuning, self._plain, self._plain.rows.values
        if self._n_queries < tuning.min_layout_queries:
            return layout
        cells = self._get_cells(context, tuning.min_cell_search_rows)
        if cells and length <= cells.max_list_length:
            layout = layout.add_cells(cells)
        fraction = layout.cells.pair_fraction if layout.cells else 1
        prefilter = get_prefilter(get_kernels(context), X.shape[1])
        if not prefilter or not product_costs.prefers_prefilter(X, n_queries, length, fraction):
            return layout
        is_reducible = fraction > 0.5 and not layout.transform.exact
        tries_basis = is_reducible and self._n_queries >= tuning.min_basis_queries
        encoded, has_tried_basis = self._encoded.get(has_cells := bool(layout.cells), (None, False))
        if not encoded or (tries_basis and not has_tried_basis):
            basis = fit_search_basis(context, layout.transform, X, length) if tries_basis else None
            encoded = layout.add_encoding(context, prefilter, basis)
            self._encoded[has_cells] = encoded, tries_basis
        return encoded


def _retry(context: ExecutionContext, query: KnnQuery, uncertified: Uncertified) -> Array:
    """Search again for the `uncertified` queries, and return those that remain so.

    Longer lists extend past ties, and an origin among nearby queries tightens their bounds.
    """
    xp, X, Q = context.xp, query.points.values, query.query_points.values
    if uncertified.indices.shape[0]:
        uncertified = uncertified.take(argsort_spatial(context, take(Q, uncertified.indices)))
    points = query.points._replace(max_abs=max(query.points.max_abs, query.query_points.max_abs))
    k = query.result.indices.shape[1]
    for length in 4 * k + 32, 32 * k + 256:
        if length > 64 + X.shape[0] // 8 or not (count := uncertified.indices.shape[0]):
            break
        size, remaining = context.tuning.retry_tile_rows or context.get_tile_rows(12 * length), []
        for tile in make_slices(count, size):
            subset, sq_limits = (x[tile] for x in uncertified)
            layout = Layout(points.make_transform(queries := take(Q, subset)), Operand(X))
            scale = layout.transform.scale
            thresholds = xp.astype(sq_limits * scale * scale * 1.001 + UNDERFLOW, xp.float32)
            arguments = layout, queries, subset, length, thresholds[:, None]
            remaining.append(_search_layout(context, query, *arguments))
        uncertified = Uncertified(*(xp.concat(x) for x in zip(*remaining, strict=True)))
    return uncertified.indices


def _search_layout(
    context: ExecutionContext,
    query: KnnQuery,
    layout: Layout,
    Q: Array,
    subset: Array | None,
    length: int,
    thresholds: Array | None = None,
) -> Uncertified:
    """Rank `length` candidates for each query in `subset`, or for all.

    `Q` holds those queries, in the units of `layout`. A query is certified if its k-th squared
    distance is below the lower bound of every row that is not listed.
    """
    xp, (transform, rows, cells, _), k = context.xp, layout, query.result.indices.shape[1]
    is_symmetric = query.queries is None and subset is None
    queries = rows if is_symmetric else layout.prepare_queries(context, Q)
    query_indices = queries.reorder(context.arange(Q.shape[0]) if subset is None else subset)
    if rank_filter := query.rank_filter:
        rank_filter = take(rank_filter[0], query_indices), rows.reorder(rank_filter[1])
    bounds, positions, _ = make_candidate_lists(
        context, layout, None if is_symmetric else queries, length, rank_filter, thresholds
    )

    def rank_tile(tile: slice) -> Uncertified:
        indices, tile_queries = positions[tile, :], query_indices[tile]
        is_valid = (bounds[tile, :] < xp.inf) & (indices >= 0)
        if thresholds is not None:  # The end of every list may be empty.
            width = max(k + 1, int(xp.count_nonzero(xp.any(is_valid, axis=0))))
            indices, is_valid = indices[:, :width], is_valid[:, :width]
        indices = take(rows.order.indices, xp.abs(indices)) if rows.order else indices
        indices = xp.where(is_valid, indices, -1)
        sq_distances, indices = rank_candidates(context, query, tile_queries, indices)
        query.store(context, tile_queries, sq_distances, indices)
        unlisted_bound, last = xp.astype(bounds[tile, -1], xp.float64), sq_distances[:, -1]
        unlisted_distance = xp.sqrt(xp.where(unlisted_bound > 0, unlisted_bound, 0.0))
        is_certified = (distance := xp.sqrt(last)) < unlisted_distance / transform.scale
        is_certified |= transform.exact or unlisted_bound == xp.inf
        if cells and queries.order:
            is_certified &= 2 * distance < queries.order.gaps[tile] + cells.min_gap
        return Uncertified(tile_queries, last).take(flatnonzero(~is_certified))

    tiles = context.make_tiles(query_indices.shape[0], max(96, Q.shape[1] // 2) * length)
    return Uncertified(*(xp.concat(x) for x in zip(*context.map(rank_tile, tiles), strict=True)))
