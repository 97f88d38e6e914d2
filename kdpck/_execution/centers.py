"""Compare input with fitted cluster centers: labels, distances and inertia."""

from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext
from .._data.dataset import InMemoryDataset
from .._data.scaling import unify_datasets, unify_points
from .._kmeans.sampling import sum_weights, weight_by_error
from .._preprocessing.preprocessor import Preprocessor
from .._protocols import Executor
from .._search import assign_to_centers, compute_distance_matrix
from .._validation.arrays import check_points
from .._validation.features import FeatureSchema


class CenterQuery(NamedTuple):
    """Implements `RowFunction`: each row's nearest center, or its distances to all centers."""

    centers: Array
    preprocessor: Preprocessor
    schema: FeatureSchema
    return_distances: bool = False

    def __call__(self, context: ExecutionContext, X: Any) -> Array:
        matrices = [self.schema.check(context, X), check_points(context, self.centers)]
        if not self.preprocessor.is_identity:
            matrices = [self.preprocessor.transform(context, x, x.values.dtype) for x in matrices]
        (points, centers), converter = unify_points(*matrices)
        if self.return_distances:
            result = compute_distance_matrix(
                context, points, centers, converter, points.values.dtype
            )
        else:
            result = assign_to_centers(context, points, centers.values)
        return context.output_device.transfer(result)

    def get_output_spec(self, context: ExecutionContext, meta: Any) -> Array:
        matrices = self.schema.check(context, meta), check_points(context, self.centers)
        dtype = np.result_type(*(points.values for points in matrices))
        n_centers = self.centers.shape[0]
        return np.empty((0, n_centers), dtype) if self.return_distances else np.empty(0, np.int64)

    def compute_inertia(self, executor: Executor, X: Any, sample_weight: Any) -> float:
        with executor.open_context(X) as context:
            dataset, weight_scale = executor.load_dataset(
                context, X, sample_weight, self.schema.check
            )
            datasets = dataset, InMemoryDataset.from_points(check_points(context, self.centers))
            transformed = (self.preprocessor.transform_dataset(context, x) for x in datasets)
            (dataset, centers), converter = unify_datasets(context, *transformed)
            dataset = self.preprocessor.adjust_weights(context, dataset)
            errors = dataset.map_chunks(context, weight_by_error, centers.meta)
            return converter.from_sse(sum(errors.map(context, sum_weights))) * weight_scale
