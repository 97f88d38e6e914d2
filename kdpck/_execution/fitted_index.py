"""Training rows in memory, with an index for each device on which they have been searched."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, get_namespace, to_host
from .._backend.csr import CsrMatrix
from .._backend.device import HOST
from .._backend.transfer import transfer_all
from .._data.points import DistanceConverter, Points
from .._data.scaling import has_underflow, unify_points
from .._preprocessing.preprocessor import Preprocessor
from .._protocols import Executor
from .._search.index import Index
from .._search.predict import NeighborReducer
from .._search.radius import RadiusNeighbors, query_radius, query_rounded_radius
from .._validation.arrays import check_points
from .._validation.features import FeatureSchema

MAX_SCALED_QUERY = 2.0**430
"""Squared distances to a query with a larger value could overflow."""


class LocalIndex:
    """Implements `FittedIndex`. Indexes are built on first use, and never pickled."""

    def __init__(
        self, training_rows: Array, preprocessor: Preprocessor, schema: FeatureSchema
    ) -> None:
        self.training_rows, self.preprocessor, self.schema = training_rows, preprocessor, schema
        self.is_float32 = training_rows.dtype == get_namespace(training_rows).float32
        self._indexes: dict[tuple[str, str], tuple[Index, DistanceConverter]] = {}
        self._float64_indexes: dict[tuple[str, str], Index] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        preprocessor = transfer_all(HOST, self.preprocessor)
        return LocalIndex, (to_host(self.training_rows), preprocessor, self.schema)

    def get_index(
        self, context: ExecutionContext, validated: Points | None = None
    ) -> tuple[Index, DistanceConverter]:
        """`validated` is the training rows on the context's device, if the caller has them."""
        if (key := context.device.key) not in self._indexes:
            points = validated or check_points(context, self.training_rows)
            (points,), converter, _ = self.preprocessor.unify(context, [points])
            self._indexes[key] = Index(points), converter
        return self._indexes[key]

    def query(self, executor: Executor, X: Any, k: int, reducer: NeighborReducer) -> Any:
        search = _KnnFunction(self, k, reducer)
        if X is not None:
            return executor.map_rows(search, X)
        with executor.open_context(self.training_rows) as context:
            return search(context, None)

    def query_radius(self, executor: Executor, X: Any, radius: float) -> RadiusNeighbors:
        return executor.query_radius(self, X, radius)

    def search_radius(self, context: ExecutionContext, X: Any, radius: float) -> RadiusNeighbors:
        index, queries, converter, dtype = self.prepare_queries(context, X)
        search = partial(query_radius, context, index, queries, converter=converter)
        return query_rounded_radius(search, radius, dtype == context.xp.float32)

    def prepare_queries(
        self, context: ExecutionContext, X: Any
    ) -> tuple[Index, Points | None, DistanceConverter, Any]:
        """Return an index, `X` in its dtype and scale, their converter, and the result dtype."""
        xp, (index, converter) = context.xp, self.get_index(context)
        if X is None:
            return index, None, converter, xp.float32 if self.is_float32 else xp.float64
        queries, points, scale = self.schema.check(context, X), index.points, converter.scale
        dtype = queries.values.dtype if self.is_float32 else xp.float64
        queries = self.preprocessor.transform(context, queries)
        if queries.max_abs * scale > MAX_SCALED_QUERY or has_underflow(queries, scale):
            points = Points(points.values / scale, points.max_abs / scale, points.metric)
            (points, queries), converter = unify_points(points, queries, check_small_values=True)
            return Index(points), queries, converter, dtype
        if queries.values.dtype != points.values.dtype == xp.float32:
            if (key := context.device.key) not in self._float64_indexes:
                self._float64_indexes[key] = Index(points.rescale(xp.float64, 1))
            index = self._float64_indexes[key]
        return index, queries.rescale(index.points.values.dtype, scale), converter, dtype


class _KnnFunction(NamedTuple):
    """Implements `RowFunction`."""

    fitted_index: LocalIndex
    k: int
    reducer: NeighborReducer

    def __call__(self, context: ExecutionContext, X: Any) -> Any:
        index, queries, converter, dtype = self.fitted_index.prepare_queries(context, X)
        dtype = None if self.reducer.use_float64 else dtype
        neighbors = index.search(context, self.k, queries, dtype=dtype, converter=converter)
        return self.reducer.reduce_func(context, neighbors, *self.reducer.row_values)

    def get_output_spec(self, context: ExecutionContext, meta: Any) -> Any:
        dtype = self.fitted_index.schema.check(context, meta).values.dtype
        use_float64 = self.reducer.use_float64 or not self.fitted_index.is_float32
        return self.reducer.get_output_spec(np.float64 if use_float64 else dtype)


def copy_points(context: ExecutionContext, points: Points) -> Points:
    """Copy the rows, so that the caller may modify the original."""
    if isinstance(X := points.values, CsrMatrix):
        return points._replace(values=X.map_arrays(partial(context.xp.asarray, copy=True)))
    copy = context.empty(points.values.shape, points.values.dtype)

    def copy_tile(row_slice: slice) -> None:
        copy[row_slice, :] = points.values[row_slice, :]

    context.run(copy_tile, context.make_tiles(copy.shape[0], 4 * copy.shape[1]))
    return points._replace(values=copy)
