"""Operations on long vectors, split among the threads. The split never changes a result."""

from collections.abc import Callable

import numpy as np

from .context import ExecutionContext
from .device import Array
from .indexing import put, take

MIN_PARALLEL_SORT_SIZE = 2**17
GATHER_BYTES = 32
"""The bytes that one element of a gather or scatter counts as, when tiles are sized."""


def compute_in_tiles(
    context: ExecutionContext, compute_rows: Callable[[slice], Array], n: int, row_bytes: int
) -> Array:
    """Return ``compute_rows(slice(0, n))``, whose temporaries take `row_bytes` for each row."""
    if n <= context.get_tile_rows(row_bytes):
        return compute_rows(slice(0, n))
    first = compute_rows(slice(0, 1))
    result = context.empty((n, *first.shape[1:]), first.dtype)

    def write_tile(tile: slice) -> None:
        result[tile, ...] = compute_rows(tile)

    context.run(write_tile, context.make_tiles(n, row_bytes))
    return result


def take_in_tiles(context: ExecutionContext, x: Array, indices: Array) -> Array:
    """Return ``x[indices]`` for a vector of `indices`."""
    return compute_in_tiles(
        context, lambda tile: take(x, indices[tile]), indices.shape[0], GATHER_BYTES
    )


def invert_permutation(context: ExecutionContext, order: Array) -> Array:
    """Return the position of each index in `order`."""
    positions = context.xp.empty_like(order)

    def write_tile(tile: slice) -> None:
        put(positions, order[tile], context.arange(tile.start, tile.stop))

    context.run(write_tile, context.make_tiles(order.shape[0], GATHER_BYTES))
    return positions


def sort_values(context: ExecutionContext, x: Array) -> Array:
    """Return a sorted copy of a vector."""
    if context.n_threads == 1 or x.shape[0] < MIN_PARALLEL_SORT_SIZE:
        return context.xp.sort(x, stable=False)

    def split_at_median(part: Array) -> tuple[Array, Array]:
        part.partition(middle := len(part) // 2)
        return part[:middle], part[middle:]

    # Only NumPy has several threads. A partition takes a fraction of the time of a sort.
    parts = [result := np.array(x)]
    while len(parts) < context.n_threads and len(parts[0]) >= MIN_PARALLEL_SORT_SIZE:
        parts = [half for halves in context.map(split_at_median, parts) for half in halves]
    context.run(np.ndarray.sort, parts)
    return result
