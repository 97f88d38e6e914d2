"""Convert between Dask collections and the tasks that compute their chunks."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from .._backend import Array, Device, get_namespace
from .._backend.device import HOST
from .._backend.memory import require_memory
from .._data.dataset import compute_offsets
from .._protocols import list_outputs, pack_outputs
from .._validation.arrays import check_shape, is_dask
from .graph import Job, get_chunk_jobs, make_job, to_dask_array


def _is_dataframe(X: Any) -> bool:
    return hasattr(type(X), "to_dask_array")


def check_collection(X: Any, name: str) -> None:
    """Reject the Dask collections that are not arrays, data frames or series."""
    if not (isinstance(X, da.Array) or _is_dataframe(X)):
        raise TypeError(
            f"{name} must be a Dask array or data frame; got {type(X).__name__}. "
            f"Of an xarray object, pass {name}.data."
        )


def make_meta(X: Any, name: str) -> Any:
    """Return one row with the columns and dtype of a Dask `X`; return other input as it is."""
    if not is_dask(X):
        return X
    check_collection(X, name)
    if _is_dataframe(X) and X.ndim == 2:
        import pandas as pd

        dtypes = [dtype if pd.api.types.is_numeric_dtype(dtype) else float for dtype in X.dtypes]
        row = pd.DataFrame({j: pd.Series([0]).astype(dtype) for j, dtype in enumerate(dtypes)})
        return row.set_axis(X.columns, axis=1)
    check_shape((math.nan,) if _is_dataframe(X) else X.shape, name)
    if math.isnan(X.shape[1]):
        raise ValueError(f"{name} has an unknown column count; call {name}.compute_chunk_sizes().")
    return np.zeros((1, X.shape[1]), X.dtype if X.dtype.kind in "biuf" else float)


def list_chunks(
    X: Any, sizes: Sequence[Any] = ()
) -> tuple[list[Job], Sequence[int | str], Sequence[float]]:
    """Return the chunks of `X`, their origins for `offset_row_numbers`, and their row counts.

    A row count is NaN if it is neither in `sizes` nor known to Dask.
    """
    chunks = get_chunk_jobs(X)
    sizes = sizes or ([math.nan] * len(chunks) if _is_dataframe(X) else X.chunks[0])
    if math.isnan(sum(sizes)):
        return chunks, [f"chunk {i}" for i in range(len(chunks))], sizes
    return chunks, compute_offsets([int(size) for size in sizes])[:-1], sizes


def make_output_metas(output_spec: Any, X: Any) -> list[Array]:
    """Return the arrays of `output_spec` on the device of the chunks of `X`."""
    device = Device.from_array(getattr(X, "_meta", X))
    return [device.transfer(x) if x.dtype.kind in "biuf" else x for x in list_outputs(output_spec)]


def wrap_outputs(output_spec: Any, X: Any, results: Sequence[Job], sizes: Sequence[float]) -> Any:
    """Return Dask arrays with the structure of `output_spec`, and chunks like those of `X`.

    `results` has one task for each entry of `sizes` that is not zero.
    """
    arrays = []
    for i, meta in enumerate(make_output_metas(output_spec, X)):
        outputs = (make_job(_select_output, result, i, meta) for result in results)
        empty = make_job(operator.getitem, meta, (slice(0, 0), ...))
        arrays.append(
            to_dask_array([next(outputs) if size else empty for size in sizes], sizes, meta)
        )
    return pack_outputs(output_spec, arrays)


def _select_output(result: Any, index: int, meta: Array) -> Array:
    array = Device.from_array(meta).transfer(list_outputs(result)[index])
    return get_namespace(array).astype(array, meta.dtype, copy=False)


def compute_on_client(*results: Any) -> tuple[Any, ...]:
    n_bytes = sum(x.nbytes for x in results if hasattr(x, "chunks"))
    require_memory(HOST, 2 * n_bytes, "On the client, these results")
    return dask.compute(*results)
