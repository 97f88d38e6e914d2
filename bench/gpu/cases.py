"""The benchmark cases: their inputs, implementations, checks and targets."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kdpck
from kdpck._backend import get_namespace

from ..checks import NeighborCheck, squared_error
from ..data import fashion_mnist, mixture
from . import peers

DEFAULT, PORTABLE, CPU = "kdpck", "kdpck portable", "kdpck CPU"
TORCH, HOST_INPUT = "kdpck on torch", "kdpck from host"
N_NEIGHBORS = 16
LLOYD_ITERATIONS = 20
_MAX_BRUTE_FORCE_PAIRS = 10**11
"""A brute-force baseline is timed on as many queries as make this many pairs."""


class Implementation(NamedTuple):
    library: str
    """The library whose arrays `call` takes."""
    call: Callable[[Any], tuple[Any, float]]
    """Returns an array, and the fraction of the case's queries or iterations that it ran."""
    kernels: str = "auto"
    dtype: str = "float32"


class Case(NamedTuple):
    load: Callable[[], np.ndarray]
    implementations: dict[str, Implementation]
    metric: str
    compute_metric: Callable[[np.ndarray], float]
    max_seconds: float | None = None
    baseline: tuple[str, float] | None = None
    """The implementation that `DEFAULT` should outperform, and the target speedup."""
    min_busy_fraction: float = 0.0
    tolerance: float = 1e-6
    """The relative difference in `metric` that is allowed between kdpck's paths."""


