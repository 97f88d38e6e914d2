"""Choose the directions whose lower bounds prune an assignment or a search."""

from collections.abc import Callable

import numpy as np

from .._backend import Array, ExecutionContext, get_namespace
from .._backend.indexing import cdiv, take
from .._backend.products import compute_inner_products
from .._backend.threads import limit_blas_threads
from .._kernels import Float32Transform, get_kernels
from .._kernels.portable.candidates import compute_lower_bounds
from .._kernels.portable.projection import compute_relative_error, reduce_points
from .product_costs import estimate_prefilter_cost

COMPONENT_COUNTS = 16, 32, 48, 64, 96, 128, 192
PROBE_ROW_COUNT = 128
MAX_BASIS_SAMPLE_SIZE = 1024
MAX_RELATIVE_ERROR = 0.05
MIN_SPEEDUP = 1.3
"""The projection is used if its estimated cost is this many times below that of full products."""
MIN_ANISOTROPY = 3
"""The mean squared cosine of two rows, over that of isotropic rows, below which none is tried."""
BOUND_OVERHEAD = 16
"""Storing a bound and scanning it costs as much as this many multiply-adds."""
ROW_OVERHEAD = 24
"""Transforming a row costs as much as this many multiply-adds for each of its columns."""
CANDIDATE_OVERHEAD = 64
"""The branch and the horizontal sum of a candidate cost as much as this many of its columns."""
SETUP_FACTOR = 60
"""Full products must cost this many times one product of the basis with its sample."""


def fit_basis(
    context: ExecutionContext,
    transform: Float32Transform,
    centers: Array,
    n_samples: int,
    take_rows: Callable[[Array], Array],
    n_passes: int = 1,
) -> Array | None:
    """Return principal directions of `centers`, or None if they would not save time.

    `take_rows` returns rows by ascending index. A probe of them gives the number of
    candidate centers for each component count, and so its cost in multiply-adds.
    """
    kernels, (n_centers, n_features) = get_kernels(context), centers.shape

    def estimate_cost(n_components: int, n_candidates: float) -> float:
        row_cost = n_features * (n_components + ROW_OVERHEAD)
        candidate_cost = kernels.candidate_cost * (n_features + CANDIDATE_OVERHEAD)
        bound_cost = n_centers * (n_components + BOUND_OVERHEAD)
        return row_cost + bound_cost + n_candidates * candidate_cost

    # 16-bit products run at 1.5 times the rate of float32 ones, measured with AVX2.
    is_quantized = n_features >= kernels.min_quantized_features
    full_cost = n_centers * n_features / (1.5 if is_quantized else 1)
    max_cost, sample_size = full_cost / MIN_SPEEDUP, min(n_centers, MAX_BASIS_SAMPLE_SIZE)
    counts = [
        count
        for count in COMPONENT_COUNTS
        if estimate_cost(count, 1) < max_cost
        and SETUP_FACTOR * sample_size * count < n_passes * n_samples * n_centers
        and compute_relative_error(transform, count) < MAX_RELATIVE_ERROR
    ]
    if not counts:
        return None
    probes = take_rows(context.arange(0, n_samples, cdiv(n_samples, PROBE_ROW_COUNT)))
    return _select_basis(context, transform, probes, centers, counts, estimate_cost, max_cost)


