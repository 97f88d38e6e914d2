"""Training rows of which only the distances are known: ``metric="precomputed"``."""

import math
from typing import Any

from .._backend import Array, ExecutionContext, to_host
from .._backend.device import has_float32_dtype
from .._data.distance_table import PRECOMPUTED, DenseTable, make_table_points
from .._data.points import DistanceConverter, Points
from .._data.scaling import MAX_EXPONENT, MIN_EXPONENT
from .._preprocessing.preprocessor import Preprocessor
from .._protocols import Executor
from .._search.knn import Neighbors
from .._search.precomputed import PrecomputedIndex
from .._search.predict import NeighborReducer, make_neighbor_reducer
from .._search.radius import Radius, RadiusNeighbors
from .._validation.arrays import reject_dask
from .._validation.dataframes import get_column_labels
from .._validation.distances import Distances, check_distances, check_square_distances
from .._validation.features import FeatureSchema, describe_features
from .._validation.parameters import check_bool, check_k
from .._validation.sparse import is_sparse
from .fitted_index import LocalIndex


class PrecomputedFittedIndex(LocalIndex):
    """Implements `FittedIndex`. A query is a row of distances to all training rows."""

    def __init__(self, matrix: Any, schema: FeatureSchema, columns: Array | None = None) -> None:
        """Only the training rows at `columns` are searched; by default, all."""
        self.training_rows, self.schema, self.columns = matrix, schema, columns
        self.preprocessor = Preprocessor(PRECOMPUTED)
        self.is_float32 = has_float32_dtype(matrix)
        self._tables: dict[tuple[str, str], tuple[PrecomputedIndex, DistanceConverter]] = {}

    @staticmethod
    def fit(
        context: ExecutionContext, X: Any, estimator_name: str, normalize: Any = False
    ) -> tuple["PrecomputedFittedIndex", dict[str, Any]]:
        """Index `X`. Also returns the fitted attributes that describe it."""
        if check_bool("normalize", normalize):
            raise ValueError(
                "normalize=True scales features, which metric='precomputed' does not have. "
                "Scale them before computing the distances."
            )
        distances = check_square_distances(context, X)
        schema = FeatureSchema(estimator_name, describe_features(X, distances.table.shape[1]))
        matrix = distances.matrix
        matrix = matrix if is_sparse(matrix) else context.output_device.transfer(matrix)
        index = PrecomputedFittedIndex(matrix, schema)
        index._get_table_index(context, distances)
        return index, schema.attributes | index.preprocessor.to_attributes()

    def __reduce__(self) -> tuple[Any, ...]:
        matrix = (
            self.training_rows if is_sparse(self.training_rows) else to_host(self.training_rows)
        )
        columns = None if self.columns is None else to_host(self.columns)
        return PrecomputedFittedIndex, (matrix, self.schema, columns)

    def _get_table_index(
        self, context: ExecutionContext, validated: Distances | None = None
    ) -> tuple[PrecomputedIndex, DistanceConverter]:
        if (key := context.device.key) not in self._tables:
            table, largest, _ = validated or check_distances(context, self.training_rows)
            exponent = math.frexp(largest)[1]
            scale = 1.0 if MIN_EXPONENT < exponent < MAX_EXPONENT else 2.0 ** min(-exponent, 1000)
            points = make_table_points(context, table, largest, scale)
            if self.columns is not None:
                points = points.take(context.device.transfer(self.columns))
            self._tables[key] = PrecomputedIndex(points), DistanceConverter(scale, PRECOMPUTED)
        return self._tables[key]

    def get_index(
        self, context: ExecutionContext, validated: Points | None = None
    ) -> tuple[Any, DistanceConverter]:
        return self._get_table_index(context)

    def exclude_rows(
        self, context: ExecutionContext, kept: Array, excluded: Array
    ) -> tuple["PrecomputedFittedIndex", Neighbors]:
        """Return the index of the `kept` rows, and the nearest of them to each `excluded` row."""
        index, converter = self._get_table_index(context)
        queries = index.gather(context, excluded)
        nearest = index.take_subset(context, kept).search(context, 1, queries, converter=converter)
        return PrecomputedFittedIndex(self.training_rows, self.schema, kept), nearest

    def query(self, executor: Executor, X: Any, k: int, reducer: NeighborReducer) -> Any:
        reject_dask(X, "X")
        return super().query(executor, X, k, reducer)

    def query_radius(self, executor: Executor, X: Any, radius: Radius) -> RadiusNeighbors:
        reject_dask(X, "X")
        return super().query_radius(executor, X, radius)

    def prepare_queries(
        self, context: ExecutionContext, X: Any
    ) -> tuple[Any, Points | None, DistanceConverter, Any]:
        xp, (index, converter) = context.xp, self._get_table_index(context)
        if X is None:
            return index, None, converter, xp.float32 if self.is_float32 else xp.float64
        features = self.schema.attributes
        table, largest, is_float32 = check_distances(context, X)
        if table.shape[1] != (n := features["n_features_in_"]):
            raise ValueError(
                f"X has {table.shape[1]} features, but {self.schema.estimator_name} is expecting "
                f"{n} features as input: with metric='precomputed', each row of X holds the "
                f"distances from a query to the {n} training rows."
            )
        if isinstance(table, DenseTable) and get_column_labels(X) is not None:
            self.schema.check(context, X)
        queries = make_table_points(context, table, largest, converter.scale)
        return index, queries, converter, xp.float32 if is_float32 else xp.float64


def query_precomputed_knn(executor: Executor, X: Any, queries: Any, k: int) -> tuple[Array, Array]:
    """Implement `kdpck.knn`."""
    with executor.open_context(X) as context:
        index, attributes = PrecomputedFittedIndex.fit(context, X, "knn")
    k = check_k(k, attributes["n_features_in_"], queries is None)
    distances, indices = index.query(executor, queries, k, make_neighbor_reducer(k, True, False))
    return distances, indices


def check_precomputed_pairs(context: ExecutionContext, X: Any, Y: Any) -> Any:
    """Implement `kdpck.pairwise_distances`: return the validated `X`."""
    distances = check_square_distances(context, X) if Y is None else check_distances(context, X)
    n_columns = distances.table.shape[1]
    if Y is not None and n_columns != (n_rows := Y.shape[0] if hasattr(Y, "shape") else len(Y)):
        raise ValueError(
            f"With metric='precomputed', X must have a column for each of the {n_rows} rows of Y; "
            f"got {n_columns}."
        )
    return X if is_sparse(X) else context.output_device.transfer(distances.matrix)
