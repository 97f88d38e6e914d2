"""Validate a streamed or Dask dataset in one pass over its chunks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from .._backend import ExecutionContext
from .._data.dataset import Chunk, ChunkedDataset, compute_offsets
from .._data.points import Points
from .arrays import RowError, as_floats, check_points, check_shape, transfer_matrix
from .sparse import reject_sparse


@contextmanager
def offset_row_numbers(origin: int | str) -> Iterator[None]:
    """Make errors name a row of the whole input. `origin` is a chunk's first row, or its name."""
    try:
        yield
    except RowError as error:
        cause, row = error.args
        location = origin + row if isinstance(origin, int) else f"{row} of {origin}"
        raise type(error)(cause, location) from None


def validate_chunks[DatasetT: ChunkedDataset](
    context: ExecutionContext, raw: DatasetT, name: str, origins: Sequence[int | str]
) -> DatasetT:
    """Validate every chunk, and return the dataset with the step that loads them.

    A part of the result may be replaced by a pair of it and its weights.
    """
    sizes, first_rows = zip(
        *raw.map(context, _validate_chunk, name, chunk_args=origins), strict=True
    )
    check_shape((sum(sizes), raw.meta.values.shape[1]), name)
    xp, first_rows = context.xp, tuple(filter(None, first_rows))
    dtype = xp.result_type(*{row.values.dtype for row in first_rows})
    max_abs = max(row.max_abs for row in first_rows)
    return replace(
        raw,
        parts=[part for part, size in zip(raw.parts, sizes, strict=True) if size],
        offsets=compute_offsets([size for size in sizes if size]),
        meta=Points(xp.astype(first_rows[0].values, dtype), max_abs),
        steps=((_load_part, (name, dtype == xp.float32, max_abs)),),
        chunk_sizes=sizes,
    )


def _validate_chunk(
    context: ExecutionContext, part: Any, name: str, origin: int | str
) -> tuple[int, Points | None]:
    """Return the row count, and the first row with the `max_abs` of the whole chunk."""
    if not part.shape[0]:
        return 0, None
    reject_sparse(part, "A call with a Dask collection", "Use only SciPy matrices")
    with offset_row_numbers(origin):
        return part.shape[0], check_points(context, part, name).take(context.arange(1))


def _load_part(
    context: ExecutionContext, part: Any, name: str, is_float32: bool, max_abs: float
) -> Chunk:
    xp, (X, weights) = context.xp, part if isinstance(part, tuple) else (part, None)
    values = transfer_matrix(context, as_floats(X, name))
    values = xp.astype(values, xp.float32 if is_float32 else xp.float64, copy=False)
    weights = None if weights is None else context.device.transfer(weights)
    return Chunk(Points(values, max_abs), weights)
