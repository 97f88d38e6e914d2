"""Neighbor queries against training rows that stay on the Dask workers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, Device, ExecutionContext, to_host
from .._backend.device import HOST
from .._backend.indexing import take
from .._backend.transfer import transfer_all
from .._data.dataset import compute_offsets
from .._data.points import DistanceConverter
from .._data.scaling import unify_datasets
from .._peaks.density import (
    build_neighbor_graph,
    compute_paper_cutoff,
    compute_paper_density,
    get_n_neighbors,
)
from .._preprocessing.preprocessor import Preprocessor
from .._protocols import Executor, list_outputs, pack_outputs
from .._search.knn import Neighbors
from .._search.predict import NeighborReducer
from .._search.radius import RadiusNeighbors, query_rounded_radius
from .._validation.arrays import is_dask
from .._validation.features import FeatureSchema
from .dataset import DaskDataset
from .graph import (
    Job,
    get_chunk_jobs,
    get_progress_label,
    make_constant_job,
    make_job,
    persist_jobs,
    require_local_memory,
)
from .index import DaskIndex
from .lazy import compute_on_client, make_meta, wrap_outputs
from .shuffle import take_distributed
from .validation import validate_dataset


class IndexCache:
    """Preprocessed rows, with an index for each dtype and scale that queries have required."""

    def __init__(
        self, context: ExecutionContext, dataset: DaskDataset, preprocessor: Preprocessor
    ) -> None:
        self._dtype, self._preprocessor = dataset.meta.values.dtype, preprocessor
        self._dataset = preprocessor.transform_dataset(context, dataset, use_float64=True)
        self._indexes: dict[tuple[Any, DistanceConverter], DaskIndex] = {}

    def prepare_queries(
        self, context: ExecutionContext, queries: DaskDataset | None
    ) -> tuple[DaskIndex, DaskDataset | None, DistanceConverter]:
        """Return an index, `queries` in its dtype and scale, and their converter."""
        datasets = [self._dataset]
        if queries is not None:
            datasets.append(self._preprocessor.transform_dataset(context, queries, True))
        (dataset, *rest), converter = unify_datasets(context, *datasets, check_small_values=True)
        index = self._indexes.setdefault((dataset.meta.values.dtype, converter), DaskIndex(dataset))
        return index, rest[0] if rest else None, converter

    def get_result_dtype(self, queries: DaskDataset | None) -> Any:
        query_dtype = self._dtype if queries is None else queries.meta.values.dtype
        return np.result_type(self._dtype, query_dtype)

    def search(
        self, context: ExecutionContext, k: int, queries: DaskDataset | None, use_float64: bool
    ) -> tuple[list[Job], DaskDataset, Any]:
        """Return the `Neighbors` of each chunk of queries, the queries, and the distance dtype."""
        dtype = np.dtype(np.float64) if use_float64 else self.get_result_dtype(queries)
        index, queries, converter = self.prepare_queries(context, queries)
        return (
            index.search_lazy(context, k, queries, converter, dtype),
            queries or index.dataset,
            dtype,
        )

    def compute_density(self, context: ExecutionContext, n_neighbors: int | None) -> list[Job]:
        """Return the published density ρ of each chunk."""
        index = self.prepare_queries(context, None)[0]
        dataset = index.dataset
        if k := get_n_neighbors(index.n_rows, n_neighbors):
            require_local_memory(8 * index.n_rows * k, "these neighbors")
            neighbors = index.search_lazy(context, k, None)
        else:
            neighbors = [make_constant_job(build_neighbor_graph(context, index, None))]
        distances = persist_jobs(
            [make_job(_get_distances, x) for x in neighbors],
            get_progress_label(context, "Neighbors"),
        )
        cutoff = compute_paper_cutoff(
            wrap_outputs(np.empty((0, k or 1)), None, distances, dataset.chunk_sizes)
        )
        return [dataset.workers.make_job(_compute_chunk_density, x, cutoff) for x in distances]


class DaskFittedIndex(NamedTuple):
    """Implements `FittedIndex`. Its methods take a `DaskExecutor`."""

    training_rows: Any
    indexes: IndexCache
    schema: FeatureSchema

    def get_index(self, context: ExecutionContext) -> tuple[DaskIndex, DistanceConverter]:
        index, _, converter = self.indexes.prepare_queries(context, None)
        return index, converter

    def query(self, executor: Executor, X: Any, k: int, reducer: NeighborReducer) -> Any:
        """The results are lazy unless `X` is given and is not a Dask collection."""
        with executor.open_context(X) as context:
            queries = self._validate_queries(context, executor, X)
            neighbors, queries, dtype = self.indexes.search(
                context, k, queries, reducer.use_float64
            )
        indices, reduce_func = (
            [make_job(_flatten_indices, x) for x in neighbors],
            reducer.reduce_func,
        )
        gathered = [_gather_values(values, indices) for values in reducer.row_values]
        results = [
            queries.workers.make_job(_reduce_chunk, chunk, reduce_func, *values)
            for chunk, *values in zip(neighbors, *gathered, strict=True)
        ]
        template = self.training_rows if X is None else X
        lazy = wrap_outputs(reducer.get_output_spec(dtype), template, results, queries.chunk_sizes)
        if is_dask(template):
            return lazy
        return transfer_all(
            Device.from_array(X), pack_outputs(lazy, compute_on_client(*list_outputs(lazy)))
        )

    def query_radius(self, executor: Executor, X: Any, radius: float) -> RadiusNeighbors:
        with executor.open_context(X) as context:
            queries = self._validate_queries(context, executor, X)
            is_float32 = self.indexes.get_result_dtype(queries) == np.float32
            index, queries, converter = self.indexes.prepare_queries(context, queries)
            search = partial(index.query_radius, context, queries, converter=converter)
            return query_rounded_radius(search, radius, is_float32)

    def _validate_queries(
        self, context: ExecutionContext, executor: Executor, X: Any
    ) -> DaskDataset | None:
        if X is None:
            return None
        self.schema.check(context, make_meta(X, "X"))
        return validate_dataset(context, X, "X", executor.options)


def _get_distances(neighbors: Neighbors) -> Array:
    return neighbors.distances


def _compute_chunk_density(context: ExecutionContext, distances: Array, cutoff: float) -> Array:
    return to_host(compute_paper_density(context, context.device.transfer(distances), cutoff))


def _flatten_indices(neighbors: Neighbors) -> Array:
    return neighbors.indices.reshape(-1)


def _gather_values(values: Any, indices: list[Job]) -> list[Job]:
    if is_dask(values):
        return take_distributed(get_chunk_jobs(values), compute_offsets(values.chunks[0]), indices)
    shared = make_constant_job(values)
    return [make_job(take, shared, chunk_indices) for chunk_indices in indices]


def _reduce_chunk(
    context: ExecutionContext, neighbors: Neighbors, reduce_func: Callable[..., Any], *values: Array
) -> Any:
    """`values` have one entry for each neighbor, so the indices are renumbered to match."""
    if values:
        indices = np.arange(neighbors.indices.size).reshape(neighbors.indices.shape)
        neighbors = neighbors._replace(indices=indices)
    return transfer_all(
        HOST, reduce_func(context, transfer_all(context.device, neighbors), *values)
    )
