"""Assign the rows that the shared transform leaves uncertified, under transforms of their own."""

import math

from ..._backend import Array
from ..._backend.indexing import flatnonzero, put, take
from ..._backend.products import compute_sq_norms
from ..interface import Kernels
from ..structures import AssignmentState, Float32Transform, PreparedCenters

MIN_RESCALED_ROWS = 64
"""Uncertified rows from which, if they are most rows of a call, underflow is suspected."""
MAX_RESCALED_VALUE = 2.0**-10
"""Rows below this absolute value, in the units of a transform, get a scale of their own."""
MIN_RECENTERED_ROWS, MIN_RECENTERED_WORK = 16, 2**19
"""The uncertified rows, and their ``rows * n_centers * d``, that amortize another origin."""
MAX_RECENTERED_RATIO = 1 / 8
"""Centers share a new origin if they are within this fraction of its distance to the old one."""


def reassign_uncertified(
    kernels: Kernels, X: Array, indices: Array, centers: PreparedCenters, state: AssignmentState
) -> Array:
    """Update `state` in place, and return the positions in `indices` that remain uncertified."""
    uncertified = flatnonzero(state.bound_gaps <= 0)
    min_count = kernels.context.tuning.min_reassigned_fraction * indices.shape[0]
    if uncertified.shape[0] < max(MIN_RECENTERED_ROWS, min_count):
        return uncertified
    if uncertified.shape[0] >= max(MIN_RESCALED_ROWS, indices.shape[0] // 2):
        _assign_small_rows(kernels, X, indices, centers, state)
    _assign_offset_rows(kernels, X, indices, centers, state)
    return flatnonzero(state.bound_gaps <= 0)


def _assign_small_rows(
    kernels: Kernels, X: Array, indices: Array, centers: PreparedCenters, state: AssignmentState
) -> None:
    """Assign again, at their own scale, the rows whose squares underflow beside a huge value.

    Clipping a center brings it no farther from them, so the bound gap of an unclipped one holds.
    """
    context, xp, values = kernels.context, kernels.context.xp, centers.values
    for tile in context.make_tiles(indices.shape[0], 16 * X.shape[1]):
        rows = take(X, indices[tile])
        max_abs = xp.max(xp.abs(rows), axis=1)
        small = flatnonzero(max_abs * centers.transform.scale < MAX_RESCALED_VALUE)
        if not small.shape[0]:
            continue
        exponent = max(math.frexp(float(xp.max(take(max_abs, small))))[1] + 10, -70)
        limit, scale = 2.0**exponent, 2.0 ** (30 - exponent)
        transform = Float32Transform(take(rows, small[:1])[0, :] * scale, scale)
        clipped = xp.clip(values, -limit, limit)
        labels, bound_gaps = kernels.assign_approximate(transform, rows, small, clipped)
        is_unclipped = take(xp.all(clipped == values, axis=1), labels)
        put(state.groups, small + tile.start, labels)
        put(state.bound_gaps, small + tile.start, xp.where(is_unclipped, bound_gaps, 0.0))


def _assign_offset_rows(
    kernels: Kernels, X: Array, indices: Array, centers: PreparedCenters, state: AssignmentState
) -> None:
    """Assign again, from a nearby origin, each large group of uncertified rows.

    The error of a bound grows with the squared distance to the origin, but an uncertified label
    still identifies the row's cluster of centers. Stops at a group that is small or stays tied.
    """
    xp, (values, transform, _) = kernels.context.xp, centers
    min_rows = max(MIN_RECENTERED_ROWS, MIN_RECENTERED_WORK // math.prod(values.shape))
    if (pending := flatnonzero(state.bound_gaps <= 0)).shape[0] < min_rows:
        return
    points = transform.project(values)[0]
    sq_radii = compute_sq_norms(points) * MAX_RECENTERED_RATIO**2
    while pending.shape[0] >= min_rows:
        labels = take(state.groups, pending)
        pivot = int(xp.sort(labels, stable=False)[labels.shape[0] // 2])
        is_near = take(compute_sq_norms(points - points[pivot, :]) < sq_radii[pivot], labels)
        group, pending = pending[is_near], pending[~is_near]
        if group.shape[0] < min_rows:
            return
        origin = xp.astype(values[pivot, :] * transform.scale, transform.origin.dtype)
        recentered = transform._replace(origin=origin)
        labels, bound_gaps = kernels.assign_approximate(recentered, X, take(indices, group), values)
        put(state.groups, group, labels)
        put(state.bound_gaps, group, bound_gaps)
        if 2 * int(xp.count_nonzero(bound_gaps > 0)) < group.shape[0]:
            return
