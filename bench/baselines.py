"""Density-based clusterers that need no cluster count, with their noise rows assigned."""

from collections.abc import Callable

import numpy as np
from evoc import EVoC
from fast_hdbscan import HDBSCAN as FastHDBSCAN
from fast_plscan import PLSCAN
from sklearn.cluster import HDBSCAN
from sklearn.neighbors import NearestNeighbors

MIN_CLUSTER_SIZE = 15


def assign_noise(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Give each row labelled -1 the label of the nearest clustered row, as `KDPC` has no noise."""
    is_noise, labels = labels < 0, labels.copy()
    if is_noise.all():
        return np.zeros_like(labels)
    if is_noise.any():
        index = NearestNeighbors(n_neighbors=1).fit(X[~is_noise])
        labels[is_noise] = labels[~is_noise][index.kneighbors(X[is_noise])[1][:, 0]]
    return labels


CLUSTERERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "HDBSCAN": lambda X: HDBSCAN(min_cluster_size=MIN_CLUSTER_SIZE, copy=True).fit_predict(X),
    "fast_hdbscan": lambda X: FastHDBSCAN(min_cluster_size=MIN_CLUSTER_SIZE).fit_predict(X),
    "PLSCAN": lambda X: PLSCAN().fit_predict(X),
    "EVoC": lambda X: EVoC(random_state=0).fit_predict(X.astype(np.float32)),
}


def run_baseline(name: str, X: np.ndarray) -> np.ndarray:
    """Return the labels of a clusterer in `CLUSTERERS`, without noise."""
    return assign_noise(X, CLUSTERERS[name](X))
