"""Classic density peaks (Rodriguez and Laio, 2014), in memory linear in the rows."""

import math
from collections.abc import Iterator

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import make_slices, put, take
from .._backend.segments import bincount
from .._search import Index, Points
from .._search.duplicates import find_first_duplicates
from .._search.kdtree import argsort_spatial
from .._search.pairwise import compute_sq_distance_tile
from .._search.precomputed import PrecomputedIndex, make_index
from .._search.radius_pairs import iter_radius_pairs
from .borders import compute_border_density, find_border_rows
from .graph_index import GraphIndex
from .parents import argsort_descending, find_roots

CUTOFF_QUANTILE = 0.02
_MIN_RELATIVE_WEIGHT = 1e-12
N_BINS = 2**12
MAX_EXPONENT = 700.0
"""exp(-700) is near the least normal float; smaller terms count as zero."""


def _map_pairs(
    context: ExecutionContext, index: Index, radius: float, visit: Array
) -> Iterator[Array]:
    radii = context.full(index.points.values.shape[0], radius, context.xp.float64)
    return iter_radius_pairs(context, index, index.points, radii, visit)


def _find_first_equal_rows(context: ExecutionContext, index: Index | PrecomputedIndex) -> Array:
    """Return, on the host, the first row that equals each row."""
    if isinstance(index, Index):
        return find_first_duplicates(context, index.points.values)
    distances, nearest = (to_host(x[:, 0]) for x in index.find_nearest_earlier(context))
    return find_roots(nearest, distances > 0)


def compute_classic_density(
    context: ExecutionContext,
    index: Index,
    kernel: str,
    cutoff: float | None,
    weights: Array | None = None,
) -> tuple[Array, float]:
    """Return ρ, which is the same for duplicate rows, and the cutoff that was used."""
    if isinstance(index, GraphIndex) and cutoff is not None:
        index.check_cutoff(cutoff)
    n, first = index.n_rows, _find_first_equal_rows(context, index)
    row_indices, inverse = np.unique(first, return_inverse=True)
    counts = np.bincount(inverse, None if weights is None else to_host(weights)).astype(np.float64)
    # A fractional weight counts in units of the smallest, so that each row is at least one.
    unit = min(1.0, max(counts.min(), counts.max() * _MIN_RELATIVE_WEIGHT))
    counts = np.maximum(counts / unit, 1)
    distinct = (
        index
        if len(row_indices) == n
        else index.take_subset(context, context.device.transfer(row_indices))
    )
    if cutoff is None and counts @ counts <= _compute_cutoff_rank(counts.sum()):
        cutoff = compute_auto_cutoff(context, distinct, counts)
    elif cutoff is None:
        # Duplicates fill the 2% by themselves. A cutoff of 0 suits a few distinct rows, but
        # among many it would leave all the single ones without any density.
        has_many_rows = len(row_indices) * CUTOFF_QUANTILE > 1
        cutoff = (
            compute_auto_cutoff(context, distinct, np.ones(len(row_indices)))
            if has_many_rows
            else 0.0
        )
    is_gaussian = kernel == "gaussian" and cutoff**2 > 2.0**-1000
    if is_gaussian and isinstance(distinct, Index):
        density = compute_gaussian_density(context, distinct.points, counts, cutoff)
    else:
        density = compute_pair_density(context, distinct, counts, cutoff, is_gaussian)
    return take(density, context.device.transfer(inverse)) * float(unit), cutoff


def _compute_cutoff_rank(n: float) -> float:
    """Counted over ordered pairs, with each row paired with itself too."""
    return float(min(n + 2 * np.floor(0.5 + CUTOFF_QUANTILE * n * (n - 1) / 2), n * n - 1))


