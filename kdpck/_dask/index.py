"""Exact neighbors on a cluster: search each partition, and merge by squared distance.

With few features, a query first searches the partition that contains it, and then only those
within the distance of its k-th neighbor. Otherwise every pair of chunks is searched.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.device import HOST
from .._backend.memory import require_memory
from .._backend.top_k import select_k_nearest
from .._data.dataset import Chunk
from .._data.points import EUCLIDEAN_DISTANCES
from .._kernels import INNER_PRODUCT, INVALID_INDEX
from .._kernels.portable.tree_query import compute_box_lower_bounds
from .._search import DistanceConverter, Index, Points, compute_center_sq_distances
from .._search.knn import Neighbors
from .._search.radius import RadiusNeighbors, query_radius
from .dataset import DaskDataset
from .graph import (
    Job,
    compute,
    get_progress_label,
    make_constant_job,
    make_job,
    persist_jobs,
    reduce_jobs,
    require_local_memory,
    run_graph,
)
from .partition import (
    Partition,
    Partitioning,
    SpatialLayout,
    find_containing_partitions,
    iter_overlapping_partitions,
    partition_by_chunk,
    partition_spatially,
)
from .shuffle import Table, find_chunks, shuffle_tables, sort_table

MAX_SPATIAL_FEATURES = 8
"""With more features, most queries must search most partitions."""
MAX_UNSHUFFLED_QUERY_CHUNKS = 4
CLIENT_BYTES_PER_ROW = 128
"""The client memory that density peaks use for each row, apart from its neighbors."""

type _Plan = dict[int, Array]
"""Maps a partition to the queries, indexed within their own partition, that must search it."""


class _IdentityConverter(DistanceConverter):
    """Keeps distances squared, since a square root can turn distinct values into ties."""

    def from_sq_distances(self, sq_distances: Array) -> Array:
        return sq_distances


class _PartialResult(NamedTuple):
    """The nearest rows so far for the queries at the ascending `query_indices`."""

    query_indices: Array
    sq_distances: Array
    indices: Array


class DaskIndex:
    """A `NeighborIndex` on Dask. The first search that gains from it partitions the rows."""

    def __init__(self, dataset: DaskDataset) -> None:
        self.dataset = dataset
        self._spatial_partitioning: Partitioning | None = None

    @property
    def n_rows(self) -> int:
        return self.dataset.n_rows

    def search_lazy(
        self,
        context: ExecutionContext,
        k: int,
        queries: DaskDataset | None,
        converter: DistanceConverter = EUCLIDEAN_DISTANCES,
        dtype: Any = np.float64,
        rank_filter: Job | None = None,
    ) -> list[Job]:
        """Return a job for the `Neighbors` of each chunk of queries, as `Index.search` would."""
        (row_jobs, layout), (query_jobs, query_layout) = self._partition(context, queries)
        dataset = queries or self.dataset

        def search(i: int, j: int, plan: Job | None = None) -> Job:
            batch = None if queries is None and i == j else _select_queries(query_jobs[i], plan, j)
            arguments = row_jobs[j], batch, k, rank_filter
            return dataset.workers.make_job(_search_partition, *arguments)

        if layout is None:
            results = [[search(i, j) for j in range(len(row_jobs))] for i in range(len(query_jobs))]
        else:
            require_local_memory(32 * dataset.n_rows * k, f"{dataset.n_rows:,} × {k:,} neighbors")
            if queries is None:
                containing: Sequence[Any] = range(len(row_jobs))
                initial = [search(i, i) for i in containing]
            else:
                containing = [make_job(_locate_queries, job, layout) for job in query_jobs]
                results, _ = _expand_plans(
                    context, [make_job(_plan_initial, x) for x in containing], search
                )
                initial = [reduce_jobs(_merge_results, jobs) for jobs in results]
            arguments = zip(query_jobs, initial, containing, strict=True)
            plans = [make_job(_plan_remaining, *args, layout) for args in arguments]
            results, initial = _expand_plans(context, plans, search, initial)
            results = [[*jobs, job] for jobs, job in zip(results, initial, strict=True)]
        merged = (reduce_jobs(_merge_results, jobs) for jobs in results)
        tables = [make_job(_make_table, job, dataset.offsets, converter, dtype) for job in merged]
        if query_layout is not None:
            tables = shuffle_tables(tables, len(dataset.parts))
        return [make_job(_make_neighbors, table) for table in tables]

    def query_radius(
        self,
        context: ExecutionContext,
        queries: DaskDataset | None,
        radius: float,
        converter: DistanceConverter,
    ) -> RadiusNeighbors:
        """Return the result of `query_radius`, on the client."""
        (row_jobs, layout), (query_jobs, _) = self._partition(context, queries)

        def search(i: int, j: int, plan: Job | None = None) -> Job:
            batch = None if queries is None and i == j else _select_queries(query_jobs[i], plan, j)
            return self.dataset.workers.make_job(_find_pairs, row_jobs[j], batch, radius, converter)

        if layout is None:
            jobs = [search(i, j) for i in range(len(query_jobs)) for j in range(len(row_jobs))]
        else:
            sq_radius = (converter.to_search_radius(radius) * (1 + 2.0**-30)) ** 2
            plans = [make_job(_plan_radius, job, sq_radius, layout) for job in query_jobs]
            jobs = [job for jobs in _expand_plans(context, plans, search)[0] for job in jobs]
        counts, jobs = run_graph(
            [make_job(_count_pairs, job) for job in jobs],
            jobs,
            get_progress_label(context, "Pairs"),
        )
        subject = f"The {sum(counts):,} pairs within this radius"
        require_memory(HOST, 72 * sum(counts), subject, f"Reduce radius ({radius:g}).")
        empty = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
        i, j, distances = map(np.concatenate, zip(empty, *compute(jobs), strict=True))
        order = np.lexsort([j, i])
        indptr = np.searchsorted(i[order], np.arange((queries or self.dataset).n_rows + 1))
        return RadiusNeighbors(distances[order], j[order], indptr)

    def _partition(
        self, context: ExecutionContext, queries: DaskDataset | None
    ) -> tuple[Partitioning, Partitioning]:
        """Return the partitions of the rows, and those of the queries."""
        dataset, n_features = self.dataset, self.dataset.meta.values.shape[1]
        # A shuffle costs about as much as a search of one more chunk for each row.
        is_amortized = (queries or dataset).n_rows * (len(dataset.parts) - 1) >= dataset.n_rows
        can_prune = n_features <= MAX_SPATIAL_FEATURES and dataset.meta.metric.p != INNER_PRODUCT
        if not self._spatial_partitioning and is_amortized and can_prune:
            self._spatial_partitioning = partition_spatially(context, dataset, build_trees=True)
        partitioning = self._spatial_partitioning or partition_by_chunk(dataset)
        if queries is None:
            return partitioning, partitioning
        if partitioning.layout is None:
            return partitioning, partition_by_chunk(queries)
        if len(queries.parts) > MAX_UNSHUFFLED_QUERY_CHUNKS:
            return partitioning, partition_spatially(context, queries, build_trees=False)
        # Several graphs read these tasks. Resubmitted and fused, they make the scheduler warn.
        return partitioning, Partitioning(persist_jobs(partition_by_chunk(queries).jobs), None)

    def search(self, context: ExecutionContext, k: int) -> Neighbors:
        n = self.n_rows
        subject = f"Density peaks gather {k} neighbors for each of {n:,} rows on the client, which"
        remedy = f"Reduce n_neighbors ({k}), or fit a sample of the rows."
        require_memory(HOST, n * (32 * k + CLIENT_BYTES_PER_ROW), subject, remedy)
        return _gather_neighbors(context, self.search_lazy(context, k, None))

    def find_nearest_ranked(
        self, context: ExecutionContext, limits: Array, ranks: Array, indices: Array | None = None
    ) -> Neighbors:
        queries = self.dataset if indices is None else self.dataset.take_subset(indices)
        jobs = self.search_lazy(context, 1, queries, rank_filter=make_constant_job((limits, ranks)))
        return _gather_neighbors(context, jobs)

    def compute_sq_distances_to(
        self, context: ExecutionContext, indices: Array, labels: Array
    ) -> Array:
        centers = self.gather(context, indices).values
        chunk_labels = self.dataset.split_values(labels)
        results = self.dataset.map(
            context, _compute_chunk_sq_distances, centers, chunk_args=chunk_labels
        )
        return np.concatenate(results)

    def take_subset(self, context: ExecutionContext, indices: Array) -> "DaskIndex":
        return DaskIndex(self.dataset.take_subset(indices))

    def gather(self, context: ExecutionContext, indices: Array) -> Points:
        n_bytes = 32 * len(indices) * self.dataset.meta.values.shape[1]
        subject = f"On the client, {len(indices):,} peaks or border rows"
        require_memory(HOST, n_bytes, subject, "Fit a sample of the rows.")
        return self.dataset.take(context, indices).points


def _compute_chunk_sq_distances(
    context: ExecutionContext, chunk: Chunk, centers: Array, labels: Array
) -> Array:
    labels = context.device.transfer(labels)
    return compute_center_sq_distances(
        context, chunk.points.values, centers, labels, chunk.points.metric.p
    )


def _gather_neighbors(context: ExecutionContext, jobs: Sequence[Job]) -> Neighbors:
    chunks = compute(jobs, get_progress_label(context, "Neighbors"))
    return Neighbors(*map(np.concatenate, zip(*chunks, strict=True)))


def _expand_plans(
    context: ExecutionContext,
    plans: Sequence[Job],
    search: Callable[[int, int, Job], Job],
    to_persist: Sequence[Job] = (),
) -> tuple[list[list[Job]], list[Job]]:
    """Return a search job for each partition in each plan, and `to_persist`, persisted."""
    key_jobs = [make_job(list, plan) for plan in plans]
    plan_keys, persisted = run_graph(
        key_jobs, [*plans, *to_persist], get_progress_label(context, "Neighbors")
    )
    jobs = [[search(i, j, persisted[i]) for j in keys] for i, keys in enumerate(plan_keys)]
    return jobs, persisted[len(plans) :]


def _select_queries(queries: Job, plan: Job | None, j: int) -> Job:
    """Select the queries for partition `j` in their own task, so that only they are transferred."""
    return queries if plan is None else make_job(_take_queries, queries, plan, j)


def _take_queries(queries: Partition, plan: _Plan, j: int) -> Partition:
    return Partition(queries.row_indices[plan[j]], Index(queries.local_index.points.take(plan[j])))


def _locate_queries(queries: Partition, layout: SpatialLayout) -> Array:
    # Of the partitions that contain a value, the first has the rows that win the ties.
    Q = queries.local_index.points.values
    return find_containing_partitions(layout.root, Q, np.zeros_like(queries.row_indices))


def _plan_initial(containing: Array) -> _Plan:
    order = np.argsort(containing, stable=True)
    partitions, starts = np.unique(containing[order], return_index=True)
    return dict(zip(partitions.tolist(), np.split(order, starts[1:]), strict=True))


def _plan_remaining(
    queries: Partition, result: _PartialResult, searched: Array | int, layout: SpatialLayout
) -> _Plan:
    sq_radii, kth_indices = result.sq_distances[:, -1].copy(), result.indices[:, -1]
    searched = np.broadcast_to(searched, sq_radii.shape)
    return _make_plan(queries, sq_radii, kth_indices, searched, layout)


def _plan_radius(queries: Partition, sq_radius: float, layout: SpatialLayout) -> _Plan:
    invalid = np.full(len(queries.row_indices), INVALID_INDEX)
    return _make_plan(queries, np.full(len(invalid), sq_radius), invalid, invalid, layout)


def _make_plan(
    queries: Partition, sq_radii: Array, kth_indices: Array, searched: Array, layout: SpatialLayout
) -> _Plan:
    """List the partitions, other than `searched`, that may precede each query's k-th neighbor."""
    Q, plan = queries.local_index.points.values, {}
    for j, subset in iter_overlapping_partitions(layout.root, Q, sq_radii, np.arange(len(Q))):
        if len(subset := subset[searched[subset] != j]):
            box = layout.low[None, j : j + 1], layout.high[None, j : j + 1]
            columns, p = Q[subset].T.astype(np.float64), queries.local_index.points.metric.p
            bounds = compute_box_lower_bounds(columns, *box, p)[:, 0]
            limits, wins_tie = sq_radii[subset], layout.min_row_index[j] < kth_indices[subset]
            if (mask := (bounds < limits) | ((bounds == limits) & wins_tie)).any():
                plan[j] = subset[mask]
    return plan


