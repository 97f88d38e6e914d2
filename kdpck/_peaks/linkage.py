"""Cuts and linkage matrices of a spanning tree of basins. All arrays are on the host.

A tree is an array `edges` of shape (n_basins - 1, 2), in the order in which they are cut.
"""

import numpy as np

from .._backend import Array


class _DisjointSets:
    """Union-find in which the caller selects each set's representative."""

    def __init__(self, count: int) -> None:
        self.parents = list(range(count))

    def find_root(self, item: int) -> int:
        parents = self.parents
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item


def order_peaks(edges: Array) -> tuple[Array, Array]:
    """Return the basins in the order in which they split off, and the basin that each leaves.

    Where two clusters merge, the lower-numbered, denser peak represents both.
    """
    sets, pairs = _DisjointSets(len(edges) + 1), []
    for a, b in edges[::-1].tolist():
        a, b = sets.find_root(a), sets.find_root(b)
        kept, absorbed = (a, b) if a < b else (b, a)
        sets.parents[absorbed] = kept
        pairs.append((absorbed, kept))
    order, merged_into = np.array([(0, 0), *reversed(pairs)]).T
    return order, merged_into


def assign_to_seeds(edges: Array, is_seed: Array) -> Array:
    """Return the seed basin of each basin, cutting the first edge between any two seeds."""
    sets, seeded = _DisjointSets(len(is_seed)), is_seed.tolist()
    for a, b in edges[::-1].tolist():
        a, b = sets.find_root(a), sets.find_root(b)
        if not seeded[a]:
            sets.parents[a] = b
        elif not seeded[b]:
            sets.parents[b] = a
    return np.array([sets.find_root(basin) for basin in range(len(seeded))])


def build_linkage_matrix(edges: Array, heights: Array) -> Array:
    """Return SciPy's linkage matrix. `heights` are lowered where an earlier edge is lower."""
    leaf_count = len(edges) + 1
    sets, sizes = _DisjointSets(2 * leaf_count - 1), [1] * leaf_count
    matrix = np.empty((leaf_count - 1, 4))
    for step, (a, b) in enumerate(edges[::-1].tolist()):
        a, b = sorted((sets.find_root(a), sets.find_root(b)))
        sets.parents[a] = sets.parents[b] = leaf_count + step
        sizes.append(sizes[a] + sizes[b])
        matrix[step] = a, b, 0, sizes[-1]
    # Distinct heights let `scipy.cluster.hierarchy.fcluster` cut at every number of clusters.
    ascending = np.minimum.accumulate(heights)[::-1]
    matrix[:, 2] = (ascending + 1e-100) * (1 + 1e-12 * np.arange(leaf_count - 1))
    return matrix
