"""Group the rows of a Dask dataset into partitions: its chunks, or spatially compact boxes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from dask.sizeof import sizeof

from .._backend import Array, ExecutionContext
from .._backend.device import HOST
from .._backend.indexing import cdiv
from .._data.dataset import Chunk
from .._kmeans.sampling import draw_rows
from .._search import Index, Points
from .dataset import DaskDataset
from .graph import (
    Job,
    get_progress_label,
    make_constant_job,
    make_job,
    require_local_memory,
    run_graph,
)
from .shuffle import Table, shuffle_tables
from .workers import get_cluster_resources

MAX_PARTITION_ROWS = 2**19
SAMPLE_ROWS_PER_PARTITION = 256
"""The size of the sample from which the splits are chosen."""

sizeof.register(Index)(lambda index: sizeof(vars(index)))


class Partition(NamedTuple):
    """Some rows of a dataset, on the host."""

    row_indices: Array
    """Their indices in the dataset. These ascend, so ties break as they do there."""
    local_index: Index


class Split(NamedTuple):
    """Splits space at `value` in `column`. Rows equal to it are split at `row_index`."""

    column: int
    value: float
    row_index: int
    below: "Split | int"
    """Another split, or the index of a partition."""
    above: "Split | int"


class SpatialLayout(NamedTuple):
    """The tree of splits, and each partition's bounding box and lowest row index."""

    root: Split | int
    low: Array
    high: Array
    min_row_index: Array


class Partitioning(NamedTuple):
    jobs: list[Job]
    layout: Job | None
    """A `SpatialLayout`, or None if the partitions are the dataset's chunks."""


def partition_by_chunk(dataset: DaskDataset) -> Partitioning:
    """Make a partition of each chunk."""
    return Partitioning(dataset.make_jobs(_wrap_chunk, chunk_args=dataset.offsets[:-1]), None)


def _wrap_chunk(context: ExecutionContext, chunk: Chunk, offset: int) -> Partition:
    X = HOST.transfer(chunk.points.values)
    return Partition(np.arange(offset, offset + len(X)), Index(chunk.points._replace(values=X)))


def partition_spatially(
    context: ExecutionContext, dataset: DaskDataset, build_trees: bool
) -> Partitioning:
    """Shuffle the rows into compact partitions of equal size, persisted on the workers."""
    n, d = dataset.n_rows, dataset.meta.values.shape[1]
    require_local_memory(n * (32 * d + 32), f"an index of {n:,} rows")
    count = max(
        cdiv(n, MAX_PARTITION_ROWS), min(len(dataset.parts), 2 * get_cluster_resources().n_threads)
    )
    sample_size = min(n, SAMPLE_ROWS_PER_PARTITION * count)
    sampled = np.unique(draw_rows(context, n, None, sample_size, np.random.RandomState(0)))
    count = min(count, len(sampled))
    sample = dataset.take(context, sampled).points.values.astype(np.float64)
    root = _build_splits(sample, sampled, 0, count)
    root_job = make_constant_job(root)
    tables = [make_job(_make_table, job, root_job) for job in partition_by_chunk(dataset).jobs]
    jobs = [
        dataset.workers.make_job(_build_partition, table, dataset.meta, build_trees)
        for table in shuffle_tables(tables, count)
    ]
    boxes, jobs = run_graph(
        [make_job(_compute_box, job) for job in jobs],
        jobs,
        get_progress_label(context, "Partition"),
    )
    layout = SpatialLayout(root, *map(np.array, zip(*boxes, strict=True)))
    return Partitioning(jobs, make_constant_job(layout))


def _build_splits(X: Array, row_indices: Array, first: int, count: int) -> Split | int:
    """Split a sample evenly among `count` partitions, each time along its widest column."""
    if count == 1:
        return first
    quartiles = np.quantile(X, [0.25, 0.75], axis=0)
    # The full range only breaks ties, so that no outlier determines the column.
    column = int(np.lexsort([np.ptp(X, axis=0), quartiles[1] - quartiles[0]])[-1])
    order, half = np.lexsort([row_indices, X[:, column]]), count // 2
    below, above = np.split(order, [len(order) * half // count])
    left = _build_splits(X[below], row_indices[below], first, half)
    right = _build_splits(X[above], row_indices[above], first + half, count - half)
    return Split(column, float(X[above[0], column]), int(row_indices[above[0]]), left, right)


def find_containing_partitions(root: Split | int, X: Array, row_indices: Array) -> Array:
    """Return the index of the partition whose region contains each row of `X`."""
    labels = np.empty(len(X), np.int64)
    stack = [(root, np.arange(len(X)))]
    while stack:
        node, subset = stack.pop()
        if isinstance(node, int):
            labels[subset] = node
        elif len(subset):
            values, wins_tie = X[:, node.column][subset], row_indices[subset] < node.row_index
            is_below = (values < node.value) | ((values == node.value) & wins_tie)
            stack += (node.below, subset[is_below]), (node.above, subset[~is_below])
    return labels


def iter_overlapping_partitions(
    node: Split | int, X: Array, sq_radii: Array, subset: Array
) -> Iterator[tuple[int, Array]]:
    """Yield partitions, each with those of ``X[subset]`` that may be within their radius of it."""
    if not len(subset):
        return
    if isinstance(node, int):
        yield node, subset
        return
    diff = X[:, node.column][subset].astype(np.float64) - node.value
    crosses = diff * diff <= sq_radii[subset]
    yield from iter_overlapping_partitions(node.below, X, sq_radii, subset[crosses | (diff < 0)])
    yield from iter_overlapping_partitions(node.above, X, sq_radii, subset[crosses | (diff > 0)])


def _make_table(partition: Partition, root: Split | int) -> Table:
    X = partition.local_index.points.values
    return find_containing_partitions(root, X, partition.row_indices), partition.row_indices, X


def _build_partition(
    context: ExecutionContext, table: Table, meta: Points, build_tree: bool
) -> Partition:
    index = Index(meta._replace(values=table[2]))
    if build_tree:
        index = index.to_device(context.device)
        index.prepare(context)
    return Partition(table[1], index.to_device(HOST))


def _compute_box(partition: Partition) -> tuple[Array, Array, int]:
    columns = partition.local_index.points.values.T
    low, high = (np.array([func(x) for x in columns], np.float64) for func in (np.min, np.max))
    return low, high, partition.row_indices[0]
