"""Samples of rows. Random numbers come from the host, so every backend agrees."""

import math
from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import flatnonzero, make_contiguous, take
from .._backend.sparse import concat_rows
from .._data.dataset import Chunk, ChunkedDataset, InMemoryDataset
from .._search import Points, compute_center_sq_distances
from .sample_index import assign_labels

MAX_QUANTILE = 1 - 2.0**-50


class WeightedSample(NamedTuple):
    """Rows whose weighted sums estimate those of the whole data."""

    row_indices: Array
    points: Points
    weights: Array

    @property
    def n_rows(self) -> int:
        return self.row_indices.shape[0]

    @property
    def dataset(self) -> InMemoryDataset:
        return InMemoryDataset.from_points(self.points, self.weights)

    def take(self, indices: Array) -> "WeightedSample":
        row_indices, weights = take(self.row_indices, indices), take(self.weights, indices)
        return WeightedSample(row_indices, self.points.take(indices), weights)


class Draw(NamedTuple):
    """The distinct rows that one call of `draw_sample` selected."""

    sample: WeightedSample
    """Each weight is the row's own, times `counts` over the expected count."""
    counts: Array
    row_weights: Array
    weight_per_draw: float
    threshold: float
    """Rows of at least this weight were included once, and not drawn."""


def count_rows(context: ExecutionContext, dataset: ChunkedDataset) -> int:
    """Return the number of rows of positive weight."""
    return sum(dataset.map(context, _count_in_chunk)) if dataset.is_weighted else dataset.n_rows


def _count_in_chunk(context: ExecutionContext, chunk: Chunk) -> int:
    return int(context.xp.count_nonzero(chunk.weights))


def find_weighted_rows(context: ExecutionContext, dataset: ChunkedDataset) -> Array:
    """Return the indices of the rows of positive weight."""
    if not dataset.is_weighted:
        return context.arange(dataset.n_rows)
    return context.xp.concat(dataset.map(context, _find_in_chunk, chunk_args=dataset.offsets[:-1]))


def _find_in_chunk(context: ExecutionContext, chunk: Chunk, offset: int) -> Array:
    return flatnonzero(chunk.weights > 0) + offset


def load_all_rows(context: ExecutionContext, dataset: ChunkedDataset) -> WeightedSample:
    """Return every row of positive weight."""
    row_indices = find_weighted_rows(context, dataset)
    if isinstance(dataset, InMemoryDataset) and row_indices.shape[0] == dataset.n_rows:
        points, weights = dataset.meta, dataset.parts[0].weights
        points = points._replace(values=make_contiguous(points.values))
    else:
        points, weights = dataset.take(context, row_indices)
    if weights is None:
        weights = context.full(row_indices.shape, 1, context.xp.float64)
    return WeightedSample(row_indices, points, weights)


def sample_or_load(
    context: ExecutionContext, dataset: ChunkedDataset, size: int, rng: np.random.RandomState
) -> tuple[WeightedSample, Draw | None]:
    """Return a sample of `size` and its draw, or all rows and None if they are not many more."""
    if count_rows(context, dataset) <= 1.5 * size:
        return load_all_rows(context, dataset), None
    draw = draw_sample(context, dataset, size, rng)
    return draw.sample, draw


def sum_weights(context: ExecutionContext, chunk: Chunk) -> float:
    return float(context.xp.sum(chunk.weights))


def draw_sample(
    context: ExecutionContext, dataset: ChunkedDataset, size: int, rng: np.random.RandomState
) -> Draw:
    """Draw `size` rows in proportion to their weights, stratified along the row order.

    Heavy rows could take nearly all draws. If fewer than half of the draws are distinct,
    those rows are included with certainty and the draw is repeated on the others.
    """
    xp = context.xp
    if not dataset.is_weighted:
        drawn = draw_rows(context, dataset.n_rows, None, size, rng)
        row_indices, counts = _count_draws(context, drawn)
        points, weight_per_draw = dataset.take(context, row_indices).points, dataset.n_rows / size
        sample = WeightedSample(row_indices, points, counts * weight_per_draw)
        return Draw(sample, counts, xp.ones_like(counts), weight_per_draw, math.inf)
    threshold = math.inf
    while True:
        cumulative = np.cumsum([0.0, *dataset.map(context, _sum_light_weights, threshold)])
        total = float(cumulative[-1])
        quantiles = draw_quantiles(size if total else 0, rng)
        bounds = cumulative / (total or 1)
        per_chunk = [
            (offset, (part - low) / (high - low or 1))
            for offset, part, low, high in zip(
                dataset.offsets,
                np.split(quantiles, np.searchsorted(quantiles, bounds[1:-1])),
                bounds,
                bounds[1:],
                strict=False,
            )
        ]
        results = dataset.map(context, _draw_in_chunk, threshold, chunk_args=per_chunk)
        row_indices, values, weights, counts = (
            concat_rows(arrays) for arrays in zip(*results, strict=True)
        )
        weight_per_draw = total / size
        if 2 * row_indices.shape[0] >= size or not 0 < weight_per_draw < threshold:
            break
        threshold = weight_per_draw
    estimates = xp.where(weights >= threshold, weights, counts * (weight_per_draw or total))
    sample = WeightedSample(row_indices, dataset.meta._replace(values=values), estimates)
    return Draw(sample, counts, weights, weight_per_draw or total or 1.0, threshold)


