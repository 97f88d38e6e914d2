"""Reduce the rows within a radius of each query to a class vote or a mean target.

Each tile of pairs is added to the totals of its queries, and then discarded.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext
from .._backend.indexing import take
from .._backend.memory import require_memory
from .._backend.segments import scatter_add
from .._validation.arrays import RowError
from .._validation.warn import warn_caller
from .predict import ClassVote, decode_classes
from .radius import RadiusQuery, query_radius, split_by_query

MIN_WEIGHTED_DISTANCE = 2.0**-1000
"""A smaller positive distance has the weight of this one, whose inverse is finite."""

type RadiusWeights = str | Callable[..., Any] | None
"""``"uniform"`` or None, ``"distance"``, or a function of an object array of distance arrays."""

type _TermFunction = Callable[[Array, Array], list[tuple[Array | int, Array]]]
"""Maps the row indices and weights of pairs to terms: for each, its column and its value."""


class NoNeighborsError(RowError):
    remedy = (
        "Increase radius, drop such queries, or set outlier_label to a label or to 'most_frequent'."
    )


def _sum_terms(
    context: ExecutionContext,
    query: RadiusQuery,
    weights: RadiusWeights,
    width: int,
    get_terms: _TermFunction,
) -> Array:
    """Sum the terms of each query's neighbors into `width` columns. On NumPy, in row order."""
    xp, m, n_slots = context.xp, query.n_queries, 2 if weights == "distance" else 1
    remedy = "Pass fewer queries at a time."
    require_memory(context.device, 24 * m * width, f"{m:,} × {width:,} totals", remedy)
    totals = context.full(m * n_slots * width, 0, xp.float64)

    def add_terms(slots: Array, j: Array, pair_weights: Array) -> None:
        offsets = slots * width
        for columns, values in get_terms(j, pair_weights):
            scatter_add(totals, offsets + columns, values)

    def add_tile(i: Array, j: Array, distances: Array) -> None:
        if n_slots == 1:
            return add_terms(i, j, xp.ones_like(distances))
        # Neighbors at distance 0 take all the weight, so they are summed in a slot of their own.
        is_zero = distances == 0
        inverses = 1 / xp.where(distances > MIN_WEIGHTED_DISTANCE, distances, MIN_WEIGHTED_DISTANCE)
        return add_terms(2 * i + xp.astype(is_zero, xp.int64), j, xp.where(is_zero, 1.0, inverses))

    if callable(weights):
        add_terms(*map(context.device.transfer, _call_weight_function(context, query, weights)))
    else:
        for _ in query.iter_pairs(context, add_tile):
            pass
    slots = xp.reshape(totals, (m, n_slots, width))
    if n_slots == 1:
        return slots[:, 0, :]
    has_zero = xp.any(slots[:, 1, :] != 0, axis=1, keepdims=True)
    return xp.where(has_zero, slots[:, 1, :], slots[:, 0, :])


def _call_weight_function(
    context: ExecutionContext, query: RadiusQuery, function: Callable[..., Any]
) -> tuple[Array, Array, Array]:
    """Return the query index, row index and weight of every pair, on the host."""
    distances, indices, indptr = query_radius(context, *query)
    counts, result = np.diff(indptr), function(split_by_query(distances, indptr))
    rows = [np.asarray(row, np.float64) for row in result]
    if [row.shape for row in rows] != [(count,) for count in counts.tolist()]:
        raise ValueError(
            "weights receives an object array with the distances of each query, and must return "
            "as many arrays, of the same lengths."
        )
    if not np.isfinite(pair_weights := np.concatenate(rows)).all():
        raise ValueError("weights returned NaN or infinity. Check its result at distance 0.")
    return np.repeat(np.arange(len(counts)), counts), indices, pair_weights


