"""The nearest center of each row, and the bounds that let Lloyd's iteration skip rows."""

from ..._backend import Array
from ..._backend.indexing import flatnonzero, put, take
from ..._backend.products import compute_sq_norms
from ..._backend.threads import limit_blas_threads
from ..interface import Kernels
from ..structures import (
    GROUP_SHIFT,
    UNDERFLOW,
    AssignmentState,
    Float32Transform,
    PreparedCenters,
    ProjectedCenters,
)
from .candidates import compute_lower_bounds
from .projection import compute_bound_gaps, reduce_points
from .reassign import reassign_uncertified


def prepare_centers(
    kernels: Kernels, transform: Float32Transform, centers: Array, basis: Array | None = None
) -> PreparedCenters:
    if basis is None:
        return PreparedCenters(centers, transform, ())
    points = transform.project(centers)[0]
    with limit_blas_threads():
        reduced = reduce_points(transform, basis, points)
    return PreparedCenters(centers, transform, ProjectedCenters(basis, points, *reduced))


def assign_labels(
    kernels: Kernels, X: Array, indices: Array, centers: PreparedCenters
) -> AssignmentState:
    """Assign in low precision, and then in float64 the rows that no bound certifies."""
    (values, transform, packed), (n_centers, d) = centers, centers.values.shape
    if isinstance(packed, ProjectedCenters):
        labels, *results = kernels.assign_projected(transform, X, indices, packed)
        bound_gaps = compute_bound_gaps(transform, *results)
    else:
        labels, bound_gaps = kernels.assign_approximate(transform, X, indices, values)
    state = AssignmentState(labels, bound_gaps)
    near_ties = reassign_uncertified(kernels, X, indices, centers, state)
    if near_ties.shape[0]:
        for tile in kernels.context.make_tiles(near_ties.shape[0], 32 * n_centers + 8 * d):
            rows = take(X, take(indices, near_ties[tile]))
            nearest = kernels.context.xp.argmin(kernels.compute_sq_distances(rows, values), axis=1)
            put(labels, near_ties[tile], nearest)
    return state


def assign_approximate(
    kernels: Kernels, transform: Float32Transform, X: Array, indices: Array, centers: Array
) -> tuple[Array, Array]:
    context, xp, (n_centers, d) = kernels.context, kernels.context.xp, centers.shape
    projected = transform.project(centers)
    labels, bound_gaps = (context.empty(indices.shape, dtype) for dtype in (xp.int64, xp.float64))
    for tile in context.make_tiles(indices.shape[0], 16 * n_centers + 32 * d):
        points, norm_terms = transform.project(take(X, indices[tile]))
        bounds = compute_lower_bounds((points, norm_terms), projected)
        best = xp.argmin(bounds, axis=1, keepdims=True)
        second = xp.min(xp.where(best == context.arange(n_centers), xp.inf, bounds), axis=1)
        upper = xp.min(bounds, axis=1) + 6 * transform.relative_error * norm_terms + 4 * UNDERFLOW
        upper = xp.abs(upper * transform.upper_bound_factor)
        scaled_gaps = xp.sqrt(xp.where(second > 0, second, 0.0)) - xp.sqrt(upper)
        labels[tile] = best[:, 0]
        bound_gaps[tile] = xp.astype(scaled_gaps, xp.float64) / transform.scale
    return labels, bound_gaps


def assign_projected(
    kernels: Kernels,
    transform: Float32Transform,
    X: Array,
    indices: Array,
    centers: ProjectedCenters,
) -> tuple[Array, Array, Array, Array]:
    context, xp, (n_centers, d) = kernels.context, kernels.context.xp, centers.points.shape
    labels = context.empty(indices.shape, xp.int64)
    sq_norms, nearest, second = (context.empty(indices.shape, xp.float32) for _ in range(3))
    for tile in context.make_tiles(indices.shape[0], 32 * n_centers + 32 * d):
        points = transform.project(take(X, indices[tile]))[0]
        bounds = compute_lower_bounds(reduce_points(transform, centers.basis, points), centers[2:])
        thresholds = compute_sq_norms(points - take(centers.points, xp.argmin(bounds, axis=1)))
        is_candidate = bounds <= xp.maximum(thresholds, xp.min(bounds, axis=1))[:, None]
        candidates, flat = flatnonzero(xp.reshape(is_candidate, (-1,))), xp.reshape(bounds, (-1,))
        for batch in context.make_tiles(candidates.shape[0], 16 * d):
            pairs = candidates[batch]
            diff = take(points, pairs // n_centers) - take(centers.points, pairs % n_centers)
            put(flat, pairs, compute_sq_norms(diff))
        bounds = xp.reshape(flat, bounds.shape)
        labels[tile] = xp.argmin(bounds, axis=1)
        is_label = labels[tile][:, None] == context.arange(n_centers)
        sq_norms[tile], nearest[tile] = compute_sq_norms(points), xp.min(bounds, axis=1)
        second[tile] = xp.min(xp.where(is_label, xp.inf, bounds), axis=1)
    return labels, sq_norms, nearest, second


def assign_groups(
    kernels: Kernels, X: Array, indices: Array, centers: PreparedCenters, radii: Array | None
) -> AssignmentState:
    assigned = kernels.assign_labels(X, indices, centers)
    if radii is None:
        return assigned
    xp, (labels, bound_gaps) = kernels.context.xp, assigned
    sq_distances = kernels.compute_paired_sq_distances(X, indices, centers.values, labels)
    excess = xp.sqrt(sq_distances) - take(radii, labels)
    groups = xp.where(excess > 0, labels + radii.shape[0], labels)
    return AssignmentState(groups, xp.minimum(bound_gaps, xp.abs(excess) / 2))


def update_groups(
    kernels: Kernels, X: Array, state: AssignmentState, drift: Array, centers: PreparedCenters,
    radii: Array | None, offset: int,
) -> tuple[AssignmentState, Array]:  # fmt: skip
    state, stale = kernels.update_bounds(state, drift)
    assigned = kernels.assign_groups(X, stale, centers, radii)
    return state, kernels.apply_reassignments(state, stale, assigned, offset)


def update_bounds(
    kernels: Kernels, state: AssignmentState, drift: Array
) -> tuple[AssignmentState, Array]:
    bound_gaps = state.bound_gaps - take(drift, state.groups)
    groups = kernels.context.xp.asarray(state.groups, copy=True)
    return AssignmentState(groups, bound_gaps), flatnonzero(bound_gaps <= 0)


def apply_reassignments(
    kernels: Kernels, state: AssignmentState, indices: Array, assigned: AssignmentState, offset: int
) -> Array:
    xp, previous = kernels.context.xp, take(state.groups, indices)
    put(state.groups, indices, assigned.groups)
    put(state.bound_gaps, indices, assigned.bound_gaps)
    changed = flatnonzero(assigned.groups != previous)
    groups = take(xp.stack([previous, assigned.groups], axis=1), changed)
    row_codes = (take(indices, changed)[:, None] + offset) * 2 + kernels.context.arange(1, -1, -1)
    return xp.reshape(groups << GROUP_SHIFT | row_codes, (-1,))
