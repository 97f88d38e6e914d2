"""Bring matrices to one dtype, and to a scale at which squares neither overflow nor underflow."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backend import ExecutionContext, get_namespace
from .._backend.indexing import make_slices
from .._backend.sparse import get_stored_values
from .._backend.tuning import UNLIMITED
from .dataset import Chunk, ChunkedDataset
from .points import DistanceConverter, Points

MIN_SAFE_VALUE = 2.0**-458
"""The difference of two values of at least this size has a square of full precision."""
MIN_EXPONENT, MAX_EXPONENT = -160, 400
"""Data whose largest value has a binary exponent strictly between these is not scaled."""
HOST_TILE_SIZE = 2**17


def unify_points(
    *matrices: Points, check_small_values: bool = False
) -> tuple[list[Points], DistanceConverter]:
    """Convert `matrices` to a common dtype and scale. Only extreme float64 data is copied.

    `check_small_values` also looks for tiny values among ordinary ones, such as p-values,
    whose differences a neighbor search must resolve.
    """
    dtype, max_abs = matrices[0].values.dtype, 0.0
    for points in matrices:
        if points.values.dtype != dtype:
            dtype = get_namespace(points.values).float64
        max_abs = max(max_abs, points.max_abs)
    scale = _select_scale(
        max_abs, check_small_values, lambda scale: any(has_underflow(x, scale) for x in matrices)
    )
    unified = [Points(x.values, max_abs, x.metric).rescale(dtype, scale) for x in matrices]
    return unified, DistanceConverter(scale, matrices[0].metric)


def unify_datasets(
    context: ExecutionContext, *datasets: ChunkedDataset, check_small_values: bool = False
) -> tuple[list[Any], DistanceConverter]:
    """Do what `unify_points` does, chunk by chunk."""
    dtype = context.xp.result_type(*(dataset.meta.values.dtype for dataset in datasets))
    max_abs = max(dataset.meta.max_abs for dataset in datasets)

    def check_underflow(scale: float) -> bool:
        underflow_candidates = (
            dataset for dataset in datasets if _can_underflow(dataset.meta, scale)
        )
        return any(
            any(dataset.map(context, _has_chunk_underflow, scale))
            for dataset in underflow_candidates
        )

    scale, unified = _select_scale(max_abs, check_small_values, check_underflow), []
    for dataset in datasets:
        if dataset.meta.values.dtype != dtype or scale != 1:
            dataset = dataset.map_chunks(context, _rescale, dtype == context.xp.float32, scale)
        unified.append(dataset.with_max_abs(max_abs * scale))
    return unified, DistanceConverter(scale, datasets[0].meta.metric)


def _has_chunk_underflow(context: ExecutionContext, chunk: Chunk, scale: float) -> bool:
    return has_underflow(chunk.points, scale)


def _rescale(context: ExecutionContext, chunk: Chunk, is_float32: bool, scale: float) -> Chunk:
    dtype = context.xp.float32 if is_float32 else context.xp.float64
    return chunk._replace(points=chunk.points.rescale(dtype, scale))


def _select_scale(
    max_abs: float, check_small_values: bool, check_underflow: Callable[[float], bool]
) -> float:
    exponent = math.frexp(max_abs)[1]
    max_scale = 2.0 ** min(MAX_EXPONENT - exponent, 1000)
    scale = 1.0 if MIN_EXPONENT < exponent < MAX_EXPONENT else max_scale
    if not (check_small_values or scale < 1) or not check_underflow(scale):
        return scale
    if scale < 1:
        raise ValueError(
            f"The data contains a value of size {max_abs:.3g}, beside which the squared "
            "differences of its small values underflow in float64. If that value marks "
            "missing data, drop its rows or impute them."
        )
    return max_scale


def _can_underflow(points: Points, scale: float) -> bool:
    is_float32 = points.values.dtype == get_namespace(points.values).float32
    # Unit vectors are rounded far more coarsely than their squared differences underflow.
    return not (points.metric.is_unit_norm or (is_float32 and MIN_SAFE_VALUE / scale < 2.0**-149))


def has_underflow(points: Points, scale: float) -> bool:
    """Return whether a difference of values, times `scale`, may lose precision when squared."""
    if not _can_underflow(points, scale):
        return False
    X, xp = get_stored_values(points.values), get_namespace(points.values)
    slices = make_slices(X.shape[0], HOST_TILE_SIZE // X.shape[1] + 1 if xp is np else UNLIMITED)
    tiles = (xp.abs(xp.astype(X[row_slice, :], xp.float64, copy=False)) for row_slice in slices)
    return any(xp.any((tile < MIN_SAFE_VALUE / scale) & (tile > 0)) for tile in tiles)
