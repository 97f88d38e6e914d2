"""The search by matrix products: hard inputs, Fashion-MNIST, and few queries to a fitted index."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import faiss
import numpy as np

import kdpck

from .checks import NeighborCheck
from .data import fashion_mnist, mixture
from .race import Report, format_shape, measure_seconds, run_benchmark

MAX_SLOWDOWN = 3
QUERY_COUNT = 300


def _make_hard_inputs(rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """Yield rows whose last `QUERY_COUNT` are the queries."""
    n, d = 12_000, 64
    X = rng.normal(size=(n, d))
    rows, columns = np.indices(X.shape)
    yield "One huge cell", np.where((rows == 5) & (columns == 3), 1e30, X)
    yield "A sentinel in 0.1% of the cells", np.where(rng.random(X.shape) < 0.001, -999_999, X)
    yield "A sentinel in a third of a column", np.where((rows % 3 == 0) & (columns == 2), -9999, X)
    is_marked = (rows >= n - QUERY_COUNT) & (rows % 10 == 0) & (columns == 2)
    yield "A sentinel in a tenth of the queries", np.where(is_marked, -9999, X)
    yield "Three distant clusters", mixture(n, d, 3, rng.integers(2**31), 1e4)
    yield "Sparse binary rows", X > 1.5
    yield "One-hot rows", np.eye(800)[rng.integers(800, size=5000)]


def _make_calls(X: np.ndarray) -> dict[str, Callable[[], object]]:
    X, queries = np.split(X.astype(np.float32), [-QUERY_COUNT])
    return {
        "`knn`": partial(kdpck.knn, X, 10),
        "`kneighbors`": partial(kdpck.NearestNeighbors(n_neighbors=10).fit(X).kneighbors, queries),
        "`KDPCKMeans(100)`": partial(kdpck.KDPCKMeans(100, random_state=0).fit, X),
    }


def _measure_calls(X: np.ndarray) -> dict[str, float]:
    with kdpck.config_context(kernels="fused"):
        calls = _make_calls(X)
        return {name: min(map(measure_seconds, [call] * 2)) for name, call in calls.items()}


def search_cliffs(report: Report, options: Namespace) -> None:
    rng, usual, rows = np.random.default_rng(options.seed), {}, []
    for kind, X in _make_hard_inputs(rng):
        if X.shape not in usual:
            usual[X.shape] = _measure_calls(rng.normal(size=X.shape))
        rows.append({"Input": f"{kind}, {format_shape(X)}"})
        for name, seconds in _measure_calls(X).items():
            ratio = seconds / usual[X.shape][name]
            report.check_target(f"{kind}, {name}: {ratio:.1f}× the time", ratio <= MAX_SLOWDOWN)
            rows[-1][name] = f"{ratio:.1f}×"
    report.table("Time over that on Gaussian rows of the same shape", rows)


def fashion_search(report: Report, options: Namespace) -> None:
    X = fashion_mnist(options.fashion)[0][:60_000]
    implementations = {
        "kdpck": lambda X: kdpck.knn(X, 16)[1],
        "faiss": lambda X: faiss.knn(X, X, 17)[1],
    }
    results = run_benchmark(implementations, X, NeighborCheck(X, 16))
    report.check_target("Fashion-MNIST: wrong neighbours", results["kdpck"].check == 0)
    row = report.compare_to_baseline(f"Fashion-MNIST, {format_shape(X)}", results, 6)
    report.table("All-points neighbours of images, k = 16", [row])


def fitted_search(report: Report, options: Namespace) -> None:
    rows = []
    for n, d, n_clusters in (100_000, 24, 1), (50_000, 64, 20), (50_000, 128, 1), (20_000, 768, 1):
        X, queries = np.split(mixture(n + 1000, d, n_clusters, options.seed), [n])
        model, flat = kdpck.NearestNeighbors(n_neighbors=10).fit(X), faiss.IndexFlatL2(d)
        flat.add(X)
        implementations = {
            "kdpck": lambda Q, model=model: model.kneighbors(Q)[1],
            "faiss": lambda Q, flat=flat: flat.search(Q, 10)[1],
        }
        for m in 1, 30, 1000:
            Q = queries[:m]
            results = run_benchmark(implementations, Q, NeighborCheck(X, 10, 50, Q))
            name = f"{m:,} among {format_shape(X)}"
            report.check_target(f"{name}: wrong neighbours", results["kdpck"].check == 0)
            rows.append(report.compare_to_baseline(name, results, 1 if m >= 30 else 0))
    report.table("Queries against a fitted index, k = 10", rows)
