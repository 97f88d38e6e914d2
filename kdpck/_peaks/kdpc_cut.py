"""Store the peak hierarchy of `KDPC` as fitted attributes, and cut it into clusters."""

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import put, take
from .._data.points import DistanceConverter
from .._search import NeighborIndex
from .._validation.parameters import warn_too_few_distinct_rows
from .attributes import (
    Attributes,
    DecisionGraph,
    describe_cut,
    describe_neighborhoods,
    describe_peaks,
    score_neighborhoods,
)
from .cluster_count import BorderTree, compute_separations, select_borders
from .graph_index import GraphIndex
from .hierarchy import build_hierarchy
from .label_smoothing import restore_small_clusters, smooth_labels
from .labels import find_basins, find_first_duplicates, label_from_centers, propagate_labels
from .linkage import order_peaks
from .merging import MergeTable
from .outliers import compute_threshold_factors
from .paper import build_paper_hierarchy, build_weighted_paper_hierarchy
from .parents import select_centers
from .selection import CenterSelection


def fit_hierarchy(
    context: ExecutionContext,
    index: NeighborIndex,
    converter: DistanceConverter,
    weights: Array | None,
    k: int | None,
    variant: str,
) -> Attributes:
    if isinstance(index, GraphIndex):
        index.check_options(k, variant)
    if variant == "robust":
        hierarchy = build_hierarchy(context, index, weights, k)
        return {
            **describe_neighborhoods(hierarchy, converter),
            **describe_peaks(hierarchy.peaks, converter, variant),
            "voters_": hierarchy.voters,
            "_basin_peaks_": hierarchy.tree.peaks,
            "_merge_table_": np.stack(hierarchy.tree.merges),
        }
    if weights is None:
        peaks, tree = build_paper_hierarchy(context, index, k)
    else:
        peaks, tree = build_weighted_paper_hierarchy(context, index, weights, k)
    host_weights = None if weights is None else to_host(weights)
    return describe_peaks(peaks, converter, variant) | {
        "peak_indices_": tree.peaks,
        "merged_into_": tree.merged_into,
        "auto_n_clusters_": tree.auto_n_clusters,
        "voters_": None,
        "_merge_table_": None,
        "_mean_density_": float(np.average(to_host(peaks.density), weights=host_weights)),
    }


def cut_hierarchy(
    context: ExecutionContext,
    fitted: Attributes,
    selection: CenterSelection,
    min_size: int | None,
    noise_labels: bool,
) -> Attributes:
    """Return the attributes that depend on the selected centers."""
    xp, transfer = context.xp, context.device.transfer
    graph = DecisionGraph.from_attributes(context, fitted)
    count = selection.get_count(graph.parent.shape[0])
    ordering = _order_peaks(fitted, min_size, count)
    fitted, is_paper = fitted | ordering, fitted["variant_"] == "paper"
    if selection.list_explicit_parameters():
        centers, roots = selection.select_explicit_centers(context, graph)
        peaks, edges = to_host(fitted["peak_indices_"]), list_edges(context, fitted, None)[0]
        labels = label_from_centers(context, graph.parent, graph.density, peaks, edges, roots)
        centers, roots = transfer(centers), transfer(roots)
    else:
        peaks, count = transfer(fitted["peak_indices_"]), count or fitted["auto_n_clusters_"]
        last = transfer(fitted["outlier_mask_"]) if is_paper else None
        centers = roots = select_centers(graph.density, graph.delta, peaks, count, last)
        warn_too_few_distinct_rows(centers.shape[0], count)
        parents = xp.asarray(graph.parent, copy=True)
        put(parents, peaks, transfer(fitted["merged_into_"]))
        labels = propagate_labels(context, parents, centers)
    if fitted["voters_"] is not None:
        # A center keeps its label, and so do its duplicates.
        first = find_first_duplicates(context, graph.delta, graph.parent)
        is_fixed, original = first == take(roots, labels), labels
        voters = transfer(fitted["voters_"])
        labels = smooth_labels(context, voters, labels, is_fixed, graph.is_distinct)
        if min_size is not None:
            labels = restore_small_clusters(context, labels, original, graph.weights, min_size)
    if is_paper:
        is_outlier = transfer(fitted["outlier_mask_"])
        factors = compute_threshold_factors(graph.density, fitted["_mean_density_"], is_outlier)
        radii = xp.full_like(factors, fitted["cutoff_"])
    else:
        factors, radii = score_neighborhoods(context, fitted, graph, labels)
    cut = describe_cut(context, fitted, labels, centers, factors, radii, noise_labels)
    return ordering | cut | {"_min_cluster_size_": min_size}


