"""The primitives that Triton kernels fuse.

Each module holds its kernels and the functions that launch them. No tile size or launch
parameter in this package has been tuned on a GPU. Launch counts in docstrings are counts of
torch operators, other than views and allocations.
"""

from ..portable import PortableKernels
from . import assign, candidates, distances, segment_sum, top_k, tree_query


class GpuKernels(PortableKernels):
    """The primitives on CuPy arrays or torch tensors. The host reads only a count or a flag."""

    compute_sq_distances = distances.compute_sq_distances
    compute_paired_sq_distances = distances.compute_paired_sq_distances
    compute_distances = distances.compute_distances
    select_top_k = top_k.select_top_k
    sort_nodes = tree_query.sort_nodes
    query_tree_knn = tree_query.query_tree_knn
    select_candidates = candidates.select_candidates
    prepare_centers = assign.prepare_centers
    assign_labels = assign.assign_labels
    update_bounds = assign.update_bounds
    apply_reassignments = assign.apply_reassignments
    accumulate_cluster_sums = segment_sum.accumulate_cluster_sums
    sum_moves = segment_sum.sum_moves
    compute_group_statistics = segment_sum.compute_group_statistics
