"""The primitives of `Kernels` for rows in a `CsrMatrix`, in terms of `portable.sparse`.

The squared distance of two sparse rows is exact. That of a sparse row to a dense one would
read every column, so it is expanded as ``|a|² + |b|² - 2 a·b``, within `DISTANCE_TOLERANCE`.
Labels are exact in both cases, since a merge of the two rows decides every near-tie.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._backend import Array, get_namespace
from .._backend.csr import CsrMatrix
from .._backend.indexing import flatnonzero, make_contiguous, put, take
from .._backend.products import compute_sq_norms
from .._backend.sparse import find_used_columns, select_columns, to_dense, to_sparse
from .portable import PortableKernels, sparse, trials
from .portable.sparse import UNDERFLOW
from .structures import AssignmentState, PreparedCenters

DISTANCE_TOLERANCE = 1e-10
"""The relative error of an expanded squared distance."""
MAX_EXACT_SQ_NORM = 2.0**50
"""Rows of integers up to this squared norm are expanded without rounding."""
MAX_COLUMNS_PER_ENTRY, MIN_COMPRESSED_COLUMNS = 8, 2**17
"""The transpose of a matrix with more columns than both limits omits the empty ones."""


@dataclass
class Operand:
    """Sparse or dense rows, prepared for products with sparse rows."""

    values: Array
    transposed: Array
    sq_norms: Array
    max_length: int
    """The most terms that one of `sq_norms` sums."""
    columns: Array | None = None
    """The column that each row of `transposed` holds, unless it holds them all."""
    packed: tuple[Array, ...] = ()
    """The result of `pack_frequent_columns`."""

    @cached_property
    def rows(self) -> CsrMatrix:
        """The rows, for `merge_rows`."""
        return to_sparse(self.values)

    @cached_property
    def is_integral(self) -> bool:
        return _has_integral_norms(self.sq_norms) and _is_integral(self.rows.data)


class SparseKernels(PortableKernels):
    """The first matrix of each primitive is a `CsrMatrix`. A second one may also be dense."""

    transpose_matrix = sparse.transpose_matrix
    argsort_entries = sparse.argsort_entries
    merge_rows = sparse.merge_rows
    compute_row_sq_norms = sparse.compute_row_sq_norms
    compute_paired_products = sparse.compute_paired_products
    multiply_dense = sparse.multiply_dense
    expand_products = sparse.expand_products
    pack_frequent_columns = sparse.pack_frequent_columns
    assign_by_products = sparse.assign_by_products
    normalize_entries = sparse.normalize_entries
    write_distances = sparse.write_distances
    accumulate_cluster_sums = sparse.accumulate_cluster_sums

    def prepare_operand(self, B: Array) -> Operand:
        """A `CsrMatrix` caches the result."""
        xp, d = self.context.xp, B.shape[1]
        if not isinstance(B, CsrMatrix):
            sq_norms = compute_sq_norms(xp.astype(B, xp.float64, copy=False))
            return Operand(B, make_contiguous(B.T), sq_norms, d)
        if B.operand is None:
            is_wide = d > max(MAX_COLUMNS_PER_ENTRY * B.data.shape[0], MIN_COMPRESSED_COLUMNS)
            columns = find_used_columns(B) if is_wide else None
            transposed = self.transpose_matrix(B if columns is None else select_columns(B, columns))
            # The rows are a new object, so that the cache is no reference cycle.
            rows, sq_norms = CsrMatrix(B.data, B.indices, B.indptr, d), self.compute_row_sq_norms(B)
            packed = self.pack_frequent_columns(transposed)
            B.operand = Operand(rows, transposed, sq_norms, _get_max_length(B), columns, packed)
        return B.operand

    def _expand(self, A: CsrMatrix, B: Operand, a_terms: Array, b_terms: Array) -> Array:
        if isinstance(B.transposed, CsrMatrix):
            A = A if B.columns is None else select_columns(A, B.columns)
            return self.expand_products(A, B.transposed, B.packed, a_terms, b_terms)
        result = self.multiply_dense(A, B.transposed)
        result *= -2
        result += b_terms
        result += a_terms[:, None]
        return result

    def compute_lower_bounds(self, A: CsrMatrix, B: Operand) -> tuple[Array, bool]:
        """Return a lower bound on every squared distance, and whether all of them are exact."""
        sq_norms = self.compute_row_sq_norms(A)
        if _is_exact(A, sq_norms, B):
            return self._expand(A, B, sq_norms, B.sq_norms), True
        factor = 1 - _get_relative_error(_get_max_length(A) + B.max_length)
        return self._expand(A, B, sq_norms * factor - UNDERFLOW, B.sq_norms * factor), False

    def estimate_sq_distances(self, A: CsrMatrix, B: Operand) -> Array:
        """Return every squared distance, within `DISTANCE_TOLERANCE`."""
        xp, n, sq_norms = self.context.xp, B.sq_norms.shape[0], self.compute_row_sq_norms(A)
        sq_distances = self._expand(A, B, sq_norms, B.sq_norms)
        if _is_exact(A, sq_norms, B):
            return sq_distances
        b_length = B.max_length if isinstance(B.transposed, CsrMatrix) else 0
        limits = _get_cancellation_limits(sq_norms, _get_max_length(A) + b_length)
        inexact = flatnonzero(xp.reshape(sq_distances <= limits[:, None], (-1,)))
        if not inexact.shape[0]:
            return sq_distances
        flat = xp.reshape(sq_distances, (-1,))
        put(flat, inexact, self.merge_rows(A, inexact // n, B.rows, inexact % n))
        return xp.reshape(flat, sq_distances.shape)

    def compute_sq_distances(self, A: Array, B: Array, /) -> Array:
        m, n = A.shape[0], B.shape[0]
        pairs = self.context.arange(m * n)
        sq_distances = self.merge_rows(A, pairs // n, to_sparse(B), pairs % n)
        return self.context.xp.reshape(sq_distances, (m, n))

    def compute_paired_sq_distances(self, A: Array, i: Array, B: Array, j: Array, /) -> Array:
        if isinstance(B, CsrMatrix):
            return self.merge_rows(A, i, B, j)
        xp, sums = self.context.xp, self.compute_paired_products(A, i, B, j)
        b_sq_norms = compute_sq_norms(xp.astype(B, xp.float64, copy=False))
        sq_distances = sums[0, :] + take(b_sq_norms, j) - 2 * sums[1, :]
        lengths = xp.astype(take(A.indptr, i + 1) - take(A.indptr, i), xp.float64)
        limits = _get_cancellation_limits(sums[0, :], lengths)
        if (inexact := flatnonzero(sq_distances <= limits)).shape[0]:
            rows, slots = xp.unique_inverse(take(j, inexact))
            exact = self.merge_rows(A, take(i, inexact), to_sparse(take(B, rows)), slots)
            put(sq_distances, inexact, exact)
        return sq_distances

    def evaluate_trial_centers(
        self, centers: Array, X: Array, max_sq_distances: Array, weights: Array, out: Array, /
    ) -> Array:
        sq_distances = self.estimate_sq_distances(centers, self.prepare_operand(X))
        return trials.cap_and_sum(self, sq_distances, max_sq_distances, weights, out)

    def prepare_centers(
        self, transform: Any, centers: Array, basis: Array | None = None, /
    ) -> PreparedCenters:
        return PreparedCenters(centers, transform, (self.prepare_operand(to_dense(centers)),))

    def assign_labels(
        self, X: Array, indices: Array, centers: PreparedCenters, /
    ) -> AssignmentState:
        (operand,), error = centers.packed, _get_relative_error(2 * X.shape[1])
        arguments = X, indices, operand.transposed, operand.sq_norms, error
        labels, bound_gaps, upper = self.assign_by_products(*arguments)
        near_ties = flatnonzero(bound_gaps <= 0)
        for tile in self.context.make_tiles(near_ties.shape[0], 64 * centers.values.shape[0]):
            slots = near_ties[tile]
            exact = self._assign_exactly(X, take(indices, slots), take(upper, slots), operand)
            put(labels, slots, exact)
        return AssignmentState(labels, bound_gaps)

    def _assign_exactly(self, X: CsrMatrix, indices: Array, upper: Array, B: Operand) -> Array:
        """Return the nearest center to ``X[indices]``, whose squared distance is below `upper`."""
        xp, n = self.context.xp, B.sq_norms.shape[0]
        # Under cosine every zero row ties among all centers, so repeats are assigned once.
        is_new = self.merge_rows(X, indices[1:], X, indices[:-1]) > 0
        runs = xp.cumulative_sum(xp.astype(is_new, xp.int64), include_initial=True)
        starts = xp.concat([runs[:1], flatnonzero(is_new) + 1])
        A = X.take(take(indices, starts))
        bounds, is_exact = self.compute_lower_bounds(A, B)
        if is_exact:
            return take(xp.argmin(bounds, axis=1), runs)
        pairs = flatnonzero(xp.reshape(bounds <= take(upper, starts)[:, None], (-1,)))
        flat = self.context.full(A.shape[0] * n, xp.inf, xp.float64)
        put(flat, pairs, self.merge_rows(A, pairs // n, B.rows, pairs % n))
        return take(xp.argmin(xp.reshape(flat, bounds.shape), axis=1), runs)


def _get_max_length(X: CsrMatrix) -> int:
    return int(get_namespace(X.data).max(X.row_lengths))


def _is_integral(values: Array) -> bool:
    xp = get_namespace(values)
    return bool(xp.all(xp.floor(values) == values))


def _has_integral_norms(sq_norms: Array) -> bool:
    xp = get_namespace(sq_norms)
    return _is_integral(sq_norms) and bool(xp.max(sq_norms) <= MAX_EXACT_SQ_NORM)


def _is_exact(A: CsrMatrix, sq_norms: Array, B: Operand) -> bool:
    """Return whether no sum is rounded, as for counts and one-hot rows. Ties then need no merge."""
    return B.is_integral and _has_integral_norms(sq_norms) and _is_integral(A.data)


def _get_relative_error(n_terms: int) -> float:
    """Bound the error of the expansion, over ``|a|² + |b|²``, for rows that store `n_terms`.

    In units of 2**-53, the norms contribute ``n_terms``, and the product and the exact sum
    ``2 * (n_terms + 3)`` each.
    """
    return (n_terms + 4) * 2.0**-50


def _get_cancellation_limits(sq_norms: Array, n_terms: Any) -> Array:
    """Return the squared distances up to which an expansion may exceed `DISTANCE_TOLERANCE`.

    Cancellation needs ``|b|² < 2 |a|²``. The 128 is for the blocked sum of a dense row's norm.
    """
    return sq_norms * ((n_terms + 128) * (3 * 2.0**-52 / DISTANCE_TOLERANCE)) + UNDERFLOW
