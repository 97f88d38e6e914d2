"""Searches among sparse rows return the results for the same dense rows, to the last bit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, random_array
from scipy.spatial.distance import cdist
from sklearn import neighbors

import kdpck

from ..conftest import override_tuning
from .matrices import KINDS, make_dense_rows, make_documents, to_sparse_input


def assert_results_equal(backend, actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_array_equal(backend.to_numpy(actual_array), expected_array, strict=True)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", KINDS)
def test_knn_equals_dense(backend, rng, kind, metric):
    X = make_dense_rows(kind, rng)
    actual = kdpck.knn(to_sparse_input(backend, X), 7, metric=metric)
    assert_results_equal(backend, actual, kdpck.knn(X, 7, metric=metric))


@pytest.mark.parametrize("formats", ["sparse/sparse", "sparse/dense", "dense/sparse"])
@pytest.mark.parametrize(("n_rows", "k"), [(20, 20), (30, 3), (100, 3)])
def test_queries_in_either_format(backend, rng, formats, n_rows, k):
    X, Q = np.split(make_dense_rows("disjoint", rng), [n_rows])
    rows, queries = (
        to_sparse_input(backend, x) if name == "sparse" else backend.to_device(x)
        for name, x in zip(formats.split("/"), (X, Q), strict=True)
    )
    assert_results_equal(backend, kdpck.knn(rows, k, queries=queries), kdpck.knn(X, k, queries=Q))
    actual = kdpck.NearestNeighbors().fit(rows).radius_neighbors_graph(queries, 1.0, "distance")
    expected = kdpck.NearestNeighbors().fit(X).radius_neighbors_graph(Q, 1.0, "distance")
    assert_array_equal(actual.indices, expected.indices)
    assert_array_equal(actual.data, expected.data)
    distances = backend.to_numpy(kdpck.pairwise_distances(rows, queries))
    assert_allclose(distances, cdist(X, Q), rtol=1e-10)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["counts", "duplicates", "offset"])
def test_radius_at_a_tie_equals_dense(backend, rng, kind, metric):
    X = make_dense_rows(kind, rng)
    dense = kdpck.NearestNeighbors(metric=metric).fit(X)
    radius = float(dense.kneighbors(n_neighbors=20)[0][0, -1])
    model = kdpck.NearestNeighbors(metric=metric).fit(to_sparse_input(backend, X))
    actual, expected = (x.radius_neighbors_graph(None, radius, "distance") for x in (model, dense))
    for name in "indptr", "indices", "data":
        assert_array_equal(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize("kind", ["real", "float32", "counts", "duplicates", "offset"])
def test_pairwise_distances(backend, rng, kind):
    X = make_dense_rows(kind, rng, 60)
    actual = backend.to_numpy(kdpck.pairwise_distances(to_sparse_input(backend, X)))
    assert actual.dtype == X.dtype
    assert_allclose(actual, cdist(X, X), rtol=1e-6 if kind == "float32" else 1e-10)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_results_equal_scikit_learn(rng, metric):
    X, y = make_documents(rng, 200, 900, 30)
    X = csr_array(X * rng.random(X.shape))
    ours, theirs = (
        module.KNeighborsClassifier(weights="distance", metric=metric).fit(X[:150], y[:150])
        for module in (kdpck, neighbors)
    )
    assert_array_equal(ours.kneighbors(X[150:])[1], theirs.kneighbors(X[150:])[1])
    assert_allclose(ours.predict_proba(X[150:]), theirs.predict_proba(X[150:]))


def test_deduplicated_search_equals_dense(backend, rng, monkeypatch):
    X = make_dense_rows("duplicates", rng)
    expected = kdpck.knn(X, 2)
    override_tuning(monkeypatch, min_deduplication_pairs=0, min_deduplication_queries=0)
    assert_results_equal(backend, kdpck.knn(to_sparse_input(backend, X), 2), expected)


def test_results_do_not_depend_on_threads_or_memory(rng):
    X = random_array((2100, 3000), density=0.002, rng=rng)
    expected = kdpck.NearestNeighbors(radius=0.3, n_jobs=1).fit(X)
    with kdpck.config_context(working_memory=4):
        actual = kdpck.NearestNeighbors(radius=0.3, n_jobs=3).fit(X)
        graphs = actual.kneighbors_graph(), actual.radius_neighbors_graph()
    assert_array_equal(graphs[0].indices, expected.kneighbors_graph().indices)
    assert_array_equal(graphs[1].indices, expected.radius_neighbors_graph().indices)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_memory_does_not_follow_the_column_count(backend, rng, metric):
    X = make_dense_rows("duplicates", rng)
    narrow = csr_array(X)
    indices = narrow.indices.astype(np.int64) * 2**33
    wide = csr_array((narrow.data, indices, narrow.indptr), shape=(len(X), 2**41))
    if backend.xp.__name__ == "cupy":
        pytest.skip("CuPy's sparse matrices have 32-bit indices.")
    actual = kdpck.knn(to_sparse_input(backend, wide), 9, metric=metric)
    assert_results_equal(backend, actual, kdpck.knn(X, 9, metric=metric))


@pytest.mark.parametrize("variant", ["robust", "paper"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_kdpc_equals_dense(backend, rng, metric, variant):
    X, weights = make_documents(rng)[0], np.arange(120) % 5 > 0
    X[:3] = 0
    rows, options = to_sparse_input(backend, X), {"metric": metric, "variant": variant}
    actual = kdpck.KDPC(3, **options).fit(rows, sample_weight=weights)
    expected = kdpck.KDPC(3, **options).fit(X, sample_weight=weights)
    for name in "labels_", "parent_", "delta_":
        assert_array_equal(backend.to_numpy(getattr(actual, name)), getattr(expected, name))
    assert_array_equal(backend.to_numpy(actual.predict(rows)), expected.predict(X))
