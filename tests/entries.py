"""The public entry points, as functions from `N_ROWS` rows to a sequence of result arrays."""

import numpy as np
from matplotlib.figure import Figure

import kdpck

N_ROWS = 60


def _plot_clusters(X):
    ax = kdpck.plot.clusters(kdpck.KDPC(2).fit(X), X, ax=Figure().subplots())
    assert ax.collections
    return [np.asarray(collection.get_offsets()) for collection in ax.collections]


def _make_peaks_entry(model):
    return lambda X: [model.fit(X).predict(X), model.labels_, model.parent_, model.delta_]


def _make_kmeans_entry(model):
    return lambda X: [model.fit(X).predict(X), model.cluster_centers_, model.transform(X)]


def _make_supervised_entry(model):
    return lambda X: [model.fit(X, np.arange(N_ROWS) % 3).predict(X)]


def _query_neighbors(X):
    model = kdpck.NearestNeighbors(radius=9).fit(X)
    return [*model.kneighbors(X), model.radius_neighbors_graph(X, mode="distance").toarray()]


ENTRIES = {
    "knn": lambda X: kdpck.knn(X, 3),
    "cosine": lambda X: kdpck.knn(X, 3, queries=X, metric="cosine"),
    "pairwise_distances": lambda X: [kdpck.pairwise_distances(X)],
    "local_density": lambda X: [kdpck.local_density(X, 4)],
    "KDPCKMeans": _make_kmeans_entry(kdpck.KDPCKMeans(3)),
    "KMeans": _make_kmeans_entry(kdpck.KMeans(3, random_state=0)),
    "MiniBatchKMeans": _make_kmeans_entry(kdpck.MiniBatchKMeans(3, random_state=0)),
    "silhouette": lambda X: [kdpck.metrics.silhouette_samples(X, np.arange(N_ROWS) % 3)],
    "KDPC": _make_peaks_entry(kdpck.KDPC(3)),
    "DensityPeaks": _make_peaks_entry(kdpck.DensityPeaks(3)),
    "NearestNeighbors": _query_neighbors,
    "KNeighborsClassifier": _make_supervised_entry(kdpck.KNeighborsClassifier()),
    "KNeighborsRegressor": _make_supervised_entry(kdpck.KNeighborsRegressor(weights="distance")),
    "KNeighborsTransformer": lambda X: [kdpck.KNeighborsTransformer().fit_transform(X).toarray()],
    "plot": _plot_clusters,
}
