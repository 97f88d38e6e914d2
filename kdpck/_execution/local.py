"""Execution in this process, on input that is in memory or streamed in chunks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, open_context
from .._backend.memory import require_memory
from .._backend.spill import allocate_or_memmap
from .._data.dataset import ChunkedDataset, InMemoryDataset, StreamingDataset
from .._data.scaling import unify_points
from .._peaks.density import build_neighbor_graph, compute_paper_cutoff, compute_paper_density
from .._preprocessing.preprocessor import Preprocessor, check_sparse_options
from .._protocols import ExecutionOptions, RowFunction, Validator, list_outputs, pack_outputs
from .._search.index import Index
from .._search.radius import Radius, RadiusNeighbors
from .._validation.arrays import check_points
from .._validation.chunks import offset_row_numbers, validate_chunks
from .._validation.features import FeatureSchema, check_matching_points, describe_features
from .._validation.parameters import check_k, check_n_neighbors
from .._validation.targets import check_regression_targets, check_targets, encode_classes
from .._validation.weights import check_weights
from .fitted_index import LocalIndex, copy_points
from .streaming import plan_chunks, slice_rows


class LocalExecutor(NamedTuple):
    """Implements `Executor`."""

    options: ExecutionOptions
    is_lazy: bool = False

    def open_context(self, X: Any) -> AbstractContextManager[ExecutionContext]:
        return open_context(X, *self.options)

    def make_meta(self, X: Any, name: str = "X") -> Any:
        return X

    def load_dataset(
        self, context: ExecutionContext, X: Any, sample_weight: Any, validate: Validator
    ) -> tuple[ChunkedDataset, float]:
        if (row_slices := plan_chunks(context, X)) is None:
            points = validate(context, X)
            weights, weight_scale = check_weights(context, sample_weight, points.values.shape[0])
            return InMemoryDataset.from_points(points, weights), weight_scale
        meta = validate(context, slice_rows(X, slice(0, 1)))
        weights, weight_scale = check_weights(context.on_host, sample_weight, X.shape[0])
        raw = StreamingDataset([slice_rows(X, row_slice) for row_slice in row_slices], (), meta)
        dataset = validate_chunks(context, raw, "X", [row_slice.start for row_slice in row_slices])
        if weights is not None:
            parts = list(zip(dataset.parts, dataset.split_values(weights), strict=True))
            dataset = replace(dataset, parts=parts, is_weighted=True)
        return dataset, weight_scale

    def load_classes(self, y: Any, n_samples: int) -> tuple[list[Array], Array]:
        return encode_classes(check_targets(y, n_samples))

    def load_targets(self, y: Any, n_samples: int) -> tuple[Array, int]:
        targets = check_regression_targets(y, n_samples)
        return np.array(targets.reshape(n_samples, -1)), targets.ndim

    def build_index(
        self, context: ExecutionContext, X: Any, estimator_name: str, metric: Any, normalize: Any
    ) -> tuple[LocalIndex, dict[str, Any]]:
        check_sparse_options(metric, normalize, X)
        points = check_points(context, X)
        schema = FeatureSchema(estimator_name, describe_features(X, points.values.shape[1]))
        preprocessor = Preprocessor.fit(
            context, metric, normalize, InMemoryDataset.from_points(points)
        )
        points = copy_points(context, points)
        index = LocalIndex(context.output_device.transfer(points.values), preprocessor, schema)
        index.get_index(context, points)
        return index, schema.attributes | preprocessor.to_attributes()

    def index_dataset(self, context: ExecutionContext, dataset: ChunkedDataset) -> Index:
        if isinstance(dataset, InMemoryDataset):
            return Index(dataset.meta)
        n, d = dataset.n_rows, dataset.meta.values.shape[1]
        require_memory(context.device, 24 * n * d, f"An index of all {n:,} rows")
        return Index(dataset.take(context, context.arange(n)).points)

    def map_rows(self, func: RowFunction, X: Any, chunk_sizes: Sequence[int] = ()) -> Any:
        with self.open_context(X) as context:
            if (row_slices := plan_chunks(context, X)) is None:
                return func(context, X)
            outputs: list[Array] = []
            for row_slice, result in _iter_chunk_results(context, func, X, row_slices):
                arrays = list_outputs(result)
                outputs = outputs or [
                    allocate_or_memmap((X.shape[0], *x.shape[1:]), x.dtype) for x in arrays
                ]
                for output, array in zip(outputs, arrays, strict=True):
                    output[row_slice] = array
            return pack_outputs(result, outputs)

    def query_radius(self, index: LocalIndex, X: Any, radius: Radius) -> RadiusNeighbors:
        with self.open_context(index.training_rows if X is None else X) as context:
            if (row_slices := plan_chunks(context, X)) is None:
                return index.search_radius(context, X, radius)
            radii = (radius if isinstance(radius, float) else radius[x] for x in row_slices)

            def search_chunk(context: ExecutionContext, queries: Any) -> RadiusNeighbors:
                return index.search_radius(context, queries, next(radii))

            results = [x for _, x in _iter_chunk_results(context, search_chunk, X, row_slices)]
        distances, indices, indptrs = zip(*results, strict=True)
        indptr = np.cumsum(np.concatenate([[0], *map(np.diff, indptrs)]))
        return RadiusNeighbors(np.concatenate(distances), np.concatenate(indices), indptr)

    def query_knn(self, X: Any, queries: Any, k: int, metric: Any) -> tuple[Array, Array]:
        with self.open_context(X) as context:
            preprocessor, transfer = (
                Preprocessor.from_metric(metric),
                context.output_device.transfer,
            )
            check_sparse_options(metric, False, X, queries)
            matrices = check_matching_points(context, X, queries, "queries")
            (points, *query_points), converter, dtype = preprocessor.unify(context, matrices)
            k = check_k(k, points.values.shape[0], queries is None)
            neighbors = Index(points).search(
                context, k, *query_points, dtype=dtype, converter=converter
            )
            return transfer(neighbors.distances), transfer(neighbors.indices)

    def compute_density(self, X: Any, n_neighbors: Any) -> Array:
        with self.open_context(X) as context:
            (points,), _ = unify_points(check_points(context, X), check_small_values=True)
            k = check_n_neighbors(n_neighbors, points.values.shape[0])
            distances = build_neighbor_graph(context, Index(points), k).distances
            density = compute_paper_density(context, distances, compute_paper_cutoff(distances))
            density = context.xp.astype(density, points.values.dtype, copy=False)
            return context.output_device.transfer(density)


def _iter_chunk_results(
    context: ExecutionContext, func: Callable[..., Any], X: Any, row_slices: list[slice]
) -> Iterator[tuple[slice, Any]]:
    for row_slice in context.show_progress(iter(row_slices), "Chunks", len(row_slices)):
        with offset_row_numbers(row_slice.start):
            result = func(context.without_progress, slice_rows(X, row_slice))
        yield row_slice, result
