"""Lower bounds on squared distances from a few orthonormal directions.

With ``Q`` the directions and ``r`` the norm of a row's residual,
``a·c ≤ Qa·Qc + r(a) r(c)``. A *reduced* row is ``Qa`` followed by an upper bound on
``r(a)``, so the product of two reduced rows is an upper bound on that of the full ones.
"""

import math

from ..._backend import Array, get_namespace
from ..._backend.products import compute_inner_products, compute_sq_norms
from ..structures import UNDERFLOW, Float32Transform


def compute_relative_error(transform: Float32Transform, n_components: int) -> float:
    """Bound the rounding error of a reduced product, relative to the sum of squared norms.

    Each component of ``Qa`` is off by at most ``(d + 2) * 2**-24 * |a|``, which makes
    ``ε |a|`` for all of them. That changes ``2 Qa·Qc`` and ``r²`` by less than ``3 ε``
    of the squared norms. One ``transform.relative_error`` covers the coordinates, and one
    the product.
    """
    epsilon = math.sqrt(n_components) * (transform.origin.shape[0] + 2) * 2.0**-24
    return 3 * epsilon + 2 * transform.relative_error


def reduce_points(transform: Float32Transform, basis: Array, points: Array) -> tuple[Array, Array]:
    """Return the reduced rows and their norm terms, as `compute_lower_bounds` takes them."""
    xp, relative_error = get_namespace(points), compute_relative_error(transform, basis.shape[0])
    components, sq_norms = compute_inner_products(points, basis), compute_sq_norms(points)
    sq_residuals = sq_norms * (1 + relative_error) + UNDERFLOW - compute_sq_norms(components)
    reduced = xp.concat([components, xp.sqrt(xp.abs(sq_residuals))[:, None]], axis=1)
    return reduced, sq_norms * (1 - relative_error) - UNDERFLOW


def compute_bound_gaps(
    transform: Float32Transform, sq_norms: Array, nearest: Array, second: Array
) -> Array:
    """Convert the results of `assign_projected` to a certified gap between the two distances.

    A float32 sum of squared differences errs by less than ``transform.relative_error`` of the
    result. Rounding the coordinates moves a pair by ``2**-24 * (|a| + |c|)``, and
    ``|c| ≤ |a| + distance``.
    """
    xp, error = get_namespace(nearest), transform.relative_error
    lower = xp.sqrt(xp.where(second > 0, second, 0.0)) * (1 - error)
    upper = xp.sqrt(nearest) * (1 + error) + xp.sqrt(sq_norms) * 2.0**-21 + UNDERFLOW**0.5
    return xp.astype(lower - upper, xp.float64) / transform.scale
