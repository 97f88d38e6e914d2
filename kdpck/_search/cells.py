"""Partition well-separated clusters into Voronoi cells, which are then searched one by one.

That skips the pairs between cells, and gives each cell an origin near its rows. The difference
between a point's distances to two centers changes by at most twice the distance that it moves.
So two rows of different cells are at least the mean of their bound gaps apart.
"""

import math
from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import take
from .._data.points import Points
from .._kernels import Float32Transform, PreparedCenters, get_kernels
from .._kernels.structures import DistanceEpilogue
from .assign import make_row_tiles

MAX_SAMPLE_SIZE = 1024
MAX_CELL_COUNT = 256
LINK_RATIOS = 1.75, 16
"""Sampled rows share a cell if they are within this many median nearest-neighbor distances. The
second is tried if the first splits clusters of uneven density."""
MAX_PAIR_FRACTION = 0.95
"""The cells must leave at most this fraction of all pairs."""
MIN_CERTIFIED_FRACTION = 0.85
"""This fraction of the sample must be nearer to another sampled row than to any other cell."""


class CellOrder(NamedTuple):
    """Rows sorted by cell."""

    indices: Array
    """The index of the row at each position."""
    labels: Array
    """The cell at each position."""
    gaps: Array
    """The bound gap at each position."""
    slices: list[slice]
    """The positions of each cell."""


class Cells(NamedTuple):
    """The centers of the cells, and the indexed rows in their order."""

    centers: PreparedCenters
    order: CellOrder
    min_gap: float
    pair_fraction: float
    """The fraction of all pairs of rows that share a cell."""
    max_list_length: int
    """The length of the candidate lists that the cells of most rows can fill."""

    def get_transform(self, cell: int) -> Float32Transform:
        transform = self.centers.transform
        return transform._replace(origin=self.centers.values[cell, :] * transform.scale)


def find_cells(
    context: ExecutionContext, points: Points, transform: Float32Transform
) -> Cells | None:
    """Return cells that hold the nearest neighbors of most of their rows, if there are any."""
    X, transfer = points.values, context.device.transfer
    n, size = X.shape[0], min(4 * math.isqrt(X.shape[0]), MAX_SAMPLE_SIZE, X.shape[0])
    sample = take(X, transfer(np.sort(np.random.default_rng(0).choice(n, size, replace=False))))
    distances = _compute_sample_distances(context, points._replace(values=sample))
    nearest, previous = distances.min(axis=1), None
    for ratio in LINK_RATIOS:
        labels = _label_components(distances <= ratio * np.median(nearest))
        # Longer links only merge components, which raises the pair fraction.
        is_unchanged = previous is not None and np.array_equal(labels, previous)
        if is_unchanged or _compute_pair_fraction(np.bincount(labels)) > MAX_PAIR_FRACTION:
            break
        if centers := _fit_centers(context, transform, sample, labels, nearest):
            return _make_cells(context, centers, X)
        previous = labels
    return None


def _fit_centers(
    context: ExecutionContext,
    transform: Float32Transform,
    sample: Array,
    labels: Array,
    nearest: Array,
) -> PreparedCenters | None:
    """Return the mean of each of `labels`, if their cells certify most `nearest` distances."""
    roots, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(roots) > min(MAX_CELL_COUNT, len(labels) // 3):
        return None
    # Offsets from a member keep the mean of a far cluster precise.
    rows = to_host(sample).astype(np.float64)
    membership = (labels == np.arange(len(roots))[:, None]) / counts[:, None]
    means = rows[roots] + np.einsum("ij,jk->ik", membership, rows - rows[roots[labels]])
    centers = get_kernels(context).prepare_centers(
        transform, context.xp.astype(context.device.transfer(means), sample.dtype)
    )
    sampled = sort_by_cell(context, centers, sample)
    gaps = to_host(sampled.gaps)
    is_certified = nearest[to_host(sampled.indices)] < (gaps + gaps.min() / 2) / 2
    return centers if np.mean(is_certified) >= MIN_CERTIFIED_FRACTION else None


def _make_cells(context: ExecutionContext, centers: PreparedCenters, X: Array) -> Cells:
    n, order = X.shape[0], sort_by_cell(context, centers, X)
    sizes = np.sort([cell.stop - cell.start for cell in order.slices])
    max_length = int(sizes[np.searchsorted(np.cumsum(sizes), (1 - MIN_CERTIFIED_FRACTION) * n)])
    min_gap = float(context.xp.min(order.gaps))
    return Cells(centers, order, min_gap, _compute_pair_fraction(sizes), max_length)


def sort_by_cell(context: ExecutionContext, centers: PreparedCenters, X: Array) -> CellOrder:
    xp, kernels, n_cells = context.xp, get_kernels(context), centers.values.shape[0]

    def assign_tile(tile: slice) -> tuple[Array, Array]:
        return kernels.assign_labels(X, context.arange(tile.start, tile.stop), centers)

    tiles = context.map(assign_tile, make_row_tiles(context, X.shape, n_cells))
    labels, gaps = (xp.concat(x) for x in zip(*tiles, strict=True))
    indices = xp.argsort(xp.astype(labels, xp.int16), stable=True)
    labels, gaps = take(labels, indices), take(xp.where(gaps > 0, gaps, 0.0), indices)
    starts = to_host(xp.searchsorted(labels, context.arange(n_cells + 1))).tolist()
    return CellOrder(indices, labels, gaps, list(map(slice, starts, starts[1:])))


def _compute_sample_distances(context: ExecutionContext, sample: Points) -> Array:
    """Return the distance matrix on the host, with an infinite diagonal."""
    X, size = sample.values, sample.values.shape[0]
    distances = context.empty((size, size), context.xp.float64)
    epilogue, kernels = DistanceEpilogue(True, 1.0, sample.max_abs), get_kernels(context)

    def fill_tile(tile: slice) -> None:
        block = context.empty((tile.stop - tile.start, size), X.dtype)
        kernels.compute_distances(X[tile, :], X, epilogue, block)
        distances[tile, :] = context.xp.astype(block, context.xp.float64)

    context.run(fill_tile, context.make_tiles(size, size * max(16, X.shape[1] // 8)))
    distances = np.array(to_host(distances), copy=None)
    np.fill_diagonal(distances, np.inf)
    return distances


def _label_components(is_linked: Array) -> Array:
    """Label each node of a dense graph with the first node of its connected component."""
    labels = np.full(len(is_linked), -1)
    for root in range(len(labels)):
        frontier: Array = [root] if labels[root] < 0 else []
        while len(frontier):
            labels[frontier] = root
            frontier = np.flatnonzero(is_linked[frontier].any(axis=0) & (labels < 0))
    return labels


def _compute_pair_fraction(counts: Array) -> float:
    return float(np.sum((counts / counts.sum()) ** 2))
