"""Reduce each query's neighbors to a result: indices, a class vote, or a mean target."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext
from .._backend.indexing import take
from .._backend.memory import require_memory
from .._backend.segments import sum_rows_by_group
from .knn import Neighbors

Weights = str | Callable[[ExecutionContext, Array], Array] | None
"""``"uniform"`` or None, ``"distance"``, or a function of the context and the distances."""


class NeighborReducer(NamedTuple):
    """A row-by-row function of neighbors, which can be sent to a worker."""

    reduce_func: Callable[..., Any]
    """``reduce_func(context, neighbors, *row_values)`` returns arrays on the output device."""
    get_output_spec: Callable[[Any], Any]
    """Maps the NumPy dtype of the distances to the same results for zero queries."""
    row_values: tuple[Array, ...] = ()
    """Arrays with an entry for each indexed row, to be read at ``neighbors.indices``."""
    use_float64: bool = True
    """Whether distances are float64 even for float32 data."""


def make_neighbor_reducer(k: int, return_distance: bool, use_float64: bool) -> NeighborReducer:
    """Return the neighbors themselves."""
    reduce_func = partial(_select_outputs, return_distance)
    return NeighborReducer(reduce_func, partial(_get_spec, k, return_distance), (), use_float64)


def _select_outputs(return_distance: bool, context: ExecutionContext, neighbors: Neighbors) -> Any:
    indices = context.output_device.transfer(neighbors.indices)
    return (
        (context.output_device.transfer(neighbors.distances), indices)
        if return_distance
        else indices
    )


def _get_spec(k: int, return_distance: bool, dtype: Any) -> Any:
    indices = np.empty((0, k), np.int64)
    return (np.empty((0, k), dtype), indices) if return_distance else indices


def _reduce_tiles(
    context: ExecutionContext,
    neighbors: Neighbors,
    targets: Array,
    weights: Weights,
    output_width: int,
    reduce_tile: Callable[[Array, Array], Any],
) -> Iterator[Any]:
    """Yield ``reduce_tile(targets of the neighbors, their weights)`` for tiles of queries."""
    xp, (distances, indices), targets = context.xp, neighbors, context.device.transfer(targets)
    custom_weights = weights(context, distances) if callable(weights) else None

    def run_tile(row_slice: slice) -> Any:
        tile = distances[row_slice, :]
        if custom_weights is not None:
            tile_weights = xp.astype(custom_weights[row_slice, :], xp.float64)
        elif weights == "distance":  # Neighbors at distance 0 take all the weight.
            tile_weights = xp.where(tile > 0, tile[:, :1] / xp.where(tile > 0, tile, 1.0), 1.0)
        else:
            tile_weights = xp.ones_like(tile)
        return reduce_tile(take(targets, indices[row_slice, :]), tile_weights)

    n_queries, k = indices.shape
    row_bytes = 32 * (k * targets.shape[1] + output_width)
    return context.map(run_tile, context.make_tiles(n_queries, row_bytes))


def decode_classes(context: ExecutionContext, classes: list[Array], indices: list[Array]) -> Array:
    """Look up each output's class `indices`. Classes that are not numbers stay on the host."""
    is_numeric = all(x.dtype.kind in "biuf" for x in classes)
    device = context.output_device if is_numeric else context.on_host.device
    labels = [take(*map(device.transfer, x)) for x in zip(classes, indices, strict=True)]
    return device.xp.stack(labels, axis=1) if len(labels) > 1 else labels[0]


class ClassVote(NamedTuple):
    """A weighted vote among the class indices of the neighbors."""

    classes: list[Array]
    """The sorted classes of each output."""
    weights: Weights

    def predict_classes(
        self, context: ExecutionContext, neighbors: Neighbors, class_indices: Array
    ) -> Array:
        """A tied vote goes to the first class."""
        winners = self._vote(context, neighbors, class_indices, partial(context.xp.argmax, axis=1))
        return decode_classes(context, self.classes, winners)

    def get_class_spec(self, _: Any) -> Array:
        labels = [classes[:0] for classes in self.classes]
        return np.stack(labels, axis=1) if len(labels) > 1 else labels[0]

    def predict_probabilities(
        self, context: ExecutionContext, neighbors: Neighbors, class_indices: Array
    ) -> Any:
        xp, m, n = context.xp, neighbors.indices.shape[0], sum(map(len, self.classes))
        # The tiles and their concatenation exist at the same time.
        require_memory(context.device, 16 * m * n, f"{m:,} × {n:,} probabilities")
        outputs = self._vote(
            context, neighbors, class_indices, lambda x: x / xp.sum(x, axis=1)[:, None]
        )
        outputs = [context.output_device.transfer(output) for output in outputs]
        return outputs if len(outputs) > 1 else outputs[0]

    def get_probability_spec(self, _: Any) -> Any:
        outputs = [np.empty((0, len(classes))) for classes in self.classes]
        return outputs if len(outputs) > 1 else outputs[0]

    def _vote(
        self,
        context: ExecutionContext,
        neighbors: Neighbors,
        class_indices: Array,
        reduce_votes: Callable[[Array], Array],
    ) -> list[Array]:
        counts = [len(classes) for classes in self.classes]

        def sum_class_weights(indices: Array, weights: Array) -> list[Array]:
            votes = (sum_rows_by_group(indices[..., i], weights, n) for i, n in enumerate(counts))
            return list(map(reduce_votes, votes))

        arguments = neighbors, class_indices, self.weights, sum(counts), sum_class_weights
        tiles = _reduce_tiles(context, *arguments)
        return [context.xp.concat(output) for output in zip(*tiles, strict=True)]


class TargetMean(NamedTuple):
    """A weighted mean of the targets of the neighbors."""

    output_spec: Array
    weights: Weights

    def predict(self, context: ExecutionContext, neighbors: Neighbors, targets: Array) -> Array:
        xp = context.xp

        def compute_means(values: Array, weights: Array) -> Array:
            # Dividing by a power of two is exact, and keeps the sum of huge targets finite.
            weights = weights[:, :, None] / 2 ** weights.shape[1].bit_length()
            means = xp.sum(values * weights, axis=1) / xp.sum(weights, axis=1)
            return xp.astype(means, values.dtype)

        tiles = _reduce_tiles(context, neighbors, targets, self.weights, 0, compute_means)
        means = xp.concat(list(tiles))
        return context.output_device.transfer(means if self.output_spec.ndim == 2 else means[:, 0])

    def get_output_spec(self, _: Any) -> Array:
        return self.output_spec