class RadiusVote(NamedTuple):
    """A weighted vote among the classes of the neighbors."""

    labels: list[Array]
    """For each output, the sorted classes, and then the outlier label if it is no class."""
    class_counts: list[int]
    outlier_indices: list[int] | None
    """For each output, the index in `labels` for a query without neighbors."""
    class_indices: Array
    weights: RadiusWeights
    return_probabilities: bool

    def __call__(self, context: ExecutionContext, query: RadiusQuery) -> Any:
        xp, class_indices = context.xp, context.device.transfer(self.class_indices)
        offsets = np.cumsum([0, *self.class_counts]).tolist()

        def get_terms(j: Array, weights: Array) -> list[tuple[Array | int, Array]]:
            classes = take(class_indices, j)
            return [(classes[:, c] + offset, weights) for c, offset in enumerate(offsets[:-1])]

        totals = _sum_terms(context, query, self.weights, offsets[-1], get_terms)
        votes = [totals[:, start:stop] for start, stop in pairwise(offsets)]
        total_weights = xp.sum(votes[0], axis=1)
        is_outlier = total_weights == 0
        if self.outlier_indices is None and (n_outliers := int(xp.count_nonzero(is_outlier))):
            cause = f"No neighbors lie within radius={query.radius:g} of {n_outliers:,} queries"
            raise NoNeighborsError(cause, int(xp.argmax(xp.astype(is_outlier, xp.int8))))
        outlier_indices = self.outlier_indices or [0] * len(votes)
        if self.return_probabilities:
            divisors = xp.where(is_outlier, 1.0, total_weights)[:, None]
            outputs = [
                self._fill_outliers(context, x / divisors, is_outlier, labels, index)
                for x, labels, index in zip(votes, self.labels, outlier_indices, strict=True)
            ]
            return outputs if len(outputs) > 1 else outputs[0]
        winners = [
            xp.where(is_outlier, index, xp.argmax(x, axis=1))
            for x, index in zip(votes, outlier_indices, strict=True)
        ]
        return decode_classes(context, self.labels, winners)

    @staticmethod
    def _fill_outliers(
        context: ExecutionContext,
        probabilities: Array,
        is_outlier: Array,
        labels: Array,
        index: int,
    ) -> Array:
        xp, n_classes = context.xp, probabilities.shape[1]
        if index == n_classes and xp.any(is_outlier):
            warn_caller(
                f"outlier_label={labels.tolist()[index]!r} is not in classes_, so all "
                "probabilities are 0 for the queries without neighbors."
            )
        mask = is_outlier[:, None] & (context.arange(n_classes) == index)
        return context.output_device.transfer(xp.where(mask, 1.0, probabilities))

    def get_output_spec(self) -> Any:
        if self.return_probabilities:
            outputs = [np.empty((0, count)) for count in self.class_counts]
            return outputs if len(outputs) > 1 else outputs[0]
        return ClassVote(self.labels, None).get_class_spec(None)


class RadiusMean(NamedTuple):
    """A weighted mean of the targets of the neighbors, or NaN without any."""

    output_spec: Array
    targets: Array
    weights: RadiusWeights

    def __call__(self, context: ExecutionContext, query: RadiusQuery) -> Array:
        xp, targets = context.xp, context.device.transfer(self.targets)
        n_samples, n_outputs = targets.shape

        def get_terms(j: Array, weights: Array) -> list[tuple[Array | int, Array]]:
            # Dividing by a power of two is exact, and keeps the sum of huge targets finite.
            values, weights = take(targets, j), weights / 2 ** n_samples.bit_length()
            return [*((c, values[:, c] * weights) for c in range(n_outputs)), (n_outputs, weights)]

        totals = _sum_terms(context, query, self.weights, n_outputs + 1, get_terms)
        is_outlier = totals[:, -1:] == 0
        if n_outliers := int(xp.count_nonzero(is_outlier)):
            warn_caller(
                f"{n_outliers:,} queries have no neighbors within radius={query.radius:g}, "
                "so their predictions are NaN."
            )
        means = totals[:, :-1] / xp.where(is_outlier, math.nan, totals[:, -1:])
        means = xp.astype(means, targets.dtype, copy=False)
        return context.output_device.transfer(means if self.output_spec.ndim == 2 else means[:, 0])

    def get_output_spec(self) -> Array:
        return self.output_spec
