"""Convert input to a finite floating-point matrix, or raise an error that names the cause."""

import math
import sys
from collections.abc import Iterable, Sequence
from datetime import date, time, timedelta
from typing import Any

import array_api_compat as compat
import numpy as np

from .._backend import Array, ExecutionContext, get_namespace, to_host
from .._backend.device import is_cudf
from .._backend.indexing import make_contiguous, make_slices
from .._backend.sparse import cast_matrix, get_stored_values
from .._data.points import Points
from .dataframes import get_column_labels, is_dataframe, iter_columns
from .sparse import choose_format, import_sparse, is_sparse

HOST_TILE_SIZE = 2**20
MAX_ARGMAX_VALUES = 2**15
"""Array elements up to which a temporary copy costs less than the dispatch of two reductions."""
_FLOAT_DTYPES = np.dtype(np.float32), np.dtype(np.float64)
_DATETIME_MESSAGE = "{} contains dates or durations; convert them to numbers, such as seconds."


class RowError(ValueError):
    """Its arguments are the cause and the row, so that a caller can add a chunk's offset."""

    remedy: str

    def __str__(self) -> str:
        message = "{}, first in row {}. Rows count by position from 0. {}"
        return message.format(*self.args, self.remedy)


class NonFiniteError(RowError):
    remedy = "Drop or impute such rows."


def check_points(context: ExecutionContext, X: Any, name: str = "X") -> Points:
    """Return `X` as a float32 or float64 matrix on the context's device."""
    is_float_matrix = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in _FLOAT_DTYPES
    if not is_float_matrix and is_sparse(X):
        return _check_sparse_points(context, X, name)
    values = transfer_matrix(context, X if is_float_matrix else as_floats(X, name))
    max_abs = _compute_max_abs(context, values)
    if not math.isfinite(max_abs):
        _raise_non_finite(to_host(values), name, get_column_labels(X))
    return Points(values, max_abs)


def _check_sparse_points(context: ExecutionContext, X: Any, name: str) -> Points:
    check_shape(X.shape, name)
    matrix = import_sparse(context, X, name)
    xp = get_namespace(matrix)
    if not matrix.data.shape[0]:
        dtype = xp.float32 if matrix.dtype == xp.float32 else xp.float64
        return Points(choose_format(context.device.transfer(cast_matrix(matrix, dtype))), 0.0)
    if matrix.dtype != xp.float64 and matrix.dtype != xp.float32:
        if xp.isdtype(matrix.dtype, "integral") and _has_long_integers(matrix.data):
            _check_integers(to_host(matrix.data), name)
            matrix = cast_matrix(matrix, xp.float64)
        matrix = matrix.with_data(as_floats(get_stored_values(matrix), name)[:, 0])
    matrix = context.device.transfer(matrix)
    max_abs = _compute_max_abs(context, get_stored_values(matrix))
    if not math.isfinite(max_abs):
        matrix = to_host(matrix)
        entry = int(np.argmin(np.isfinite(matrix.data)))
        row = int(np.searchsorted(matrix.indptr, entry, side="right")) - 1
        raise _make_non_finite_error(matrix.data[entry], name, int(matrix.indices[entry]), row)
    return Points(choose_format(matrix), max_abs)


def transfer_matrix(context: ExecutionContext, X: Array) -> Array:
    """Return `X` on the context's device; a NumPy result is C-contiguous and aligned."""
    X = context.device.transfer(X)
    needs_copy = isinstance(X, np.ndarray) and not (
        (flags := X.flags).c_contiguous and flags.aligned
    )
    return X.copy(order="C") if needs_copy else X


def is_dask(X: Any) -> bool:
    """Recognise a Dask collection, or a wrapper around one, without importing Dask."""
    dask = sys.modules.get("dask")
    return dask is not None and hasattr(type(X), "__dask_graph__") and dask.is_dask_collection(X)


def reject_dask(X: Any, name: str) -> None:
    if is_dask(X):
        raise TypeError(
            f"{name} is a Dask collection, which this call does not take, and kdpck never "
            f"computes one implicitly. Pass {name}.compute() if it fits in memory."
        )


