"""Count the pairs of rows that the kernels compare, whichever algorithm calls them."""

import numpy as np

from kdpck._backend import open_context
from kdpck._kernels import LEAF_SIZE, get_kernels
from kdpck._kernels.cpu import prefilter

QUERY_STRIDE = 37
"""The work of a tree search is measured on one query in this many."""


def count_tree_pairs(tree, columns, row_filter, sq_distances, indices):
    """Count the rows of every leaf that the k-th neighbors and the filter cannot prune.

    The compiled traversal keeps no count, but any exact one must visit these leaves.
    """
    leaves, sample = slice(len(tree.low) // 2, None), slice(None, None, QUERY_STRIDE)
    queries = columns.T[sample, None, :]
    diff = queries - np.minimum(np.maximum(queries, tree.low[leaves]), tree.high[leaves])
    bounds, limits = np.sum(diff * diff, axis=2), sq_distances[sample, -1:]
    wins_tie = tree.min_id[leaves] <= indices[sample, -1:]
    is_visited = np.isfinite(bounds) & ((bounds < limits) | ((bounds == limits) & wins_tie))
    if row_filter.below is not None:
        is_visited &= tree.min_rank[leaves] < row_filter.below[sample, None]
    return int(LEAF_SIZE * len(indices) * is_visited.sum(axis=1).mean())


PAIR_COUNTS = {
    "compute_sq_distances": lambda result, A, B: A.shape[0] * B.shape[0],
    "compute_distances": lambda result, A, B, *_: len(A) * len(B),
    "compute_paired_sq_distances": lambda result, *_: len(result),
    "select_candidates": lambda result, transform, A, lists, B, *_: len(A) * len(B),
    "assign_labels": lambda result, X, indices, centers: indices.shape[0] * centers.values.shape[0],
    "query_tree_knn": lambda result, tree, columns, k, row_filter: count_tree_pairs(
        tree, columns, row_filter, *result
    ),
}
"""By kernel, from its result and arguments. Pairs from `query_tree_radius` are counted when
their distances are computed."""


def sum_pairs(counts, kernels=(*PAIR_COUNTS, "prefilter", "refinement")):
    return sum(count for name, count in counts if name in kernels)


def count_pairs(monkeypatch):
    """Return a list that receives (kernel name, pair count) for each later CPU kernel call."""
    counts = []
    with open_context(None, "cpu") as context:
        kernels_type = type(get_kernels(context))

    def wrap(name):
        kernel = getattr(kernels_type, name)

        def run_and_count(self, *args):
            result = kernel(self, *args)
            counts.append((name, PAIR_COUNTS[name](result, *args)))
            return result

        return run_and_count

    def count_prefiltered(transform, queries, lists, rows, budgets, reverse_lists, rank_filter):
        tiles = [queries] if reverse_lists is None else [queries, rows]
        initial_budget = sum(budgets[tile.start : tile.stop].sum() for tile in tiles)
        select_prefiltered(transform, queries, lists, rows, budgets, reverse_lists, rank_filter)
        final_budget = sum(budgets[tile.start : tile.stop].sum() for tile in tiles)
        counts.append(("prefilter", len(lists.ids) * (rows.stop - rows.start)))
        counts.append(("refinement", initial_budget - final_budget))

    select_prefiltered = prefilter.select_candidates
    monkeypatch.setattr(prefilter, "select_candidates", count_prefiltered)
    for name in PAIR_COUNTS:
        monkeypatch.setattr(kernels_type, name, wrap(name))
    return counts