def _search_partition(
    context: ExecutionContext,
    partition: Partition,
    queries: Partition | None,
    k: int,
    rank_filter: tuple[Array, Array] | None,
) -> _PartialResult:
    """Search one partition for `queries`, or for each of its own rows."""
    (row_indices, index), device = partition, context.device
    query_indices = (queries or partition).row_indices
    n_neighbors = min(k, len(row_indices) - (queries is None))
    sq_distances: Array = np.empty((len(query_indices), 0))
    indices: Array = np.empty((len(query_indices), 0), np.int64)
    if n_neighbors:
        points = queries and queries.local_index.to_device(device).points
        if rank_filter is not None:
            limits, ranks = rank_filter
            rank_filter = (
                device.transfer(limits[query_indices]),
                device.transfer(ranks[row_indices]),
            )
        converter = _IdentityConverter(metric=index.points.metric)
        result = index.to_device(device).search(
            context, n_neighbors, points, rank_filter=rank_filter, converter=converter
        )
        sq_distances = to_host(result.distances)
        indices = np.append(row_indices, INVALID_INDEX).take(to_host(result.indices), mode="clip")
    if n_neighbors < k:
        padding = (0, 0), (0, k - n_neighbors)
        sq_distances = np.pad(sq_distances, padding, constant_values=np.inf)
        indices = np.pad(indices, padding, constant_values=INVALID_INDEX)
    return _PartialResult(query_indices, sq_distances, indices)


