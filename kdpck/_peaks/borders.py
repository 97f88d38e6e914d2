"""Border pairs: nearby rows that belong to different clusters."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import flatnonzero, take
from .._data.distance_table import is_precomputed
from .._search import Index, NeighborIndex, Points
from .._search.precomputed import make_index
from .._search.radius_pairs import iter_radius_pairs

MAX_LISTED_CLUSTER_SIZE = 512
"""The pairs of larger clusters grow as the square of their rows, so they are searched."""


class Borders(NamedTuple):
    """The rows that are near another cluster. All but `points` are on the host.

    A border pair is two such rows, closer than the `radii_by_cluster` of both their clusters.
    """

    context: ExecutionContext
    points: Points
    labels: Array
    density: Array
    radii_by_cluster: Array

    def take(self, rows: Array) -> "Borders":
        points = self.points.take(self.context.device.transfer(rows))
        return self._replace(points=points, labels=self.labels[rows], density=self.density[rows])

    def map_pairs[Summary](
        self,
        others: "Borders",
        index: Index,
        summarize: Callable[[Array, Array], Summary],
    ) -> Iterator[Summary]:
        """Summarise, on the host, each tile of border pairs with the `others` in `index`."""
        if not len(self.labels):
            return
        context, xp, transfer = (
            self.context.without_progress,
            self.context.xp,
            self.context.device.transfer,
        )
        labels_i, labels_j, radii_by_cluster = map(
            transfer, (self.labels, others.labels, self.radii_by_cluster)
        )
        radii = transfer(
            np.minimum(
                self.radii_by_cluster[self.labels], self.radii_by_cluster[others.labels].max()
            )
        )

        def visit(i: Array, j: Array, sq_distances: Array) -> Summary:
            other_labels = take(labels_j, j)
            is_close = xp.sqrt(sq_distances) < xp.minimum(
                take(radii, i), take(radii_by_cluster, other_labels)
            )
            is_border = is_close & (take(labels_i, i) != other_labels)
            return summarize(to_host(i[is_border]), to_host(j[is_border]))

        yield from iter_radius_pairs(context, index, self.points, radii, visit)

    def find_bordering(
        self, cluster: "Borders", index: Index, rank_filter: tuple[Array, ...] = ()
    ) -> Array:
        """Return a mask of the rows in a border pair with `cluster`, whose index is `index`."""
        limits = tuple(map(self.context.device.transfer, rank_filter)) or None
        values = index.search(
            self.context.without_progress, 1, self.points, rank_filter=limits
        ).distances[:, 0]
        return to_host(values) < np.minimum(
            self.radii_by_cluster[self.labels], self.radii_by_cluster[cluster.labels[0]]
        )

    def take_small_clusters(self) -> "Borders":
        """Return the clusters whose border pairs are few enough to list."""
        return self.take(np.flatnonzero(~self._find_large_clusters()[self.labels]))

    def iter_large_clusters(self) -> Iterator[tuple["Borders", "Borders"]]:
        """Yield each large cluster, and the nearby rows of clusters that were not yet yielded."""
        X, is_remaining = self.points.values, np.ones(len(self.labels), bool)
        n_columns = 0 if is_precomputed(self.points.metric) else min(X.shape[1], 3)
        columns = [to_host(X[:, j]).astype(np.float64) for j in range(n_columns)]
        for label in np.flatnonzero(self._find_large_clusters()):
            members = np.flatnonzero(self.labels == label)
            is_remaining[members] = False
            nearby = np.flatnonzero(is_remaining)
            for column in columns:
                values, low, high = column[nearby], column[members].min(), column[members].max()
                nearby = nearby[
                    np.maximum(low - values, values - high) <= self.radii_by_cluster[label]
                ]
            if len(nearby):
                yield self.take(members), self.take(nearby)

    def _find_large_clusters(self) -> Array:
        max_size = max(MAX_LISTED_CLUSTER_SIZE, 2 * math.isqrt(len(self.labels)))
        return np.bincount(self.labels) > max_size


def find_border_rows(
    context: ExecutionContext,
    index: NeighborIndex,
    labels: Array,
    radii_by_cluster: Array,
    density: Array,
) -> Borders:
    """Find the rows that can be in a border pair, so that the others are never compared."""
    radii = take(context.device.transfer(radii_by_cluster), labels)
    lower = index.find_nearest_ranked(context, labels, labels).distances[:, 0]
    higher = index.find_nearest_ranked(context, -labels, -labels).distances[:, 0]
    near = flatnonzero((lower < radii) | (higher < radii))
    labels, density = to_host(take(labels, near)), to_host(take(density, near))
    return Borders(context, index.gather(context, near), labels, density, radii_by_cluster)


def compute_border_density(borders: Borders) -> Array:
    """Return, for each cluster, the highest mean density of one of its border pairs."""
    levels, small = np.full(len(borders.radii_by_cluster), -math.inf), borders.take_small_clusters()
    _update_levels(levels, small, small, make_index(small.points))
    for cluster, nearby in borders.iter_large_clusters():
        index, by_density = make_index(cluster.points), np.argsort(-cluster.density)
        ranks, size, rng = np.argsort(by_density), 32, np.random.default_rng(0)
        # A small batch sets border densities that prune most of the remaining rows.
        while True:
            thresholds = np.minimum(levels[nearby.labels], levels[cluster.labels[0]])
            limits = _count_above(cluster.density[by_density], nearby.density, thresholds)
            candidates = rng.permutation(
                np.flatnonzero(nearby.find_bordering(cluster, index, (limits, ranks)))
            )
            _update_levels(levels, nearby.take(candidates[:size]), cluster, index)
            if len(candidates) <= size:
                break
            nearby, size = nearby.take(candidates[size:]), 2 * size
    return levels


def _update_levels(levels: Array, rows: Borders, others: Borders, index: Index) -> None:
    """Update `levels` with the border pairs of `rows` and `others`: the same, or one cluster."""

    def reduce_max(i: Array, j: Array) -> tuple[Array, Array]:
        first = np.flatnonzero(np.diff(i, prepend=-1))
        means = (rows.density[i] + others.density[j]) / 2
        return rows.labels[i[first]], np.maximum.reduceat(means, first)

    for clusters, values in rows.map_pairs(others, index, reduce_max):
        np.maximum.at(levels, clusters, values)
        if rows is not others:
            levels[others.labels[0]] = values.max(initial=levels[others.labels[0]])


def _count_above(descending: Array, density: Array, levels: Array) -> Array:
    """Count the `descending` densities whose mean with each `density` is above its level."""
    counts = np.zeros(len(density), np.int64)
    # Bisecting on the mean itself keeps a rounded difference from deciding a tie.
    for bit in reversed(range(len(descending).bit_length())):
        trial = np.minimum(counts + (1 << bit), len(descending))
        counts = np.where((density + descending[trial - 1]) / 2 > levels, trial, counts)
    return counts


def find_linked_clusters(borders: Borders) -> tuple[Array, Array]:
    """Return the two ends of each link between clusters that have a border pair."""
    n, small = len(borders.radii_by_cluster), borders.take_small_clusters()
    links = [small.labels[:0]]
    links += small.map_pairs(
        small,
        make_index(small.points),
        lambda i, j: np.unique(small.labels[i] * n + small.labels[j]),
    )
    for cluster, nearby in borders.iter_large_clusters():
        bordering = nearby.labels[nearby.find_bordering(cluster, make_index(cluster.points))]
        links.append(np.unique(bordering) * n + cluster.labels[0])
    return np.divmod(np.concatenate(links), n)
