"""Checks of results, in float64 and without kdpck."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin_min


class NeighborCheck:
    """Returns the fraction of sampled queries whose listed neighbors are not the nearest."""

    def __init__(
        self, X: np.ndarray, k: int, n_queries: int = 200, queries: np.ndarray | None = None
    ) -> None:
        self.X, self.k = X.astype(np.float64), k
        Q, n_self = (X, 1) if queries is None else (queries, 0)
        self.query_indices = np.random.default_rng(0).permutation(len(Q))[:n_queries]
        self.queries = Q[self.query_indices, None, :].astype(np.float64)

        def compute_knn_distances(query: np.ndarray) -> np.ndarray:
            return np.sort(np.partition(cdist(query, self.X)[0], n_self + k - 1)[: n_self + k])[
                n_self:
            ]

        with ThreadPoolExecutor() as pool:
            self.expected = list(pool.map(compute_knn_distances, self.queries))

    def __call__(self, indices: np.ndarray) -> float:
        actual = [
            np.sort(cdist(query, self.X[indices[row]])[0])[-self.k :]
            for query, row in zip(self.queries, self.query_indices, strict=True)
        ]
        return float(np.mean(~np.isclose(actual, self.expected, rtol=1e-12, atol=0).all(axis=1)))


def squared_error(X: np.ndarray, centers: np.ndarray) -> float:
    as_float64 = X.astype(np.float64), np.asarray(centers, np.float64)
    return float(np.sum(pairwise_distances_argmin_min(*as_float64)[1] ** 2))


def ari(labels_true: np.ndarray, labels: np.ndarray) -> float:
    """Return the adjusted Rand index over the rows that are not labelled as noise."""
    return adjusted_rand_score(labels_true[labels_true > 0], labels[labels_true > 0])
