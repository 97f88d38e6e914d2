"""Every row within a radius of each query, as compressed sparse rows on the host."""

import math
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.device import HOST
from .._backend.indexing import take
from .._backend.memory import require_memory
from .._backend.segments import find_run_starts
from .._backend.sparse import to_sparse
from .._data.points import MAX_SEARCH_RADIUS, DistanceConverter, Points
from .._kernels import get_kernels
from .._kernels.sparse_dispatch import get_sparse_kernels
from .index import Index
from .precomputed import PrecomputedIndex
from .radius_pairs import filter_pairs, iter_radius_pairs
from .sparse import has_sparse_rows

_RESULT_PAIR_BYTES = 16
"""A distance and an index. Each pair is stored twice while the tiles are concatenated."""
_MEMORY_CHECK_INTERVAL = 2**20
"""Pairs collected between two checks of the free memory."""

type Radius = float | Array
"""One radius for all queries, or a float64 NumPy vector with one for each."""


class RadiusNeighbors(NamedTuple):
    """Query ``i`` has the entries from ``indptr[i]`` up to ``indptr[i + 1]``."""

    distances: Array
    indices: Array
    indptr: Array


class RadiusQuery(NamedTuple):
    """A search for the rows that are no farther than a radius from each query."""

    index: Index  # type: ignore[assignment]
    queries: Points | None
    """If None, each row is a query and is not its own neighbor."""
    radius: Radius
    converter: DistanceConverter

    @property
    def n_queries(self) -> int:
        return (self.queries or self.index.points).values.shape[0]

    def get_search_radii(self, context: ExecutionContext) -> Array:
        """Return slightly larger radii, in the units of the index."""
        if isinstance(self.radius, float):
            search_radius = self.converter.to_search_radius(self.radius) * (1 + 2.0**-40)
            return context.full(self.n_queries, search_radius, context.xp.float64)
        with np.errstate(over="ignore"):
            radii = np.minimum(self.converter.to_length(self.radius), MAX_SEARCH_RADIUS)
        return context.device.transfer(radii * (1 + 2.0**-40))

    def iter_pairs[Result](
        self, context: ExecutionContext, reduce_func: Callable[[Array, Array, Array], Result]
    ) -> Iterator[Result]:
        """Like `iter_radius_pairs`, for exactly the matching pairs, with converted distances."""
        is_scalar = isinstance(self.radius, float)
        radius = self.radius if is_scalar else context.device.transfer(self.radius)

        def filter_tile(i: Array, j: Array, sq_distances: Array) -> Result:
            distances = self.converter.from_sq_distances(sq_distances)
            mask = distances <= (radius if is_scalar else take(radius, i))
            mask = mask if self.queries else mask & (i != j)
            return reduce_func(*filter_pairs(mask, i, j, distances))

        queries, radii = self.queries or self.index.points, self.get_search_radii(context)
        return iter_radius_pairs(context, self.index, queries, radii, filter_tile)


