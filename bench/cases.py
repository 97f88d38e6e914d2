"""Every public function and method, on shapes and distributions drawn from a seed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn.cluster
import sklearn.neighbors
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.metrics.cluster import pair_confusion_matrix

import kdpck

from . import peers
from .checks import NeighborCheck, squared_error
from .data import mixture
from .race import Implementations, format_shape


class Case(NamedTuple):
    """Contenders on one input. Ours must not score above the best on `check`."""

    work: str
    ours: Callable[[Any], Any]
    peers: Implementations
    X: Any
    check: Callable[[Any], float]
    least: int = 1000
    """The fewest rows on which the peers can be tried out."""


class Draw:
    """Makes float32 data, of a size within a quarter of the one asked for."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def __call__(self, kind: str, n: int, d: int) -> np.ndarray:
        rng, n = self.rng, round(n * self.rng.uniform(0.8, 1.25))
        blobs = partial(mixture, n_clusters=rng.integers(5, 80), seed=rng.integers(2**31))
        makers = {
            "mixture": lambda: blobs(n, d, spread=rng.uniform(2, 10)),
            "uniform": lambda: rng.random((n, d)),
            "heavy-tailed": lambda: rng.standard_t(1.5, (n, d)),
            "duplicate-rich": lambda: blobs(n // 40, d)[rng.integers(n // 40, size=n)],
            "low-rank": lambda: np.tanh(rng.normal(size=(n, 4)) @ rng.normal(size=(4, d)) / 3),
        }
        return makers[kind]().astype(np.float32)


KINDS = ["mixture", "uniform", "heavy-tailed", "duplicate-rich", "low-rank"]
CONTAINERS = {
    "float64": lambda X: X.astype(np.float64),
    "integers": lambda X: (X * 100).astype(np.int32),
    "data frame": lambda X: pd.DataFrame(X.astype(np.float64)),
    "Fortran order": np.asfortranarray,
}


def _as_array(contenders: Implementations) -> Implementations:
    """Let the peers convert their input, as their users would have to."""

    def convert(X: Any) -> np.ndarray:
        X = np.asarray(X)
        return np.ascontiguousarray(X, X.dtype if X.dtype.kind == "f" else np.float64)

    return {name: lambda X, f=f: f(convert(X)) for name, f in contenders.items()}


def _differs(wanted: np.ndarray) -> Callable[[Any], float]:
    """Return a check of an answer's first rows: the share that is off by over 1%."""
    return lambda found: float(np.mean(~np.isclose(found[: len(wanted)], wanted, 1e-2, 1e-2)))


def _knn(name: str, X: Any, k: int) -> Case:
    rivals = _as_array(peers.all_points_knn(k, X.shape[1]))
    work, check = f"`knn`, k = {k}, {name}, {format_shape(X)}", NeighborCheck(np.asarray(X), k, 50)
    return Case(work, lambda X: kdpck.knn(X, k)[1], rivals, X, check)


def all_points(draw: Draw) -> Iterator[Case]:
    for n, d in (200_000, 2), (60_000, 6), (25_000, 12), (20_000, 24), (15_000, 96):
        for kind in KINDS:
            yield _knn(kind, draw(kind, n, d), 10)
    for k in 1, 50, 200:
        for n, d in (100_000, 3), (15_000, 48):
            yield _knn("mixture", draw("mixture", n, d), k)
    for name, hold in CONTAINERS.items():
        for n, d in (200_000, 3), (15_000, 64):
            yield _knn(name, hold(draw("mixture", n, d)), 10)


def queries(draw: Draw) -> Iterator[Case]:
    for n, d, counts in (200_000, 3, [1, 1000, 10**6]), (50_000, 64, [1, 30, 5000]):
        for m in counts:
            rows = draw("mixture", 2 * (n + m), d)
            X, Q = rows[:n], rows[n : n + m]
            ours = partial(kdpck.NearestNeighbors(n_neighbors=10).fit(X).kneighbors)
            yield Case(
                f"`kneighbors`, {m:,} among {format_shape(X)}",
                lambda Q, ours=ours: ours(Q)[1],
                peers.fitted_knn(X, 10),
                Q,
                NeighborCheck(X, 10, 50, Q),
            )


def neighbour_methods(draw: Draw, sizes: Any = ((100_000, 3), (15_000, 48))) -> Iterator[Case]:
    for n, d in sizes:
        X = draw("mixture", n, d)
        y = draw.rng.integers(2, size=len(X))
        # Not a reported distance: only kdpck includes the row of a rounded float32 distance.
        radius = 1.001 * float(np.median(kdpck.knn(X, 20)[0][:, -1]))
        for name, call, rivals in peers.neighbour_methods(X, y, radius):
            ours = partial(call, kdpck)
            rivals["scikit-learn"] = partial(call, sklearn.neighbors)
            check = _differs(rivals["scikit-learn"](X))
            yield Case(f"{name}, {format_shape(X)}", ours, rivals, X, check)
    X = draw("mixture", sizes[-1][0], 8 * sizes[-1][1])
    yield Case(
        f"`knn`, cosine, {format_shape(X)}",
        lambda X: kdpck.knn(X, 10, metric="cosine")[1],
        peers.cosine_knn(10),
        X,
        NeighborCheck(X / np.linalg.norm(X.astype(np.float64), axis=1)[:, None], 10, 50),
    )


def _fit(name: str, X: Any, K: int, model: Any) -> Case:
    rivals = peers.kmeans(K, 0)
    if K > 1000:  # The others take minutes, and are well behind at K = 1,000.
        rivals = {name: rivals[name] for name in ("aoclda", "faiss")}
    del rivals["faiss"]  # It does not run to convergence.
    return Case(
        f"`{model.__name__}`, K = {K:,}, {name}, {format_shape(X)}",
        lambda X: model(K, random_state=0).fit(X).cluster_centers_,
        _as_array(rivals),
        X,
        partial(squared_error, np.asarray(X)),
        max(1000, K),
    )


def fits(draw: Draw) -> Iterator[Case]:
    for kind in KINDS:
        for n, d, K in (200_000, 4, 30), (50_000, 48, 20):
            yield _fit(kind, draw(kind, n, d), K, kdpck.KDPCKMeans)
    for n, d, K in (500_000, 8, 2), (100_000, 16, 50), (50_000, 8, 1000), (75_000, 2, 10_000):
        X = draw("mixture", n, d)
        yield from (_fit("mixture", X, K, model) for model in (kdpck.KDPCKMeans, kdpck.KMeans))
    for name, hold in CONTAINERS.items():
        yield _fit(name, hold(draw("mixture", 200_000, 12)), 20, kdpck.KDPCKMeans)


def centre_methods(draw: Draw, sizes: Any = ((10**6, 3, 20), (200_000, 64, 100))) -> Iterator[Case]:
    for n, d, K in sizes:
        X = draw("mixture", n, d)
        model = kdpck.KMeans(K, random_state=0).fit(X[: 20 * K])
        centers = model.cluster_centers_
        for method, rivals in peers.centre_methods(centers).items():
            wanted = cdist(X[:100], centers)
            check = {
                "predict": _differs(wanted.argmin(axis=1)),
                "transform": _differs(wanted),
                "score": lambda x, X=X, C=centers: round(abs(x / squared_error(X, C) + 1), 3),
            }[method]
            work = f"`KMeans.{method}`, K = {K}, {format_shape(X)}"
            yield Case(work, getattr(model, method), rivals, X, check)


def functions(draw: Draw, n: int = 5000) -> Iterator[Case]:
    for d, dtype in (3, np.float32), (24, np.float64), (256, np.float32), (256, np.float64):
        X = draw("mixture", n, d).astype(dtype)
        work = f"`pairwise_distances`, {dtype.__name__}, {format_shape(X)}"
        yield Case(work, kdpck.pairwise_distances, peers.PAIRWISE, X, _differs(cdist(X[:9], X)))
    X = draw("mixture", 20 * n, 3)
    yield Case(
        f"`local_density` beside a search alone, {format_shape(X)}",
        partial(kdpck.local_density, n_neighbors=10),
        peers.all_points_knn(10, 3),
        X,
        lambda _: 0,
    )
    for X, k in (draw("uniform", n, 2000), 10), (draw("uniform", 10, 200 * n), 100):
        ours, check = (
            lambda X, k=k: kdpck.top_k(X, k)[1],
            _differs(X[:4].argsort(stable=True)[:, :k]),
        )
        yield Case(f"`top_k`, k = {k}, {format_shape(X)}", ours, peers.top_k(k), X, check)
    labels = draw.rng.integers(30, size=(200 * n, 2))
    pairs = pair_confusion_matrix(*labels.T)
    yield Case(
        f"`pair_scores`, {len(labels):,} rows",
        lambda y: kdpck.metrics.pair_scores(*y.T).rand_index,
        {"scikit-learn": lambda y: sklearn.metrics.rand_score(*y.T)},
        labels,
        lambda found: round(abs(found - pairs.trace() / pairs.sum()), 9),
    )


def small(draw: Draw) -> Iterator[Case]:
    sets = [("mixture", draw("mixture", n, d)) for n, d in ((150, 4), (1000, 10), (5000, 2))]
    for name, X in [*sets, ("digits", load_digits().data)]:
        yield _knn(name, X, 5)
        yield from (_fit(name, X, 8, model) for model in (kdpck.KDPCKMeans, kdpck.KMeans))
    yield from neighbour_methods(draw, [(1000, 10)])
    yield from centre_methods(draw, [(1000, 10, 8)])
    yield from functions(draw, 300)


GROUPS = {
    "All-points search": all_points,
    "Queries against a fitted index": queries,
    "Other neighbour methods": neighbour_methods,
    "K-means fits": fits,
    "K-means methods": centre_methods,
    "Functions": functions,
    "Small inputs": small,
}
