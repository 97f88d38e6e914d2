"""The base of the K-means estimators: preparing the input, and using the fitted centers."""

from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from .._backend import Array, ExecutionContext
from .._data.dataset import ChunkedDataset
from .._data.points import DistanceConverter
from .._data.scaling import unify_datasets
from .._execution.centers import CenterQuery
from .._kmeans.lloyd import KMeansResult, assign
from .._kmeans.sampling import count_rows
from .._preprocessing.metrics import resolve_centroid_metric
from .._preprocessing.preprocessor import Preprocessor, check_sparse_options
from .._protocols import Executor
from .._validation.arrays import check_points
from .._validation.features import FeatureSchema, describe_features
from .._validation.parameters import check_positive_int, warn_too_few_distinct_rows
from .base import Estimator


class PreparedInput(NamedTuple):
    """Validated and preprocessed rows and weights, ready for Lloyd's iteration."""

    dataset: ChunkedDataset
    weight_scale: float
    preprocessor: Preprocessor
    converter: DistanceConverter
    schema: FeatureSchema


class KMeansBase(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """An estimator whose clusters are the rows nearest to `cluster_centers_`."""

    metric: str
    cluster_centers_: Array

    def _prepare_input(
        self,
        executor: Executor,
        context: ExecutionContext,
        X: Any,
        sample_weight: Any,
        n_clusters: int,
        normalize: Any = False,
    ) -> PreparedInput:
        metric = resolve_centroid_metric(self.metric)
        check_sparse_options(self.metric, normalize, X)
        dataset, weight_scale = executor.load_dataset(context, X, sample_weight, check_points)
        features = describe_features(executor.make_meta(X), dataset.meta.values.shape[1])
        n_samples, dataset = dataset.n_rows, dataset.persist(context)
        check_positive_int(
            "n_clusters", n_clusters, n_samples, f"rows of X (n_samples={n_samples})"
        )
        preprocessor = Preprocessor.fit(context, metric, normalize, dataset)
        (dataset,), converter = unify_datasets(
            context, preprocessor.transform_dataset(context, dataset)
        )
        dataset = preprocessor.adjust_weights(context, dataset)
        if dataset.is_weighted:
            rows = "non-zero rows" if metric.has_zero_marker else "rows of X"
            unit = f"{rows} whose weight is not zero"
            check_positive_int("n_clusters", n_clusters, count_rows(context, dataset), unit)
        schema = FeatureSchema(type(self).__name__, features)
        return PreparedInput(dataset, weight_scale, preprocessor, converter, schema)

    def _describe_result(
        self,
        executor: Executor,
        context: ExecutionContext,
        X: Any,
        prepared: PreparedInput,
        result: KMeansResult,
    ) -> dict[str, Any]:
        """Return the fitted attributes."""
        dataset, weight_scale, preprocessor, converter, schema = prepared
        centers = preprocessor.inverse_transform(context, result.centers / converter.scale)
        n_clusters, n_iter = centers.shape[0], result.n_iter
        if not preprocessor.is_identity:
            # Label by the centers as they are stored, so that `predict` agrees.
            stored = preprocessor.transform(context, check_points(context, centers), centers.dtype)
            result = assign(context, dataset, stored.values * converter.scale)
        warn_too_few_distinct_rows(int((result.cluster_weight != 0).sum()), n_clusters)
        if (labels := result.labels) is None:
            query = CenterQuery(centers, preprocessor, schema)
            labels = executor.map_rows(query, X, dataset.chunk_sizes)
        return (
            schema.attributes
            | preprocessor.to_attributes()
            | {
                "cluster_centers_": centers,
                "labels_": labels,
                "inertia_": converter.from_sse(result.inertia) * weight_scale,
                "n_iter_": n_iter,
                "n_clusters_": n_clusters,
            }
        )

    def _make_query(self, return_distances: bool = False) -> CenterQuery:
        schema, preprocessor = self._get_schema(), Preprocessor.from_attributes(self.__dict__)
        return CenterQuery(self.cluster_centers_, preprocessor, schema, return_distances)

    def predict(self, X: Any) -> Array:
        """Return the nearest center to each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to label.

        Returns
        -------
        int64 array of shape (n_samples,)
            Indices in `cluster_centers_`. A tie goes to the lower index.
        """
        return self._get_executor(X).map_rows(self._make_query(), X)

    def transform(self, X: Any) -> Array:
        """Return the distance from each row to each center.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to measure.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            Distances in `metric`.

        Raises
        ------
        TypeError
            If `X` is a Dask collection and ``set_output`` asks for a data frame.
        """
        executor, output_config = self._get_executor(X), getattr(self, "_sklearn_output_config", {})
        output = output_config.get("transform", get_config()["transform_output"])
        if executor.is_lazy and output != "default":
            raise TypeError(
                f"transform={output!r} would load the distances of a Dask collection into one "
                "data frame. Call set_output(transform='default') first."
            )
        return executor.map_rows(self._make_query(return_distances=True), X)

    def score(self, X: Any, y: object = None, sample_weight: Any = None) -> float:
        """Return the negative inertia of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to score.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            Minus the weighted sum of squared distances to the nearest centers.
        """
        return -self._make_query().compute_inertia(self._get_executor(X), X, sample_weight)

    @property
    def _n_features_out(self) -> int:
        return self.cluster_centers_.shape[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
