"""Choose the search algorithm: brute force, the k-d tree, or matrix products.

All return the same neighbors, so these estimates affect only the time taken.
"""

from .._backend import Array, ExecutionContext
from .._backend.indexing import take
from .._backend.sparse import get_row_width
from .._kernels import FAST_ORDERS, LEAF_SIZE, get_kernels
from .._kernels.portable.tree_query import compute_box_lower_bounds
from .duplicates import has_many_duplicates
from .kdtree import build_tree, take_transposed

PROBE_STRIDE = 16
"""The probe's tree holds one row in this many."""
PROBE_QUERY_COUNT = 16
MIN_LAYOUT_FEATURES, MIN_LAYOUT_QUERIES = 32, 16
DEDUPLICATION_FEATURES = 16
"""Toward `min_deduplication_pairs`, a pair counts once for each group of this many features."""
MIN_TREE_SCAN_QUERIES = 200
"""Building a tree costs about as much as this many scans without powers."""
POWER_SCAN_COST = 8
"""Rows of a matrix product that cost as much, beside the tree, as one row of a scan with powers."""


def prefers_brute_force(
    context: ExecutionContext, X: Array, n_queries: int, k: int, has_tree: bool
) -> bool:
    """Return whether ranking every row is fastest: for large `k`, or for very few pairs."""
    tuning, (n, d) = context.tuning, X.shape
    # Insertion into a sorted list costs k² for each query.
    if k > tuning.max_insertion_neighbors and k * k > 2 * n * (1 + d / 16):
        return True
    return not has_tree and (n_queries + 16) * n * (d + 32) <= tuning.max_brute_force_work


def amortizes_tree(context: ExecutionContext, X: Array, n_queries: int, p: float = 2.0) -> bool:
    """Return whether there are enough queries to justify building a tree."""
    if p != 2 and p in FAST_ORDERS and n_queries < MIN_TREE_SCAN_QUERIES:
        return False
    return n_queries * (X.shape[1] + 16) >= context.tuning.min_tree_query_work


def prefers_tree_over_products(context: ExecutionContext, X: Array, p: float = 2.0) -> bool:
    """Return whether a tree would prune enough rows to be faster than products, or a scan."""
    tuning, (n, d) = context.tuning, X.shape
    # A row costs more in the tree, but products have a fixed cost for each candidate list.
    visit_cost = tuning.tree_visit_cost + tuning.tree_visit_cost_per_feature * d
    row_cost = 1 if p in FAST_ORDERS else POWER_SCAN_COST
    max_fraction = (row_cost + tuning.candidate_list_work / (n * (d + 9))) / visit_cost
    if d <= tuning.always_tree_features or max_fraction >= 1:
        return True
    is_probed = n >= tuning.min_tree_probe_rows
    return is_probed and estimate_visited_fraction(context, X, p) < max_fraction


def allows_layouts(context: ExecutionContext, X: Array, n_queries: int, p: float) -> bool:
    """Return whether a search is large enough for cells or the prefilter to beat the tree."""
    n, d = X.shape
    is_large = d >= MIN_LAYOUT_FEATURES and n_queries >= MIN_LAYOUT_QUERIES
    return p == 2 and is_large and n >= context.tuning.min_cell_search_rows


def estimate_visited_fraction(context: ExecutionContext, X: Array, p: float) -> float:
    """Estimate the fraction of rows that a tree search visits, from the tree of a sample.

    The nearest row in 1/16 of the data is about as far as the 16th nearest in all of it.
    """
    xp, sample, n_sampled = context.xp, X[::PROBE_STRIDE, :], X.shape[0] // PROBE_STRIDE
    tree = build_tree(context, sample)
    probes = tree.ids[0 : n_sampled : n_sampled // PROBE_QUERY_COUNT]
    sq_distances = get_kernels(context, p=p).compute_sq_distances(take(sample, probes), sample)
    is_self = probes[:, None] == context.arange(sample.shape[0])
    sq_radii = xp.min(xp.where(is_self, xp.inf, sq_distances), axis=1, keepdims=True)
    low, high = (x[None, x.shape[0] // 2 :, :] for x in (tree.low, tree.high))
    bounds = compute_box_lower_bounds(take_transposed(context, sample, probes), low, high, p)
    return int(xp.count_nonzero(bounds <= sq_radii)) * LEAF_SIZE / (probes.shape[0] * n_sampled)


def prefers_deduplication(context: ExecutionContext, X: Array, n_queries: int, k: int) -> bool:
    """Return whether to drop duplicate rows before a search by products."""
    n_pairs = n_queries * X.shape[0] * max(1, get_row_width(X) // DEDUPLICATION_FEATURES)
    return (
        n_pairs > context.tuning.min_deduplication_pairs
        and n_queries > context.tuning.min_deduplication_queries
        and has_many_duplicates(context, X, k)
    )