def score_cluster_counts(fitted: Attributes) -> Array:
    """Return the score of each cluster count, from 1 upward."""
    if fitted["variant_"] == "robust":
        return select_borders(_load_border_tree(fitted), fitted["_min_cluster_size_"]).scores
    gammas = to_host(fitted["density_"]) * to_host(fitted["delta_"])
    peaks = to_host(fitted["peak_indices_"])
    # The last peak is compared with the best other row, or with itself if there is none.
    next_gamma = np.delete(gammas, peaks).max(initial=0) or gammas[peaks[-1]]
    log_gammas = np.log(np.r_[gammas[peaks], next_gamma] + 1e-300)
    return np.r_[0, log_gammas[1:-1] - log_gammas[2:]]


def _load_border_tree(fitted: Attributes) -> BorderTree:
    a, b, *statistics = to_host(fitted["_merge_table_"])
    merges = MergeTable(a.astype(np.int64), b.astype(np.int64), *statistics)
    return BorderTree(to_host(fitted["_basin_peaks_"]), merges, *fitted["_graph_parameters_"])


def _order_peaks(fitted: Attributes, min_size: int | None, count: int | None) -> Attributes:
    """Return the attributes that depend on `min_size`, and check that `count` clusters meet it."""
    if fitted["_merge_table_"] is None:
        return {}
    tree = _load_border_tree(fitted)
    selection = select_borders(tree, min_size)
    if min_size is not None and count is not None and count > len(selection.scores):
        raise ValueError(
            f"n_clusters={count} is more than the {len(selection.scores)} clusters that the "
            f"hierarchy has with min_cluster_size={min_size}. Reduce one of them."
        )
    order, merged_into = order_peaks(np.c_[tree.merges.a, tree.merges.b][selection.order])
    return {
        "peak_indices_": tree.peaks[order],
        "merged_into_": tree.peaks[merged_into],
        "auto_n_clusters_": selection.n_clusters,
    }


def _compute_peak_gammas(fitted: Attributes) -> Array:
    peaks = to_host(fitted["peak_indices_"])
    return to_host(fitted["density_"])[peaks] * to_host(fitted["delta_"])[peaks]


def list_edges(
    context: ExecutionContext, fitted: Attributes, min_size: int | None
) -> tuple[Array, Array]:
    """Return pairs of positions in `peak_indices_`, in cutting order, and their heights."""
    peaks = to_host(fitted["peak_indices_"])
    if fitted["_merge_table_"] is None:
        basins = find_basins(context, context.device.transfer(fitted["parent_"]), peaks)
        edges = np.c_[np.arange(len(peaks)), basins[to_host(fitted["merged_into_"])]][1:]
        if fitted["variant_"] == "paper":
            return edges, _compute_peak_gammas(fitted)[1:]
        return edges, np.log(len(peaks) / np.arange(1, len(peaks)))
    tree, by_row = _load_border_tree(fitted), np.argsort(peaks)
    order = select_borders(tree, min_size).order
    positions = by_row[np.searchsorted(peaks[by_row], tree.peaks)]
    return positions[np.c_[tree.merges.a, tree.merges.b][order]], compute_separations(tree)[order]