def as_array(X: Any, name: str) -> Array:
    """Return any array as it is, and other containers as NumPy arrays."""
    if is_sparse(X):
        raise TypeError(f"{name} is sparse, and must be dense here: pass {name}.toarray().")
    reject_dask(X, name)
    if is_cudf(X):
        is_plain_vector = X.ndim == 1 and _has_numeric_dtypes([X.dtype]) and not X.isna().any()
        if is_plain_vector:  # to_cupy rejects pandas' nullable dtypes.
            return X.astype(getattr(X.dtype, "numpy_dtype", X.dtype)).to_cupy()
        return as_array(X.to_pandas(), name)
    if hasattr(type(X), "collect"):
        raise TypeError(f"{name} is a lazy frame; pass {name}.collect().")
    if isinstance(X, list | tuple) and X and isinstance(X[0], np.ma.MaskedArray):
        X = np.ma.stack(X)  # np.asarray would drop the masks.
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        return np.ma.filled(X.astype(np.float64 if X.dtype.kind in "biuf" else object), np.nan)
    if compat.is_torch_array(X):
        return X.detach()
    if compat.is_array_api_obj(X) and get_namespace(X) is not np:
        return X
    try:
        return np.asarray(X)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length: {error}") from error


def as_numbers(values: Any, name: str) -> Array:
    """Return floats or integers of any shape as they are, and other numbers as floats."""
    array = as_array(values, name)
    xp = get_namespace(array)
    if xp is np and array.dtype.kind in "iuf":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    if xp is not np and xp.isdtype(array.dtype, ("real floating", "integral")):
        return array
    if array.ndim == 2:
        return as_floats(values, name)
    return xp.reshape(as_floats(xp.reshape(array, (-1, 1)), name), array.shape)


def as_floats(X: Any, name: str) -> Array:
    """Return `X` as a float32 or float64 matrix, on its own device."""
    if is_cudf(X) and X.ndim == 2:
        return _convert_cudf_frame(X, name)
    if is_dataframe(X):
        return _convert_host_frame(X, name)
    original, X = X, as_array(X, name)
    xp = get_namespace(X)
    if xp is np and X.ndim < 2 and X.dtype.kind in "OUV":
        raise ValueError(
            f"{name} must be a table of numbers in two dimensions; got {type(original).__name__} "
            f"with shape {X.shape} and dtype {X.dtype}. Read a file with pandas.read_csv, turn "
            f"records into a pandas.DataFrame, and join a column of vectors with numpy.stack."
        )
    check_shape(X.shape, name)
    if isinstance(original, list | tuple) and X.dtype == np.float64 and _has_long_integers(X):
        X = np.array(original, object)  # Beside floats, NumPy has rounded any long integers.
    if xp is np and X.dtype.kind not in "biuf":
        return _stack_columns([_convert_column(X[:, j], name, j) for j in range(X.shape[1])])
    if xp.isdtype(X.dtype, "complex floating"):
        raise ValueError(f"Complex data not supported: {name} has dtype {X.dtype}.")
    if xp.isdtype(X.dtype, "integral") and _has_long_integers(X):
        for j in range(X.shape[1]):
            _check_integers(to_host(X[:, j]), f"Column {j} of {name}")
    is_float32 = xp.isdtype(X.dtype, "real floating") and xp.finfo(X.dtype).bits <= 32
    dtype = xp.float32 if is_float32 else xp.float64
    return np.asarray(X, dtype, order="C") if xp is np else xp.astype(X, dtype, copy=False)


def _convert_host_frame(frame: Any, name: str) -> Array:
    check_shape(frame.shape, name)
    dtypes = set(frame.dtypes) if hasattr(frame, "iloc") else ()
    if dtypes and all(isinstance(t, np.dtype) and t.kind in "biuf" for t in dtypes):
        values = frame.to_numpy()
        is_floating = all(t.kind == "f" for t in dtypes)
        if is_floating or (values.dtype != object and not _has_long_integers(values)):
            return as_floats(values, name)
    labelled = zip(get_column_labels(frame) or (), iter_columns(frame), strict=True)
    return _stack_columns([_convert_column(column, name, label) for label, column in labelled])


def _convert_cudf_frame(frame: Any, name: str) -> Array:
    """Convert numeric columns on the device. Other frames take pandas' checks on the host."""
    check_shape(frame.shape, name)
    dtypes = set(frame.dtypes)
    if _has_numeric_dtypes(dtypes):
        common = np.result_type(*(getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes))
        target = np.float32 if common.kind == "f" and common.itemsize <= 4 else np.float64
        converted = frame if dtypes == {np.dtype(target)} else frame.astype(target)
        values = make_contiguous(converted.to_cupy())  # Nulls become NaN.
        if all(dtype.kind == "f" for dtype in dtypes) or not _has_long_integers(values):
            return values
    return as_floats(frame.to_pandas(), name)


def _has_numeric_dtypes(dtypes: Iterable[Any]) -> bool:
    return all(dtype.kind in "biuf" for dtype in dtypes)