def compute_auto_cutoff(context: ExecutionContext, index: Index, counts: Array) -> float:
    """Return the 2% quantile of the distances between rows that each occur `counts` times."""
    xp, X, total = context.xp, index.points.values, counts.sum()
    rank, rng = _compute_cutoff_rank(total), np.random.default_rng(0)
    probabilities = None if total == len(counts) else counts / total  # None is much faster.
    weights = None if probabilities is None else context.device.transfer(counts)
    if isinstance(index, GraphIndex):
        # The quantile may lie beyond the distances that the graph stores for every row.
        upper_bound = min(index.complete_radius, index.points.max_abs) ** 2
        sq_distance = _select_sq_distance(context, index, weights, rank, upper_bound)
        return math.sqrt(upper_bound if sq_distance is None else sq_distance)
    pairs = rng.choice(len(counts), (2, min(len(counts) ** 2, 2**17)), p=probabilities)
    a, b = map(context.device.transfer, pairs)
    sample = np.sort(to_host(index.compute_paired_sq_distances(context, a, b)))
    # A sample only bounds the search: the rank itself is found by counting.
    position = rank / total / total * len(sample)
    for bound in (position + 5 * math.sqrt(position) + 1, 2 * position + 50):
        if bound < len(sample):
            upper_bound = float(sample[int(bound)])
            if (
                sq_distance := _select_sq_distance(context, index, weights, rank, upper_bound)
            ) is not None:
                return math.sqrt(sq_distance)
    if isinstance(index, PrecomputedIndex):
        upper_bound = index.points.max_abs**2
    else:
        half_range, p = float(xp.max(X) / 2 - xp.min(X) / 2), index.points.metric.p
        upper_bound = 4 * X.shape[1] ** (2 / p) * half_range**2 * 1.01
    return math.sqrt(_select_sq_distance(context, index, weights, rank, upper_bound) or 0.0)


def _select_sq_distance(
    context: ExecutionContext, index: Index, weights: Array | None, rank: float, upper_bound: float
) -> float | None:
    """Return the squared distance at weighted `rank`, or None if it exceeds `upper_bound`."""

    def get_bins(sq_distances: Array) -> Array:
        return context.xp.astype(sq_distances / (upper_bound or 1.0) * N_BINS, context.xp.int64)

    def get_pair_weights(i: Array, j: Array, mask: Array) -> Array | None:
        return None if weights is None else take(weights, i[mask]) * take(weights, j[mask])

    def compute_histogram(i: Array, j: Array, sq_distances: Array) -> Array:
        mask = sq_distances <= upper_bound
        return to_host(
            bincount(get_bins(sq_distances[mask]), N_BINS + 1, get_pair_weights(i, j, mask))
        )

    cumulative = np.cumsum(
        sum(_map_pairs(context, index, math.sqrt(upper_bound), compute_histogram))
    )
    if cumulative[-1] <= rank:
        return None
    target_bin = int(np.searchsorted(cumulative, rank, side="right"))

    def collect_bin(i: Array, j: Array, sq_distances: Array) -> tuple[Array, Array]:
        mask = get_bins(sq_distances) == target_bin
        distinct, inverse = np.unique(to_host(sq_distances[mask]), return_inverse=True)
        pair_weights = get_pair_weights(i, j, mask)
        totals = np.bincount(inverse, None if pair_weights is None else to_host(pair_weights))
        return distinct, totals

    results = _map_pairs(
        context, index, math.sqrt(upper_bound * min(1, (target_bin + 2) / N_BINS)), collect_bin
    )
    sq_distances, counts = map(np.concatenate, zip(*results, strict=True))
    order = np.argsort(sq_distances)
    rank -= cumulative[target_bin - 1] if target_bin else 0
    return float(
        sq_distances[order][np.searchsorted(np.cumsum(counts[order])[:-1], rank, side="right")]
    )


