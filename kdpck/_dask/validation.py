"""Validate Dask rows and sample weights, on the workers."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from .._backend import Array, Device, ExecutionContext, to_host
from .._data.dataset import compute_offsets
from .._protocols import ExecutionOptions
from .._validation.arrays import as_array, check_points, is_dask
from .._validation.chunks import offset_row_numbers, validate_chunks
from .._validation.weights import (
    check_weight_shape,
    check_weight_values,
    check_weights,
    get_weight_scale,
)
from .dataset import DaskDataset
from .graph import compute, is_job_persisted, make_constant_job, make_job
from .lazy import check_collection, list_chunks, make_meta
from .shuffle import rechunk_jobs
from .workers import Workers


def validate_dataset(
    context: ExecutionContext, X: Any, name: str, options: ExecutionOptions
) -> DaskDataset:
    """Validate all rows of `X` in one pass. Input that is not Dask's is sent as one chunk."""
    meta = check_points(context, make_meta(X, name), name)
    chunks, origins, _ = (
        list_chunks(X) if is_dask(X) else ([make_constant_job(meta.values)], [0], ())
    )
    raw = DaskDataset(
        chunks,
        (),
        meta,
        workers=Workers.from_settings(options.backend, options.n_jobs),
        is_persisted=all(map(is_job_persisted, chunks)),
        on_gpu=is_dask(X) and Device.from_array(X._meta).on_gpu,
    )
    return validate_chunks(context, raw, name, origins)


def attach_weights(
    context: ExecutionContext, dataset: DaskDataset, sample_weight: Any
) -> tuple[DaskDataset, float]:
    """Do what `check_weights` does, for weights with any chunking or none."""
    if sample_weight is None:
        return dataset, 1.0
    if is_dask(sample_weight):
        check_collection(sample_weight, "sample_weight")
        if sample_weight.ndim != 1:
            check_weight_shape(sample_weight.shape, dataset.n_rows)
        chunks = zip(*list_chunks(sample_weight)[:2], strict=True)
        validated = [dataset.workers.make_job(_validate_weights, *chunk) for chunk in chunks]
        sizes, maxima = zip(
            *compute([make_job(_get_size_and_max, x) for x in validated]), strict=True
        )
        check_weight_shape((sum(sizes),), dataset.n_rows)
        scale = get_weight_scale(max(maxima))
        aligned = rechunk_jobs(validated, compute_offsets(sizes), dataset.offsets)
        weights = [make_job(operator.truediv, chunk, scale) for chunk in aligned]
    else:
        values, scale = check_weights(context, sample_weight, dataset.n_rows)
        weights = list(map(make_constant_job, dataset.split_values(values)))
    parts = [make_job(_make_pair, *pair) for pair in zip(dataset.parts, weights, strict=True)]
    return replace(dataset, parts=parts, is_weighted=True), scale


def _validate_weights(context: ExecutionContext, chunk: Any, origin: int | str) -> Array:
    if not chunk.shape[0]:
        return np.empty(0)
    with offset_row_numbers(origin):
        return to_host(check_weight_values(context, as_array(chunk, "sample_weight"))[0])


def _get_size_and_max(weights: Array) -> tuple[int, float]:
    return len(weights), float(weights.max(initial=0))


def _make_pair(X: Any, weights: Array) -> tuple[Any, Array]:
    return X, weights
