"""Select cluster centers on the decision graph, and propagate their labels."""

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import put, take
from .._backend.parallel import take_in_tiles
from .linkage import assign_to_seeds
from .parents import argsort_descending, find_roots


def propagate_labels(context: ExecutionContext, parents: Array, centers: Array) -> Array:
    """Number the `centers`, and give each row the number of its first ancestor among them."""
    numbers = context.full(parents.shape, -1, context.xp.int64)
    put(numbers, centers, context.arange(centers.shape[0]))
    return take_in_tiles(context, numbers, find_roots(parents, numbers >= 0, context))


def find_first_duplicates(context: ExecutionContext, delta: Array, parent: Array) -> Array:
    """Return the parent of each row that equals its parent, and the row itself otherwise."""
    return context.xp.where((delta == 0) & (parent >= 0), parent, context.arange(delta.shape[0]))


def select_by_thresholds(
    density: Array, delta: Array, min_density: float | None, min_delta: float | None
) -> Array:
    """Return the rows above both thresholds, by descending ρ·δ. Works on the host."""
    floor = -np.inf if min_density is None else min_density
    centers = np.flatnonzero((density > floor) & (delta > (min_delta or 0)))
    if not len(centers):
        raise ValueError(
            f"No row is above min_density={min_density} and min_delta={min_delta}. Choose "
            f"min_density below {density.max():.6g} and min_delta below {delta.max():.6g}."
        )
    return centers[argsort_descending(density[centers] * delta[centers])]


def find_basins(context: ExecutionContext, parent: Array, peaks: Array) -> Array:
    """Return, on the host, the position in `peaks` of each row's first ancestor among them."""
    return to_host(propagate_labels(context, parent, context.device.transfer(peaks)))


def label_from_centers(
    context: ExecutionContext,
    parent: Array,
    density: Array,
    peaks: Array,
    edges: Array,
    centers: Array,
) -> Array:
    """Label the rows from any `centers`, cutting the weakest border between each two.

    `edges` connect positions in `peaks`, weakest first. These and `centers` are on the host.
    """
    basins = find_basins(context, parent, peaks)[centers]
    # Of several centers in one basin, the densest takes the rows that descend from none.
    by_density = argsort_descending(to_host(take(density, context.device.transfer(centers))))
    seeds, first = np.unique(basins[by_density], return_index=True)
    seed_centers = np.full(len(peaks), -1)
    seed_centers[seeds] = centers[by_density[first]]
    targets = seed_centers[assign_to_seeds(edges, seed_centers >= 0)]
    parents = context.xp.asarray(parent, copy=True)
    put(parents, context.device.transfer(peaks), context.device.transfer(targets))
    return propagate_labels(context, parents, context.device.transfer(centers))
