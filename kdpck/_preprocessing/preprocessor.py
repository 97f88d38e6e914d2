"""Apply a metric's row transform, or min–max scaling, to matrices and data sets."""

from typing import Any, NamedTuple

from .._backend import Array, ExecutionContext
from .._backend.csr import CsrMatrix
from .._data.dataset import Chunk, ChunkedDataset
from .._data.distance_table import is_precomputed
from .._data.metric import EUCLIDEAN, Metric
from .._data.points import DistanceConverter, Points
from .._data.scaling import unify_points
from .._validation.parameters import check_bool
from .._validation.sparse import is_sparse, reject_sparse
from .metrics import get_fitted_metric, resolve_metric
from .min_max import MinMaxRange
from .unit_norm import exclude_zero_rows


class Preprocessor(NamedTuple):
    """Maps rows to points whose lengths order their pairs as `metric` does."""

    metric: Metric = EUCLIDEAN
    min_max: MinMaxRange | None = None

    @staticmethod
    def from_metric(metric: Any) -> "Preprocessor":
        """`metric` is a `Metric`, or the name of one."""
        if is_precomputed(metric):
            raise ValueError(
                "metric='precomputed' is not supported by this call, nor with a Dask collection. "
                "Pass the rows with their metric, or a matrix in memory to a neighbor estimator."
            )
        return Preprocessor(resolve_metric(metric))

    @staticmethod
    def fit(
        context: ExecutionContext, metric: Any, normalize: Any, dataset: ChunkedDataset
    ) -> "Preprocessor":
        preprocessor = Preprocessor.from_metric(metric)
        if not check_bool("normalize", normalize):
            return preprocessor
        if preprocessor.metric.is_unit_norm:
            raise ValueError(
                "normalize=True moves the origin, which changes every angle; "
                f"it cannot be combined with metric={preprocessor.metric.name!r}."
            )
        return preprocessor._replace(min_max=MinMaxRange.fit(context, dataset))

    @staticmethod
    def from_attributes(attributes: dict[str, Any]) -> "Preprocessor":
        """Invert `to_attributes`."""
        metric = get_fitted_metric(attributes)
        if "data_min_" not in attributes:
            return Preprocessor(metric)
        return Preprocessor(metric, MinMaxRange(attributes["data_min_"], attributes["data_max_"]))

    def to_attributes(self) -> dict[str, Any]:
        limits = zip(("data_min_", "data_max_"), self.min_max or (), strict=False)
        params = {"effective_metric_params_": self.metric.params} if self.metric.params else {}
        return {"effective_metric_": self.metric.name, **params, **dict(limits)}

    @property
    def is_identity(self) -> bool:
        return self.min_max is None and self.metric == EUCLIDEAN

    def transform(self, context: ExecutionContext, points: Points, dtype: Any = None) -> Points:
        """Transform `points`.

        Unit-norm rows have the given `dtype`: by default float64, so that rounding them does
        not reorder the neighbors of float32 rows.
        """
        if isinstance(points.values, CsrMatrix):
            check_sparse_options(self.metric, self.min_max is not None, points.values)
        if (metric := self.metric).is_unit_norm:
            dtype = context.xp.float64 if dtype is None else dtype
            return Points(metric.transform_rows(context, points.values, dtype), 1.0, metric)
        points = self.min_max.transform(context, points.values) if self.min_max else points
        return points if points.metric is metric else points._replace(metric=metric)

    def unify(
        self, context: ExecutionContext, matrices: list[Points]
    ) -> tuple[list[Points], DistanceConverter, Any]:
        """Transform `matrices` for a search among them. Also returns the dtype of the results."""
        dtype = context.xp.result_type(*(points.values.dtype for points in matrices))
        transformed = (self.transform(context, points) for points in matrices)
        return *unify_points(*transformed, check_small_values=True), dtype

    def transform_dataset[DatasetT: ChunkedDataset](
        self, context: ExecutionContext, dataset: DatasetT, use_float64: bool = False
    ) -> DatasetT:
        """Transform each chunk. Unit-norm rows keep their dtype unless `use_float64`."""
        if self.is_identity:
            return dataset
        dataset = dataset.map_chunks(context, _transform_chunk, self, use_float64).persist(context)
        if self.min_max:
            return dataset.with_max_abs(max(dataset.map(context, _get_max_abs)))
        return dataset

    def inverse_transform(self, context: ExecutionContext, centers: Array) -> Array:
        """Map cluster centers back to the columns and units of the input."""
        centers = self.metric.inverse_transform_rows(context, centers)
        return self.min_max.inverse_transform(context, centers) if self.min_max else centers

    def adjust_weights(self, context: ExecutionContext, dataset: ChunkedDataset) -> ChunkedDataset:
        """Give zero weight to the transformed rows that cannot contribute to a mean."""
        return exclude_zero_rows(context, dataset) if self.metric.has_zero_marker else dataset


def supports_sparse(metric: Any, p: Any = 2) -> bool:
    """Return whether `metric` is valid, and measures sparse rows."""
    try:
        return resolve_metric(metric, p).supports_sparse
    except (TypeError, ValueError):
        return False


def check_sparse_options(metric: Any, normalize: Any, *inputs: Any) -> None:
    """Raise if one of `inputs` is sparse, and `metric` or `normalize` needs dense rows.

    It takes the caller's input, so that the outcome does not depend on `choose_format`.
    """
    for X in filter(is_sparse, inputs):
        if not (resolved := resolve_metric(metric)).supports_sparse:
            alternative = "Use metric='euclidean' or metric='cosine'"
            reject_sparse(X, f"metric={resolved.name!r}", alternative)
        if check_bool("normalize", normalize):
            alternative = "Scale the columns with sklearn.preprocessing.MaxAbsScaler"
            reject_sparse(X, "normalize=True, which shifts the zeros,", alternative)


def _transform_chunk(
    context: ExecutionContext, chunk: Chunk, preprocessor: Preprocessor, use_float64: bool
) -> Chunk:
    dtype = None if use_float64 else chunk.points.values.dtype
    return chunk._replace(points=preprocessor.transform(context, chunk.points, dtype))


def _get_max_abs(context: ExecutionContext, chunk: Chunk) -> float:
    return chunk.points.max_abs
