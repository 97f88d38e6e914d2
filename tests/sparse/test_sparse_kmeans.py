"""K-means on sparse rows."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, issparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score

import kdpck

from .matrices import make_dense_rows, make_documents, to_sparse_input


@pytest.mark.parametrize(
    ("kind", "metric"),
    [
        *product(["float32", "duplicates"], ["euclidean", "cosine"]),
        *product(["offset", "huge"], ["euclidean"]),
    ],
)
def test_lloyd_equals_dense(backend, rng, kind, metric):
    # With negative values, rounding decides among the centers that share no column with a row.
    X, weights = abs(make_dense_rows(kind, rng)), rng.integers(3, size=120)
    init = np.unique(X[X.any(axis=1)], axis=0)[:4]
    rows, options = to_sparse_input(backend, X), {"init": init, "metric": metric, "max_iter": 4}
    actual = kdpck.KMeans(4, **options).fit(rows, sample_weight=weights)
    expected = kdpck.KMeans(4, **options).fit(X, sample_weight=weights)
    rtol = 1e-5 if kind == "float32" else 1e-9
    centers = backend.to_numpy(actual.cluster_centers_)
    assert_allclose(centers, expected.cluster_centers_, rtol, rtol * np.median(abs(X[X != 0])))
    assert_allclose(
        [actual.inertia_, actual.score(rows)], [expected.inertia_, expected.score(X)], rtol
    )
    assert_array_equal(backend.to_numpy(actual.labels_), backend.to_numpy(actual.predict(rows)))
    assert_array_equal(backend.to_numpy(expected.predict(rows)), expected.labels_)
    assert_allclose(backend.to_numpy(expected.transform(rows)), expected.transform(X), rtol)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["one-hot", "disjoint", "counts"])
def test_tied_centers_are_resolved_as_for_dense_rows(backend, rng, kind, metric):
    X = make_dense_rows(kind, rng, 400)
    centers = np.unique(X[X.any(axis=1)], axis=0)[::3][:19]
    model = kdpck.KMeans(19, init=centers, metric=metric).fit(centers)
    labels = model.predict(to_sparse_input(backend, X))
    assert_array_equal(backend.to_numpy(labels), model.predict(X))


def test_lloyd_equals_scikit_learn(rng):
    X = make_documents(rng, 300, 900, 30)[0]
    X = csr_array(X * rng.random(X.shape))
    ours, theirs = (x.KMeans(5, init=X[:5].toarray(), tol=0).fit(X) for x in (kdpck, cluster))
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert_allclose(ours.transform(X), theirs.transform(X))


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
def test_each_distinct_row_gets_a_center(backend, rng, init):
    distinct = make_dense_rows("real", rng, 5)
    X = distinct[np.arange(60) % 5]
    model = kdpck.KMeans(5, init=init, n_init=1, random_state=0).fit(to_sparse_input(backend, X))
    assert adjusted_rand_score(backend.to_numpy(model.labels_), np.arange(60) % 5) == 1
    assert model.inertia_ == pytest.approx(0, abs=1e-12)


def test_kmeans_plusplus_draws_the_centers_of_dense_rows(backend, rng):
    X, options = make_dense_rows("real", rng, 200), {"max_iter": 1, "random_state": 0}
    actual = kdpck.KMeans(6, **options).fit(to_sparse_input(backend, X))
    assert_array_equal(backend.to_numpy(actual.labels_), kdpck.KMeans(6, **options).fit(X).labels_)


def test_callable_init_receives_and_returns_sparse_rows(rng):
    X = make_dense_rows("real", rng)

    def take_first_rows(rows, n_clusters, random_state):
        assert issparse(rows)
        return rows[:n_clusters]

    actual = kdpck.KMeans(3, init=take_first_rows, n_init=1).fit(csr_array(X))
    assert_array_equal(actual.labels_, kdpck.KMeans(3, init=X[:3]).fit(X).labels_)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "cosine"},
        {"trim_outliers": True},
        {"variant": "paper", "trim_outliers": True},
    ],
)
def test_kdpc_kmeans_finds_the_topics(backend, rng, options):
    X, topics = make_documents(rng, 120, 600, 20)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    model = kdpck.KDPCKMeans(3, max_iter=2, **options).fit(to_sparse_input(backend, X))
    assert adjusted_rand_score(backend.to_numpy(model.labels_), topics) == 1


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("n_clusters", [6, "auto"])
def test_kdpc_kmeans_on_a_sample_of_weighted_rows(rng, offset, n_clusters):
    n = 3500 if n_clusters == 6 else 400
    X, topics = make_documents(rng, n, 600, 20, 6)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X[:, 0] += offset
    weights = rng.uniform(1, 2, n)
    model = kdpck.KDPCKMeans(n_clusters).fit(csr_array(X), sample_weight=weights)
    assert adjusted_rand_score(model.labels_, topics) > 0.99
    sq_distances = cdist(X, model.cluster_centers_, "sqeuclidean").min(axis=1)
    assert_allclose(model.inertia_, sq_distances @ weights)


def test_background_noise_gets_no_center(rng):
    X, topics = make_documents(rng, 600, 600, 20)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    noise = rng.normal(size=(30, 600)) * (rng.random((30, 600)) < 0.05)
    labels = kdpck.KDPCKMeans(3).fit_predict(csr_array(np.r_[X, noise]))
    assert adjusted_rand_score(labels[:600], topics) == 1
