import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import haversine_distances

import kdpck

HALF_PI = math.pi / 2


def draw_coordinates(rng, n):
    return np.c_[np.arcsin(rng.uniform(-1, 1, n)), rng.uniform(-math.pi, math.pi, n)]


@pytest.mark.parametrize(("spread", "dtype"), [(1, "f8"), (1e-7, "f8"), (1e-4, "f4")])
def test_matches_sklearn(backend, rng, spread, dtype):
    X = (draw_coordinates(rng, 200) * spread + (spread < 1) * 0.9).astype(dtype)
    table = haversine_distances(X.astype("f8"))
    tolerances = {"rtol": 1e-7 if dtype == "f4" else 1e-10, "atol": 1e-15}
    matrix = kdpck.pairwise_distances(backend.to_device(X), metric="haversine")
    assert_allclose(backend.to_numpy(matrix), table, **tolerances)
    np.fill_diagonal(table, np.inf)
    model = kdpck.NearestNeighbors(metric="haversine").fit(backend.to_device(X))
    distances, indices = map(backend.to_numpy, model.kneighbors())
    assert distances.dtype == dtype
    assert_allclose(distances, np.sort(table)[:, :5], **tolerances)
    assert_array_equal(indices, np.argsort(table, stable=True)[:, :5])
    graph = model.radius_neighbors_graph(radius=0.3 * spread)
    assert_array_equal(graph.toarray(), table <= 0.3 * spread)


def test_poles_and_date_line(backend):
    X = [[HALF_PI, 1], [HALF_PI, -2], [0.3, math.pi], [0.3, -math.pi], [0, 3.14], [0, -3.14]]
    distances, indices = kdpck.knn(backend.to_device(X), 1, metric="haversine")
    assert_array_equal(backend.to_numpy(indices)[:, 0], [1, 0, 3, 2, 5, 4])
    assert_allclose(backend.to_numpy(distances)[:, 0], [0] * 4 + [math.tau - 6.28] * 2, rtol=1e-12)
    rounded = backend.to_device(np.array([[HALF_PI, math.pi], [-HALF_PI, 0]], "f4"))
    distance = backend.to_numpy(kdpck.pairwise_distances(rounded, metric="haversine"))[0, 1]
    assert distance == pytest.approx(math.pi)


def test_antipodes(backend, rng):
    X = draw_coordinates(rng, 50)
    antipodes = backend.to_device(np.c_[-X[:, 0], X[:, 1] + math.pi])
    matrix = kdpck.pairwise_distances(backend.to_device(X), antipodes, "haversine")
    assert_allclose(np.diag(backend.to_numpy(matrix)), math.pi, rtol=2e-8)
    model = kdpck.NearestNeighbors(metric="haversine").fit(backend.to_device(X))
    for radius in math.pi, math.inf, np.full(50, math.pi):
        assert model.radius_neighbors_graph(antipodes, radius).nnz == 50 * 50


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[48.85, 2.35], [51.5, -0.12]], "latitude of size 51.5.*degrees.*numpy.radians"),
        ([[1.35, 103.8], [0.0, 0.0]], "longitude of size 103.8.*degrees"),
        (np.eye(3), "2 columns"),
    ],
)
def test_degrees_and_extra_columns_are_refused(X, message):
    with pytest.raises(ValueError, match=message):
        kdpck.KMeans(1, metric="haversine").fit(X)
    model = kdpck.NearestNeighbors(n_neighbors=1, metric="haversine").fit(np.zeros((2, 2)))
    with pytest.raises(ValueError, match=f"{message}|3 features"):
        model.kneighbors(X)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("estimator", [kdpck.KMeans, kdpck.KDPCKMeans, kdpck.MiniBatchKMeans])
def test_centers_on_the_date_line_and_at_a_pole(backend, rng, estimator, dtype):
    polar = np.c_[HALF_PI - rng.random(100) / 50, rng.uniform(-math.pi, math.pi, 100)]
    pacific = rng.normal(size=(100, 2)) / 50
    pacific[:, 1] -= np.copysign(math.pi, pacific[:, 1])
    X = np.r_[polar, pacific].astype(dtype)
    model = estimator(2, metric="haversine", random_state=0).fit(backend.to_device(X))
    centers, labels = map(backend.to_numpy, (model.cluster_centers_, model.labels_))
    errors = haversine_distances(centers[labels[[0, -1]]], [[HALF_PI, 0], [0, math.pi]])
    assert np.diag(errors).max() < 0.01
    table = haversine_distances(X.astype("f8"), centers)
    assert_allclose(backend.to_numpy(model.transform(backend.to_device(X))), table, rtol=1e-7)
    assert_array_equal(backend.to_numpy(model.predict(backend.to_device(X))), labels)
    inertia = np.sum((2 * np.sin(table.min(axis=1) / 2)) ** 2)
    assert model.inertia_ == pytest.approx(inertia)
    assert model.score(backend.to_device(X)) == pytest.approx(-inertia)


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "minkowski"])
def test_kmeans_refuses_metrics_that_a_mean_does_not_minimize(metric):
    with pytest.raises(ValueError, match=f"'haversine' for K-means.*got '{metric}'"):
        kdpck.KDPCKMeans(2, metric=metric).fit(np.eye(4))
