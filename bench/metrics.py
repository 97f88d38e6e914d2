"""Benchmark the metrics other than Euclidean and cosine against their fastest baselines."""

import math
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

import faiss
import numpy as np
import pynanoflann
import sklearn.metrics
import sklearn.neighbors

import kdpck

from .cases import Case, Draw
from .peers import CORES
from .race import Implementations, Report, Result, format_shape, run_benchmark, time_call

K = 10
MAX_TREE_FEATURES = 16
"""With more features, the baselines' trees are slower than their scans."""
QUERY_STRIDE = 20
ORDERS = {"manhattan": 1, "chebyshev": math.inf, "p=3": 3, "p=1.5": 1.5}
FAISS_METRICS = {1: faiss.METRIC_L1, math.inf: faiss.METRIC_Linf}
KNN_SHAPES = [
    ("mixture", 500, 2, None),
    ("mixture", 50_000, 3, None),
    ("uniform", 10_000, 8, None),
    ("mixture", 1000, 32, None),
    ("uniform", 10_000, 32, 300),
    ("mixture", 5000, 256, 100),
]
"""The distribution, rows and features of the data, and the queries unless they are its rows."""


def _search_sklearn(X: np.ndarray, m: int | None, **options: Any) -> np.ndarray:
    model = sklearn.neighbors.NearestNeighbors(n_jobs=CORES, **options).fit(X)
    return model.kneighbors(X[:m], K + 1)[0]


def _search_nanoflann(X: np.ndarray, m: int | None) -> np.ndarray:
    tree = pynanoflann.KDTree(metric="l1")
    tree.fit(X)
    return tree.kneighbors(X[:m], K + 1, n_jobs=CORES)[0]


def _make_flat_index(X: np.ndarray, p: float | None) -> Any:
    """Return faiss's scan for the order `p`, or for inner products."""
    metric = faiss.METRIC_INNER_PRODUCT if p is None else FAISS_METRICS.get(p, faiss.METRIC_Lp)
    index = faiss.IndexFlat(X.shape[1], metric)
    index.metric_arg = p or 0
    index.add(X)
    return index


def _search_faiss(X: np.ndarray, m: int | None, p: float | None) -> np.ndarray:
    values = _make_flat_index(X, p).search(X[:m], K + 1)[0]
    return values if p in (None, math.inf) else values ** (1 / p)


def _search_kdpck(X: np.ndarray, m: int | None, **options: Any) -> np.ndarray:
    if m is None:
        return kdpck.knn(X, K, **options)[0]
    return kdpck.knn(X, K + 1, queries=X[:m], **options)[0]


def _get_last_mean(values: np.ndarray) -> float:
    return float(np.mean(values[:, -1], dtype=np.float64))


def iter_knn_cases(draw: Draw) -> Iterator[Case]:
    for name, p in ORDERS.items():
        for kind, n, d, m in KNN_SHAPES:
            X, baselines = draw(kind, n, d), Implementations()
            if d <= MAX_TREE_FEATURES:
                baselines["scikit-learn"] = partial(_search_sklearn, m=m, p=p, algorithm="kd_tree")
            if d <= MAX_TREE_FEATURES and p == 1:
                baselines["pynanoflann"] = partial(_search_nanoflann, m=m)
            if d > MAX_TREE_FEATURES or (p in FAISS_METRICS and n <= 10_000):
                baselines["faiss"] = partial(_search_faiss, m=m, p=p)
            work = f"{name}, {m or 'all'} queries, {kind} {format_shape(X)}"
            ours = partial(_search_kdpck, m=m, metric="minkowski", p=p)
            yield Case(work, ours, baselines, X, _get_last_mean)
    X = draw("uniform", 20_000, 128)
    model, index = kdpck.NearestNeighbors(p=1).fit(X), _make_flat_index(X, 1)
    yield Case(
        f"manhattan, one query, fitted on uniform {format_shape(X)}",
        lambda Q: model.kneighbors(Q, K)[0],
        {"faiss": lambda Q: index.search(Q, K)[0]},
        X[:1] + 0.1,
        _get_last_mean,
    )


def iter_inner_product_cases(draw: Draw) -> Iterator[Case]:
    for kind, n, d, m in [
        ("mixture", 1000, 16, 100),
        ("heavy-tailed", 50_000, 8, 1000),
        ("mixture", 50_000, 64, 1000),
        ("uniform", 20_000, 384, 500),
        ("uniform", 50_000, 128, 1),
    ]:
        X = draw(kind, n, d)
        yield Case(
            f"inner product, {m} queries, {kind} {format_shape(X)}",
            partial(_search_kdpck, m=m, metric="inner_product"),
            {"faiss": partial(_search_faiss, m=m, p=None)},
            X,
            lambda values: 1 / _get_last_mean(values),
        )


