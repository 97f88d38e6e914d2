"""Weighted sums over the rows of each group, and the means and errors that follow from them."""

import numpy as np

from ..._backend import Array, get_namespace
from ..._backend.indexing import take
from ..._backend.segments import sum_by_group
from ..interface import Kernels
from ..structures import GROUP_SHIFT


def accumulate_cluster_sums(
    kernels: Kernels, X: Array, indices: Array, groups: Array, weights: Array, anchors: Array
) -> Array:
    xp, (n_groups, d) = kernels.context.xp, anchors.shape

    def compute_terms(batch: Array) -> Array:
        residuals = take(X, take(indices, batch)) - take(anchors, take(groups, batch))
        weight = take(weights, batch)[:, None]
        weighted_residuals = weight * residuals
        return xp.concat([weight, weighted_residuals, weighted_residuals * residuals], axis=1)

    sums = sum_by_group(kernels.context, groups, n_groups, 1 + 2 * d, compute_terms)
    return xp.concat([sums[:, :1], sum_columns(sums[:, 1 + d :]), sums[:, 1 : 1 + d]], axis=1)


def sum_columns(terms: Array) -> Array:
    """Return each row's sum, as a column. NumPy adds in column order, as the Numba kernels do."""
    xp = get_namespace(terms)
    return terms.cumsum(axis=1)[:, -1:] if xp is np else xp.sum(terms, axis=1, keepdims=True)


def sum_moves(
    kernels: Kernels, X: Array, weights: Array | None, moves: Array, anchors: Array
) -> Array:
    xp, indices = kernels.context.xp, (moves & (2**GROUP_SHIFT - 1)) >> 1
    signs = xp.astype(1 - 2 * (moves & 1), xp.float64)
    weights = signs if weights is None else signs * take(weights, indices)
    return kernels.accumulate_cluster_sums(X, indices, moves >> GROUP_SHIFT, weights, anchors)


def compute_group_statistics(
    kernels: Kernels, sums: Array, anchors: Array, centers: Array
) -> tuple[Array, Array]:
    xp, weight, residuals, shifts = kernels.context.xp, sums[:, :1], sums[:, 2:], centers - anchors
    sse = sums[:, 1:2] + sum_columns(shifts * (weight * shifts - 2 * residuals))
    means = anchors + residuals / xp.where(weight > 0, weight, 1.0)
    return means, xp.concat([sums[:, :2], sse], axis=1)


def compute_means_and_sse(
    kernels: Kernels, sums: Array, anchors: Array, centers: Array
) -> tuple[Array, Array]:
    xp, n_centers = kernels.context.xp, centers.shape[0]
    group_centers = centers if sums.shape[0] == n_centers else xp.concat([centers, centers])
    means, table = kernels.compute_group_statistics(sums, anchors, group_centers)
    means = xp.astype(means[:n_centers, :], centers.dtype, copy=False)
    means = xp.where(sums[:n_centers, :1] > 0, means, centers)
    sq_shifts = sum_columns((xp.astype(means, xp.float64, copy=False) - centers) ** 2)
    if sums.shape[0] > n_centers:
        sq_shifts = xp.concat([sq_shifts, xp.zeros_like(sq_shifts)])
    return means, xp.concat([table.T, sq_shifts.T])
