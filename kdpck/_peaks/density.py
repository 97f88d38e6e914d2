"""Density from the distances to each row's nearest neighbors."""

import math

from .._backend import Array, ExecutionContext, get_namespace
from .._search import NeighborIndex
from .._search.knn import Neighbors


def get_n_neighbors(n: int, k: int | None) -> int:
    """Return `k` if there are that many; by default, more as the logarithm of `n` grows."""
    return min(n - 1, k or max(3, round(1.3 * math.log2(n))))


def build_neighbor_graph(
    context: ExecutionContext, index: NeighborIndex, k: int | None
) -> Neighbors:
    """Return each row's neighbors, whose number `get_n_neighbors` derives from `k`."""
    n = index.n_rows
    if n == 1:  # A single row is treated as its own duplicate.
        xp = context.xp
        return Neighbors(context.full((1, 1), 0, xp.float64), context.full((1, 1), 0, xp.int64))
    return index.search(context, get_n_neighbors(n, k))


def compute_paper_cutoff(distances: Array) -> float:
    """Return d_c: the mean distance to the last neighbor, plus its standard deviation."""
    xp, kth_distance = get_namespace(distances), distances[:, -1]
    return float(
        xp.mean(kth_distance) + xp.std(kth_distance, correction=min(1, kth_distance.shape[0] - 1))
    )


def compute_paper_density(context: ExecutionContext, distances: Array, cutoff: float) -> Array:
    """Return ρ: the sum of ``exp(-(distance / cutoff)²)`` over each row's neighbors."""
    xp, (n, k) = context.xp, distances.shape
    density = context.empty(n, xp.float64)

    def compute_tile(row_slice: slice) -> None:
        ratios = distances[row_slice, :] / (cutoff or 1.0)  # At d_c = 0, all distances are 0.
        density[row_slice] = xp.sum(xp.exp(-(ratios * ratios)), axis=1)

    context.run(compute_tile, context.make_tiles(n, 32 * k))
    return density


def compute_inverse_mean_distance(distances: Array) -> Array:
    """Return `invert_mean_distances` of each row's distances to its neighbors."""
    return invert_mean_distances(get_namespace(distances).mean(distances, axis=1))


def invert_mean_distances(mean_distance: Array) -> Array:
    """Return one over each row's mean distance to its neighbors.

    Rows whose neighbors are all duplicates count as twice as dense as any other.
    """
    xp = get_namespace(mean_distance)
    smallest = float(xp.min(xp.where(mean_distance > 0, mean_distance, xp.inf)))
    return 1 / xp.where(
        mean_distance > 0, mean_distance, smallest / 2 if smallest < math.inf else 1.0
    )
