"""The local outlier factor (Breunig, Kriegel, Ng and Sander, 2000)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, get_namespace
from .._backend.indexing import take
from .._backend.segments import bincount
from .knn import Neighbors
from .predict import NeighborReducer

MAX_EPSILON = 1e-10
"""What scikit-learn adds to a mean reachability distance, so that its inverse is finite."""
MAX_RELATIVE_EPSILON = 1e-6
"""The most that is added, relative to the median k-distance, so that small units work too."""


class ReachabilityModel(NamedTuple):
    """What the outlier factor of a query needs from the training rows."""

    k_distances: Array
    """Each row's distance to its last neighbor."""
    densities: Array
    """Each row's local reachability density."""
    epsilon: float

    @staticmethod
    def fit(context: ExecutionContext, graph: Neighbors) -> "ReachabilityModel":
        xp, k_distances = context.xp, context.xp.asarray(graph.distances[:, -1], copy=True)
        positive = xp.sort(k_distances[k_distances > 0], stable=False)
        median = float(positive[positive.shape[0] // 2]) if positive.shape[0] else 1.0
        epsilon = max(min(MAX_EPSILON, MAX_RELATIVE_EPSILON * median), 1e-300)
        reachability = _compute_mean_reachability(context, graph, k_distances, epsilon)
        return ReachabilityModel(k_distances, 1 / reachability, epsilon)

    def score_training_rows(self, context: ExecutionContext, graph: Neighbors) -> Array:
        """Return the negated outlier factors of the rows whose `graph` was fitted."""
        return -_compute_mean_density(context, graph, self.densities) / self.densities

    def count_collapsed_rows(self, context: ExecutionContext, graph: Neighbors) -> tuple[int, int]:
        """Count the rows whose neighbors are all duplicates, and the largest group of them."""
        xp, is_collapsed = context.xp, self.k_distances <= self.epsilon
        if not (n_collapsed := int(xp.count_nonzero(is_collapsed))):
            return 0, 0
        n, k = graph.indices.shape
        # Ties are in row order, so the first row of a group is the first neighbor of the others.
        first = xp.minimum(context.arange(n), graph.indices[:, 0])[is_collapsed]
        return n_collapsed, max(int(xp.max(bincount(first, n))), k + 1)


class OutlierScorer(NamedTuple):
    """Scores new rows from their neighbors among the training rows."""

    epsilon: float
    offset: float
    """Subtracted from the scores."""
    is_float32: bool
    return_labels: bool

    def make_reducer(self, k_distances: Array, densities: Array) -> NeighborReducer:
        return NeighborReducer(self.score, self.get_output_spec, (k_distances, densities))

    def score(
        self, context: ExecutionContext, neighbors: Neighbors, k_distances: Array, densities: Array
    ) -> Array:
        transfer = context.device.transfer
        scores = -_compute_mean_density(context, neighbors, transfer(densities))
        scores *= _compute_mean_reachability(
            context, neighbors, transfer(k_distances), self.epsilon
        )
        scores = round_scores(context, scores, self.is_float32) - self.offset
        return context.output_device.transfer(
            label_outliers(scores < 0) if self.return_labels else scores
        )

    def get_output_spec(self, _: Any) -> Array:
        return np.empty(0, np.int64 if self.return_labels else "f4" if self.is_float32 else "f8")


def round_scores(context: ExecutionContext, scores: Array, is_float32: bool) -> Array:
    """Convert negative `scores` to the result dtype, without overflow."""
    if not is_float32:
        return scores
    xp, lowest = context.xp, float(np.finfo(np.float32).min)
    return xp.astype(xp.where(scores > lowest, scores, lowest), xp.float32)


def label_outliers(is_outlier: Array) -> Array:
    """Return -1 for the outliers, and 1 for the other rows."""
    xp = get_namespace(is_outlier)
    return 1 - 2 * xp.astype(is_outlier, xp.int64)


def _compute_mean_reachability(
    context: ExecutionContext, neighbors: Neighbors, k_distances: Array, epsilon: float
) -> Array:
    def get_terms(tile: slice) -> Array:
        floors = take(k_distances, neighbors.indices[tile, :])
        return context.xp.maximum(neighbors.distances[tile, :], floors)

    return _average_rows(context, neighbors, get_terms) + epsilon


def _compute_mean_density(
    context: ExecutionContext, neighbors: Neighbors, densities: Array
) -> Array:
    return _average_rows(context, neighbors, lambda x: take(densities, neighbors.indices[x, :]))


def _average_rows(
    context: ExecutionContext, neighbors: Neighbors, get_terms: Callable[[slice], Array]
) -> Array:
    m, k = neighbors.indices.shape
    means = context.empty(m, context.xp.float64)

    def average_tile(tile: slice) -> None:
        means[tile] = context.xp.sum(get_terms(tile), axis=1) / k

    context.run(average_tile, context.make_tiles(m, 32 * k))
    return means
