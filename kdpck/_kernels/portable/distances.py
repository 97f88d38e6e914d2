"""Squared distances of all pairs of rows, or of listed pairs."""

from ..._backend import Array
from ..._backend.indexing import cdiv, flatnonzero, make_contiguous, put, take
from ..._backend.products import compute_sq_norms
from ..interface import Kernels
from ..structures import DistanceEpilogue
from .norms import pair_values, reduce_columns

MAX_DIRECT_FEATURES = 32
"""Up to this many features, differences cost no more than a matrix product and its checks."""
ORIGIN_SAMPLE_SIZE = 15
"""Rows whose median centers the operands of a matrix product."""


def compute_sq_distances(kernels: Kernels, A: Array, B: Array) -> Array:
    xp, (m, d), n = kernels.context.xp, A.shape, B.shape[0]

    def pair_columns(tile: slice) -> Array:
        a, b = make_contiguous(A[:, tile].T, xp.float64), make_contiguous(B[:, tile].T, xp.float64)
        return pair_values(a[:, :, None], b[:, None, :], kernels.p)

    tiles = kernels.context.make_tiles(d, 32 * (m + 1) * (n + 1))
    return reduce_columns(pair_columns, tiles, kernels.p)


def compute_paired_sq_distances(kernels: Kernels, A: Array, i: Array, B: Array, j: Array) -> Array:
    context, xp = kernels.context, kernels.context.xp
    sq_distances = context.empty(i.shape, xp.float64)

    def pair_columns(tile: slice) -> Array:
        a = xp.astype(take(A, i[tile]), xp.float64, copy=False)
        return make_contiguous(pair_values(a, take(B, j[tile]), kernels.p).T)

    for tile in context.make_tiles(i.shape[0], 32 * A.shape[1]):
        sq_distances[tile] = reduce_columns(pair_columns, [tile], kernels.p)
    return sq_distances


def compute_distances(
    kernels: Kernels, A: Array, B: Array, epilogue: DistanceEpilogue, out: Array
) -> None:
    xp, (n, d) = kernels.context.xp, B.shape
    tolerance = 2.0**-25 if out.dtype == xp.float32 else 1e-11
    for tile in kernels.context.make_tiles(A.shape[0], 20 * n + 8 * d):
        if d <= MAX_DIRECT_FEATURES or kernels.p != 2:
            sq_distances = kernels.compute_sq_distances(A[tile, :], B)
        else:
            sq_distances = _compute_by_matmul(kernels, A[tile, :], B, tolerance)
        values = (xp.sqrt(sq_distances) if epilogue.take_sqrt else sq_distances) * epilogue.factor
        out[tile, :] = xp.astype(values, out.dtype, copy=False)


def _compute_by_matmul(kernels: Kernels, A: Array, B: Array, tolerance: float) -> Array:
    """Return squared distances, recomputing those whose relative error may exceed `tolerance`."""
    xp, (n, d) = kernels.context.xp, B.shape
    sample = xp.sort(B[:: cdiv(n, ORIGIN_SAMPLE_SIZE), :], axis=0, stable=False)
    origin = xp.astype(sample[sample.shape[0] // 2, :], xp.float64)
    left, right = A - origin, B - origin
    sq_norms = compute_sq_norms(left)[:, None] + compute_sq_norms(right)
    right *= -2
    sq_distances = left @ right.T
    sq_distances += sq_norms
    sq_norms *= (d + 10) * 2.0**-52 / tolerance
    flat = xp.reshape(sq_distances, (-1,))
    inexact = flatnonzero(flat <= xp.reshape(sq_norms, (-1,)))
    put(flat, inexact, kernels.compute_paired_sq_distances(A, inexact // n, B, inexact % n))
    return xp.reshape(flat, sq_distances.shape)
