"""The nearest center of each row, with the argmin fused into the matrix product."""

from typing import Any

import numpy as np

from ..._backend import Array
from ..interface import Kernels
from ..portable import assign as portable
from ..portable.projection import compute_relative_error
from ..structures import (
    GROUP_SHIFT,
    UNDERFLOW,
    AssignmentState,
    Float32Transform,
    PreparedCenters,
    ProjectedCenters,
)
from . import center_products, products, simd
from .distances import compute_row_sq_distance
from .panels import allocate_aligned, allocate_panel, as_readonly, fill_panel, round_up
from .products import BLOCK_M, BLOCK_N, multiply_float32, splat_float32
from .simd import VECTOR_SIZE, get_item, jit_inline, jit_kernel, load, select, splat, store

MIN_QUANTIZED_WORK = 1500
"""The work, ``(n_centers + 16) * d``, from which int16 products amortize quantizing a row."""
MAX_FUSED_UPDATE_WORK = 2**19
"""The work, ``n * n_centers * d``, up to which scalar code can resolve near ties in every row."""
BLOCK_K = 4 * VECTOR_SIZE
"""Features in one step of a candidate's distance. Rows are zero-padded to a multiple of it."""


def assign_approximate(
    kernels: Kernels, transform: Float32Transform, X: Array, indices: Array, centers: Array
) -> tuple[Array, Array]:
    (n_centers, d), X, start = centers.shape, as_readonly(X), 0
    n, size = len(indices), round_up(len(indices), center_products.BLOCK_N)
    labels, bound_gaps = np.empty(size, np.int64), np.empty(size)
    errors = transform.scale, transform.relative_error, transform.upper_bound_factor
    operands = as_readonly(centers), transform.origin, *errors
    if (n_centers + 16) * d >= MIN_QUANTIZED_WORK and d >= kernels.min_quantized_features:
        start = center_products.assign_int16(X, indices, *operands, labels, bound_gaps)
    if start < n:
        out = labels[start:], bound_gaps[start:]
        center_products.assign_float32(X, indices[start:], *operands, *out)
    return labels[:n], bound_gaps[:n]


def assign_projected(
    kernels: Kernels,
    transform: Float32Transform,
    X: Array,
    indices: Array,
    centers: ProjectedCenters,
) -> tuple[Array, Array, Array, Array]:
    (n_components, d), n, size = centers.basis.shape, len(indices), round_up(len(indices), BLOCK_N)
    labels, results = np.empty(size, np.int64), np.empty((3, size), np.float32)
    points = allocate_aligned(len(centers.points) * round_up(d, BLOCK_K), np.float32)
    points = points.reshape(len(centers.points), -1)
    points[:, :d] = centers.points
    padded = as_readonly(centers.basis), points, *products.pad_rows(*centers[2:])
    scratch = (
        allocate_panel(d, BLOCK_N, np.float32),
        allocate_panel(n_components + 1, BLOCK_N, np.float32),
        allocate_aligned(BLOCK_N * points.shape[1], np.float32).reshape(BLOCK_N, -1),
        allocate_aligned(BLOCK_N * len(padded[-1]), np.float32),
    )
    origin, error = transform.origin, compute_relative_error(transform, n_components)
    parameters = origin, origin.dtype.type(transform.scale), error
    _projected_kernel(as_readonly(X), indices, parameters, padded, scratch, labels, results)
    return labels[:n], results[0, :n], results[1, :n], results[2, :n]


@simd.jit_subroutine
def _compute_sq_distance(A: Array, a_index: int, B: Array, b_index: int) -> Any:
    width, total = A.shape[1], splat(np.float32(0), BLOCK_K)
    for j in range(0, width, BLOCK_K):
        diff = load(A, a_index * width + j, BLOCK_K) - load(B, b_index * width + j, BLOCK_K)
        total = simd.multiply_add(diff, diff, total)
    return simd.sum_lanes(total)


