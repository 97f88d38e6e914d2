"""The weights of distinct rows, and the part of them that is evidence of density."""

import math
from typing import NamedTuple

from .._backend import Array, get_namespace
from .._backend.indexing import take
from .._search.knn import Neighbors

SMOOTHING_NEIGHBOR_COUNT = 4
MIN_CORRELATION_Z_SCORE = 3
"""Below this many standard errors, the correlation of neighboring weights counts as zero."""


class RowWeights(NamedTuple):
    """A field is None where all its values would be 1."""

    total: Array | None = None
    """The summed `sample_weight` of each distinct row's duplicates."""
    relative: Array | None = None
    """`total` over its median, so that repeating all rows changes nothing."""
    local: Array | None = None
    """`total` smoothed over neighboring rows, if theirs are correlated, with a mean of 1."""
    multiplicity: float = 1.0
    """The mean of the smoothed weights, in units of the smallest weight."""

    def get_effective_sizes(self) -> Array | None:
        """Return how many typical rows each row counts as, and at least 1."""
        if self.relative is None:
            return None
        return get_namespace(self.relative).where(self.relative > 1, self.relative, 1.0)


def decompose_weights(total: Array | None, graph: Neighbors) -> RowWeights:
    """Separate the weights that measure density from those that are sampling noise.

    Rounding gives neighboring rows similar multiplicities, which measure the density.
    Repetition and resampling give independent multiplicities, which carry no information.
    """
    if total is None:
        return RowWeights()
    xp, (n, k) = get_namespace(total), graph.indices.shape
    ordered = xp.sort(total, stable=False)
    if ordered[0] == ordered[-1]:
        return RowWeights(total)
    relative = total / ordered[(n - 1) // 2]
    log_weights, nearest = xp.log(relative), graph.indices[:, : min(SMOOTHING_NEIGHBOR_COUNT, k)]
    neighbor_log_weights = xp.mean(take(log_weights, nearest), axis=1)
    scale = float(xp.std(log_weights) * xp.std(neighbor_log_weights))
    correlation = (
        float(xp.mean((log_weights - xp.mean(log_weights)) * neighbor_log_weights)) / scale
        if scale
        else 0.0
    )
    if correlation < MIN_CORRELATION_Z_SCORE / math.sqrt(n):
        return RowWeights(total, relative)
    local = (total + xp.mean(take(total, nearest), axis=1)) / 2
    mean_weight = float(xp.mean(local))
    return RowWeights(total, relative, local / mean_weight, mean_weight / float(ordered[0]))


def weight_density(density: Array, weights: RowWeights, k: int, dimension: float) -> Array:
    """Scale the inverse-length `density` of distinct rows by their weights."""
    if weights.relative is None:
        return density
    xp, factors = get_namespace(density), weights.local
    if factors is None:
        # A row that outweighs its k neighbors together is a density peak, even by itself.
        factors = xp.where(weights.relative > k, weights.relative / k, 1.0)
    return density * factors ** (1 / dimension)
