"""Duplicate rows. A search needs only the first few of each distinct row."""

import math

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.csr import CsrMatrix
from .._backend.indexing import take
from .._backend.sparse import sum_rows
from .assign import compute_center_sq_distances


def has_many_duplicates(context: ExecutionContext, X: Array, k: int) -> bool:
    """Estimate from a sample whether the average row has more than `k` duplicates."""
    n = X.shape[0]
    sampled = np.unique(np.random.default_rng(0).integers(n, size=4 * math.isqrt(n)))
    counts = np.unique_counts(_hash_rows(context, take(X, context.device.transfer(sampled)))).counts
    return bool(np.sum(counts * (counts - 1)) * n > k * len(sampled) ** 2)


def find_first_duplicates(context: ExecutionContext, X: Array) -> Array:
    """Return, on the host, the index of the first row that each row equals.

    After a hash collision a duplicate gets its own index, never that of an unequal row.
    """
    _, first, inverse = np.unique(_hash_rows(context, X), return_index=True, return_inverse=True)
    first = first[inverse]
    is_equal = compute_center_sq_distances(context, X, X, context.device.transfer(first)) == 0
    return np.where(to_host(is_equal), first, np.arange(len(first)))


def select_leading_duplicates(first: Array, count: int, ranks: Array | None) -> Array:
    """Return the rows that do not follow `count` of their duplicates of no higher rank."""
    order = np.argsort(first, stable=True)
    mask = np.empty(len(first), bool)
    mask[order] = np.arange(len(first)) - np.searchsorted(first[order], first[order]) < count
    if ranks is not None:
        max_ranks = ranks.copy()
        np.maximum.at(max_ranks, first[mask], ranks[mask])
        mask |= ranks < max_ranks[first]
    return np.flatnonzero(mask)


def _hash_rows(context: ExecutionContext, X: Array) -> Array:
    """Return host floats that are equal for equal rows, and rarely for others."""
    xp, (n, d) = context.xp, X.shape
    if isinstance(X, CsrMatrix):  # A table of weights would be as long as a dense row.
        weights = 2 + xp.sin(xp.astype(X.indices, xp.float64))
        return to_host(sum_rows(X.with_data(X.data * weights)))
    weights = context.device.transfer(np.random.default_rng(0).uniform(1, 2, d))
    sums = context.map(
        lambda tile: to_host(xp.sum(X[tile, :] * weights, axis=1)), context.make_tiles(n, 16 * d)
    )
    return np.concatenate(list(sums))
