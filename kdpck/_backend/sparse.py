"""Operations on a `CsrMatrix`. Those that take an `Array` also accept a dense matrix."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from .csr import CsrMatrix, get_index_dtype
from .device import Array, get_namespace, to_host
from .indexing import arange_like, flatnonzero, put, take
from .segments import bincount, find_run_starts


def get_stored_values(X: Array) -> Array:
    """Return a matrix with every non-zero value of `X`, and no copy."""
    return X.data[:, None] if isinstance(X, CsrMatrix) else X


def get_row_width(X: Array) -> int:
    """Return the mean number of values that a row stores, to which its cost is proportional."""
    return X.data.shape[0] // max(1, X.shape[0]) + 1 if isinstance(X, CsrMatrix) else X.shape[1]


def cast_matrix(X: Array, dtype: Any) -> Array:
    """Return `X` in `dtype`, without a copy if it has that already."""
    if isinstance(X, CsrMatrix):
        return X.with_data(get_namespace(X).astype(X.data, dtype, copy=False))
    return get_namespace(X).astype(X, dtype, copy=False)


def get_entry_rows(X: CsrMatrix) -> Array:
    """Return the row of each entry."""
    return X.repeat_by_row(arange_like(X.shape[0], X))


def from_entries(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> CsrMatrix:
    """Return the matrix of distinct entries, which are sorted by row and then by column."""
    xp = get_namespace(values)
    indptr = xp.searchsorted(rows, arange_like(shape[0] + 1, rows))
    indices = xp.astype(columns, get_index_dtype(xp, shape[1]), copy=False)
    return CsrMatrix(values, indices, xp.astype(indptr, xp.int64, copy=False), shape[1])


def to_dense(X: Array) -> Array:
    if not isinstance(X, CsrMatrix):
        return X
    xp, (n, d) = get_namespace(X), X.shape
    flat = xp.zeros(n * d, dtype=X.dtype, device=X.device)
    put(flat, X.repeat_by_row(arange_like(n, X) * d) + X.indices, X.data)
    return xp.reshape(flat, (n, d))


def to_sparse(X: Array) -> CsrMatrix:
    if isinstance(X, CsrMatrix):
        return X
    flat, d = get_namespace(X).reshape(X, (-1,)), X.shape[1]
    entries = flatnonzero(flat != 0)
    rows = entries // d
    return from_entries(take(flat, entries), rows, entries - rows * d, X.shape)


def concat_rows(matrices: Sequence[Array]) -> Array:
    """Concatenate matrices that are all sparse, or arrays that are all dense."""
    xp, first = get_namespace(matrices[0]), matrices[0]
    if not isinstance(first, CsrMatrix):
        return xp.concat(list(matrices))
    offsets = accumulate((X.data.shape[0] for X in matrices), initial=0)
    stops = (X.indptr[1:] + offset for X, offset in zip(matrices, offsets, strict=False))
    data, indices = xp.concat([X.data for X in matrices]), xp.concat([X.indices for X in matrices])
    return CsrMatrix(data, indices, xp.concat([first.indptr[:1], *stops]), first.shape[1])


def pad_rows(X: Array, count: int) -> Array:
    """Append `count` rows of zeros."""
    xp = get_namespace(X)
    if not isinstance(X, CsrMatrix):
        return xp.concat([X, xp.zeros((count, X.shape[1]), dtype=X.dtype, device=X.device)])
    indptr = xp.concat([X.indptr, xp.broadcast_to(X.indptr[-1:], (count,))])
    return CsrMatrix(X.data, X.indices, indptr, X.shape[1])


def filter_entries(X: CsrMatrix, mask: Array) -> CsrMatrix:
    """Return `X` with only the entries at which `mask` is true."""
    xp, entries = get_namespace(X), flatnonzero(mask)
    indptr = xp.astype(xp.searchsorted(entries, X.indptr), xp.int64, copy=False)
    return CsrMatrix(take(X.data, entries), take(X.indices, entries), indptr, X.shape[1])


def find_used_columns(X: CsrMatrix) -> Array:
    """Return the columns that have an entry, ascending; the first column if none has."""
    xp = get_namespace(X)
    if not X.indices.shape[0]:
        return xp.zeros(1, dtype=X.indices.dtype, device=X.device)
    ordered = xp.sort(X.indices, stable=False)
    return take(ordered, find_run_starts(ordered))


def select_columns(X: CsrMatrix, columns: Array) -> CsrMatrix:
    """Return ``X[:, columns]``, for one or more ascending `columns`."""
    xp, n_columns = get_namespace(X), columns.shape[0]
    slots = xp.searchsorted(columns[:-1], X.indices)
    indices = xp.astype(slots, get_index_dtype(xp, n_columns))
    renumbered = CsrMatrix(X.data, indices, X.indptr, n_columns)
    return filter_entries(renumbered, take(columns, slots) == X.indices)


def iter_row_positions(X: CsrMatrix) -> Iterator[tuple[Array, Array]]:
    """Yield the rows that have a first entry, and those entries; then the second, and so on.

    Each vector of rows begins with the next one, since the longest rows come first.
    """
    xp, lengths = get_namespace(X), X.row_lengths
    order = xp.argsort(-lengths, stable=True)
    starts = take(X.indptr, order)
    counts = X.shape[0] - np.cumsum(np.bincount(to_host(lengths)))[:-1]
    for position, count in enumerate(counts.tolist()):
        yield order[:count], starts[:count] + position


def sum_row_terms(X: CsrMatrix, width: int, get_terms: Callable[[Array], Array]) -> Array:
    """Sum `width` float64 terms for each entry over each row, in column order."""
    xp = get_namespace(X)
    totals, sums = (xp.zeros((X.shape[0], width), dtype=xp.float64, device=X.device) for _ in "ts")
    nonempty = None
    for rows, entries in iter_row_positions(X):
        nonempty = rows if nonempty is None else nonempty
        sums[: rows.shape[0], :] += get_terms(entries)
    if nonempty is not None:
        put(totals, nonempty, sums[: nonempty.shape[0], :])
    return totals


def sum_rows(X: CsrMatrix) -> Array:
    """Sum each row of a float64 matrix, in column order."""
    if get_namespace(X) is np:
        return bincount(get_entry_rows(X), X.shape[0], X.data).astype(np.float64, copy=False)
    return sum_row_terms(X, 1, lambda entries: take(X.data, entries)[:, None])[:, 0]
