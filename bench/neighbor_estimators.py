"""Outlier factors, radius estimators, graphs and precomputed distances, beside their peers."""

import math
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import neighbors
from sklearn.datasets import make_blobs

import kdpck
from kdpck._backend.threads import get_thread_count

from .race import Implementations, Report, format_shape, run_benchmark

SHAPES = (500, 4), (50_000, 3), (8000, 64)
MATRIX_SIZES = 300, 4000
NEIGHBOR_COUNT = 20


def _score_outliers(module: Any, X: Any, **options: Any) -> Any:
    return module.LocalOutlierFactor(**options).fit(X).negative_outlier_factor_


def _predict(module: Any, X: Any, name: str, y: Any, **options: Any) -> Any:
    return getattr(module, name)(**options).fit(X, y).predict(X)


def _build_graph(module: Any, X: Any, name: str, size: Any, **options: Any) -> Any:
    return getattr(module, name)(X, size, mode="distance", **options).data


def _search_radii(module: Any, X: Any, radii: Any) -> Any:
    model = module.NearestNeighbors(algorithm="kd_tree")
    return np.concatenate(model.fit(X).radius_neighbors(X, radii)[0])


def _make_data(n: int, d: int) -> tuple[Any, Any, float]:
    """Return rows, classes, and a radius within which the median row has 20 neighbors."""
    X, y = make_blobs(n, d, centers=10, cluster_std=3, random_state=0)
    return X, y, float(np.median(kdpck.knn(X, NEIGHBOR_COUNT, queries=X[:200])[0][:, -1])) * 1.001


def iter_cases() -> Iterator[tuple[str, Any, Any]]:
    """Yield a name, an input, and a function of a module and that input."""
    for n, d in SHAPES:
        X, y, radius = _make_data(n, d)
        predict = partial(_predict, radius=radius)
        cases = {
            "LocalOutlierFactor": _score_outliers,
            "RadiusNeighborsClassifier": partial(predict, name="RadiusNeighborsClassifier", y=y),
            "RadiusNeighborsRegressor": partial(
                predict, name="RadiusNeighborsRegressor", y=1.0 * y
            ),
            "kneighbors_graph": partial(_build_graph, name="kneighbors_graph", size=NEIGHBOR_COUNT),
            "radius_neighbors_graph": partial(
                _build_graph, name="radius_neighbors_graph", size=radius
            ),
        }
        if d <= 16:  # scikit-learn takes several radii only in a tree.
            cases["Several radii"] = partial(_search_radii, radii=np.linspace(0.5, 1.2, n) * radius)
        yield from ((f"{name}, {format_shape(X)}", X, func) for name, func in cases.items())
    for n in MATRIX_SIZES:
        for kind, n_rows in ("matrix", n), ("graph", n * n // 200):
            X, y, radius = _make_data(n_rows, 3)
            if kind == "matrix":
                data = kdpck.pairwise_distances(X)
            else:
                data = kdpck.KNeighborsTransformer(n_neighbors=30).fit_transform(X)
            predict = partial(_predict, y=y, metric="precomputed")
            cases = {
                "LocalOutlierFactor": partial(_score_outliers, metric="precomputed"),
                "KNeighborsClassifier": partial(predict, name="KNeighborsClassifier"),
                "RadiusNeighborsClassifier": partial(
                    predict, name="RadiusNeighborsClassifier", radius=radius
                ),
            }
            yield from ((f"{x}, {kind} of {n_rows:,} rows", data, f) for x, f in cases.items())


def _search_with_peer(X: Any, search: Any) -> Any:
    return np.sqrt(search(X, NEIGHBOR_COUNT + 1)[:, 1:]).ravel()


def _search_faiss(X: Any, k: int) -> Any:
    import faiss

    X = X.astype(np.float32)
    return np.maximum(faiss.knn(X, X, k)[0], 0)


def _search_nanoflann(X: Any, k: int) -> Any:
    import pynanoflann

    tree = pynanoflann.KDTree(n_neighbors=k)
    tree.fit(X)
    return tree.kneighbors(X, n_jobs=get_thread_count(None))[0] ** 2


def neighbor_estimators(report: Report, options: Namespace) -> None:
    rows = []
    for name, X, func in iter_cases():
        calls: Implementations = {
            "kdpck": partial(func, kdpck),
            "sklearn": partial(func, neighbors),
        }
        if not name.startswith("Several radii"):  # Its threads cannot split a vector of radii.
            calls["sklearn, n_jobs=-1"] = partial(func, neighbors, n_jobs=-1)
        if name.startswith("kneighbors_graph"):  # These peers search, but build no graph.
            peer = ("faiss", _search_faiss) if X.shape[1] > 16 else ("nanoflann", _search_nanoflann)
            calls[peer[0]] = partial(_search_with_peer, search=peer[1])
        results = run_benchmark(calls, X, lambda output: float(np.mean(output)), rounds=1)
        is_equal = math.isclose(results["kdpck"].check, results["sklearn"].check, rel_tol=1e-6)
        report.check_target(f"{name}: the result differs from scikit-learn's", is_equal)
        rows.append(report.compare_to_baseline(name, results, 1))
    title = "Outlier factors, radius estimators, graphs and precomputed distances"
    report.table(title, rows)
    mean_ratio = float(np.exp(np.mean(np.log(report.ratios[title]))))
    report.check_target(f"{title}: a geometric mean of {mean_ratio:.2f}×, not 2×", mean_ratio >= 2)