def draw_coordinates(draw: Draw, n: int) -> np.ndarray:
    """Return clustered latitudes and longitudes, in radians."""
    x, y, z = draw("mixture", n, 3).astype(np.float64).T
    return np.c_[np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]


def iter_other_cases(draw: Draw) -> Iterator[Case]:
    X = draw_coordinates(draw, 500)
    yield Case(
        f"haversine, all queries, {format_shape(X)}",
        partial(_search_kdpck, m=None, metric="haversine"),
        {"scikit-learn": partial(_search_sklearn, m=None, metric="haversine")},
        X,
        _get_last_mean,
    )
    for metric, options, X in [
        ("manhattan", {}, draw("mixture", 100, 8)),
        ("manhattan", {}, draw("mixture", 2000, 64)),
        ("chebyshev", {}, draw("mixture", 2000, 16)),
        ("sqeuclidean", {}, draw("mixture", 2000, 16)),
        ("minkowski", {"p": 3}, draw("mixture", 1000, 16)),
        ("haversine", {}, draw_coordinates(draw, 2000)),
    ]:
        baselines = {
            "scikit-learn": partial(sklearn.metrics.pairwise_distances, metric=metric, **options)
        }
        if faiss_metric := FAISS_METRICS.get(ORDERS.get(metric, 0)):
            baselines["faiss"] = lambda X, m=faiss_metric: faiss.pairwise_distances(X, X, m)
        ours = partial(kdpck.pairwise_distances, metric=metric, **options)
        yield Case(f"{metric} matrix, {format_shape(X)}", ours, baselines, X, _get_last_mean)
    for metric, X in [
        ("manhattan", draw("mixture", 30_000, 3)),
        ("chebyshev", draw("mixture", 2000, 32)),
        ("haversine", draw_coordinates(draw, 30_000)),
    ]:
        radius = float(np.median(kdpck.knn(X, K, metric=metric)[0][:, -1]))

        def count_pairs(
            library: Any, X: np.ndarray, metric: str = metric, r: float = radius
        ) -> int:
            model = library.NearestNeighbors(radius=r, metric=metric, n_jobs=CORES)
            return model.fit(X).radius_neighbors_graph(mode="distance").nnz

        baselines = {"scikit-learn": partial(count_pairs, sklearn.neighbors)}
        work = f"{metric} radius graph, {format_shape(X)}"
        yield Case(work, partial(count_pairs, kdpck), baselines, X, float)


def _run_case(report: Report, case: Case) -> dict[str, Any]:
    results = run_benchmark({"kdpck": case.ours} | case.peers, case.X, case.check, rounds=1)
    row = report.compare_to_baseline(case.work, results, 1)
    is_close = math.isclose(results["kdpck"].check, results[row["Peer"]].check, rel_tol=1e-3)
    report.check_target(f"{case.work}: a different result", is_close)
    return row


def metrics(report: Report, options: Namespace) -> None:
    draw, ratios = Draw(options.seed), []
    for title, cases in {
        "Minkowski neighbors": iter_knn_cases,
        "Largest inner products": iter_inner_product_cases,
        "Other metrics: matrices and radii": iter_other_cases,
    }.items():
        report.table(title, [_run_case(report, case) for case in cases(draw)])
        ratios += report.ratios[title]
    print(f"Geometric mean: {geometric_mean(ratios):.1f}×")
    report.check_target("other metrics: geometric mean of 2×", geometric_mean(ratios) >= 2)


def haversine(report: Report, options: Namespace) -> None:
    """The ball tree's time for all queries is extrapolated from a sample of them."""
    X = draw_coordinates(Draw(options.seed), 1_250_000)[:1_000_000]
    search = partial(_search_kdpck, X, None, metric="haversine")
    with kdpck.config_context(kernels="fused"):
        search()
    seconds, distances = time_call(search)
    model = sklearn.neighbors.NearestNeighbors(metric="haversine", n_jobs=CORES)
    fit_seconds = time_call(model.fit, X)[0]
    query_seconds, (expected, _) = time_call(model.kneighbors, X[::QUERY_STRIDE], K + 1)
    baseline_seconds = fit_seconds + QUERY_STRIDE * query_seconds
    results = {"kdpck": Result(seconds, 0, 0), "scikit-learn": Result(baseline_seconds, 0, 0)}
    row = report.compare_to_baseline(f"haversine, all queries, {format_shape(X)}", results, 10)
    del row["MB, ours / its"]
    report.table("Haversine neighbors", [row])
    is_close = np.allclose(distances[::QUERY_STRIDE], expected[:, 1:], rtol=1e-9, atol=1e-15)
    report.check_target("haversine: a different result", is_close)
