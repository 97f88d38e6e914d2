"""Benchmark sparse input against scikit-learn, and measure how its memory grows."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from sklearn import cluster, neighbors
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import OneHotEncoder

import kdpck

from .race import Report, measure_peak_memory, run_benchmark


class Case(NamedTuple):
    name: str
    ours: Callable[[], Any]
    peer: Callable[[], Any]
    check: Callable[[Any], float]
    """Maps an output to a number that must not exceed the peer's."""


def make_documents(rng: np.random.Generator, n: int, d: int, length: int) -> csr_array:
    """Return the TF-IDF of Zipf documents. A third of the terms are from one of 20 topics."""
    rows = np.repeat(np.arange(n), rng.lognormal(np.log(length), 0.6, n).astype(int) + 1)
    ranks = (10 * (d / 10) ** rng.random(len(rows))).astype(np.int64) - 10
    shifts = rng.integers(d, size=20)[rows % 20] * (rng.random(len(rows)) < 1 / 3)
    columns = rng.permutation(d)[(ranks + shifts) % d].astype(np.int32)
    counts = coo_array((np.ones(len(rows)), (rows.astype(np.int32), columns)), (n, d)).tocsr()
    return csr_array(TfidfTransformer().fit_transform(counts))


def make_one_hot(rng: np.random.Generator, n: int) -> csr_array:
    """Return the one-hot encoding of eight skewed columns, with 3 to 1,000 categories."""
    counts = np.array([3, 5, 8, 12, 30, 60, 200, 1000])
    categories = ((counts + 1) ** rng.random((n, len(counts)))).astype(int)
    return csr_array(OneHotEncoder().fit_transform(categories))


def iter_search_cases(name: str, X: csr_array, n_queries: int) -> Iterator[Case]:
    Q, n_jobs = X[:n_queries], -1 if X.shape[0] > 1000 else None  # joblib takes 10 ms to start.
    for metric in "euclidean", "cosine":

        def search(module: Any, metric: str = metric) -> Callable[[], Any]:
            model = module.NearestNeighbors(n_neighbors=10, metric=metric, n_jobs=n_jobs)
            return lambda: model.fit(X).kneighbors(Q)[0]

        yield Case(f"kNN, {metric}, {name}", search(kdpck), search(neighbors), np.sum)
    fitted = [module.NearestNeighbors().fit(X) for module in (kdpck, neighbors)]
    radius = float(np.median(fitted[0].kneighbors(Q[:50], 20)[0][:, -1])) * (1 - 1e-7)
    calls = (lambda x=x: x.radius_neighbors_graph(Q, radius) for x in fitted)
    yield Case(f"Radius, {name}", *calls, lambda graph: graph.nnz)
    query = Q[:1]
    calls = (lambda x=x: x.kneighbors(query)[0] for x in fitted)
    yield Case(f"kNN, one query, {name}", *calls, np.sum)
    A, B = X[:1000], X[-4000:]
    for metric in "euclidean", "cosine":
        functions = kdpck.pairwise_distances, pairwise_distances
        calls = (lambda f=f, metric=metric: f(A, B, metric=metric) for f in functions)
        yield Case(f"Pairwise, {metric}, {name}", *calls, np.sum)


def iter_kmeans_cases(name: str, X: csr_array, n_clusters: int) -> Iterator[Case]:
    def fit(module: Any, **options: Any) -> Callable[[], Any]:
        return lambda: module.KMeans(n_clusters, random_state=0, **options).fit(X).inertia_

    options = {"init": X[:n_clusters].toarray(), "max_iter": 15, "tol": 0}
    yield Case(f"Lloyd, {name}", fit(kdpck, **options), fit(cluster, **options), float)
    yield Case(f"KMeans, {name}", fit(kdpck, max_iter=15), fit(cluster, max_iter=15), float)
    model = kdpck.KDPCKMeans(n_clusters)
    yield Case(f"KDPCKMeans, {name}", lambda: model.fit(X).inertia_, fit(cluster), float)
    centers = kdpck.KMeans(n_clusters, **options | {"max_iter": 2}).fit(X).cluster_centers_
    fitted = [x.KMeans(n_clusters, init=centers, max_iter=1).fit(X) for x in (kdpck, cluster)]
    for method in "predict", "transform":
        calls = (partial(getattr(x, method), X) for x in fitted)
        yield Case(f"KMeans.{method}, {name}", *calls, np.size)


def iter_cases(rng: np.random.Generator) -> Iterator[Case]:
    for kind, X, n_queries, n_clusters in (
        ("TF-IDF", make_documents(rng, 500, 5000, 40), 500, 8),
        ("TF-IDF", make_documents(rng, 20_000, 100_000, 80), 1000, 20),
        ("short TF-IDF", make_documents(rng, 20_000, 20_000, 6), 1000, 20),
        ("one-hot", make_one_hot(rng, 1000), 1000, 8),
        ("one-hot", make_one_hot(rng, 50_000), 500, 20),
    ):
        name = f"{kind} {X.shape[0]:,} × {X.shape[1]:,}"
        yield from iter_search_cases(name, X, n_queries)
        yield from iter_kmeans_cases(name, X, n_clusters)


def sparse(report: Report, options: Namespace) -> None:
    rows, ratios = [], []
    for name, ours, peer, check in iter_cases(np.random.default_rng(options.seed)):
        implementations = {"kdpck": lambda _, f=ours: f(), "scikit-learn": lambda _, f=peer: f()}
        results = run_benchmark(implementations, None, check, rounds=1)
        rows.append(report.compare_to_baseline(name, results, 1))
        result, baseline = results.values()
        report.check_target(f"{name}: a worse result", result.check <= 1.02 * baseline.check)
        ratios.append(baseline.seconds / result.seconds)
    report.table(f"Sparse input: geometric mean {geometric_mean(ratios):.1f}×", rows)
    report.check_target("sparse input: geometric mean of 2×", geometric_mean(ratios) >= 2)


def sparse_memory(report: Report, options: Namespace) -> None:
    rng, rows = np.random.default_rng(options.seed), []
    matrices = [make_documents(rng, n, 300_000, 60) for n in (3000, 30_000)]
    calls: dict[str, Callable[[Any], Any]] = {
        "knn": lambda X: kdpck.knn(X, 10, metric="cosine"),
        "KDPC": lambda X: kdpck.KDPC(metric="cosine").fit(X),
        "KMeans": lambda X: kdpck.KMeans(8, max_iter=5, random_state=0).fit(X),
        "KDPCKMeans": lambda X: kdpck.KDPCKMeans(8).fit(X),
    }
    for name, call in calls.items():
        call(matrices[0][:500])  # Loads the kernels.
        small, large = (measure_peak_memory(lambda f=call, X=X: f(X))[0] for X in matrices)
        report.check_target(
            f"{name}: ten times the values, {large / small:.1f} times the memory",
            large <= 12 * small,
        )
        rows.append({"Work": name, "3,000 rows": f"{small:.0f}", "30,000 rows": f"{large:.0f}"})
    report.table("Peak MB for TF-IDF with 300,000 columns", rows)
