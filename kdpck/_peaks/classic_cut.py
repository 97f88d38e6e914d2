"""Store the decision graph of `DensityPeaks` as fitted attributes, and cut it into clusters."""

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import put, take
from .._data.points import DistanceConverter
from .._search import Index
from .._search.precomputed import make_index
from .._validation.parameters import warn_too_few_distinct_rows
from . import classic
from .attributes import (
    Attributes,
    DecisionGraph,
    describe_cut,
    describe_neighborhoods,
    score_neighborhoods,
)
from .cluster_count import select_borders
from .density import build_neighbor_graph
from .hierarchy import PeakHierarchy, build_hierarchy
from .labels import propagate_labels
from .linkage import order_peaks
from .outliers import compute_threshold_factors
from .parents import compute_density_ranks, find_nearest_denser
from .selection import CenterSelection


def fit_decision_graph(
    context: ExecutionContext,
    index: Index,
    converter: DistanceConverter,
    weights: Array | None,
    kernel: str,
    fixed_cutoff: float | None,
) -> tuple[Attributes, Array]:
    """Return the attributes, and on the host the `KDPC` cluster of each row in `index`."""
    radius = None if fixed_cutoff is None else converter.to_search_radius(fixed_cutoff)
    density, cutoff = classic.compute_classic_density(context, index, kernel, radius, weights)
    graph, ranks = build_neighbor_graph(context, index, None), compute_density_ranks(density)
    delta, parent = find_nearest_denser(context, index, graph, ranks, ranks.shape[0])
    hierarchy = build_hierarchy(context, index, weights)
    kdpc_labels = _label_automatic_cut(context, hierarchy)
    attributes = describe_neighborhoods(hierarchy, converter) | {
        "density_": density,
        "delta_": converter.from_length(delta),
        "parent_": parent,
        "cutoff_": converter.from_length(cutoff) if fixed_cutoff is None else fixed_cutoff,
        "auto_n_clusters_": int(kdpc_labels.max()) + 1,
    }
    return attributes, kdpc_labels


def _label_automatic_cut(context: ExecutionContext, hierarchy: PeakHierarchy) -> Array:
    """Return, on the host, the labels of the best-scoring cut, without the neighbors' vote."""
    tree, selection = hierarchy.tree, select_borders(hierarchy.tree)
    order, merged_into = order_peaks(np.c_[tree.merges.a, tree.merges.b][selection.order])
    peaks, targets = (context.device.transfer(tree.peaks[x]) for x in (order, merged_into))
    parents = context.xp.asarray(hierarchy.peaks.parent, copy=True)
    put(parents, peaks, targets)
    return to_host(propagate_labels(context, parents, peaks[: selection.n_clusters]))


def cut_decision_graph(
    context: ExecutionContext,
    fitted: Attributes,
    index: Index,
    converter: DistanceConverter,
    selection: CenterSelection,
    noise_labels: bool,
    kdpc_labels: Array | None = None,
) -> Attributes:
    """Return the attributes that depend on the selected centers.

    An automatic count takes one center from each cluster in `kdpc_labels`, which is as
    `fit_decision_graph` returns it, and is computed again if None.
    """
    xp, transfer = context.xp, context.device.transfer
    graph = DecisionGraph.from_attributes(context, fitted)
    n, indexed = graph.parent.shape[0], fitted["training_indices_"]
    indexed = context.arange(n) if indexed is None else transfer(indexed)
    if selection.list_explicit_parameters():
        centers, roots = map(transfer, selection.select_explicit_centers(context, graph))
    else:
        count, delta = selection.get_count(n), converter.to_length(to_host(graph.delta))
        arguments = to_host(graph.density), delta, int(np.argmin(to_host(graph.parent)))
        centers = classic.select_by_gamma(*arguments, count or n)
        if count is None:
            if kdpc_labels is None:
                weights = None if graph.weights is None else take(graph.weights, indexed)
                hierarchy = build_hierarchy(context, index, weights)
                kdpc_labels = _label_automatic_cut(context, hierarchy)
            clusters = kdpc_labels[np.searchsorted(to_host(indexed), centers)]
            centers = centers[np.sort(np.unique(clusters, return_index=True)[1])]
        warn_too_few_distinct_rows(len(centers), count or 0)
        centers = roots = transfer(centers)
    # The densest row has no parent; unless it is a center, it follows the nearest one.
    densest = xp.argmin(graph.parent, keepdims=True)
    root_points, query = (
        index.gather(context, xp.searchsorted(indexed, x)) for x in (roots, densest)
    )
    allow_all = xp.ones_like(densest), xp.zeros_like(roots)
    search = make_index(root_points).search
    nearest = search(context.without_progress, 1, query, rank_filter=allow_all).indices[:, 0]
    nearest = xp.where(nearest < roots.shape[0], nearest, 0)  # A graph may store no such edge.
    parents = xp.where(graph.parent < 0, take(roots, nearest), graph.parent)
    labels = propagate_labels(context, parents, roots)
    thresholds, cutoff = xp.zeros_like(graph.density), converter.to_search_radius(fitted["cutoff_"])
    subset = index.points, take(graph.density, indexed), take(labels, indexed)
    put(thresholds, indexed, classic.compute_halo_densities(context, *subset, cutoff))
    halo = graph.density < thresholds
    factors = xp.maximum(
        compute_threshold_factors(graph.density, thresholds, halo),
        score_neighborhoods(context, fitted, graph, labels)[0],
    )
    radii = xp.full_like(factors, fitted["cutoff_"])
    cut = describe_cut(context, fitted, labels, centers, factors, radii, noise_labels)
    return cut | {"halo_": halo}
