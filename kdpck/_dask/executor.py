"""Execution on Dask workers. The client's own context is always on the CPU."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, open_context
from .._backend.device import HOST
from .._backend.transfer import transfer_all
from .._preprocessing.preprocessor import Preprocessor
from .._protocols import ExecutionOptions, RowFunction, Validator
from .._search.predict import make_neighbor_reducer
from .._search.radius import RadiusNeighbors
from .._validation.arrays import check_points
from .._validation.chunks import offset_row_numbers
from .._validation.features import FeatureSchema, check_matching_points, describe_features
from .._validation.parameters import check_choice, check_k, check_n_neighbors, check_positive_int
from .dataset import DaskDataset
from .fitted_index import DaskFittedIndex, IndexCache
from .graph import make_constant_job
from .index import DaskIndex
from .lazy import list_chunks, make_meta, make_output_metas, wrap_outputs
from .targets import load_classes, load_targets
from .validation import attach_weights, validate_dataset
from .workers import Workers


class DaskExecutor(NamedTuple):
    """Implements `Executor`. ``options.backend`` applies to the workers."""

    options: ExecutionOptions
    is_lazy: bool = True

    def open_context(self, X: Any) -> AbstractContextManager[ExecutionContext]:
        check_choice("backend", self.options.backend, ["auto", "cpu", "gpu"])
        return open_context(None, "cpu", self.options.n_jobs, self.options.verbose)

    def make_meta(self, X: Any, name: str = "X") -> Any:
        return make_meta(X, name)

    def load_dataset(
        self, context: ExecutionContext, X: Any, sample_weight: Any, validate: Validator
    ) -> tuple[DaskDataset, float]:
        validate(context, make_meta(X, "X"))
        dataset = validate_dataset(context, X, "X", self.options)
        return attach_weights(context, dataset, sample_weight)

    def load_classes(self, y: Any, n_samples: int) -> tuple[list[Array], Array]:
        return load_classes(y, n_samples)

    def load_targets(self, y: Any, n_samples: int) -> tuple[Array, int]:
        return load_targets(y, n_samples), y.ndim

    def build_index(
        self, context: ExecutionContext, X: Any, estimator_name: str, metric: Any, normalize: Any
    ) -> tuple[DaskFittedIndex, dict[str, Any]]:
        meta = make_meta(X, "X")
        features = describe_features(meta, check_points(context, meta).values.shape[1])
        dataset = validate_dataset(context, X, "X", self.options).persist(context)
        preprocessor = Preprocessor.fit(context, metric, normalize, dataset)
        indexes = IndexCache(context, dataset, preprocessor)
        index = DaskFittedIndex(X, indexes, FeatureSchema(estimator_name, features))
        return index, features | preprocessor.to_attributes()

    def index_dataset(self, context: ExecutionContext, dataset: DaskDataset) -> DaskIndex:
        return DaskIndex(dataset)

    def map_rows(self, func: RowFunction, X: Any, chunk_sizes: Sequence[int] = ()) -> Any:
        with self.open_context(X) as context:
            output_spec = func.get_output_spec(context, make_meta(X, "X"))
        workers = Workers.from_settings(self.options.backend, self.options.n_jobs)
        shared, empty = (
            make_constant_job(transfer_all(HOST, func)),
            make_output_metas(output_spec, X),
        )
        chunks, origins, sizes = list_chunks(X, chunk_sizes)
        results = [
            workers.make_job(_apply_to_chunk, chunk, shared, origin, empty)
            for chunk, origin, size in zip(chunks, origins, sizes, strict=True)
            if size
        ]
        return wrap_outputs(output_spec, X, results, sizes)

    def query_radius(self, index: Any, X: Any, radius: float) -> RadiusNeighbors:
        with self.open_context(X) as context:
            dataset = validate_dataset(context, index.training_rows, "X", self.options)
            indexes = IndexCache(context, dataset, transfer_all(HOST, index.preprocessor))
        return DaskFittedIndex(None, indexes, index.schema).query_radius(self, X, radius)

    def query_knn(self, X: Any, queries: Any, k: int, metric: Any) -> tuple[Array, Array]:
        check_positive_int("k", k)
        with self.open_context(X) as context:
            preprocessor = Preprocessor.from_metric(metric)
            check_matching_points(
                context, make_meta(X, "X"), make_meta(queries, "queries"), "queries"
            )
            dataset = validate_dataset(context, X, "X", self.options)
            k = check_k(k, dataset.n_rows, queries is None)
            query_dataset = None
            if queries is not None:
                query_dataset = validate_dataset(context, queries, "queries", self.options)
            indexes = IndexCache(context, dataset, preprocessor)
            results, query_dataset, dtype = indexes.search(context, k, query_dataset, False)
        output_spec = make_neighbor_reducer(k, True, False).get_output_spec(dtype)
        template = queries if hasattr(queries, "_meta") else X
        return wrap_outputs(output_spec, template, results, query_dataset.chunk_sizes)

    def compute_density(self, X: Any, n_neighbors: Any) -> Array:
        with self.open_context(X) as context:
            dataset = validate_dataset(context, X, "X", self.options)
            k = check_n_neighbors(n_neighbors, dataset.n_rows)
            results = IndexCache(context, dataset, Preprocessor()).compute_density(context, k)
        return wrap_outputs(np.empty(0, dataset.meta.values.dtype), X, results, dataset.chunk_sizes)


def _apply_to_chunk(
    context: ExecutionContext, chunk: Any, func: RowFunction, origin: int | str, empty: list[Array]
) -> Any:
    if not chunk.shape[0]:
        return empty
    with offset_row_numbers(origin):
        return func(context, chunk)
