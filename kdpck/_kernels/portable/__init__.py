"""The definition of each primitive, against the array API."""

import math

from ..._backend import ExecutionContext
from ..interface import Kernels
from . import (
    assign,
    candidates,
    distances,
    local_search,
    scan,
    segment_sum,
    top_k,
    tree_query,
    trials,
)


class PortableKernels(Kernels):
    """The primitives on any array library. A subclass replaces those that it fuses."""

    min_quantized_features = min_prefilter_features = math.inf
    filters_in_float32 = False

    def __init__(self, context: ExecutionContext, p: float = 2.0) -> None:
        self.context, self.p = context, p

    @property
    def candidate_cost(self) -> float:
        return self.context.tuning.projected_candidate_cost

    compute_sq_distances = distances.compute_sq_distances
    compute_paired_sq_distances = distances.compute_paired_sq_distances
    compute_distances = distances.compute_distances
    evaluate_trial_centers = trials.evaluate_trial_centers
    select_top_k = top_k.select_top_k
    sort_nodes = tree_query.sort_nodes
    query_tree_knn = tree_query.query_tree_knn
    query_tree_radius = tree_query.query_tree_radius
    scan_knn = scan.scan_knn
    select_candidates = candidates.select_candidates
    prepare_centers = assign.prepare_centers
    assign_labels = assign.assign_labels
    assign_approximate = assign.assign_approximate
    assign_projected = assign.assign_projected
    assign_groups = assign.assign_groups
    update_groups = assign.update_groups
    update_bounds = assign.update_bounds
    apply_reassignments = assign.apply_reassignments
    accumulate_cluster_sums = segment_sum.accumulate_cluster_sums
    sum_moves = segment_sum.sum_moves
    compute_group_statistics = segment_sum.compute_group_statistics
    compute_means_and_sse = segment_sum.compute_means_and_sse
    compact_labels = local_search.compact_labels
    compute_cluster_statistics = local_search.compute_cluster_statistics
    find_center_neighbors = local_search.find_center_neighbors
    select_hartigan_labels = local_search.select_hartigan_labels
    run_hartigan_steps = local_search.run_hartigan_steps
    bisect_clusters = local_search.bisect_clusters
    find_merge_targets = local_search.find_merge_targets
