import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import kdpck


def make_directional_blobs(rng, n=400, d=12, n_clusters=4):
    """Return rows that cluster by direction, with norms over six decades, and their labels."""
    labels = rng.integers(n_clusters, size=n)
    directions = 3 * np.eye(n_clusters, d)[labels] + rng.normal(size=(n, d)) / 5
    return directions * 10 ** rng.uniform(-3, 3, (n, 1)), labels


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_cosine_distances_and_knn_match_scipy(backend, rng, dtype):
    X = make_directional_blobs(rng)[0].astype(dtype)
    expected = cdist(X[:50], X, "cosine")
    actual = kdpck.pairwise_distances(
        backend.to_device(X[:50]), backend.to_device(X), metric="cosine"
    )
    assert backend.to_numpy(actual).dtype == dtype
    assert_allclose(backend.to_numpy(actual), expected, rtol=1e-6, atol=1e-15)
    distances, indices = kdpck.knn(
        backend.to_device(X), 6, queries=backend.to_device(X[:50]), metric="cosine"
    )
    assert_array_equal(backend.to_numpy(indices), expected.argsort(axis=1)[:, :6])
    assert_allclose(backend.to_numpy(distances), np.sort(expected)[:, :6], rtol=1e-6, atol=1e-15)


def test_zero_row_has_distance_one_to_nonzero_rows(backend):
    X = backend.to_device([[0.0, 0], [0, 0], [1e-200, 0], [-1e200, 0]])
    actual = backend.to_numpy(kdpck.pairwise_distances(X, metric="cosine"))
    assert actual.tolist() == [[0, 0, 1, 1], [0, 0, 1, 1], [1, 1, 0, 2], [1, 1, 2, 0]]


@pytest.mark.parametrize("d", [2, 30])
def test_zero_query_ties_with_all_rows_in_row_order(backend, rng, d):
    X = rng.normal(size=(500, d))
    X[[2, 300]] = 0
    X, zero = backend.to_device(X), backend.to_device(np.zeros((1, d)))
    model = kdpck.NearestNeighbors(n_neighbors=5, metric="cosine").fit(X)
    distances, indices = map(backend.to_numpy, model.kneighbors(zero))
    assert distances.tolist() == [[0, 0, 1, 1, 1]]
    assert indices.tolist() == [[2, 300, 0, 1, 3]]
    assert backend.to_numpy(model.kneighbors()[1])[2].tolist() == [300, 0, 1, 3, 4]
    assert len(model.radius_neighbors(zero, 1)[1][0]) == 500


@pytest.mark.parametrize(
    "estimator_class", [kdpck.KDPC, kdpck.DensityPeaks, kdpck.KDPCKMeans, kdpck.KMeans]
)
def test_cosine_labels_are_invariant_to_row_norm(backend, rng, estimator_class):
    X, y = make_directional_blobs(rng)
    model = estimator_class(4, metric="cosine")
    if estimator_class is kdpck.KMeans:
        model.set_params(random_state=0)
    model.fit(backend.to_device(X))
    assert adjusted_rand_score(y, backend.to_numpy(model.labels_)) == 1
    assert_array_equal(
        backend.to_numpy(model.predict(backend.to_device(7 * X))), backend.to_numpy(model.labels_)
    )


def test_centers_have_unit_norm_and_ignore_zero_rows(backend, rng):
    X = make_directional_blobs(rng)[0]
    model = kdpck.KDPCKMeans(4, metric="cosine").fit(
        backend.to_device(np.r_[X, np.zeros((90, 12))])
    )
    centers = backend.to_numpy(model.cluster_centers_)
    labels = backend.to_numpy(model.labels_)[: len(X)]
    unit_vectors = X / np.linalg.norm(X, axis=1, keepdims=True)
    sums = np.array([unit_vectors[labels == c].sum(axis=0) for c in range(4)])
    assert_allclose(centers, sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=1e-12)
    expected = cdist(X, centers, "cosine")
    assert_allclose(backend.to_numpy(model.transform(backend.to_device(X))), expected, atol=1e-12)
    assert_allclose(
        [model.inertia_, -model.score(backend.to_device(X))], expected.min(axis=1).sum()
    )


def test_cosine_with_normalize_raises():
    with pytest.raises(ValueError, match="cannot be combined"):
        kdpck.KDPC(metric="cosine", normalize=True).fit(np.eye(4))
