"""Label and score new rows from their nearest training row."""

from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext
from .._backend.indexing import take
from .._data.metric import Metric
from .._preprocessing.metrics import get_fitted_metric
from .._search.knn import Neighbors
from .._search.predict import NeighborReducer
from .attributes import Attributes
from .outliers import compute_query_factors


class NearestRowQuery(NamedTuple):
    """Reads the attributes of each query's nearest training row."""

    training_indices: Array | None
    metric: Metric

    @staticmethod
    def make_reducer(attributes: Attributes, return_scores: bool) -> NeighborReducer:
        query = NearestRowQuery(attributes["training_indices_"], get_fitted_metric(attributes))
        labels = attributes["labels_"]
        values = attributes["outlier_scores_"], attributes["_noise_radii_"]
        if return_scores:
            return NeighborReducer(query.predict_scores, _get_score_spec, values)
        if attributes["noise_labels"]:
            return NeighborReducer(query.predict_noise_labels, _get_label_spec, (labels, *values))
        return NeighborReducer(query.predict_labels, _get_label_spec, (labels,))

    def predict_labels(
        self, context: ExecutionContext, neighbors: Neighbors, labels: Array
    ) -> Array:
        return context.output_device.transfer(self._take_nearest(context, neighbors, labels))

    def predict_noise_labels(
        self, context: ExecutionContext, neighbors: Neighbors, *values: Array
    ) -> Array:
        """`values` are the labels, outlier scores and noise radii of the training rows."""
        labels, scores, radii = (self._take_nearest(context, neighbors, x) for x in values)
        is_outlier = (scores < -1) | (neighbors.distances[:, 0] > radii)
        return context.output_device.transfer(context.xp.where(is_outlier, -1, labels))

    def predict_scores(
        self, context: ExecutionContext, neighbors: Neighbors, scores: Array, radii: Array
    ) -> Array:
        scores, radii = (self._take_nearest(context, neighbors, x) for x in (scores, radii))
        factors = compute_query_factors(neighbors.distances[:, 0], -scores, radii, self.metric)
        return context.output_device.transfer(-factors)

    def _take_nearest(
        self, context: ExecutionContext, neighbors: Neighbors, values: Array
    ) -> Array:
        nearest = neighbors.indices[:, 0]
        if self.training_indices is not None:
            nearest = take(context.device.transfer(self.training_indices), nearest)
        return take(context.device.transfer(values), nearest)


def _get_label_spec(_: Any) -> Array:
    return np.empty(0, np.int64)


def _get_score_spec(_: Any) -> Array:
    return np.empty(0)
