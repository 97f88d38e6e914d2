"""The number of clusters for ``n_clusters="auto"``, by the rule that `KDPC` uses."""

import numpy as np

from .._backend import Engine
from .._peaks import hierarchy
from .._search.blocks import Blocks
from .sampling import sample_or_load

SAMPLE_SIZE = 16_000
"""Bounds the neighbor search, which is quadratic in many dimensions."""


def estimate_n_clusters(
    engine: Engine, dataset: Blocks, n_neighbors: int | None, rng: np.random.RandomState
) -> int:
    """Return the number of clusters in the peak hierarchy of a sample, drawn by weight."""
    sample, _ = sample_or_load(engine, dataset, max(SAMPLE_SIZE, 4 * (n_neighbors or 0)), rng)
    weights = sample.weights if dataset.weighted else None
    return hierarchy.estimate_n_clusters(engine, sample.points, weights, n_neighbors)
