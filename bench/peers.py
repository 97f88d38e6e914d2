"""The peers, each at every setting that could be its best."""

from functools import partial
from typing import Any

import faiss
import numpy as np
import pynanoflann
import quitefastmst
import sklearn.cluster
import sklearn.metrics
import sklearn.neighbors
from aoclda import clustering, metrics, neighbors
from joblib import cpu_count
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from .race import Implementations

CORES = cpu_count()


def all_points_knn(k: int, d: int) -> Implementations:
    """Return searches that give each row's `k` neighbours as their last `k` columns."""

    def scikit(X: np.ndarray, algorithm: str) -> np.ndarray:
        model = sklearn.neighbors.NearestNeighbors(algorithm=algorithm, n_jobs=CORES)
        return model.fit(X).kneighbors(X, k + 1)[1]

    def aoclda(X: np.ndarray, algorithm: str) -> np.ndarray:
        model = neighbors.nearest_neighbors(k + 1, algorithm=algorithm)
        model.fit(X)
        return model.kneighbors(X)[1]

    def nanoflann(X: np.ndarray, leaf_size: int) -> np.ndarray:
        tree = pynanoflann.KDTree(leaf_size=leaf_size)
        tree.fit(X)
        return tree.kneighbors(X, k + 1, n_jobs=CORES)[1]

    peers: Implementations = {
        "scikit-learn, brute": partial(scikit, algorithm="brute"),
        "scikit-learn, tree": partial(scikit, algorithm="kd_tree"),
        "aoclda, brute": partial(aoclda, algorithm="brute"),
        "aoclda, tree": partial(aoclda, algorithm="kd_tree"),
        "faiss": lambda X: faiss.knn(X, X, k + 1)[1],
        "pynanoflann, leaf 10": partial(nanoflann, leaf_size=10),
        "pynanoflann, leaf 32": partial(nanoflann, leaf_size=32),
    }
    if d >= 2:
        peers["quitefastmst"] = lambda X: quitefastmst.knn_euclid(X, k)[1]
    return peers


def kmeans(
    n_clusters: int, seed: int, start: np.ndarray | None = None, n_iter: int = 300
) -> Implementations:
    """Return fits that give centres: `n_iter` steps from `start`, or to convergence."""
    tol = 1e-4 if start is None else 0.0

    def scikit(X: np.ndarray, algorithm: str) -> np.ndarray:
        init = "k-means++" if start is None else start
        model = sklearn.cluster.KMeans(
            n_clusters,
            init=init,
            max_iter=n_iter,
            tol=tol,
            algorithm=algorithm,
            random_state=seed,
        )
        return model.fit(X).cluster_centers_

    def aoclda(X: np.ndarray, algorithm: str) -> np.ndarray:
        model = clustering.kmeans(
            n_clusters,
            C=start,
            n_init=1,
            max_iter=n_iter,
            tol=tol,
            algorithm=algorithm,
            seed=seed,
        )
        model.fit(X)
        return model.cluster_centres

    def with_faiss(X: np.ndarray) -> np.ndarray:
        steps = 25 if start is None else n_iter
        model = faiss.Kmeans(
            X.shape[1],
            n_clusters,
            niter=steps,
            seed=seed,
            min_points_per_centroid=1,
            max_points_per_centroid=len(X),
        )
        model.train(X, init_centroids=start)
        return model.centroids

    return {
        "scikit-learn": partial(scikit, algorithm="lloyd"),
        "scikit-learn, Elkan": partial(scikit, algorithm="elkan"),
        "aoclda": partial(aoclda, algorithm="lloyd"),
        "aoclda, Elkan": partial(aoclda, algorithm="elkan"),
        "faiss": with_faiss,
    }


