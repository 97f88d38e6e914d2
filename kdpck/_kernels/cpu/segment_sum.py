"""Weighted sums over the rows of each group, added in row order."""

from typing import Any

import numpy as np

from ..._backend import Array
from ..interface import Kernels
from ..structures import GROUP_SHIFT
from .panels import as_readonly
from .simd import (
    get_item,
    jit_inline,
    jit_kernel,
    jit_subroutine,
    load,
    prefetch,
    splat,
    store,
    to_float64,
)

LANES = 8
"""Features in one vector. Half a vector and then single features cover the remainder."""
PREFETCH_DISTANCE = 16
"""Rows between the one that is summed and the one that is prefetched."""

_NO_WEIGHTS = as_readonly(np.empty(0))


def accumulate_cluster_sums(
    kernels: Kernels, X: Array, indices: Array, groups: Array, weights: Array, anchors: Array
) -> Array:
    sums = np.zeros((len(anchors), 2 + X.shape[1]))
    _cluster_sums_kernel(as_readonly(X), indices, groups, as_readonly(weights), anchors, sums)
    return sums


def sum_moves(
    kernels: Kernels, X: Array, weights: Array | None, moves: Array, anchors: Array
) -> Array:
    sums = np.zeros((len(anchors), 2 + X.shape[1]))
    weights = _NO_WEIGHTS if weights is None else as_readonly(weights)
    _sum_moves_kernel(as_readonly(X), weights, moves, anchors, sums)
    return sums


def _make_vector_adder(lanes: int) -> Any:
    @jit_inline
    def add_vector(
        X: Array, start: int, weight: float, anchors: Array, index: int, sums: Array, offset: int,
        feature_sse: Array,
    ) -> None:  # fmt: skip
        residuals = to_float64(load(X, start, lanes)) - load(anchors, index, lanes)
        terms = splat(weight, lanes) * residuals
        store(sums, offset, load(sums, offset, lanes) + terms)
        store(feature_sse, index, load(feature_sse, index, lanes) + terms * residuals)

    return add_vector


_add_vector, _add_half_vector, _add_scalar = map(_make_vector_adder, (LANES, LANES // 2, 1))


@jit_subroutine
def add_rows(
    X: Array, indices: Array, groups: Array, weights: Array, anchors: Array, sums: Array,
    feature_sse: Array,
) -> None:  # fmt: skip
    """Compute `accumulate_cluster_sums` in `sums`. It and the scratch `feature_sse` are zero."""
    n_groups, d = anchors.shape
    for i in range(indices.size):
        start, group, weight = get_item(indices, i) * d, get_item(groups, i), get_item(weights, i)
        prefetch_start = get_item(indices, min(i + PREFETCH_DISTANCE, indices.size - 1)) * d
        prefetch(X, prefetch_start + d - 1)
        sums[np.uintp(group), 0] += weight
        index, offset, j = group * d, group * (2 + d) + 2, 0
        while j + LANES <= d:
            prefetch(X, prefetch_start + j)
            _add_vector(X, start + j, weight, anchors, index + j, sums, offset + j, feature_sse)
            j += LANES
        if j + LANES // 2 <= d:
            _add_half_vector(
                X, start + j, weight, anchors, index + j, sums, offset + j, feature_sse
            )
            j += LANES // 2
        for _ in range(LANES // 2 - 1):
            if j < d:
                _add_scalar(X, start + j, weight, anchors, index + j, sums, offset + j, feature_sse)
                j += 1
    for group in range(n_groups):
        sse = 0.0
        for j in range(d):
            sse += get_item(feature_sse, group * d + j)
        sums[np.uintp(group), 1] = sse


@jit_kernel
def _cluster_sums_kernel(
    X: Array, indices: Array, groups: Array, weights: Array, anchors: Array, sums: Array
) -> None:
    add_rows(X, indices, groups, weights, anchors, sums, np.zeros(anchors.size))


@jit_kernel
def _sum_moves_kernel(X: Array, weights: Array, moves: Array, anchors: Array, sums: Array) -> None:
    n = moves.size
    indices, groups, signed_weights = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n)
    for i in range(n):
        move = get_item(moves, i)
        indices[np.uintp(i)] = row = (move & (1 << GROUP_SHIFT) - 1) >> 1
        weight = get_item(weights, row) if weights.size else 1.0
        groups[np.uintp(i)] = move >> GROUP_SHIFT
        signed_weights[np.uintp(i)] = (1 - 2 * (move & 1)) * weight
    add_rows(X, indices, groups, signed_weights, anchors, sums, np.zeros(anchors.size))


def compute_means_and_sse(
    kernels: Kernels, sums: Array, anchors: Array, centers: Array
) -> tuple[Array, Array]:
    means, table = np.empty(centers.shape, centers.dtype), np.zeros((4, len(sums)))
    _means_kernel(sums, anchors, as_readonly(centers), means, table)
    return means, table


@jit_kernel
def _means_kernel(sums: Array, anchors: Array, centers: Array, means: Array, table: Array) -> None:
    n_centers, d = centers.shape
    for group in range(sums.shape[0]):
        weight, center, sse_change, sq_shift = sums[group, 0], group % n_centers, 0.0, 0.0
        for j in range(d):
            anchor, value = get_item(anchors, group * d + j), get_item(centers, center * d + j)
            residual, shift = get_item(sums, group * (2 + d) + 2 + j), value - anchor
            sse_change += shift * (weight * shift - 2 * residual)
            if group < n_centers:
                mean = means.dtype.type(anchor + residual / weight) if weight > 0 else value
                means[np.uintp(group), np.uintp(j)] = mean
                diff = np.float64(mean) - value
                sq_shift += diff * diff
        table[0, group], table[1, group] = weight, sums[group, 1]
        table[2, group], table[3, group] = sums[group, 1] + sse_change, sq_shift
