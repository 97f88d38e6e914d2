"""Each row's nearest denser row, and the forest that these links form."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .._backend import Array, ExecutionContext, get_namespace
from .._backend.indexing import arange_like, flatnonzero, put, take, take_first
from .._backend.parallel import invert_permutation, sort_values, take_in_tiles
from .._backend.sorting import argsort_floats
from .._search import NeighborIndex
from .._search.knn import Neighbors


class Peaks(NamedTuple):
    """The decision graph of some rows, and the centers chosen from it."""

    density: Array
    delta: Array
    parent: Array
    cutoff: float
    outliers: Array
    centers: Array


class Hierarchy(NamedTuple):
    """Peaks, on the host, in the order in which they become centers."""

    peaks: Array
    merged_into: Array
    """The parent of each peak that is not selected as a center."""
    auto_n_clusters: int


def select_centers(
    density: Array, delta: Array, peaks: Array, count: int, last_mask: Array | None = None
) -> Array:
    """Return the first `count` peaks, and if they are too few, the rows of largest γ.

    Rows in the mask `last_mask` come after the others. A duplicate of a denser row is never chosen.
    """
    if count <= peaks.shape[0]:
        return peaks[:count]
    xp, is_eligible = get_namespace(density), delta > 0
    put(is_eligible, peaks, xp.zeros_like(peaks, dtype=xp.bool))
    others = flatnonzero(is_eligible)
    others = take(others, argsort_descending(take(density * delta, others)))
    if last_mask is not None:
        others = xp.concat([others[~take(last_mask, others)], others[take(last_mask, others)]])
    return take_first(xp.concat([peaks, others]), count)


def argsort_descending(values: Array) -> Array:
    """Return the rows from the largest value down, equal values in row order."""
    return argsort_floats(-values)


def compute_density_ranks(density: Array, context: ExecutionContext | None = None) -> Array:
    """Return each row's rank by descending density; the lower row wins a tie.

    A `context` lends its threads.
    """
    if context:
        return invert_permutation(context, argsort_floats(-density, partial(sort_values, context)))
    ranks = arange_like(density.shape[0], density)
    put(ranks, argsort_descending(density), arange_like(density.shape[0], density))
    return ranks


def find_nearest_denser(
    context: ExecutionContext, index: NeighborIndex, graph: Neighbors, ranks: Array, n_kept: int
) -> tuple[Array, Array]:
    """Return δ and the parent of each row. Only the `n_kept` densest can be parents.

    The densest row has parent -1, and as δ its distance to the farthest kept row.
    """
    xp, (n, k) = context.xp, graph.indices.shape
    limits = ranks if n_kept >= n else xp.where(ranks < n_kept, ranks, n_kept)
    delta, parent = context.empty(n, xp.float64), context.empty(n, xp.int64)

    def search_graph(width: int, row_indices: Array) -> None:
        neighbors = take(
            xp.reshape(graph.indices, (-1,)), row_indices[:, None] * k + context.arange(width)
        )
        denser = take(ranks, neighbors) < take(limits, row_indices)[:, None]
        first = xp.argmax(xp.astype(denser, xp.int8), axis=1)
        slots = row_indices * k + first
        nearest = take(xp.reshape(graph.indices, (-1,)), slots)
        is_found = take(ranks, nearest) < take(limits, row_indices)
        put(parent, row_indices, xp.where(is_found, nearest, -1))
        put(delta, row_indices, take(xp.reshape(graph.distances, (-1,)), slots))

    unresolved = context.arange(n)
    for width in (4, k) if n * k > 2**20 and k > 8 else (k,):  # Most rows need only a few.
        tiles = [
            unresolved[row_slice]
            for row_slice in context.make_tiles(unresolved.shape[0], 64 + 24 * width)
        ]
        context.run(partial(search_graph, width), tiles)
        unresolved = flatnonzero((parent < 0) & (ranks > 0))
    if unresolved.shape[0]:
        nearest_denser = index.find_nearest_ranked(
            context, take(limits, unresolved), ranks, unresolved
        )
        put(delta, unresolved, nearest_denser.distances[:, 0])
        put(parent, unresolved, nearest_denser.indices[:, 0])
    densest = int(xp.argmin(ranks))
    # With all distances known, no δ of a kept row exceeds that. A path through a graph may.
    is_kept = ranks < n_kept
    delta[densest] = _compute_max_distance(context, index, densest, is_kept)
    delta[densest] = xp.max(delta if n_kept >= n else xp.where(is_kept, delta, 0.0))
    return delta, parent


def _compute_max_distance(
    context: ExecutionContext, index: NeighborIndex, row: int, mask: Array
) -> Array:
    xp = context.xp
    sq_distances = index.compute_sq_distances_to(
        context, context.arange(row, row + 1), context.full(mask.shape, 0, xp.int64)
    )
    return xp.sqrt(xp.max(xp.where(mask, sq_distances, 0.0)))


def find_roots(parent: Array, is_root: Array, context: ExecutionContext | None = None) -> Array:
    """Return the first root that each row reaches by its parents. A `context` lends its threads."""
    xp = get_namespace(parent)
    gather: Callable[[Array, Array], Array] = partial(take_in_tiles, context) if context else take
    ancestors = xp.where(is_root, arange_like(parent.shape[0], parent), parent)
    # Each round doubles the stride, so that one long chain takes only log n of them.
    while xp.any((next_ancestors := gather(ancestors, ancestors)) != ancestors):
        ancestors = next_ancestors
    return ancestors
