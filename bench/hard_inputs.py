"""The inertia of one `KDPCKMeans` fit on inputs that defeat sampling or convergence tests."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from statistics import geometric_mean

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from kdpck import KDPCKMeans

from .race import Report

N_SEEDS = 10
MAX_INERTIA_RATIO = 1.05


def _make_inputs(seed: int) -> Iterator[tuple[str, np.ndarray, np.ndarray | None, int]]:
    """Yield the kind, the rows, the weights and the number of clusters of each input."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200_000, 2))
    X[:, 0] += 10 * rng.integers(5, size=len(X))
    X[0] = -999_999
    yield "One sentinel row", X, None, 6
    for n_far in 1, 2, 3, 6:
        X = make_blobs(1000, centers=5, random_state=seed)[0]
        X[:n_far] += 200
        yield "A few far rows, together", X, None, 6
        X = make_blobs(1000, 3, centers=5, random_state=seed)[0]
        X[:n_far] += 200 * rng.normal(size=(n_far, 3))
        yield "A few far rows, scattered", X, None, 8
    X = make_blobs(50_000, 4, centers=12, center_box=(-30, 30), random_state=seed)[0]
    yield "One heavy weight", X, np.r_[1e9, np.ones(len(X) - 1)], 12
    yield "Log-normal weights", X, rng.lognormal(0, 4, len(X)), 12
    yield "Heavy tails", rng.standard_t(1.5, (20_000, 4)), None, 10
    yield "Heavy tails", rng.standard_cauchy((20_000, 2)), None, 30
    yield "Heavy tails", rng.lognormal(0, 2, (20_000, 3)), None, 20
    for fraction in 0.9, 0.99:
        for X in (
            rng.normal(size=(30_000, 3)),
            make_blobs(30_000, 3, centers=12, random_state=seed)[0],
        ):
            X[rng.random(len(X)) < fraction] = 0
            yield "One value in most rows", X, None, 12


def hard_inputs(report: Report, options: Namespace) -> None:
    ratios = defaultdict(list)
    for seed in range(N_SEEDS * options.seed, N_SEEDS * (options.seed + 1)):
        for kind, X, own_weights, n_clusters in _make_inputs(seed):
            factors = np.random.default_rng(seed).exponential(size=len(X))
            for weights in own_weights, factors if own_weights is None else factors * own_weights:
                actual, expected = (
                    model.fit(X, sample_weight=weights).inertia_
                    for model in (
                        KDPCKMeans(n_clusters, random_state=seed),
                        KMeans(n_clusters, n_init=3, random_state=seed),
                    )
                )
                ratios[kind].append(actual / expected)
    rows = []
    for kind, values in ratios.items():
        report.target(f"{kind}: inertia ratio {max(values):.3f}", max(values) <= MAX_INERTIA_RATIO)
        rows.append(
            {"Input": kind, "Fits": len(values)}
            | {"Geometric mean": f"{geometric_mean(values):.3f}", "Worst": f"{max(values):.3f}"}
        )
    report.table("Inertia over that of three scikit-learn restarts", rows)
