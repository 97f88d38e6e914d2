"""The primitives that Numba kernels fuse.

Each module holds its kernels and the functions that allocate their arguments. Timings in
docstrings are the minimum CPU time of one thread, on an AMD EPYC with AVX2.
"""

import math

from ..portable import PortableKernels
from . import (
    assign,
    candidates,
    distances,
    local_search,
    scan,
    segment_sum,
    top_k,
    tree_build,
    tree_query,
    trials,
)
from .simd import HAS_AVX2


class CpuKernels(PortableKernels):
    """The primitives on NumPy arrays. Each kernel releases the GIL."""

    min_quantized_features = 8 if HAS_AVX2 else math.inf
    min_prefilter_features = 10 if HAS_AVX2 else math.inf
    candidate_cost = 8

    compute_sq_distances = distances.compute_sq_distances
    compute_paired_sq_distances = distances.compute_paired_sq_distances
    compute_distances = distances.compute_distances
    evaluate_trial_centers = trials.evaluate_trial_centers
    select_top_k = top_k.select_top_k
    sort_nodes = tree_build.sort_nodes
    query_tree_knn = tree_query.query_tree_knn
    query_tree_radius = tree_query.query_tree_radius
    select_candidates = candidates.select_candidates
    scan_knn = scan.scan_knn
    assign_approximate = assign.assign_approximate
    assign_projected = assign.assign_projected
    update_groups = assign.update_groups
    update_bounds = assign.update_bounds
    apply_reassignments = assign.apply_reassignments
    accumulate_cluster_sums = segment_sum.accumulate_cluster_sums
    sum_moves = segment_sum.sum_moves
    compute_means_and_sse = segment_sum.compute_means_and_sse
    compact_labels = local_search.compact_labels
    find_center_neighbors = local_search.find_center_neighbors
    compute_cluster_statistics = local_search.compute_cluster_statistics
    select_hartigan_labels = local_search.select_hartigan_labels
    run_hartigan_steps = local_search.run_hartigan_steps
    bisect_clusters = local_search.bisect_clusters
    find_merge_targets = local_search.find_merge_targets