def compute_pair_density(
    context: ExecutionContext, index: Index, counts: Array, cutoff: float, is_gaussian: bool
) -> Array:
    """Sum a kernel over the pairs in its support, for rows that each occur `counts` times."""
    xp, density = context.xp, counts - 1

    def sum_terms(i: Array, j: Array, sq_distances: Array) -> tuple[Array, Array]:
        if is_gaussian:
            terms = xp.exp(sq_distances * (-1 / cutoff**2))
        else:
            terms = (xp.sqrt(sq_distances) < cutoff) | (sq_distances == 0)
        i, j, terms = map(to_host, (i, j, terms))
        first = np.flatnonzero(np.diff(i, prepend=-1))
        return i[first], np.add.reduceat(counts[j] * (terms * (i != j)), first)

    radius = cutoff * math.sqrt(MAX_EXPONENT) if is_gaussian else cutoff
    for row_indices, sums in _map_pairs(context, index, radius, sum_terms):
        density[row_indices] += sums
    return context.device.transfer(density)


def compute_gaussian_density(
    context: ExecutionContext, points: Points, counts: Array, cutoff: float
) -> Array:
    """Sum ``exp(-(distance / cutoff)²)`` over the others, for rows that occur `counts` times."""
    xp, n, p = context.xp, points.values.shape[0], points.metric.p
    order = argsort_spatial(context, points.values)
    X, weights = take(points.values, order), take(context.device.transfer(counts), order)
    is_weighted = counts.max() > 1
    # The tiles fix the order of the sums, so they do not follow `working_memory`.
    tiles = make_slices(n, context.tuning.gaussian_tile_rows)
    low, high = (
        np.stack([to_host(f(X[b, :], axis=0)) for b in tiles]).astype(np.float64)
        for f in (xp.min, xp.max)
    )
    max_sq_distance = context.full((), MAX_EXPONENT * cutoff**2, xp.float64)
    floor = xp.exp(max_sq_distance * (-1 / cutoff**2))

    def sum_strip(i: int) -> Array:
        """Return the density terms of tile `i` with itself and with later tiles."""
        row_slice, sums = tiles[i], context.full(n - tiles[i].start, 0, xp.float64)
        size = row_slice.stop - row_slice.start
        gaps = np.maximum(0, np.maximum(low[i:] - high[i], low[i] - high[i:]))
        box_bounds = np.sum(gaps**2, axis=1) if p <= 2 else np.max(gaps, axis=1) ** 2
        near = np.flatnonzero(box_bounds <= MAX_EXPONENT * cutoff**2)
        for j in context.iter_until_cancelled(near.tolist()):
            other_slice = tiles[i + j]
            sq_distances = compute_sq_distance_tile(context, X[other_slice, :], X[row_slice, :], p)
            terms = xp.exp(xp.minimum(sq_distances, max_sq_distance) * (-1 / cutoff**2))
            terms -= floor
            if j:
                weighted = terms * weights[row_slice] if is_weighted else terms
                sums[other_slice.start - row_slice.start : other_slice.stop - row_slice.start] = (
                    xp.sum(weighted, axis=1)
                )
            else:
                terms *= 1 - xp.eye(size, dtype=xp.float64, device=context.device.handle)
            if is_weighted:
                terms *= weights[other_slice][:, None]
            sums[:size] += xp.sum(terms, axis=0)
        return sums

    total = weights - 1
    for tile, sums in zip(tiles, context.map(sum_strip, range(len(tiles)), "Density"), strict=True):
        total[tile.start :] += sums
    density = context.empty(n, xp.float64)
    put(density, order, total)
    return density


def select_by_gamma(density: Array, delta: Array, densest: int, count: int) -> Array:
    """Return the `count` rows of largest γ = ρ·δ, on the host. A duplicate is never selected."""
    by_density = argsort_descending(density)
    order = by_density[argsort_descending((density * delta)[by_density])]
    return order[(delta[order] > 0) | (order == densest)][:count]


def compute_halo_densities(
    context: ExecutionContext, points: Points, density: Array, labels: Array, cutoff: float
) -> Array:
    """Return, for each row, the density of its cluster's densest border, or 0 without one."""
    n_clusters = int(context.xp.max(labels)) + 1
    borders = find_border_rows(
        context, make_index(points), labels, np.full(n_clusters, cutoff), density
    )
    return take(context.device.transfer(np.maximum(compute_border_density(borders), 0)), labels)
