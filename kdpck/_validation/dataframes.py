"""Read the labels and columns of pandas, polars, Arrow and cuDF data frames, through narwhals."""

from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pyarrow, is_into_dataframe, is_pandas_like_dataframe
from scipy.sparse import sparray, spmatrix

from .._backend import Array

_ARRAY_TYPES = np.ndarray, sparray, spmatrix


def is_dataframe(X: Any) -> bool:
    return not isinstance(X, _ARRAY_TYPES) and (is_into_dataframe(X) or _is_record_batch(X))


def _is_record_batch(X: Any) -> bool:
    return (pyarrow := get_pyarrow()) is not None and isinstance(X, pyarrow.RecordBatch)


def _wrap_dataframe(frame: Any) -> Any:
    """narwhals takes neither a RecordBatch nor duplicate labels, so columns are renumbered."""
    if is_pandas_like_dataframe(frame):
        return nw.from_native(frame.set_axis(range(frame.shape[1]), axis=1))
    return nw.from_native(get_pyarrow().table(frame) if _is_record_batch(frame) else frame)


def get_column_labels(X: Any) -> list[Any] | None:
    """Return the column labels of a data frame, and None for other input."""
    if not is_dataframe(X):
        return None
    return list(X.columns if is_pandas_like_dataframe(X) else _wrap_dataframe(X).columns)


def iter_columns(frame: Any) -> Iterator[Array]:
    """Yield each column of a host data frame as a NumPy array."""
    return (np.asarray(column.to_native()) for column in _wrap_dataframe(frame).iter_columns())
