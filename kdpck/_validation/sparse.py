"""Convert between a `CsrMatrix` and the sparse matrices of SciPy and CuPy."""

from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.sparse

from .._backend import Array, ExecutionContext, get_namespace, to_host
from .._backend.csr import CsrMatrix, get_index_dtype, is_cupy_sparse
from .._backend.sparse import filter_entries, get_row_width, to_dense
from .._kernels.sparse_dispatch import get_sparse_kernels

MAX_DENSE_EXPANSION, MAX_ALWAYS_DENSE_COLUMNS = 8, 16
"""Rows are made dense if they have at most so many columns for each value, plus the second."""


def is_sparse(X: object) -> bool:
    if isinstance(X, np.ndarray):
        return False
    return isinstance(X, CsrMatrix) or scipy.sparse.issparse(X) or is_cupy_sparse(X)


def import_sparse(context: ExecutionContext, X: Any, name: str) -> CsrMatrix:
    """Return `X` with sorted, distinct, non-zero entries, on its own device and in its own dtype.

    The result shares the arrays of `X` where it can, and `X` is not modified.
    """
    if isinstance(X, CsrMatrix):
        return X
    if is_cupy_sparse(X):
        X = X.tocsr(copy=True)
        X.has_canonical_format = X.has_sorted_indices = False  # A cached flag may be stale.
        X.sum_duplicates()
        matrix = wrap_csr(X)
    else:
        matrix = _canonicalize_on_host(context.on_host, X, name)
    is_nonzero = matrix.data != 0
    return matrix if is_nonzero.all() else filter_entries(matrix, is_nonzero)


def wrap_csr(X: Any) -> CsrMatrix:
    """Invert `export_sparse`."""
    xp = get_namespace(X.data)
    indices = xp.astype(X.indices, get_index_dtype(xp, X.shape[1]), copy=False)
    return CsrMatrix(X.data, indices, xp.astype(X.indptr, xp.int64, copy=False), int(X.shape[1]))


def _is_valid_csr(X: Any) -> bool:
    """Check a host matrix, in a fraction of the time of SciPy's `check_format`."""
    if X.format != "csr" or len(X.indptr) != X.shape[0] + 1:
        return False
    indices, indptr = X.indices, X.indptr
    if indptr[0] != 0 or not 0 < indptr[-1] == len(X.data) == len(indices):
        return False
    is_in_range = indices.min() >= 0 and indices.max() < X.shape[1]
    return bool(is_in_range and (indptr[1:] >= indptr[:-1]).all())


def _has_ascending_columns(X: Any) -> bool:
    """Do not trust SciPy's cached flags, which stay set when the arrays change."""
    is_ascending = np.empty(len(X.indices) + 1, bool)
    np.greater(X.indices[1:], X.indices[:-1], out=is_ascending[1:-1])
    is_ascending[X.indptr] = True
    return bool(is_ascending.all())


def _convert_to_valid_csr(X: Any, name: str) -> Any:
    """SciPy's conversions, and the kernels, index memory without checks."""
    try:
        if X.format in ("csr", "csc", "bsr"):
            X = type(X)((X.data, X.indices, X.indptr), X.shape)  # The check modifies its matrix.
            X.check_format()
        return X.tocsr()
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}.") from error


def _canonicalize_on_host(context: ExecutionContext, X: Any, name: str) -> CsrMatrix:
    matrix = wrap_csr(X if _is_valid_csr(X) else _convert_to_valid_csr(X, name))
    if _has_ascending_columns(matrix):
        return matrix
    result = CsrMatrix(
        np.empty_like(matrix.data), np.empty_like(matrix.indices), matrix.indptr.copy(), X.shape[1]
    )

    def sort_tile(tile: slice) -> None:
        rows, entries = matrix[tile, :], slice(matrix.indptr[tile.start], matrix.indptr[tile.stop])
        order = get_sparse_kernels(context).argsort_entries(rows)
        result.data[entries], result.indices[entries] = rows.data[order], rows.indices[order]

    context.run(sort_tile, context.make_tiles(X.shape[0], 64 * get_row_width(matrix)))
    if _has_ascending_columns(result):
        return result
    summed = export_sparse(result)
    summed.sum_duplicates()
    return wrap_csr(summed)


def choose_format(X: CsrMatrix) -> Array:
    """Return a dense copy if that is within a small multiple of the sparse size, or else `X`."""
    max_columns = MAX_DENSE_EXPANSION * get_row_width(X) + MAX_ALWAYS_DENSE_COLUMNS
    return to_dense(X) if X.shape[1] <= max_columns else X


def export_sparse(X: Array) -> Any:
    """Return a `CsrMatrix` as CuPy's type if it is on CuPy, else as SciPy's; others unchanged."""
    if not isinstance(X, CsrMatrix):
        return X
    if compat.is_cupy_array(X.data):
        import cupyx.scipy.sparse

        return cupyx.scipy.sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape)
    X = to_host(X)
    indptr = X.indptr.astype(get_index_dtype(np, max(len(X.data), *X.shape)), copy=False)
    return scipy.sparse.csr_array((X.data, X.indices, indptr), X.shape)


def reject_sparse(X: Any, subject: str, alternative: str) -> None:
    """Raise if `X` is sparse. `subject` names what cannot take it."""
    if is_sparse(X):
        raise TypeError(
            f"{subject} does not support sparse input. {alternative}, or pass X.toarray()."
        )
