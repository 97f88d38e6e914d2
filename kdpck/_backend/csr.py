"""A matrix in compressed sparse row (CSR) format, whose arrays may be on any device."""

import sys
from collections.abc import Callable
from typing import Any

import array_api_compat as compat
import numpy as np


class CsrMatrix:
    """Row ``i`` has the entries from ``indptr[i]`` up to ``indptr[i + 1]``, by ascending column.

    It has the part of the array interface that algorithms use on rows which they pass to
    primitives. Its arrays may belong to the caller, and are never modified.
    """

    __slots__ = "data", "indices", "indptr", "operand", "shape"
    ndim = 2

    def __init__(self, data: Any, indices: Any, indptr: Any, n_columns: int) -> None:
        """`indices` has the dtype of `get_index_dtype`, and `indptr` is int64."""
        self.data, self.indices, self.indptr = data, indices, indptr
        self.shape: tuple[int, int] = indptr.shape[0] - 1, n_columns
        self.operand: Any = None
        """The cache of `SparseKernels.prepare_operand`."""

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return np if isinstance(self.data, np.ndarray) else compat.array_namespace(self.data)

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    @property
    def device(self) -> Any:
        return self.data.device

    @property
    def row_lengths(self) -> Any:
        return self.indptr[1:] - self.indptr[:-1]

    def with_data(self, data: Any) -> "CsrMatrix":
        """Return the matrix with the same entries and other values."""
        if data is self.data:
            return self
        return CsrMatrix(data, self.indices, self.indptr, self.shape[1])

    def map_arrays(self, func: Callable[[Any], Any]) -> "CsrMatrix":
        return CsrMatrix(func(self.data), func(self.indices), func(self.indptr), self.shape[1])

    def __mul__(self, factor: float) -> "CsrMatrix":
        return self.with_data(self.data * factor)

    def __truediv__(self, divisor: float) -> "CsrMatrix":
        return self.with_data(self.data / divisor)

    def __getitem__(self, key: tuple[slice, Any]) -> Any:
        """Return ``X[start:stop, :]`` without a copy, or the dense column ``X[:, j]``."""
        row_slice, column = key
        if not isinstance(column, slice):
            return self._get_column(column % self.shape[1])
        start, stop, step = row_slice.indices(self.shape[0])
        if step != 1:
            raise IndexError(f"A slice of a CsrMatrix must have step 1; got {step}.")
        if stop - start == self.shape[0]:
            return self
        first, last = int(self.indptr[start]), int(self.indptr[stop])
        indptr = self.indptr[start : stop + 1] - first
        return CsrMatrix(self.data[first:last], self.indices[first:last], indptr, self.shape[1])

    def _get_column(self, column: int) -> Any:
        xp = self.__array_namespace__()
        entries = xp.nonzero(self.indices == column)[0]
        offsets = xp.searchsorted(entries, self.indptr)
        values = xp.zeros(self.shape[0], dtype=self.dtype, device=self.device)
        values[offsets[1:] > offsets[:-1]] = xp.take(self.data, entries)
        return values

    def repeat_by_row(self, values: Any) -> Any:
        """Return, for each entry, the element of `values` for its row."""
        xp = self.__array_namespace__()
        if xp is np:
            return values.repeat(self.row_lengths)
        # CuPy's repeat takes no array of counts.
        entries = xp.arange(int(self.indptr[-1]), dtype=xp.int64, device=self.device)
        return xp.take(values, xp.searchsorted(self.indptr[1:], entries, side="right"))

    def take(self, row_indices: Any) -> "CsrMatrix":
        xp = self.__array_namespace__()
        starts = xp.take(self.indptr, row_indices)
        lengths = xp.take(self.indptr, row_indices + 1) - starts
        indptr = xp.cumulative_sum(lengths, include_initial=True)
        result = CsrMatrix(self.data, self.indices, indptr, self.shape[1])
        entries = result.repeat_by_row(starts - indptr[:-1])
        entries += xp.arange(entries.shape[0], dtype=xp.int64, device=self.device)
        result.data, result.indices = xp.take(self.data, entries), xp.take(self.indices, entries)
        return result


def get_index_dtype(xp: Any, n_columns: int) -> Any:
    """Return the dtype of `CsrMatrix.indices`. It leaves room for appended columns."""
    return xp.int32 if n_columns < 2**30 else xp.int64


def is_cupy_sparse(X: object) -> bool:
    """Return whether `X` is a ``cupyx.scipy.sparse`` matrix, without importing CuPy."""
    module = sys.modules.get("cupyx.scipy.sparse")
    return module is not None and bool(module.issparse(X))
