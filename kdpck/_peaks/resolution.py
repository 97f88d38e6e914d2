"""Detect structure below the resolution of the data, and group the rows that it separates.

Near-duplicates, and the hyperplanes that a rounded or clipped column creates, fill the
neighbor lists with rows that say nothing about the clusters.
"""

import math
from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.csr import CsrMatrix
from .._backend.indexing import take
from .._backend.parallel import sort_values
from .._backend.segments import bincount, scatter_min
from .._search import Index, NeighborIndex, Points
from .._search.duplicates import find_first_duplicates
from .._search.knn import Neighbors
from .._search.precomputed import PrecomputedIndex
from .duplicates import RowGroups
from .parents import Peaks, find_roots

MIN_GROUP_COUNT = 64
"""Fewer groups than this are clusters themselves."""
MIN_AFFECTED_FRACTION = 0.1
"""The fraction of the rows that an artifact must affect."""
MIN_SCALE_RATIO = 4
CERTAIN_SCALE_RATIO = 1000
"""Ratios of the distances between groups to those within them, for near-duplicates."""
MIN_GRID_LEVELS = 8
"""A column with fewer distinct values is categorical, and its gaps are real."""
SAMPLE_SIZE = 1024


class CoarseRows(NamedTuple):
    index: NeighborIndex  # type: ignore[assignment]
    """One point for each group."""
    groups: RowGroups
    is_certain: bool
    """If False, the groups are clusters unless they form larger clusters."""


def group_near_duplicates(
    context: ExecutionContext, index: NeighborIndex, peaks: Peaks
) -> CoarseRows | None:
    """Group the rows at a jump in the sorted δ, if that gives many small groups."""
    xp, n = context.xp, index.n_rows
    min_count, max_count = max(MIN_GROUP_COUNT, math.isqrt(n)), n * (1 - MIN_AFFECTED_FRACTION)
    if 1.3 * min_count >= max_count:
        return None
    # Two group counts 30% apart bracket the jump, so that a few exceptions do not hide it.
    counts = np.geomspace(min_count / 1.15, max_count / 1.3, 128)
    positions = context.device.transfer(n - np.r_[counts, 1.3 * counts].astype(np.int64))
    ordered = sort_values(context, peaks.delta)
    between, within = np.log(to_host(take(ordered, positions))).reshape(2, -1)
    best = np.argmax(between - within)
    if (log_ratio := between[best] - within[best]) < math.log(MIN_SCALE_RATIO):
        return None
    threshold = math.exp((between[best] + within[best]) / 2)
    root, rows = (
        find_roots(peaks.parent, (peaks.delta > threshold) | (peaks.parent < 0), context),
        context.arange(n),
    )
    first = context.arange(n) + n
    scatter_min(first, root, rows)
    # A large tight group is a dense cluster, which keeps its rows.
    sizes, max_size = bincount(root, n), 2 * math.isqrt(n)
    is_certain = log_ratio >= math.log(CERTAIN_SCALE_RATIO)
    group_count = int(xp.count_nonzero((sizes > 1) & (sizes <= max_size)))
    if group_count < MIN_GROUP_COUNT and not is_certain:
        return None
    is_small = take(sizes, root) <= max_size
    groups = RowGroups.from_first_rows(context, xp.where(is_small, take(first, root), rows))
    if groups.first_rows.shape[0] > max_count:
        return None
    return CoarseRows(index.take_subset(context, groups.first_rows), groups, is_certain)


def group_by_grid(
    context: ExecutionContext, index: NeighborIndex, graph: Neighbors
) -> CoarseRows | None:
    """Round all columns to the resolution of a rounded or clipped one, if the neighbors show it."""
    xp, n = context.xp, index.n_rows
    if n < 4 * MIN_GROUP_COUNT or isinstance(index, PrecomputedIndex):
        return None
    rows = np.unique(np.random.default_rng(0).integers(n, size=SAMPLE_SIZE))
    rows = context.device.transfer(rows)
    sample, _, metric = index.gather(context, rows)
    if isinstance(sample, CsrMatrix):
        return None  # Most columns of sparse rows are zero, which is no artifact of rounding.
    sample = metric.to_grid_coordinates(context.on_host, to_host(sample).astype(np.float64))
    radii = to_host(take(graph.distances, rows)[:, -1])
    step, min_cell_count = _estimate_resolution(sample, metric.estimate_grid_scales(sample), radii)
    if not step:
        return None
    points = index.gather(context, context.arange(n)).rescale(xp.float64, 1)
    origin = context.device.transfer(np.quantile(sample, 0.5, axis=0, method="lower"))
    if points.max_abs > step * 2.0**500:
        return None
    centers = metric.snap_to_grid(context, points.values, origin, step)
    groups = RowGroups.from_first_rows(
        context, context.device.transfer(find_first_duplicates(context, centers))
    )
    if not min_cell_count <= groups.first_rows.shape[0] <= n * (1 - MIN_AFFECTED_FRACTION):
        return None
    cells = Points(take(centers, groups.first_rows), 2 * points.max_abs + step, metric)
    return CoarseRows(Index(cells), groups, True)


def _estimate_resolution(sample: Array, scales: Array, radii: Array) -> tuple[float, int]:
    """Return the step of the coarsest unresolved column or 0, and the fewest cells to accept.

    `scales` convert each column of `sample` to lengths, and `radii` are the distances of its
    rows to their last neighbors.
    """
    ordered = np.sort(sample, axis=0)
    tie_counts = np.count_nonzero(ordered[1:] == ordered[:-1], axis=0)
    small_radius, best = np.quantile(radii, MIN_AFFECTED_FRACTION), (0.0, 0)
    for j in np.flatnonzero(tie_counts >= MIN_AFFECTED_FRACTION * len(sample)):
        values, counts = np.unique_counts(ordered[:, j])
        if len(values) < MIN_GRID_LEVELS:
            continue
        steps = np.diff(values)
        step = np.quantile(steps, 0.5, method="lower")
        if (
            np.mean(np.abs(steps - step) < step / 100) >= 0.5
            and small_radius < 2 * step * scales[j]
        ):
            # A grid with few cells for each value is too coarse for the other columns.
            best = max(best, (float(step), max(MIN_GROUP_COUNT, 4 * len(values))))
        elif counts.max() >= MIN_AFFECTED_FRACTION * len(sample):
            # Rows clipped to one value are much closer together than the rows next to them.
            offsets = np.abs(sample[:, j] - values[np.argmax(counts)])
            adjacent = np.argsort(offsets, stable=True)[counts.max() :][: len(values) // 4]
            step = np.median(radii[adjacent])
            if 4 * np.median(radii[offsets == 0]) < step and offsets[adjacent[0]] < step:
                best = max(best, (float(step) / 2, MIN_GROUP_COUNT))
    return best