@jit_inline
def _transform_row(X: Array, row: int, origin: Array, scale: Any, out: Array, lane: int) -> None:
    d, start = X.shape[1], lane * out.shape[1]
    for j in range(0, d, VECTOR_SIZE):
        count = min(VECTOR_SIZE, d - j)
        values = simd.load_partial(X, row * d + j, VECTOR_SIZE, count) * splat(scale, VECTOR_SIZE)
        store(out, start + j, values - simd.load_partial(origin, j, VECTOR_SIZE, count))


@jit_inline
def _reduce_panel(panel: Array, basis: Array, relative_error: float, reduced: Array) -> Any:
    """Apply `reduce_points` to the rows in `panel`. Returns their squared norms."""
    (n_components, d), zero = basis.shape, splat_float32(0.0)
    sq_norms, sq_components = products.compute_panel_sq_norms(panel, d), zero
    for start in range(0, n_components, BLOCK_M):
        offset = start * BLOCK_N
        for component in multiply_float32(basis, start, panel):
            store(reduced, offset, component)
            sq_components = simd.multiply_add(component, component, sq_components)
            offset += BLOCK_N
    upper = sq_norms * splat_float32(1 + relative_error) + splat_float32(UNDERFLOW)
    store(reduced, n_components * BLOCK_N, simd.sqrt(simd.maximum(upper - sq_components, zero)))
    return sq_norms


@jit_kernel
def _projected_kernel(
    X: Array, indices: Array, transform: tuple[Array, Any, float], centers: tuple[Array, ...],
    scratch: tuple[Array, ...], labels: Array, results: Array,
) -> None:  # fmt: skip
    """Fill `labels` and the three rows of `results`, which are padded to whole panels.

    The component count and the padded center count are multiples of `BLOCK_M`.
    """
    (origin, scale, relative_error), (basis, points, reduced, center_terms) = transform, centers
    panel, reduced_panel, row_points, bounds = scratch
    lane_labels, infinity = np.empty(BLOCK_N, np.int32), splat_float32(np.inf)
    for start in range(0, indices.size, BLOCK_N):
        fill_panel(panel, np.intp(BLOCK_N), X, indices, start, origin, scale)
        sq_norms = _reduce_panel(panel, basis, relative_error, reduced_panel)
        norm_terms = sq_norms * splat_float32(1 - relative_error) - splat_float32(UNDERFLOW)
        min_bound, label = infinity, splat(np.int32(0), BLOCK_N)
        for center_start in range(0, center_terms.size, BLOCK_M):
            center = center_start
            for dots in multiply_float32(reduced, center_start, reduced_panel):
                terms = norm_terms + splat(get_item(center_terms, center), BLOCK_N)
                bound = simd.multiply_add(dots, splat_float32(-2.0), terms)
                store(bounds, center * BLOCK_N, bound)
                label = select(bound < min_bound, splat(np.int32(center), BLOCK_N), label)
                min_bound = simd.minimum(min_bound, bound)
                center += 1
        nearest, second = results[1, start:], results[2, start:]
        store(lane_labels, 0, label)
        store(results, start, sq_norms)
        store(second, 0, infinity)
        for lane in range(BLOCK_N):
            row = get_item(indices, min(start + lane, indices.size - 1))
            _transform_row(X, row, origin, scale, row_points, lane)
            labels[start + lane] = center = get_item(lane_labels, lane)
            nearest[lane] = _compute_sq_distance(row_points, lane, points, center)
            bounds[center * BLOCK_N + lane] = np.inf
        threshold, min_pruned = load(nearest, 0, BLOCK_N), infinity
        for center in range(points.shape[0]):
            bound = load(bounds, center * BLOCK_N, BLOCK_N)
            candidate_mask = bound <= threshold
            if candidate_mask:
                bound = select(candidate_mask, infinity, bound)
                while candidate_mask:
                    lane = simd.find_first_lane(candidate_mask)
                    candidate_mask &= candidate_mask - 1
                    sq_distance = _compute_sq_distance(row_points, lane, points, center)
                    second[lane] = min(second[lane], max(nearest[lane], sq_distance))
                    if sq_distance < nearest[lane]:
                        nearest[lane], labels[start + lane] = sq_distance, center
                threshold = load(nearest, 0, BLOCK_N)
            min_pruned = simd.minimum(min_pruned, bound)
        store(second, 0, simd.minimum(load(second, 0, BLOCK_N), min_pruned))


