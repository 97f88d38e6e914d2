"""Prepare rows and queries for a search by products: ordered by cell, and encoded as int8."""

from contextlib import nullcontext
from typing import NamedTuple

from .._backend import Array, ExecutionContext
from .._backend.indexing import cdiv, make_slices, take
from .._backend.threads import limit_blas_threads
from .._kernels import Float32Transform, get_kernels
from .._kernels.portable.projection import compute_relative_error, reduce_points
from .._kernels.prefilter import ENCODED_ROW_ALIGNMENT, EncodedRows, Prefilter
from .._kernels.prefilter_dispatch import get_prefilter
from .cells import CellOrder, Cells, sort_by_cell


class Operand(NamedTuple):
    """One side of a search. Candidate lists refer to its rows by their *position*."""

    values: Array
    order: CellOrder | None = None
    """If None, a row's position is its index."""
    encoded: EncodedRows | None = None

    @property
    def cell_slices(self) -> list[slice]:
        return self.order.slices if self.order else [slice(0, self.values.shape[0])]

    def get_rows(self, tile: slice) -> Array:
        return take(self.values, self.order.indices[tile]) if self.order else self.values[tile, :]

    def reorder(self, row_values: Array) -> Array:
        """Order an array with an entry for each row by position."""
        return take(row_values, self.order.indices) if self.order else row_values


class Layout(NamedTuple):
    """The indexed rows, and all that is needed to prepare queries in the same way."""

    transform: Float32Transform
    rows: Operand
    cells: Cells | None = None
    basis: Array | None = None
    """If not None, the encoded rows are the `reduce_points` in these directions."""

    def get_transform(self, cell: int) -> Float32Transform:
        return self.cells.get_transform(cell) if self.cells else self.transform

    def add_cells(self, cells: Cells | None) -> "Layout":
        return Layout(self.transform, Operand(self.rows.values, cells and cells.order), cells)

    def add_encoding(
        self, context: ExecutionContext, prefilter: Prefilter, basis: Array | None
    ) -> "Layout":
        layout = self._replace(basis=basis)
        return layout._replace(rows=layout._encode(context, prefilter, self.rows))

    def prepare_queries(self, context: ExecutionContext, Q: Array) -> Operand:
        queries = Operand(Q, self.cells and sort_by_cell(context, self.cells.centers, Q))
        prefilter = self.rows.encoded and get_prefilter(get_kernels(context), Q.shape[1])
        return self._encode(context, prefilter, queries) if prefilter else queries

    def _encode(self, context: ExecutionContext, prefilter: Prefilter, operand: Operand) -> Operand:
        xp, (n, d), transform, basis = context.xp, operand.values.shape, self.transform, self.basis
        encoded = prefilter.allocate_encoded_rows(n, d if basis is None else basis.shape[0] + 1)
        relative_error = transform.relative_error
        if basis is not None:  # The norm of a reduced row is itself too large, by as much again.
            relative_error += 2 * compute_relative_error(transform, basis.shape[0])

        def encode_tile(tile: slice) -> None:
            X, tile_transform = operand.get_rows(tile), transform
            if self.cells and operand.order:
                origins = take(self.cells.centers.values, operand.order.labels[tile])
                X = X * transform.scale - origins * transform.scale
                tile_transform = Float32Transform(xp.zeros_like(transform.origin), 1.0)
            if basis is not None:
                X = reduce_points(transform, basis, tile_transform.project(X)[0])[0]
                tile_transform = Float32Transform(xp.zeros_like(X[0, :]), 1.0)
            prefilter.encode_rows(tile_transform, X, relative_error, encoded, tile.start)

        size = cdiv(context.get_tile_rows(24 * d), ENCODED_ROW_ALIGNMENT) * ENCODED_ROW_ALIGNMENT
        with limit_blas_threads() if basis is not None else nullcontext():
            context.run(encode_tile, make_slices(n, size))
        return operand._replace(encoded=encoded)
