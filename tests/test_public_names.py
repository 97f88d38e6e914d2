"""Every public function and method gives on a device what it gives on NumPy."""

import inspect

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, clone

import kdpck

from . import reference

pytestmark = pytest.mark.only_on("strict", "torch", "gpu", "triton", "torch_gpu")

X, Y = reference.blobs(np.random.default_rng(0), 90, 3, 3, dtype=np.float32)


def drawn(plot, *arguments):
    ax = plot(*arguments, ax=Figure().subplots())
    return [np.asarray(points.get_offsets()).tolist() for points in ax.collections]


def get_tick_labels(model):
    ax = kdpck.plot.dendrogram(model, ax=Figure().subplots())
    return [label.get_text() for label in ax.get_xticklabels()]


FUNCTIONS = {
    "knn": lambda X, y: kdpck.knn(X, 3),
    "kneighbors_graph": lambda X, y: kdpck.kneighbors_graph(X, 3, mode="distance"),
    "radius_neighbors_graph": lambda X, y: kdpck.radius_neighbors_graph(X, 2.0, mode="distance"),
    "local_density": lambda X, y: kdpck.local_density(X, 3),
    "pairwise_distances": lambda X, y: kdpck.pairwise_distances(X, X[:9, :], metric="cosine"),
    "kmeans_plusplus": lambda X, y: kdpck.kmeans_plusplus(X, 4, random_state=0),
    "top_k": lambda X, y: kdpck.top_k(X, 2, largest=True),
    "pair_scores": lambda X, y: kdpck.metrics.pair_scores(y, y % 2),
    "silhouette_score": lambda X, y: kdpck.metrics.silhouette_score(
        X, y, sample_size=50, random_state=0
    ),
    "silhouette_samples": lambda X, y: kdpck.metrics.silhouette_samples(X, y, metric="cosine"),
    "clusters": lambda X, y: drawn(kdpck.plot.clusters, kdpck.KDPCKMeans(3).fit(X), X),
    "decision_graph": lambda X, y: drawn(kdpck.plot.decision_graph, kdpck.KDPC().fit(X)),
    "sorted_gamma": lambda X, y: drawn(kdpck.plot.sorted_gamma, kdpck.KDPC().fit(X)),
    "dendrogram": lambda X, y: get_tick_labels(kdpck.KDPC().fit(X)),
}
MODELS = [
    kdpck.KMeans(3, random_state=0),
    kdpck.MiniBatchKMeans(3, random_state=0),
    kdpck.KDPCKMeans(3, normalize=True, trim_outliers=True),
    kdpck.KDPCKMeans(3, variant="paper"),
    kdpck.KDPC(normalize=True, noise_labels=True),
    kdpck.KDPC(variant="paper"),
    kdpck.DensityPeaks(),
    kdpck.NearestNeighbors(radius=2.0),
    kdpck.LocalOutlierFactor(),
    kdpck.LocalOutlierFactor(novelty=True),
    kdpck.RadiusNeighborsClassifier(2.0, weights="distance"),
    kdpck.RadiusNeighborsRegressor(2.0),
    kdpck.KNeighborsClassifier(weights="distance"),
    kdpck.KNeighborsRegressor(),
    kdpck.KNeighborsTransformer(),
]


def methods(model):
    """List the methods that compute, as opposed to scikit-learn's plumbing."""
    names = (name for name in dir(model) if not name.startswith(("_", "get_", "set_")))
    return [name for name in names if inspect.ismethod(getattr(model, name, None))]


def assert_same(backend, found, expected, name):
    if isinstance(expected, BaseEstimator):
        for attribute in (x for x in vars(expected) if x.endswith("_")):
            assert_same(backend, getattr(found, attribute), getattr(expected, attribute), attribute)
    elif name == "_stream_":  # Stored on the host, whatever the device.
        assert_allclose(found["means"], expected["means"], 1e-5, 1e-6)
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(backend, *pair, name)
    elif getattr(expected, "dtype", None) == np.object_:  # Ragged rows, on the host.
        assert_allclose(np.concatenate(found), np.concatenate(expected), 1e-5, err_msg=name)
    elif issparse(expected):
        assert_allclose(found.toarray(), expected.toarray(), rtol=1e-5, err_msg=name)
    elif isinstance(expected, np.ndarray):
        assert_allclose(backend.to_numpy(found), expected, 1e-5, 1e-6, err_msg=name, strict=True)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-5, abs=1e-6), name
    else:
        assert found == expected, name


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(backend, name):
    assert_same(
        backend,
        FUNCTIONS[name](backend.to_device(X), backend.to_device(Y)),
        FUNCTIONS[name](X, Y),
        name,
    )


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_every_method_and_attribute(backend, model):
    here, there = (
        clone(model).fit(X, Y),
        clone(model).fit(backend.to_device(X), backend.to_device(Y)),
    )
    for name in methods(here):
        wanted = inspect.signature(getattr(here, name)).parameters
        given = {key: x for key, x in {"X": X + 0.1, "y": Y}.items() if key in wanted}
        found = getattr(there, name)(**{key: backend.to_device(x) for key, x in given.items()})
        assert_same(backend, found, getattr(here, name)(**given), name)


def test_no_public_name_is_left_out(backend):
    settings = {"BackendUnavailableError", "available_backends", "config_context", "show_versions"}
    names = {*kdpck.__all__} - settings - {"metrics", "plot"}
    for module in kdpck.metrics, kdpck.plot:
        own = inspect.getmembers(module, inspect.isfunction)
        names |= {name for name, f in own if f.__module__ == module.__name__ and name[0] != "_"}
    assert names == {*FUNCTIONS, *(type(model).__name__ for model in MODELS)}
    assert {"fit", "predict_proba", "kneighbors_graph", "score"} <= {*methods(MODELS[-3])}