def fitted_knn(X: np.ndarray, k: int) -> Implementations:
    """Return searches of indexes that are already built on `X`."""
    flat = faiss.IndexFlatL2(X.shape[1])
    flat.add(X)
    scikit = sklearn.neighbors.NearestNeighbors(n_neighbors=k).fit(X)
    ckd, nano = KDTree(X), pynanoflann.KDTree(k)
    nano.fit(X)
    searches: Implementations = {
        "scikit-learn": lambda Q: scikit.kneighbors(Q)[1],
        "SciPy": lambda Q: ckd.query(Q, k, workers=CORES if len(Q) > 100 else 1)[1],
        "pynanoflann": lambda Q: nano.kneighbors(Q, n_jobs=CORES if len(Q) > 100 else 1)[1],
        "faiss": lambda Q: flat.search(Q, k)[1],
    }
    model = neighbors.nearest_neighbors(k)
    model.fit(X)
    return searches | {"aoclda": lambda Q: model.kneighbors(Q)[1]}


def cosine_knn(k: int) -> Implementations:
    def unit(X: np.ndarray) -> np.ndarray:
        return X / np.linalg.norm(X, axis=1, keepdims=True)

    searches = all_points_knn(k, 0)
    return {name: lambda X, f=searches[name]: f(unit(X)) for name in ("faiss", "aoclda, brute")}


def neighbour_methods(X: np.ndarray, y: np.ndarray, radius: float) -> list[tuple[Any, ...]]:
    """Return each method's name, a call on a scikit-learn-like module, and other peers."""

    def aoclda(X: np.ndarray, targets: np.ndarray | None = None) -> Any:
        model = neighbors.nearest_neighbors(5, radius=radius)
        model.fit(X, targets)
        return model

    def sizes(lists: Any) -> np.ndarray:
        return np.fromiter(map(len, lists), int)

    jobs, real = {"n_jobs": CORES}, y.astype(X.dtype)
    return [
        (
            "`KNeighborsClassifier`, fit and predict",
            lambda backend, X: backend.KNeighborsClassifier(**jobs).fit(X, y[: len(X)]).predict(X),
            {"aoclda": lambda X: aoclda(X, y[: len(X)]).classifier_predict(X)},
        ),
        (
            "`KNeighborsRegressor`, fit and predict",
            lambda backend, X: (
                backend.KNeighborsRegressor(**jobs).fit(X, real[: len(X)]).predict(X)
            ),
            {"aoclda": lambda X: aoclda(X, real[: len(X)]).regressor_predict(X)},
        ),
        (
            "`KNeighborsTransformer`",
            lambda backend, X: backend.KNeighborsTransformer(**jobs).fit_transform(X).data,
            {},
        ),
        (
            "`radius_neighbors`, with fit",
            lambda backend, X: sizes(
                backend.NearestNeighbors(**jobs).fit(X).radius_neighbors(X, radius)[1]
            ),
            {"aoclda": lambda X: sizes(aoclda(X).radius_neighbors(X)[1])},
        ),
    ]


def centre_methods(centers: np.ndarray) -> dict[str, Implementations]:
    """Return, by method, the peers' K-means models with these centres."""
    scikit = sklearn.cluster.KMeans(len(centers), init=centers, max_iter=1).fit(centers)
    scikit.cluster_centers_ = centers
    aoclda = clustering.kmeans(len(centers), C=centers, n_init=1, max_iter=1)
    aoclda.fit(centers)
    return {
        "predict": {
            "scikit-learn": scikit.predict,
            "aoclda": aoclda.predict,
            "faiss": lambda X: faiss.knn(X, centers, 1)[1][:, 0],
        },
        "transform": {"scikit-learn": scikit.transform, "aoclda": aoclda.transform},
        "score": {
            "scikit-learn": scikit.score,
            "faiss": lambda X: -faiss.knn(X, centers, 1)[0].sum(dtype=float),
        },
    }


PAIRWISE: Implementations = {
    "scikit-learn": sklearn.metrics.pairwise_distances,
    "SciPy": lambda X: cdist(X, X),
    "aoclda": metrics.pairwise_distances,
    "aoclda, products": partial(metrics.pairwise_distances, metric="euclidean_gemm"),
}


def top_k(k: int) -> Implementations:
    def with_numpy(X: np.ndarray) -> np.ndarray:
        chosen = np.argpartition(X, k)[:, :k]
        return np.take_along_axis(chosen, np.take_along_axis(X, chosen, 1).argsort(), 1)

    return {"NumPy": with_numpy, "faiss": lambda X: faiss.kmin(X, k)[0]}