def fit_search_basis(
    context: ExecutionContext, transform: Float32Transform, X: Array, length: int
) -> Array | None:
    """Return principal directions of `X` for the prefilter, or None if they would not save time.

    `length` is that of a candidate list.
    """
    xp, (n, d) = context.xp, X.shape

    def estimate_cost(n_components: int, n_candidates: float) -> float:
        return estimate_prefilter_cost(n, n_components + 1, d, length, 2 * n_candidates)

    max_cost = estimate_cost(d, 1) / MIN_SPEEDUP
    # With the norm of the residual, a reduced row has one more column.
    counts = [count - 1 for count in COMPONENT_COUNTS[1:] if estimate_cost(count, 2) < max_cost]
    counts = [x for x in counts if compute_relative_error(transform, x) < MAX_RELATIVE_ERROR / 4]
    if not counts or n < 4 * MAX_BASIS_SAMPLE_SIZE:
        return None
    rng, transfer = np.random.default_rng(0), context.device.transfer
    sample = take(X, transfer(rng.choice(n, PROBE_ROW_COUNT + MAX_BASIS_SAMPLE_SIZE, False)))
    probes, sample = sample[:PROBE_ROW_COUNT, :], sample[PROBE_ROW_COUNT:, :]
    with limit_blas_threads():
        unit_rows = _normalize_rows(transform.project(probes)[0])
        cosines = compute_inner_products(unit_rows[0::2, :], unit_rows[1::2, :])
        if float(xp.mean(cosines * cosines)) * d < MIN_ANISOTROPY:
            return None
        basis = _select_basis(context, transform, probes, sample, counts, estimate_cost, max_cost)
        if basis is None:
            return None
        # A rotation gives the components similar ranges, which int8 resolves best.
        rotation = transfer(np.linalg.qr(rng.standard_normal((basis.shape[0],) * 2))[0])
        return xp.astype(rotation @ xp.astype(basis, xp.float64), xp.float32)


def _select_basis(
    context: ExecutionContext,
    transform: Float32Transform,
    probe_rows: Array,
    X: Array,
    counts: list[int],
    estimate_cost: Callable[[int, float], float],
    max_cost: float,
) -> Array | None:
    """Return the cheapest of `counts` principal directions of `X`, if it is below `max_cost`.

    `estimate_cost` takes a count, and the mean number of rows of `X` that its bounds leave as
    candidates for the nearest to a probe.
    """
    xp, probes, projected = context.xp, transform.project(probe_rows), transform.project(X)
    with limit_blas_threads():
        sample = projected[0][:: cdiv(X.shape[0], MAX_BASIS_SAMPLE_SIZE), :]
        basis = compute_principal_directions(context, sample, counts[-1])
        min_bounds = xp.min(compute_lower_bounds(probes, projected), axis=1, keepdims=True)
        costs = {}
        for count in counts:
            reduced = (
                reduce_points(transform, basis[:count, :], x[0]) for x in (probes, projected)
            )
            n_candidates = int(xp.count_nonzero(compute_lower_bounds(*reduced) <= min_bounds))
            costs[count] = estimate_cost(count, max(1, n_candidates / min_bounds.shape[0]))
            if costs[count] > min(costs.values()):
                break
    best_count = min(costs, key=costs.__getitem__)
    return basis[:best_count, :] if costs[best_count] < max_cost else None


def _normalize_rows(points: Array) -> Array:
    """Unit rows keep one far row from taking every direction, and powers from overflowing."""
    norms = get_namespace(points).linalg.vector_norm(points, axis=1, keepdims=True)
    return points / (norms + 2.0**-60)


def compute_principal_directions(
    context: ExecutionContext, points: Array, n_components: int
) -> Array:
    """Approximate the leading right singular vectors, as orthonormal float32 rows.

    The bounds hold for any orthonormal rows, so one step of a randomized range finder is enough.
    """
    xp, n_points, points = context.xp, points.shape[0], _normalize_rows(points)
    mixing = np.random.default_rng(0).standard_normal((n_components, n_points), np.float32)
    directions = context.device.transfer(mixing) @ points
    directions = compute_inner_products(directions, points) @ points
    subspace = xp.linalg.qr(xp.astype(directions, xp.float64).T)[0]
    coordinates = xp.astype(points @ xp.astype(subspace, xp.float32), xp.float64)
    rotation = xp.flip(xp.linalg.eigh(coordinates.T @ coordinates)[1], axis=1)
    return xp.astype(rotation.T @ subspace.T, xp.float32)
