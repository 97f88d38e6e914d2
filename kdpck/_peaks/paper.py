"""Steps 2 to 6 of the published method."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import flatnonzero, take
from .._backend.memory import require_memory
from .._search import NeighborIndex
from .borders import compute_border_density, find_border_rows, find_linked_clusters
from .density import build_neighbor_graph, compute_paper_cutoff, compute_paper_density
from .parents import (
    Hierarchy,
    Peaks,
    argsort_descending,
    compute_density_ranks,
    find_nearest_denser,
    find_roots,
)


def build_paper_hierarchy(
    context: ExecutionContext, index: NeighborIndex, n_neighbors: int | None
) -> tuple[Peaks, Hierarchy]:
    """Return the decision graph of all rows, and its merged peaks by descending γ."""
    xp = context.xp
    graph = build_neighbor_graph(context, index, n_neighbors)
    cutoff = compute_paper_cutoff(graph.distances)
    density = compute_paper_density(context, graph.distances, cutoff)
    ranks = compute_density_ranks(density)
    outliers = (density < xp.mean(density)) & (ranks > 0)
    inlier_indices = flatnonzero(~outliers)
    delta, parent = find_nearest_denser(context, index, graph, ranks, inlier_indices.shape[0])
    del graph
    is_peak = ~outliers & ((delta > cutoff) | (ranks == 0))
    merged = _merge_peaks(
        context, index, density, ranks, inlier_indices, find_roots(parent, is_peak)
    )
    peaks = flatnonzero(merged == context.arange(merged.shape[0]))
    peaks = take(peaks, argsort_descending(take(density * delta, peaks)))
    tree = Hierarchy(to_host(peaks), to_host(take(parent, peaks)), peaks.shape[0])
    return Peaks(density, delta, parent, cutoff, outliers, peaks), tree


def build_weighted_paper_hierarchy(
    context: ExecutionContext, index: NeighborIndex, weights: Array, n_neighbors: int | None
) -> tuple[Peaks, Hierarchy]:
    """Repeat each row by its positive integer weight, and report its first occurrence."""
    counts, transfer = to_host(weights), context.device.transfer
    if np.any(counts != np.round(counts)):
        raise ValueError(
            "variant='paper' repeats each row by its weight, so sample_weight must hold integers; "
            f"got {counts[np.argmax(counts != np.round(counts))]}. Use variant='robust'."
        )
    require_memory(context.device, 512 * float(counts.sum()), "The rows that sample_weight repeats")
    source = np.repeat(np.arange(len(counts)), counts.astype(np.int64))
    peaks, tree = build_paper_hierarchy(
        context, index.take_subset(context, transfer(source)), n_neighbors
    )
    first = transfer(np.searchsorted(source, np.arange(len(counts))))
    source = np.r_[source, -1]  # Keeps the parent -1.
    density, delta, parent, outliers = (
        take(x, first) for x in (peaks.density, peaks.delta, peaks.parent, peaks.outliers)
    )
    tree = Hierarchy(source[tree.peaks], source[tree.merged_into], tree.auto_n_clusters)
    parent = transfer(source[to_host(parent)])
    return Peaks(density, delta, parent, peaks.cutoff, outliers, transfer(tree.peaks)), tree


def _merge_peaks(
    context: ExecutionContext,
    index: NeighborIndex,
    density: Array,
    ranks: Array,
    inlier_indices: Array,
    peak: Array,
) -> Array:
    """Do step 5. Takes each row's initial peak, and returns its merged one."""
    xp, transfer = context.xp, context.device.transfer
    peaks, cluster = np.unique(to_host(peak), return_inverse=True)
    labels = cluster[to_host(inlier_indices)]
    peak_distances = xp.sqrt(
        take(
            index.compute_sq_distances_to(context, transfer(peaks), transfer(cluster)),
            inlier_indices,
        )
    )
    eta = np.bincount(labels, to_host(peak_distances)) / np.bincount(labels)
    borders = find_border_rows(
        context,
        index.take_subset(context, inlier_indices),
        transfer(labels),
        eta,
        take(density, inlier_indices),
    )
    low = borders.density < compute_border_density(borders)[borders.labels]
    edges = find_linked_clusters(borders.take(np.flatnonzero(low)))
    adjacency = coo_array((np.ones(len(edges[0])), edges), shape=(len(peaks), len(peaks)))
    component = connected_components(adjacency, directed=False)[1]

    by_rank = np.argsort(to_host(take(ranks, transfer(peaks))))
    densest = by_rank[np.unique(component[by_rank], return_index=True)[1]]
    return transfer(peaks[densest[component]][cluster])
