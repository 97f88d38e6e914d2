"""Dense tiles of squared distances, and the distance matrix."""

import math
from itertools import product
from typing import Any

from .._backend import Array, ExecutionContext
from .._backend.indexing import cdiv, make_slices
from .._backend.memory import require_memory
from .._backend.tuning import UNLIMITED
from .._data.points import DistanceConverter, Points
from .._kernels import FAST_ORDERS, get_kernels
from .._kernels.portable.distances import MAX_DIRECT_FEATURES
from .._kernels.structures import DistanceEpilogue
from .sparse import fill_sparse_distances, has_sparse_rows

MIN_MIRRORED_TILES, MIN_MIRRORED_ROWS = 4, 64
"""A small symmetric matrix has this many tiles on a side, since those on its diagonal are
computed whole, unless they would have fewer rows than this."""


def compute_sq_distance_tile(
    context: ExecutionContext, A: Array, B: Array, p: float = 2.0
) -> Array:
    """Return all squared distances from `A` to `B`: exact for few features, else within 1e-10."""
    if A.shape[1] <= MAX_DIRECT_FEATURES or p != 2:
        return get_kernels(context, p=p).compute_sq_distances(A, B)
    xp, kernels = context.xp, get_kernels(context, allow_deferral=False)
    sq_distances = context.empty((A.shape[0], B.shape[0]), xp.float64)
    A, B = (xp.astype(X, xp.float64, copy=False) for X in (A, B))
    kernels.compute_distances(A, B, DistanceEpilogue(False, 1.0, math.inf), sq_distances)
    return sq_distances


def compute_distance_matrix(
    context: ExecutionContext, X: Points, Y: Points, converter: DistanceConverter, dtype: Any
) -> Array:
    """Return the distance from each row of `X` to each row of `Y`."""
    m, n = X.values.shape[0], Y.values.shape[0]
    itemsize = 4 if dtype == context.xp.float32 else 8
    require_memory(context.device, m * n * itemsize, f"{m:,} × {n:,} distances")
    out = context.empty((m, n), dtype)
    context.retry(lambda context: _fill_distances(context, X, Y, converter, out))
    return out


def _fill_distances(
    context: ExecutionContext, X: Points, Y: Points, converter: DistanceConverter, out: Array
) -> None:
    A, B, metric = X.values, Y.values, converter.metric
    if has_sparse_rows(X, Y):
        fill_sparse_distances(context, A, B, converter, out)
        return
    factor = metric.get_factor(converter.scale)
    epilogue = factor and DistanceEpilogue(not metric.is_squared, factor, max(X.max_abs, Y.max_abs))
    kernels = get_kernels(context, allow_deferral=not epilogue, p=metric.p)
    tuning, (m, n), d = context.tuning, out.shape, A.shape[1]
    # A power or an arcsine costs more than a copy, unless the tiles fill a device.
    is_costly = (
        not epilogue or metric.p not in FAST_ORDERS
    ) and tuning.max_unmirrored_features < UNLIMITED
    width = min(n, context.get_tile_rows(32 * d))
    width += -width % tuning.distance_tile_alignment
    if is_mirrored := A is B and (d > tuning.max_unmirrored_features or is_costly):
        side = tuning.distance_tile_alignment * cdiv(
            n, MIN_MIRRORED_TILES * tuning.distance_tile_alignment
        )
        height = width = min(width, tuning.mirrored_tile_rows, max(side, MIN_MIRRORED_ROWS))
    else:
        width = min(width, tuning.max_distance_tile_columns)
        height = max(tuning.distance_tile_work // (width * (d + 32)), tuning.min_distance_tile_rows)
    if not epilogue:
        height = min(height, context.get_tile_rows(40 * width))
        width = height if is_mirrored else width

    def fill_tile(tile: tuple[slice, slice]) -> None:
        a, b = tile
        if epilogue:
            kernels.compute_distances(A[a, :], B[b, :], epilogue, out[a, b])
        else:
            distances = converter.from_sq_distances(kernels.compute_sq_distances(A[a, :], B[b, :]))
            out[a, b] = context.xp.astype(distances, out.dtype, copy=False)
        if is_mirrored and a != b:
            out[b, a] = out[a, b].T

    if epilogue and m * n * (d + 32) < 2 * tuning.distance_tile_work:
        context = context.single_threaded
    tiles = product(make_slices(m, height), make_slices(n, width))
    context.run(fill_tile, [(a, b) for a, b in tiles if not is_mirrored or a.start <= b.start])