def update_groups(
    kernels: Kernels, X: Array, state: AssignmentState, drift: Array, centers: PreparedCenters,
    radii: Array | None, offset: int,
) -> tuple[AssignmentState, Array]:  # fmt: skip
    """Small input takes one kernel call, since the three primitives' overhead exceeds its work."""
    (values, transform, packed), n = centers, len(X)
    if radii is not None or packed or n * values.size > MAX_FUSED_UPDATE_WORK:
        return portable.update_groups(kernels, X, state, drift, centers, radii, offset)
    updated, moves = AssignmentState(state.groups.copy(), np.empty(n)), np.empty(2 * n, np.int64)
    errors = transform.scale, transform.relative_error, transform.upper_bound_factor
    operands = as_readonly(X), as_readonly(values), transform.origin, *errors
    n_moves = _update_groups_kernel(*operands, state.bound_gaps, drift, *updated, offset, moves)
    return updated, moves[:n_moves]


@jit_kernel
def _update_groups_kernel(
    X: Array, centers: Array, origin: Array, scale: float, relative_error: float,
    upper_bound_factor: float, old_bound_gaps: Array, drift: Array, groups: Array,
    bound_gaps: Array, offset: int, moves: Array,
) -> int:  # fmt: skip
    stale = np.empty(groups.size, np.int64)
    stale = stale[: _update_bounds_kernel(groups, old_bound_gaps, drift, bound_gaps, stale)]
    size = stale.size + center_products.BLOCK_N
    labels, gaps = np.empty(size, np.int64), np.empty(size)
    center_products.assign_float32(
        X, stale, centers, origin, scale, relative_error, upper_bound_factor, labels, gaps
    )
    for i in range(stale.size):
        if get_item(gaps, i) <= 0:
            labels[i], nearest = 0, np.inf
            for center in range(centers.shape[0]):
                sq_distance = compute_row_sq_distance(X, stale[i], centers, center)
                if sq_distance < nearest:
                    labels[i], nearest = center, sq_distance
    return _reassign_kernel(groups, bound_gaps, stale, labels, gaps, offset, moves)


def update_bounds(
    kernels: Kernels, state: AssignmentState, drift: Array
) -> tuple[AssignmentState, Array]:
    groups, n = state.groups, len(state.groups)
    bound_gaps, stale = np.empty(n), np.empty(n, np.int64)
    n_stale = _update_bounds_kernel(groups, state.bound_gaps, drift, bound_gaps, stale)
    return AssignmentState(groups.copy(), bound_gaps), stale[:n_stale]


@jit_kernel
def _update_bounds_kernel(
    groups: Array, bound_gaps: Array, drift: Array, new_bound_gaps: Array, stale: Array
) -> int:
    count = 0
    for i in range(groups.size):
        bound_gap = get_item(bound_gaps, i) - get_item(drift, get_item(groups, i))
        new_bound_gaps[np.uintp(i)], stale[np.uintp(count)] = bound_gap, i
        count += bound_gap <= 0
    return count


def apply_reassignments(
    kernels: Kernels, state: AssignmentState, indices: Array, assigned: AssignmentState, offset: int
) -> Array:
    """Fusion gains 1.18× in 60 Lloyd iterations with 200,000 × 2 rows and 32 centers."""
    moves = np.empty(2 * len(indices), np.int64)
    return moves[: _reassign_kernel(*state, indices, *assigned, offset, moves)]


@jit_kernel
def _reassign_kernel(
    groups: Array, bound_gaps: Array, indices: Array, new_groups: Array, new_bound_gaps: Array,
    offset: int, moves: Array,
) -> int:  # fmt: skip
    count = 0
    for i in range(indices.size):
        row = get_item(indices, i)
        old, new = get_item(groups, row), get_item(new_groups, i)
        groups[np.uintp(row)], bound_gaps[np.uintp(row)] = new, get_item(new_bound_gaps, i)
        moves[np.uintp(count)] = old << GROUP_SHIFT | (row + offset) << 1 | 1
        moves[np.uintp(count + 1)] = new << GROUP_SHIFT | (row + offset) << 1
        count += 2 * (old != new)
    return count
