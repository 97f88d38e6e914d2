"""Moves of whole centers: split the clusters of largest SSE, and merge the cheapest pairs."""

import math
from functools import partial

import numpy as np

from .._backend import Array, ExecutionContext
from .._backend.indexing import take
from .._kernels import get_kernels
from .local_search import (
    Clustering,
    build_clustering,
    reassign_rows,
    repair_labels,
)
from .sampling import WeightedSample

MAX_ROUNDS = 16
MOVE_DECAY = 0.7
"""The first round moves half of the centers, and each later one this fraction as many."""
MIN_ROUND_GAIN = 1e-3
"""A round fails unless it lowers the SSE by this fraction."""
MAX_FEW_CLUSTERS = 32
MAX_FEW_FEATURES = 12
MAX_MERGE_FRACTION = 0.25
"""The fraction of the clusters that one batch of merges can absorb."""
STEPS_PER_BATCH = 4
"""The steps of `reassign_rows` between two host reads of the SSE."""
MAX_STEP_BATCHES = 5
MIN_BATCH_GAIN = 2e-3
MAX_REMAINING_GAIN = 2
"""Further batches are expected to lower the SSE by at most this many times the last one's gain."""


def optimize_clustering(
    context: ExecutionContext,
    sample: WeightedSample,
    clustering: Clustering,
    n_clusters: int,
    max_rounds: int,
    rng: np.random.RandomState,
) -> Clustering:
    """Bring `clustering` to `n_clusters`, then move centers while the SSE falls.

    Each round after the first changes the number of clusters and restores it, and is kept
    if it lowers the SSE. With few distinct rows the result can have fewer clusters.
    """
    refine = partial(_refine_labels, context, sample, min(max_rounds, MAX_STEP_BATCHES))
    best, best_sse = refine(
        _resize_clustering(context, sample, clustering, n_clusters, rng), math.inf
    )
    n_failures = n_repeats = 0
    for round_index in range(min(max_rounds, MAX_ROUNDS) - 1):
        n_moves = max(2, math.ceil(n_clusters / 2 * MOVE_DECAY**round_index))
        counts = _plan_interim_counts(n_clusters, n_moves, sample.points.values.shape[1])
        # A round that ends in the same optimum is stronger evidence, so it counts twice.
        if n_failures + n_repeats >= len(counts) or best_sse == 0:
            break
        trial = _resize_clustering(context, sample, best, counts[n_failures], rng)
        trial = reassign_rows(context, sample, trial, 2)
        trial, sse = refine(_resize_clustering(context, sample, trial, n_clusters, rng), best_sse)
        n_failures += sse >= (1 - MIN_ROUND_GAIN) * best_sse
        # The tolerance keeps rounding, which differs between backends, from deciding a tie.
        if math.isclose(sse, best_sse, rel_tol=1e-6):
            n_repeats += 1
        elif sse < best_sse:
            best, best_sse = trial, sse
    return best


def _plan_interim_counts(n_clusters: int, n_moves: int, n_features: int) -> list[int]:
    """Return the cluster count that a round passes through, after 0, 1, ... failed rounds.

    With many clusters a round tries many independent moves, so one failure is conclusive,
    or two in few dimensions, where local optima differ more. With few clusters the same
    move would be undone again, so each attempt perturbs the centers in another way.
    """
    if n_clusters == 1:
        return []
    if n_clusters <= MAX_FEW_CLUSTERS:
        return [n_clusters + n_moves, 1, max(1, n_clusters - n_moves), 4 * n_clusters]
    return [n_clusters + n_moves] * (2 if n_features <= MAX_FEW_FEATURES else 1)


def _refine_labels(
    context: ExecutionContext,
    sample: WeightedSample,
    max_batches: int,
    clustering: Clustering,
    best_sse: float,
) -> tuple[Clustering, float]:
    """Reassign rows until the SSE levels off, or cannot reach `best_sse`. Also returns it."""
    clustering = repair_labels(context, sample, clustering)
    sse = float(context.xp.sum(clustering.sse))
    for _ in range(max_batches):
        clustering = reassign_rows(context, sample, clustering, STEPS_PER_BATCH)
        previous_sse, sse = sse, float(context.xp.sum(clustering.sse))
        gain = previous_sse - sse
        if gain <= MIN_BATCH_GAIN * sse or sse - MAX_REMAINING_GAIN * gain > best_sse:
            break
    return clustering, sse


def _resize_clustering(
    context: ExecutionContext,
    sample: WeightedSample,
    clustering: Clustering,
    n_clusters: int,
    rng: np.random.RandomState,
) -> Clustering:
    clustering = split_clusters(context, sample, clustering, n_clusters, rng)
    return merge_clusters(context, sample, clustering, n_clusters)


def split_clusters(
    context: ExecutionContext,
    sample: WeightedSample,
    clustering: Clustering,
    n_clusters: int,
    rng: np.random.RandomState,
) -> Clustering:
    """Split clusters until there are `n_clusters`, or until none has two distinct rows."""
    while (n_before := clustering.n_clusters) < n_clusters:
        n_splits = min(n_before, n_clusters - n_before)
        labels = _bisect_clusters(context, sample, clustering, n_splits, rng)
        clustering = build_clustering(context, sample, labels, n_before + n_splits)
        if clustering.n_clusters <= n_before:
            break
    return clustering


def _bisect_clusters(
    context: ExecutionContext,
    sample: WeightedSample,
    clustering: Clustering,
    n_splits: int,
    rng: np.random.RandomState,
) -> Array:
    """Return labels that cut each of the `n_splits` clusters of largest SSE in two."""
    X, (labels, centers, _, sse, _) = sample.points.values, clustering
    quantiles = context.device.transfer(rng.random_sample(n_splits))
    return context.retry(
        lambda context: get_kernels(context).bisect_clusters(
            X, sample.weights, labels, centers, sse, quantiles
        )
    )


def merge_clusters(
    context: ExecutionContext, sample: WeightedSample, clustering: Clustering, n_clusters: int
) -> Clustering:
    """Merge clusters in batches until at most `n_clusters` remain."""
    if n_clusters == 1:
        return build_clustering(context, sample, context.xp.zeros_like(clustering.labels), 1)
    while (n_before := clustering.n_clusters) > n_clusters:
        n_merges = min(n_before - n_clusters, math.ceil(n_before * MAX_MERGE_FRACTION))
        targets = get_kernels(context).find_merge_targets(
            clustering.centers, clustering.cluster_weight, clustering.neighbors, n_merges
        )
        clustering = build_clustering(context, sample, take(targets, clustering.labels), n_before)
        if clustering.n_clusters > n_clusters:
            clustering = reassign_rows(context, sample, clustering, 1)
    return clustering
