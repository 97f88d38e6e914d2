"""The base of the density-peak estimators: their training rows, weights and queries."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from sklearn.base import ClusterMixin

from .._backend import Array, ExecutionContext
from .._backend.indexing import flatnonzero, take
from .._data.points import DistanceConverter
from .._execution.fitted_index import LocalIndex
from .._execution.precomputed import PrecomputedFittedIndex
from .._execution.select import compute_results
from .._peaks.attributes import Attributes
from .._peaks.graph_index import complete_index
from .._peaks.predict import NearestRowQuery
from .._peaks.selection import CenterSelection
from .._preprocessing.metrics import resolve_metric, warn_if_order_is_ignored
from .._protocols import Executor, FittedIndex
from .._search.knn import Neighbors
from .._validation.parameters import check_bool
from .._validation.weights import check_weights
from .base import Estimator


class TrainingSet(NamedTuple):
    """The rows of positive weight."""

    attributes: Attributes
    neighbor_index: Any
    converter: DistanceConverter
    weights: Array | None
    excluded_neighbors: Neighbors | None = None
    """For each row of weight 0, the nearest of these rows."""


class DensityPeaksBase(ClusterMixin, Estimator):
    """An estimator whose clusters are the trees under some density peaks."""

    normalize: bool
    noise_labels: bool
    metric: str
    p: float
    metric_params: dict[str, Any] | None

    def predict(self, X: Any) -> Array:
        """Give each row the label of its nearest training row.

        With ``noise_labels=True``, the rows whose `score_samples` is below `offset_` get -1.

        Parameters
        ----------
        X : array-like of shape (m, d)
            The query rows.

        Returns
        -------
        int64 array of shape (m,)
            The label of each row.
        """
        if X is None:
            raise TypeError("X must be rows to label; those of the training rows are labels_.")
        return self._query_nearest(X, return_scores=False)

    def score_samples(self, X: Any) -> Array:
        """Return the negated outlier factor of each row: the lower, the more abnormal.

        A training row gets its entry of `outlier_scores_`. Any other row gets the score of its
        nearest training row, or a lower one if it is unusually far from that row.

        Parameters
        ----------
        X : array-like of shape (m, d)
            The query rows.

        Returns
        -------
        float64 array of shape (m,)
            Negative scores. Those of outliers are below `offset_`, which is -1.

        Examples
        --------
        >>> import numpy as np
        >>> from kdpck import KDPC
        >>> model = KDPC().fit(np.random.default_rng(0).normal(size=(500, 2)))
        >>> model.score_samples([[0.0, 0.0], [9.0, 9.0]]) < model.offset_
        array([False,  True])
        """
        if X is None:
            raise TypeError("X must be rows to score; the training rows have outlier_scores_.")
        return self._query_nearest(X, return_scores=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state["format"] < 3:
            self.p, self.metric_params = 2, None

    def _query_nearest(self, X: Any, return_scores: bool) -> Array:
        index, executor = self._open_index(X)
        return index.query(
            executor, X, 1, NearestRowQuery.make_reducer(self.__dict__, return_scores)
        )

    def _open_training_context(self) -> AbstractContextManager[ExecutionContext]:
        self._check_fitted()
        training_rows = getattr(self, "training_rows_", None)
        return self._get_executor(training_rows).open_context(training_rows)

    def _get_training_index(self, context: ExecutionContext) -> tuple[Any, DistanceConverter]:
        return _get_peaks_index(context, self._open_index(None)[0])

    def _prepare_training_set(
        self,
        executor: Executor,
        context: ExecutionContext,
        X: Any,
        sample_weight: Any,
        selection: CenterSelection,
    ) -> TrainingSet:
        check_bool("noise_labels", self.noise_labels)
        metric = resolve_metric(self.metric, self.p, self.metric_params)
        warn_if_order_is_ignored(self.metric, self.p)
        fitted_index, attributes = self._build_index(executor, context, X, metric, self.normalize)
        index, converter = _get_peaks_index(context, fitted_index)
        selection.get_count(index.n_rows)
        (sample_weight,) = compute_results(sample_weight) if executor.is_lazy else (sample_weight,)
        weights, weight_scale = check_weights(context, sample_weight, index.n_rows)
        weights = None if weights is None else weights * weight_scale
        attributes |= {"_sample_weight_": weights, "training_indices_": None, "offset_": -1.0}
        if weights is None or context.xp.all(weights > 0):
            return TrainingSet(attributes, index, converter, weights)
        if not isinstance(fitted_index, LocalIndex):
            raise ValueError(
                "sample_weight contains zeros, which are not supported with a Dask X. "
                "Remove those rows before fit, and label them with predict."
            )
        positive, excluded = flatnonzero(weights > 0), flatnonzero(weights == 0)
        subset: Any
        if isinstance(fitted_index, PrecomputedFittedIndex):
            subset, nearest = fitted_index.exclude_rows(context, positive, excluded)
            changes = {"_fitted_index": subset}
        else:
            X = context.device.transfer(fitted_index.training_rows)
            subset, changes = self._build_index(
                executor, context, take(X, positive), metric, self.normalize
            )
            index, queries, converter, _ = subset.prepare_queries(context, take(X, excluded))
            nearest = index.search(context, 1, queries, converter=converter)
            subset.schema = fitted_index.schema
        attributes |= changes | {"training_indices_": positive}
        index, converter = _get_peaks_index(context, subset)
        return TrainingSet(attributes, index, converter, take(weights, positive), nearest)


def _get_peaks_index(
    context: ExecutionContext, fitted_index: FittedIndex
) -> tuple[Any, DistanceConverter]:
    index, converter = fitted_index.get_index(context)
    return complete_index(context, index), converter
