"""Targets that are Dask arrays or series. They stay on the workers."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._backend import Array
from .._validation.chunks import offset_row_numbers
from .._validation.targets import (
    check_regression_targets,
    check_target_shape,
    check_targets,
    encode_classes,
)
from .graph import Job, compute, make_job, to_dask_array
from .lazy import check_collection, list_chunks


def load_classes(y: Any, n_samples: int) -> tuple[list[Array], Any]:
    """Do what `encode_classes` does. The class indices are lazy."""
    chunks, sizes, summaries = _validate_targets(y, n_samples, check_targets, _list_classes)
    # A small table that has every label gives the classes, and the errors, of the whole.
    labels = np.concatenate(summaries)
    classes, _ = encode_classes(labels if y.ndim == 2 else labels[:, 0])
    indices = [make_job(_encode_chunk, chunk, classes) for chunk in chunks]
    return classes, to_dask_array(indices, sizes, np.empty((0, len(classes)), np.int64))


def load_targets(y: Any, n_samples: int) -> Any:
    """Do what `check_regression_targets` does, and return lazy targets of shape (n, outputs)."""
    chunks, sizes, metas = _validate_targets(y, n_samples, check_regression_targets, _make_meta)
    meta = np.concatenate(metas)
    return to_dask_array([make_job(np.astype, chunk, meta.dtype) for chunk in chunks], sizes, meta)


def _validate_targets(
    y: Any, n_samples: int, check: Callable[[Any, int], Array], summarize: Callable[[Array], Array]
) -> tuple[list[Job], list[int], list[Array]]:
    """Return the validated chunks that are not empty, their sizes, and a summary of each."""
    check_collection(y, "y")
    chunks = [make_job(_validate_chunk, check, *x) for x in zip(*list_chunks(y)[:2], strict=True)]
    reports = compute(
        [make_job(partial(_report_chunk, summarize), x, name="targets") for x in chunks]
    )
    sizes = [size for size, _ in reports if size]
    check_target_shape((sum(sizes), *y.shape[1:]), n_samples)
    chunks = [chunk for chunk, (size, _) in zip(chunks, reports, strict=True) if size]
    return chunks, sizes, [summary for size, summary in reports if size]


def _validate_chunk(check: Callable[[Any, int], Array], chunk: Any, origin: int | str) -> Array:
    if not (n := chunk.shape[0]):
        return np.empty((0, 1))
    with offset_row_numbers(origin):
        return check(chunk, n).reshape(n, math.prod(chunk.shape[1:]))


def _report_chunk(summarize: Callable[[Array], Array], targets: Array) -> tuple[int, Array]:
    return len(targets), summarize(targets) if len(targets) else None


def _make_meta(targets: Array) -> Array:
    return targets[:0].copy()


def _list_classes(targets: Array) -> Array:
    classes = [encode_classes(column)[0][0] for column in targets.T]
    return np.stack([np.resize(x, max(map(len, classes))) for x in classes], axis=1)


def _encode_chunk(targets: Array, classes: list[Array]) -> Array:
    return np.stack([np.searchsorted(*x) for x in zip(classes, targets.T, strict=True)], axis=1)