def _has_long_integers(X: Array) -> bool:
    """Return whether `X` exceeds 2**53, beyond which float64 rounds integers."""
    xp = get_namespace(X)
    return max(-float(xp.min(X)), float(xp.max(X))) >= 2**53


def _check_integers(column: Array, location: str) -> None:
    """Raise for integers, such as nanoseconds since 1970, whose differences float64 changes."""
    ordered = np.sort(column)
    differences = np.diff(ordered.astype(np.uint64))
    if not np.allclose(np.diff(ordered.astype(np.float64)), differences, rtol=1e-6, atol=0):
        raise ValueError(
            f"{location} contains integers with more digits than float64 can keep, which would "
            "change their distances. Subtract the column's minimum, or round it with astype(float)."
        )


def _stack_columns(columns: list[Array]) -> Array:
    return as_floats(np.stack(columns).T, "X")


def _convert_column(column: Array, name: str, label: object) -> Array:
    kind, location = column.dtype.kind, f"Column {label!r} of {name}"
    if kind in "biuf" and column.ndim == 1:
        if kind in "iu" and _has_long_integers(column):
            _check_integers(column, location)
            return column.astype(np.float64)
        return column
    if kind == "c":
        raise ValueError(f"Complex data not supported: {location} has dtype {column.dtype}.")
    if kind in "mM":
        raise TypeError(_DATETIME_MESSAGE.format(location))
    if kind == "V" or column.ndim != 1:
        raise TypeError(
            f"{location} contains several values in each cell; give each value its own column."
        )
    values = column.tolist()
    if set(map(type, values)) <= {float, int} and (plain := np.array(values)).dtype != object:
        return _convert_column(plain, name, label)
    return np.fromiter((_convert_value(value, location) for value in values), np.float64)


def is_missing(value: Any) -> bool:
    """Recognise None, NaN, and pandas' NA and NaT, without importing pandas."""
    return (
        value is None
        or type(value).__name__ in ("NAType", "NaTType")
        or (isinstance(value, float | np.floating) and math.isnan(value))
    )


def _convert_value(value: Any, location: str) -> float:
    if is_missing(value):
        return math.nan
    if isinstance(value, date | time | timedelta | np.datetime64 | np.timedelta64):
        raise TypeError(_DATETIME_MESSAGE.format(location))
    try:
        return float(value)
    except ValueError:
        raise ValueError(
            f"{location} contains text that is not a number, {value!r}. Drop or encode the column; "
            "or, when reading it, set the missing-value marker or the decimal sign."
        ) from None
    except (TypeError, OverflowError) as error:
        raise TypeError(
            f"{location} contains {value!r}; convert it to numbers ({error})."
        ) from None


def check_shape(shape: tuple[float, ...], name: str) -> None:
    shape = tuple(shape)
    if len(shape) != 2:
        raise ValueError(
            f"{name} must have two dimensions, rows and columns; got shape {shape}. Reshape your "
            f"data with {name}.reshape(-1, 1) for one column, or {name}.reshape(1, -1) for one "
            f"row. For a series, use {name}.to_frame()."
        )
    for size, unit in zip(shape, ("rows: 0 sample(s)", "columns: 0 feature(s)"), strict=True):
        if size == 0:
            raise ValueError(
                f"{name} has no {unit} (shape={shape}) while a minimum of 1 is required."
            )


def _compute_max_abs(context: ExecutionContext, values: Array) -> float:
    """Return the largest absolute value, which is not finite if any value is not."""
    xp, (n, d) = context.xp, values.shape
    if xp is np and n * d <= MAX_ARGMAX_VALUES:
        magnitudes = np.abs(values)
        return magnitudes.item(magnitudes.argmax())

    def reduce_tile(row_slice: slice) -> float:
        return max(-float(xp.min(values[row_slice, :])), float(xp.max(values[row_slice, :])))

    row_slices = make_slices(n, n if context.device.on_gpu else HOST_TILE_SIZE // d + 1)
    return float(np.max(list(context.map(reduce_tile, row_slices))))


def _raise_non_finite(values: Array, name: str, columns: Sequence[object] | None) -> None:
    row, j = divmod(int(np.argmin(np.isfinite(values))), values.shape[1])
    label = j if columns is None else list(columns)[j]
    raise _make_non_finite_error(values[row, j], name, label, row)


def _make_non_finite_error(value: float, name: str, label: object, row: int) -> NonFiniteError:
    cause = "a missing value (NaN)" if math.isnan(value) else "infinity"
    return NonFiniteError(f"Column {label!r} of {name} contains {cause}", row)
