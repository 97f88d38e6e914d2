"""Upgrade the density-peak models of saved format 1, whose arrays are all on the host.

The labels, the hierarchy and the results of `predict` stay as they were saved.
"""

from typing import Any

import numpy as np

from .._backend import ExecutionContext, open_context
from .._peaks import classic
from .._peaks.attributes import DecisionGraph, describe_neighborhoods, score_neighborhoods
from .._peaks.basins import estimate_dimension
from .._peaks.cluster_count import select_borders
from .._peaks.duplicates import MAX_NEIGHBOR_COUNT
from .._peaks.hierarchy import build_hierarchy
from .._peaks.labels import propagate_labels
from .._peaks.outliers import align_factors, compute_threshold_factors
from .._preprocessing.metrics import get_fitted_metric

DIMENSION_SAMPLE_SIZE = 512
DEFAULT_DIMENSION = 2.0
"""Assumed for a model that was saved without its training rows."""


def upgrade_kdpc(model: Any) -> None:
    """Add the parameters and attributes that a format 1 `KDPC` lacks."""
    state = vars(model)
    state |= {"min_cluster_size": "auto", "min_density": None, "min_delta": None}
    if "labels_" not in state:
        return
    _add_common_attributes(state)
    state |= {"_merge_table_": None, "_min_cluster_size_": None}
    density, is_outlier = state["density_"], state["outlier_mask_"]
    if state["variant_"] == "paper":
        state["_mean_density_"] = float(density.mean())
        factors = compute_threshold_factors(density, state["_mean_density_"], is_outlier)
    else:
        with open_context(None, "cpu") as context:
            k, dimension = _estimate_graph_parameters(context, model)
            state["_basin_peaks_"] = state["peak_indices_"]
            state["_graph_parameters_"] = len(density), k, dimension
            state["_neighborhoods_"] = np.c_[1 / density, np.full(len(density), dimension)]
            parents = np.array(state["parent_"])
            parents[state["peak_indices_"]] = state["merged_into_"]
            labels = propagate_labels(context, parents, state["center_indices_"])
            graph = DecisionGraph.from_attributes(context, state)
            factors = score_neighborhoods(context, state, graph, labels)[0]
        radii = get_fitted_metric(state).from_length(1 / density)
        state["_noise_radii_"] = np.maximum(radii, state["cutoff_"])
    state["outlier_scores_"] = -align_factors(factors, is_outlier)


def upgrade_density_peaks(model: Any) -> None:
    """Add the attributes that a format 1 `DensityPeaks` lacks, from its training rows."""
    state = vars(model)
    if "labels_" not in state:
        return
    _add_common_attributes(state)
    with open_context(None, "cpu") as context:
        index, converter = model._get_training_index(context)
        hierarchy = build_hierarchy(context, index)
        labels = propagate_labels(context, state["parent_"], state["center_indices_"])
        cutoff, density = converter.to_search_radius(state["cutoff_"]), state["density_"]
        thresholds = classic.compute_halo_densities(context, index.points, density, labels, cutoff)
    state |= describe_neighborhoods(hierarchy, converter) | {
        "auto_n_clusters_": select_borders(hierarchy.tree).n_clusters,
        "outlier_mask_": state["halo_"],
        "outlier_scores_": -compute_threshold_factors(density, thresholds, state["halo_"]),
    }


def _add_common_attributes(state: dict[str, Any]) -> None:
    state |= {"_sample_weight_": None, "training_indices_": None, "offset_": -1.0}
    state["_noise_radii_"] = np.full(len(state["labels_"]), state["cutoff_"], np.float64)


def _estimate_graph_parameters(context: ExecutionContext, model: Any) -> tuple[int, float]:
    """Return a neighbor count, and the intrinsic dimension of a sample of the training rows."""
    n = len(model.labels_)
    k = max(1, min(MAX_NEIGHBOR_COUNT, round(2 * np.log2(n)), n - 1))
    if n == 1 or not hasattr(model, "training_rows_"):
        return k, DEFAULT_DIMENSION
    index = model._get_training_index(context)[0]
    sample = index.points.take(np.arange(0, n, n // DIMENSION_SAMPLE_SIZE + 1))
    return k, estimate_dimension(index.search(context, k + 1, sample).distances[:, 1:])