def query_radius(
    context: ExecutionContext,
    index: Index,
    queries: Points | None,
    radius: Radius,
    converter: DistanceConverter,
) -> RadiusNeighbors:
    """List the result of a `RadiusQuery`, in row order."""
    query = RadiusQuery(index, queries, radius, converter)
    m, largest = query.n_queries, radius if isinstance(radius, float) else radius.max()
    remedy = f"Reduce radius ({largest:g}), or pass fewer queries at a time."
    _check_result_memory(context, query, remedy)
    n_pairs, n_checked, lock = 0, 0, threading.Lock()

    def compress_tile(i: Array, j: Array, distances: Array) -> tuple[Array, ...]:
        nonlocal n_pairs, n_checked
        with lock:  # The sampled estimate of the result's size can be too low.
            n_pairs += i.shape[0]
            if n_pairs > n_checked + _MEMORY_CHECK_INTERVAL:
                subject = f"Joining the first {n_pairs:,} pairs within this radius"
                require_memory(HOST, _RESULT_PAIR_BYTES * n_pairs, subject, remedy)
                n_checked = n_pairs
        starts = find_run_starts(i)
        query_indices, starts, j, distances = map(to_host, (take(i, starts), starts, j, distances))
        return query_indices, starts, np.diff(starts, append=len(j)), j, distances

    tiles = list(query.iter_pairs(context, compress_tile))
    total_counts, offsets = np.zeros(m + 1, np.int64), []
    for query_indices, _, counts, _, _ in tiles:
        offsets.append(total_counts[query_indices + 1])
        total_counts[query_indices + 1] += counts
    indptr = np.cumsum(total_counts)
    result = RadiusNeighbors(np.empty(indptr[-1]), np.empty(indptr[-1], np.int64), indptr)

    def copy_tile(tile_index: int) -> None:
        query_indices, starts, counts, j, distances = tiles[tile_index]
        shifts = indptr[query_indices] + offsets[tile_index] - starts
        if len(j) and shifts.min() == shifts.max():
            destination: Array = slice(shifts[0], shifts[0] + len(j))
        else:
            destination = np.repeat(shifts, counts) + np.arange(len(j))
        result.indices[destination], result.distances[destination] = j, distances

    context.run(copy_tile, range(len(tiles)))
    return result


def widen_float32_radius(radius: Radius) -> Radius:
    """Return the largest distance that is no more than `radius` when both are float32."""
    rounded = np.minimum(radius, float(np.finfo(np.float32).max) / 2).astype(np.float32)
    widened = np.maximum(radius, rounded + np.spacing(rounded).astype(np.float64) / 2)
    return float(widened) if isinstance(radius, float) else widened


def query_rounded_radius(
    search: Callable[[Radius], RadiusNeighbors], radius: Radius, is_float32: bool
) -> RadiusNeighbors:
    """Call ``search(radius)``. For float32 data, compare the distances with `radius` in float32.

    A float32 distance from a kNN search then includes its own row when it is the radius.
    """
    if not is_float32:
        return search(radius)
    neighbors = search(widen_float32_radius(radius))
    limits = radius if isinstance(radius, float) else np.repeat(radius, np.diff(neighbors.indptr))
    np.minimum(neighbors.distances, limits, out=neighbors.distances)
    return neighbors


def _check_result_memory(context: ExecutionContext, query: RadiusQuery, remedy: str) -> None:
    """Raise MemoryError if a sample of the pairs shows that the result will not fit."""
    index, m, n = query.index, query.n_queries, query.index.n_rows
    # Few pairs take at most 128 MiB, and those of a table a small multiple of its size.
    if m * n < 2**22 or isinstance(index, PrecomputedIndex):
        return
    rng, size = np.random.default_rng(0), min(math.isqrt(m * n) // 128, 2048)
    i, j = (context.device.transfer(rng.integers(count, size=size)) for count in (m, n))
    A, B = (query.queries or index.points).take(i).values, index.points.take(j).values
    limits = take(query.get_search_radii(context), i)[:, None] ** 2
    kernels = get_kernels(context, p=index.points.metric.p)
    if has_sparse_rows(index.points, query.queries or index.points):
        kernels, A, B = get_sparse_kernels(context), to_sparse(A), to_sparse(B)
    n_matches = sum(
        int(
            context.xp.count_nonzero(kernels.compute_sq_distances(A[tile, :], B) <= limits[tile, :])
        )
        for tile in context.make_tiles(size, 16 * size)
    )
    if n_matches >= 32:  # Fewer give too noisy an estimate.
        n_pairs = n_matches / size**2 * m * n
        subject = f"About {n_pairs:,.0f} pairs within this radius"
        require_memory(HOST, 2 * _RESULT_PAIR_BYTES * n_pairs, subject, remedy)


def split_by_query(values: Array, indptr: Array) -> Array:
    """Return an object array with a view of `values` for each query."""
    offsets = indptr.tolist()
    segments = map(values.__getitem__, map(slice, offsets, offsets[1:]))
    return np.fromiter(segments, object, len(offsets) - 1)
