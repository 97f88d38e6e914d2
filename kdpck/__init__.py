"""Exact nearest neighbours, density peaks, and K-means started from them."""

from . import metrics, plot
from ._backend import BackendUnavailableError, available_backends, config_context
from ._estimators.density_peaks import DensityPeaks
from ._estimators.kdpc import KDPC
from ._estimators.kdpc_kmeans import KDPCKMeans
from ._estimators.kmeans import KMeans
from ._estimators.minibatch_kmeans import MiniBatchKMeans
from ._estimators.neighbors import KNeighborsTransformer, NearestNeighbors
from ._estimators.outlier_factor import LocalOutlierFactor
from ._estimators.radius_supervised import RadiusNeighborsClassifier, RadiusNeighborsRegressor
from ._estimators.supervised import KNeighborsClassifier, KNeighborsRegressor
from ._functions import knn, local_density, pairwise_distances, top_k
from ._graphs import kneighbors_graph, radius_neighbors_graph
from ._seeding import kmeans_plusplus
from ._show_versions import show_versions

__version__ = "0.1.0"

__all__ = [
    "KDPC",
    "BackendUnavailableError",
    "DensityPeaks",
    "KDPCKMeans",
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "MiniBatchKMeans",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "available_backends",
    "config_context",
    "kmeans_plusplus",
    "kneighbors_graph",
    "knn",
    "local_density",
    "metrics",
    "pairwise_distances",
    "plot",
    "radius_neighbors_graph",
    "show_versions",
    "top_k",
]