@cache
def make_data(n_samples: int, n_features: int) -> np.ndarray:
    return mixture(n_samples, n_features, max(2, min(1000, n_samples // 1000)), seed=0)


def _list_kdpck_paths(
    call: Callable[..., Any], slow_call: Callable[..., Any] | None = None
) -> dict:
    """`call` takes the data and a backend. `slow_call` replaces it on the slower paths."""
    return {
        DEFAULT: Implementation("cupy", call),
        TORCH: Implementation("torch", call),
        HOST_INPUT: Implementation("numpy", partial(call, backend="gpu")),
        PORTABLE: Implementation("cupy", slow_call or call, "portable"),
        CPU: Implementation("numpy", slow_call or call),
    }


def _add_float16(name: str, call: Callable[[Any], Any]) -> dict[str, Implementation]:
    return {
        name: Implementation("torch", call),
        f"{name} float16": Implementation("torch", call, dtype="float16"),
    }


def _make_knn_case(n_samples: int, n_features: int, **target: Any) -> Case:
    load, k = partial(make_data, n_samples, n_features), N_NEIGHBORS
    get_check = cache(lambda: NeighborCheck(load(), k + 1, queries=load()[:200]))

    def limit_queries(search: Callable[..., Any], limit: int | None = None) -> Callable[..., Any]:
        n_queries = limit or min(n_samples, _MAX_BRUTE_FORCE_PAIRS // n_samples)
        return lambda X: (search(X, X[:n_queries], k + 1), n_queries / n_samples)

    def compute_error_rate(indices: np.ndarray) -> float:
        indices = indices[:200]
        if indices.shape[1] == k:  # Each row was excluded from its own list.
            indices = np.c_[np.arange(len(indices)), indices]
        return get_check()(indices)

    subset_call = limit_queries(lambda X, queries, k: kdpck.knn(X, k, queries=queries)[1])
    implementations = _list_kdpck_paths(
        lambda X, **options: (kdpck.knn(X, k, **options)[1], 1),
        subset_call if n_features > 3 else None,
    )
    implementations |= _add_float16("flashlib", limit_queries(peers.flashlib_knn)) | {
        "torch": Implementation("torch", limit_queries(peers.torch_knn)),
        "cuML": Implementation("cupy", limit_queries(peers.cuml_knn)),
        "faiss-gpu": Implementation("torch", limit_queries(peers.faiss_knn)),
    }
    if n_features <= 3:
        ball_cover = partial(peers.cuml_knn, algorithm="rbc")
        implementations |= {
            "jz-tree": Implementation("cupy", lambda X: (peers.jztree_knn(X, k + 1), 1)),
            "cuML ball cover": Implementation("cupy", limit_queries(ball_cover, n_samples)),
        }
    return Case(load, implementations, "wrong neighbor rate", compute_error_rate, **target)


def _list_lloyd_peers(n_clusters: int, max_iter: int) -> dict[str, Implementation]:
    def bind(iterate: Callable[..., tuple[Any, int]]) -> Callable[[Any], Any]:
        def call(X: Any) -> tuple[Any, float]:
            centers, n_iter = iterate(X, X[:n_clusters], max_iter)
            return centers, int(n_iter) / max_iter

        return call

    return {
        **_add_float16("flash-kmeans", bind(peers.flash_kmeans_lloyd)),
        **_add_float16("flashlib", bind(peers.flashlib_lloyd)),
        "cuML": Implementation("cupy", bind(peers.cuml_lloyd)),
        "faiss-gpu": Implementation("numpy", bind(peers.faiss_lloyd)),
    }


def _make_kmeans_case(load: Callable[[], np.ndarray], implementations: dict, **target: Any) -> Case:
    def compute_sse(centers: np.ndarray) -> float:
        return squared_error(load()[-20_000:], centers)

    baseline = "flash-kmeans", 2
    return Case(load, implementations, "SSE of 20,000 rows", compute_sse, None, baseline, **target)


def _make_lloyd_case(n_samples: int, n_features: int, n_clusters: int) -> Case:
    def fit(X: Any, **options: Any) -> tuple[Any, float]:
        options |= {"init": X[:n_clusters], "max_iter": LLOYD_ITERATIONS, "tol": 0}
        model = kdpck.KMeans(n_clusters, **options).fit(X)
        return model.cluster_centers_, model.n_iter_ / LLOYD_ITERATIONS

    implementations = _list_kdpck_paths(fit) | _list_lloyd_peers(n_clusters, LLOYD_ITERATIONS)
    return _make_kmeans_case(partial(make_data, n_samples, n_features), implementations)


def _make_fit_case(load: Callable[[], np.ndarray], n_clusters: int, **target: Any) -> Case:
    """The peers run 100 iterations from the first rows; compare their SSE too."""

    def fit(X: Any, **options: Any) -> tuple[Any, float]:
        return kdpck.KDPCKMeans(n_clusters, **options).fit(X).cluster_centers_, 1

    implementations = _list_kdpck_paths(fit) | _list_lloyd_peers(n_clusters, 100)
    return _make_kmeans_case(load, implementations, tolerance=1e-2, **target)


def _make_feature_case(n_samples: int, n_features: int, call: Callable[[Any], Any]) -> Case:
    def compute_checksum(result: np.ndarray) -> float:
        return float(np.sum(result[:10_000], dtype=np.float64))

    paths = _list_kdpck_paths(lambda X: (call(X), 1))
    implementations = {name: paths[name] for name in (DEFAULT, PORTABLE, CPU)}
    load = partial(make_data, n_samples, n_features)
    return Case(load, implementations, "sum of 10,000 rows", compute_checksum, baseline=(CPU, 10))


def _iter_features() -> Iterator[tuple[str, int, int, Callable[[Any], Any]]]:
    """Yield the name, row count, column count and call of each remaining public feature."""

    def make_classes(X: Any, column: int = 0) -> Any:
        return get_namespace(X).astype(X[:, column] > 0, get_namespace(X).int64)

    def fit_index(X: Any) -> Any:
        return kdpck.NearestNeighbors(radius=2.0).fit(X)

    calls = {
        "knn": lambda X: kdpck.knn(X, N_NEIGHBORS)[1],
        "local_density": lambda X: kdpck.local_density(X, N_NEIGHBORS),
        "kneighbors": lambda X: fit_index(X).kneighbors(X + 0.1)[1],
        "radius_neighbors_graph": lambda X: fit_index(X).radius_neighbors_graph().indptr,
        "KNeighborsClassifier": lambda X: (
            kdpck.KNeighborsClassifier().fit(X, make_classes(X)).predict(X)
        ),
        "KNeighborsRegressor": lambda X: kdpck.KNeighborsRegressor().fit(X, X[:, 0]).predict(X),
        "KNeighborsTransformer": lambda X: kdpck.KNeighborsTransformer().fit_transform(X).indices,
        "KMeans": lambda X: kdpck.KMeans(100, random_state=0).fit_predict(X),
        "KDPCKMeans": lambda X: kdpck.KDPCKMeans(100).fit_predict(X),
        "KDPC": lambda X: kdpck.KDPC().fit_predict(X),
        "pair_scores": lambda X: np.array(
            kdpck.metrics.pair_scores(make_classes(X), make_classes(X, 1))
        ),
    }
    yield from ((name, 10**6, 8, call) for name, call in calls.items())
    yield "top_k", 10**6, 128, lambda X: kdpck.top_k(X, N_NEIGHBORS)[1]
    yield "pairwise_distances", 30_000, 128, kdpck.pairwise_distances
    yield "DensityPeaks", 200_000, 3, kdpck.DensityPeaks().fit_predict


@cache
def list_cases(scale: float, fashion_directory: Path | None = None) -> dict[str, Case]:
    """Return the cases by name, the most valuable first, with `scale` times the rows."""
    cases = {}

    def add_case(name: str, n_samples: int, n_features: int, make: Callable[..., Case]) -> None:
        n_samples = max(250, round(n_samples * scale))
        cases[f"{name}, {n_samples:,} × {n_features}"] = make(n_samples, n_features)

    def limit_clusters(n_clusters: int, n_samples: int) -> int:
        return min(n_clusters, n_samples // 25)

    def make_lloyd_case(n: int, d: int) -> Case:
        return _make_lloyd_case(n, d, limit_clusters(1000, n))

    def make_fit_case(n_clusters: int, n: int, d: int, **target: Any) -> Case:
        return _make_fit_case(partial(make_data, n, d), limit_clusters(n_clusters, n), **target)

    def make_kdpc_case(n: int, d: int) -> Case:
        case = _make_feature_case(n, d, kdpck.KDPC().fit_predict)
        only_default = {DEFAULT: case.implementations[DEFAULT]}
        return case._replace(implementations=only_default, max_seconds=3, baseline=None)

    def make_fashion_case(n: int, _: int) -> Case:
        load = cache(lambda: fashion_mnist(fashion_directory)[0][:n])
        return _make_fit_case(load, limit_clusters(100, n))._replace(baseline=None)

    lloyd = f"{LLOYD_ITERATIONS} Lloyd iterations, K = 1,000"
    add_case("All-points knn", 10**7, 3, partial(_make_knn_case, max_seconds=0.1))
    add_case("All-points knn", 10**6, 128, partial(_make_knn_case, baseline=("flashlib", 2)))
    add_case(lloyd, 10**6, 128, make_lloyd_case)
    add_case(
        "KDPCKMeans, K = 1,000", 10**6, 128, partial(make_fit_case, 1000, min_busy_fraction=0.7)
    )
    if fashion_directory:
        add_case("KDPCKMeans, K = 100, Fashion-MNIST", 70_000, 784, make_fashion_case)
    add_case(lloyd, 10**7, 3, make_lloyd_case)
    add_case("KDPCKMeans, K = 4,096", 10**6, 768, partial(make_fit_case, 4096))
    add_case("KDPC", 10**7, 3, make_kdpc_case)
    for name, n_samples, n_features, call in _iter_features():
        add_case(name, n_samples, n_features, partial(_make_feature_case, call=call))
    return cases