def _sum_light_weights(context: ExecutionContext, chunk: Chunk, threshold: float) -> float:
    return float(context.xp.sum(_zero_heavy_weights(context, chunk.weights, threshold)))


def _zero_heavy_weights(context: ExecutionContext, weights: Array, threshold: float) -> Array:
    return weights if threshold == math.inf else context.xp.where(weights < threshold, weights, 0.0)


def _draw_in_chunk(
    context: ExecutionContext,
    chunk: Chunk,
    threshold: float,
    offset_and_quantiles: tuple[int, Array],
) -> tuple[Array, ...]:
    offset, quantiles = offset_and_quantiles
    light_weights = _zero_heavy_weights(context, chunk.weights, threshold)
    drawn = to_host(find_quantile_rows(context, light_weights, quantiles))
    if threshold < math.inf:
        drawn = np.concatenate([drawn, to_host(flatnonzero(chunk.weights >= threshold))])
    indices, counts = _count_draws(context, drawn)
    values, weights = take(chunk.points.values, indices), take(chunk.weights, indices)
    return indices + offset, values, weights, counts


def _count_draws(context: ExecutionContext, drawn: Array) -> tuple[Array, Array]:
    indices, counts = np.unique(drawn, return_counts=True)
    return context.device.transfer(indices), context.device.transfer(counts.astype(np.float64))


def find_nearest_centers(
    context: ExecutionContext, points: Points, centers: Points
) -> tuple[Array, Array]:
    """Return each row's nearest center, and its squared distance to it."""
    points = points._replace(max_abs=max(points.max_abs, centers.max_abs))
    labels = assign_labels(context, points, centers.values)
    return labels, compute_center_sq_distances(context, points.values, centers.values, labels)


def weight_by_error(context: ExecutionContext, chunk: Chunk, centers: Points) -> Chunk:
    """Replace each row's weight by its weighted squared distance to the nearest center."""
    _, errors = find_nearest_centers(context, chunk.points, centers)
    return Chunk(chunk.points, errors if chunk.weights is None else errors * chunk.weights)


def extend_by_error(
    context: ExecutionContext,
    dataset: ChunkedDataset,
    first: Draw,
    centers: Array,
    rng: np.random.RandomState,
) -> WeightedSample:
    """Append rows drawn by their squared error, which a draw by weight alone can miss.

    Half as many are drawn as `first` holds. Weighted sums over the result are unbiased.
    """
    xp, center_points = context.xp, dataset.meta._replace(values=centers)
    by_error = dataset.map_weights(context, weight_by_error, center_points)
    second = draw_sample(context, by_error, max(1, first.sample.n_rows // 2), rng)
    if not second.sample.n_rows:
        return first.sample
    # A row that both draws selected keeps its position in the first, with both counts.
    first_indices, second_indices = first.sample.row_indices, second.sample.row_indices
    positions = xp.searchsorted(second_indices, first_indices) % second.sample.n_rows
    is_shared = take(second_indices, positions) == first_indices
    first_counts = first.counts + xp.where(is_shared, take(second.counts, positions), 0.0)
    positions = xp.searchsorted(first_indices, second_indices) % first.sample.n_rows
    new = flatnonzero(take(first_indices, positions) != second_indices)
    values = concat_rows([first.sample.points.values, take(second.sample.points.values, new)])
    points, new_errors = dataset.meta._replace(values=values), take(second.row_weights, new)

    _, sq_distances = find_nearest_centers(context, points, center_points)
    n_first = first.sample.n_rows
    errors = xp.concat([first.row_weights * sq_distances[:n_first], new_errors])
    weights = first.row_weights
    if new.shape[0]:
        weights = xp.concat([weights, new_errors / sq_distances[n_first:]])
    is_certain = (weights >= first.threshold) | (errors >= second.threshold)
    expected_counts = xp.where(is_certain, 0.0, weights) / first.weight_per_draw
    expected_counts += xp.where(is_certain, 0.0, errors) / second.weight_per_draw
    counts = xp.concat([first_counts, take(second.counts, new)])
    return WeightedSample(
        xp.concat([first_indices, take(second_indices, new)]),
        points,
        weights * (counts / xp.where(is_certain, counts, expected_counts)),
    )


def draw_quantiles(size: int, rng: np.random.RandomState) -> Array:
    """Return one uniform number from each of `size` equal strata of [0, 1)."""
    return np.minimum((np.arange(size) + rng.random_sample(size)) / size, MAX_QUANTILE)


def draw_rows(
    context: ExecutionContext,
    n_rows: int,
    weights: Array | None,
    size: int,
    rng: np.random.RandomState,
) -> Array:
    """Draw `size` of `n_rows` rows in proportion to `weights`, as sorted host indices.

    One draw falls in each of `size` equal strata of the weight, so sorted data is
    covered evenly.
    """
    quantiles = draw_quantiles(size, rng)
    if weights is None:
        return np.minimum((quantiles * n_rows).astype(np.int64), n_rows - 1)
    return to_host(find_quantile_rows(context, weights, quantiles))


def find_quantile_rows(context: ExecutionContext, weights: Array, quantiles: Array) -> Array:
    """Return the rows at which the cumulative `weights` pass each of the host `quantiles`."""
    xp = context.xp
    cumulative = xp.cumulative_sum(weights)
    targets = context.device.transfer(np.minimum(quantiles, MAX_QUANTILE)) * cumulative[-1]
    return xp.searchsorted(cumulative, targets, side="right") % weights.shape[0]
