"""Replace rows by values on which float32 products give tighter lower bounds."""

import math
from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, get_namespace, to_host
from .._backend.indexing import cdiv
from .._backend.products import compute_sq_norms
from .._data.points import Points
from .._kernels import Float32Transform
from .._kernels.prefilter import MAX_CODE, MAX_CODE_SQ_NORM

SAMPLE_SIZE = 16
MAX_RANGE, CLIPPED_RANGE = 2.0**60, 2.0**54
"""Values more than `MAX_RANGE` times the typical difference would make its square underflow, so
they are clipped at `CLIPPED_RANGE` times it."""


class Surrogate(NamedTuple):
    """The rows on which bounds are computed, and the same mapping for queries.

    Clipping moves no two rows apart. Small integers have exact products, so their bounds are
    their squared distances, and no number of ties leaves a query uncertified.
    """

    points: Points
    transform: Float32Transform
    typical_distance: float
    """The distance of two rows whose columns all differ by the median nonzero difference."""
    limit: float
    """The absolute value at which rows and queries are clipped."""
    unit: float = 1.0
    """The divisor that makes the values integers, if the transform is exact."""

    def convert(self, context: ExecutionContext, queries: Points) -> Array | None:
        """Return the surrogate of `queries`, or None if they are not exact and the rows are."""
        if self.transform.exact:
            return _convert_to_integers(context, queries.values, self.unit)
        return _clip(context, queries, self.limit).values


def make_surrogate(context: ExecutionContext, points: Points, allow_exact: bool) -> Surrogate:
    xp, X, (n, d) = context.xp, points.values, points.values.shape
    sample = to_host(X[:: cdiv(n, SAMPLE_SIZE), :]).astype(np.float64)
    differences = np.abs(sample[1:] - sample[:-1])
    differences = np.sort(differences[differences > 0])
    typical = float(differences[len(differences) // 2]) if len(differences) else math.inf
    if allow_exact and context.tuning.exact_integer_products:
        unit = 1.0 if _has_exact_products(sample, 1.0) else float(sample.max()) or 1.0
        is_exact = _has_exact_products(sample, unit)
        if is_exact and (integers := _convert_to_integers(context, X, unit)) is not None:
            transform = Float32Transform(xp.zeros_like(X[0, :]), 1.0, exact=True)
            return Surrogate(Points(integers, MAX_CODE), transform, typical, math.inf, unit)
    limit = math.inf
    if points.max_abs > MAX_RANGE * typical:
        limit = 2.0 ** math.frexp(typical)[1] * CLIPPED_RANGE
        points = _clip(context, points, limit)
    return Surrogate(points, points.make_transform(points.values), typical * math.sqrt(d), limit)


def _clip(context: ExecutionContext, points: Points, limit: float) -> Points:
    if points.max_abs <= limit:
        return points
    return points._replace(values=context.xp.clip(points.values, -limit, limit), max_abs=limit)


def _has_exact_products(X: Array, unit: float) -> bool:
    """Return whether `X` holds small integers, or only zeros and `unit`.

    In the second case a squared distance is a sum of equal terms, so it grows with their count.
    """
    xp = get_namespace(X)
    if unit != 1:
        return X.shape[1] <= MAX_CODE_SQ_NORM and bool(xp.all((X == 0) | (unit == X)))
    return (
        bool(xp.all(xp.round(X) == X))
        and max(float(xp.max(X)), -float(xp.min(X))) <= MAX_CODE
        and float(xp.max(compute_sq_norms(X))) <= MAX_CODE_SQ_NORM
    )


def _convert_to_integers(context: ExecutionContext, X: Array, unit: float) -> Array | None:
    tiles = context.make_tiles(X.shape[0], 32 * X.shape[1])
    if not all(list(context.map(lambda tile: _has_exact_products(X[tile, :], unit), tiles))):
        return None
    return X if unit == 1 else context.xp.astype(X != 0, X.dtype)
