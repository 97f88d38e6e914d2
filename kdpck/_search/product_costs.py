"""Choose the layout of a search by matrix products. The estimates affect only the time taken.

Costs are in float32 multiply-adds of a matrix product, and were measured with AVX2.
"""

import math

from .._backend import Array, ExecutionContext

INT8_SPEEDUP = 3.5
"""The rate of int8 products over that of float32 ones."""
BOUND_OVERHEAD = 24
"""Comparing a pair's int8 bound costs as much as this many more columns."""
PACKING_QUERIES = 16
"""Transforming a row for float32 products costs as much as this many queries."""


def estimate_refinement_cost(d: int) -> float:
    return 2 * d + 400


def estimate_prefilter_cost(n: float, width: int, d: int, length: int, excess: float = 1) -> float:
    """Estimate the cost of one query, for which `excess` rows are refined for each listed one."""
    n_passing = min(excess * length, n)
    n_refined = n_passing * (1 + math.log(n / n_passing)) / 2
    return n * (width + BOUND_OVERHEAD) / INT8_SPEEDUP + n_refined * estimate_refinement_cost(d)


def prefers_prefilter(X: Array, n_queries: int, length: int, pair_fraction: float) -> bool:
    """Return whether the prefilter is faster than float32 products, on this fraction of pairs."""
    n, d = X.shape[0] * pair_fraction, X.shape[1]
    full_cost = n * (d + 4) * (1 + PACKING_QUERIES / max(1, n_queries * pair_fraction))
    return estimate_prefilter_cost(n, d, d, length, 3) < full_cost


def get_max_pair_fraction(context: ExecutionContext, X: Array, visited_fraction: float) -> float:
    """Return the fraction of all pairs up to which the prefilter is faster than the tree.

    The tree reads each visited row in float64, so it falls behind as the columns grow.
    """
    n, d = X.shape
    visit_cost = min(12 + d / 4, 45)
    return visited_fraction * visit_cost - context.tuning.candidate_list_work / (n * (d + 9))


def get_refinement_budget(n: int, d: int, length: int) -> int:
    """Return the wasted refinements that cost as much as float32 products, the fallback."""
    return int(n * d / estimate_refinement_cost(d)) + 16 * length


def prefers_initial_thresholds(context: ExecutionContext, X: Array, k: int) -> bool:
    """Return whether candidate lists are long enough to gain from sampled thresholds."""
    tuning, (n, d) = context.tuning, X.shape
    min_rows = tuning.min_threshold_rows_per_neighbor * k
    max_rows = tuning.max_threshold_work_per_neighbor * k / (d + 9)
    return k >= tuning.min_threshold_neighbors and min_rows < n < max_rows
