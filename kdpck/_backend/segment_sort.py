"""Sort the rows of a compressed sparse matrix on the host."""

import numpy as np

from .context import ExecutionContext
from .device import Array


def sort_segments(context: ExecutionContext, values: Array, indices: Array, indptr: Array) -> None:
    """Sort each segment of `values` stably and in place, and its `indices` with it."""
    counts = np.diff(indptr)
    # Segments with similar counts are padded to one width, and sorted together.
    widths = 1 << np.frexp(counts - 1)[1].astype(np.int64)
    tasks = [
        (width, segments[tile])
        for width in np.unique(widths[counts > 1]).tolist()
        for segments in [np.flatnonzero((widths == width) & (counts > 1))]
        for tile in context.on_host.make_tiles(len(segments), 48 * width)
    ]

    def sort_tile(task: tuple[int, Array]) -> None:
        width, segments = task
        mask, starts = np.arange(width) < counts[segments, None], indptr[segments, None]
        destination = (starts + np.arange(width))[mask]
        padded = np.full(mask.shape, np.inf)
        padded[mask] = values[destination]
        source = (starts + padded.argsort(axis=1, stable=True))[mask]
        values[destination], indices[destination] = values[source], indices[source]

    context.run(sort_tile, tasks)