def _merge_results(*results: _PartialResult) -> _PartialResult:
    """Keep the k nearest rows for every query that occurs in any of `results`."""
    largest, *others = sorted(results, key=lambda result: -len(result.query_indices))
    query_indices = np.sort(np.concatenate([result.query_indices for result in results]))
    query_indices = query_indices[np.diff(query_indices, prepend=-1) > 0]
    shape = len(query_indices), largest.indices.shape[1]
    sq_distances, indices = np.full(shape, np.inf), np.full(shape, INVALID_INDEX)
    slots: Array = query_indices.searchsorted(largest.query_indices)
    sq_distances[slots], indices[slots] = largest.sq_distances, largest.indices
    for result in others:
        slots = query_indices.searchsorted(result.query_indices)
        mask = result.sq_distances[:, 0] <= sq_distances[slots, -1]
        if len(slots := slots[mask]):
            values = np.hstack([sq_distances[slots], result.sq_distances[mask]])
            candidates = np.hstack([indices[slots], result.indices[mask]])
            sq_distances[slots], indices[slots] = select_k_nearest(values, candidates, shape[1])
    return _PartialResult(query_indices, sq_distances, indices)


def _make_table(
    result: _PartialResult, offsets: Sequence[int], converter: DistanceConverter, dtype: Any
) -> Table:
    query_indices, sq_distances, indices = result
    distances = converter.from_sq_distances(sq_distances).astype(dtype, copy=False)
    return find_chunks(offsets, query_indices), query_indices, distances, indices


def _make_neighbors(table: Table) -> Neighbors:
    return Neighbors(*sort_table(table))


def _find_pairs(
    context: ExecutionContext,
    partition: Partition,
    queries: Partition | None,
    radius: float,
    converter: DistanceConverter,
) -> Table:
    index = partition.local_index.to_device(context.device)
    points = queries and queries.local_index.to_device(context.device).points
    distances, indices, indptr = query_radius(context, index, points, radius, converter)
    query_indices = np.repeat((queries or partition).row_indices, np.diff(indptr))
    return query_indices, partition.row_indices[indices], distances


def _count_pairs(pairs: Table) -> int:
    return len(pairs[0])
