from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

import kdpck
from kdpck._search import index

from .. import reference


def assert_same_graph(actual, expected):
    assert type(actual) is type(expected)
    assert actual.nnz == expected.nnz
    assert_allclose(actual.toarray(), expected.toarray(), atol=1e-7)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("query_is_train", [True, False])
def test_search_matches_sklearn(backend, rng, metric, query_is_train):
    X, queries = rng.normal(size=(300, 4)), None if query_is_train else rng.normal(size=(140, 4))
    options = {"metric": metric, "radius": 0.9 if metric == "euclidean" else 0.1}
    model = kdpck.NearestNeighbors(**options).fit(backend.to_device(X))
    sklearn_model = neighbors.NearestNeighbors(**options).fit(X)
    device_queries = None if query_is_train else backend.to_device(queries)
    for actual, expected in zip(
        model.kneighbors(device_queries), sklearn_model.kneighbors(queries), strict=True
    ):
        assert_allclose(backend.to_numpy(actual), expected, atol=1e-12)
    actual = model.radius_neighbors(device_queries, sort_results=True)
    expected = sklearn_model.radius_neighbors(queries, sort_results=True)
    for actual_row, expected_row in zip(
        np.concatenate(actual), np.concatenate(expected), strict=True
    ):
        assert_allclose(actual_row, expected_row, atol=1e-12)
    for method in "kneighbors_graph", "radius_neighbors_graph":
        for mode in "connectivity", "distance":
            graph = getattr(model, method)(device_queries, mode=mode)
            assert_same_graph(graph, getattr(sklearn_model, method)(queries, mode=mode))


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("radius", [0, 1, 2**0.5, 5, np.inf])
def test_radius_is_inclusive_and_indices_are_ascending(backend, rng, radius):
    X = 1.7e9 + rng.integers(12, size=(200, 2))
    distance_matrix = np.sqrt(reference.compute_sq_distances(X, X))
    distances, indices = (
        kdpck.NearestNeighbors().fit(backend.to_device(X)).radius_neighbors(X, radius)
    )
    for row, row_distances, row_indices in zip(distance_matrix, distances, indices, strict=True):
        assert_array_equal(row_indices, np.flatnonzero(row <= radius))
        assert_array_equal(row_distances, row[row_indices])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_reported_distance_as_radius_includes_its_row(backend, rng, dtype, metric):
    X = backend.to_device(rng.normal(size=(200, 5)).astype(dtype))
    model = kdpck.NearestNeighbors(n_neighbors=7, metric=metric).fit(X)
    distances, indices = map(backend.to_numpy, model.kneighbors(X[:12, :]))
    for i, radius in enumerate(distances[:, -1].tolist()):
        (actual_distances,), (actual_indices,) = model.radius_neighbors(X[i : i + 1, :], radius)
        assert_array_equal(actual_indices, np.sort(indices[i]))
        assert actual_distances.max() <= radius


def test_kneighbors_reuses_tree_from_fit(rng, monkeypatch):
    X = rng.normal(size=(5000, 3))
    model = kdpck.NearestNeighbors().fit(X)
    search_tree = Mock(wraps=index.search_tree)
    monkeypatch.setattr(index, "search_tree", search_tree)
    monkeypatch.delattr(index, "build_tree")
    assert_array_equal(model.kneighbors(X[:900])[1], reference.knn(X, 5, X[:900])[1])
    search_tree.assert_called_once()


def test_float64_queries_on_float32_training_data(backend, rng):
    X, queries = rng.normal(size=(200, 3)).astype("f4"), rng.normal(size=(50, 3))
    actual = (
        kdpck.NearestNeighbors().fit(backend.to_device(X)).kneighbors(backend.to_device(queries))
    )
    assert_array_equal(backend.to_numpy(actual[0]), reference.knn(X, 5, queries)[0], strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "hamming"}, "metric must be one of"),
        ({"metric": "precomputed"}, "'precomputed'"),
        ({"p": 0.5}, "p=0.5"),
        ({"metric_params": {"w": [1, 2]}}, "metric_params"),
        ({"algorithm": "hnsw"}, "algorithm"),
    ],
)
def test_unsupported_option_error_names_option(options, message):
    with pytest.raises(ValueError, match=message):
        kdpck.NearestNeighbors(**options).fit(np.eye(6))


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_transformer_matches_sklearn(backend, rng, mode):
    X, queries = rng.normal(size=(80, 3)), rng.normal(size=(20, 3))
    model, sklearn_model = (
        module.KNeighborsTransformer(mode=mode) for module in (kdpck, neighbors)
    )
    assert_same_graph(model.fit_transform(backend.to_device(X)), sklearn_model.fit_transform(X))
    assert_same_graph(model.transform(backend.to_device(queries)), sklearn_model.transform(queries))


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1 / (1 + d)])
@pytest.mark.parametrize("output_shape", [(), (2,)])
def test_predictions_match_sklearn(backend, rng, weights, output_shape):
    X, queries = rng.normal(size=(200, 3)), rng.normal(size=(70, 3))
    y = rng.integers(4, size=(200, *output_shape))
    for name in "KNeighborsRegressor", "KNeighborsClassifier":
        model = getattr(kdpck, name)(6, weights=weights).fit(
            backend.to_device(X), backend.to_device(y)
        )
        sklearn_model = getattr(neighbors, name)(6, weights=weights).fit(X, y)
        assert_allclose(
            backend.to_numpy(model.predict(backend.to_device(queries))),
            sklearn_model.predict(queries),
        )
        assert_allclose(backend.to_numpy(model.predict(None)), sklearn_model.predict(None))
    assert_allclose(model.predict_proba(queries), sklearn_model.predict_proba(queries))


@pytest.mark.parametrize("labels", [["b", "c", "a"], [-7, 10**12, 3], [True, False, True]])
def test_predict_returns_original_labels(backend, labels):
    X = backend.to_device([[0.0], [5], [9]])
    model = kdpck.KNeighborsClassifier(1).fit(X, labels)
    actual = model.predict(X)
    assert (actual if isinstance(labels[0], str) else backend.to_numpy(actual)).tolist() == labels
    assert model.score(X, labels) == 1


def test_zero_distance_neighbor_has_all_weight(backend):
    model = kdpck.KNeighborsClassifier(3, weights="distance")
    model.fit(backend.to_device([[0], [0.1], [0.2]]), ["b", "a", "a"])
    assert model.predict(backend.to_device([[0.0]])).tolist() == ["b"]
    assert backend.to_numpy(model.predict_proba(backend.to_device([[0.0]]))).tolist() == [[0, 1]]


def test_vote_tie_selects_first_class():
    assert kdpck.KNeighborsClassifier(2).fit([[0], [9]], ["z", "a"]).predict([[0]]) == "a"


def test_n_neighbors_and_radius_can_be_passed_at_query_time():
    model = kdpck.NearestNeighbors(n_neighbors=None, radius=None).fit([[0], [1], [5]])
    assert model.kneighbors([[4]], 1)[1].tolist() == [[2]]
    assert model.radius_neighbors([[0]], 2)[1][0].tolist() == [0, 1]
    with pytest.raises(TypeError, match="n_neighbors must be an integer"):
        model.kneighbors()
    with pytest.raises(TypeError, match="radius must be a number"):
        model.radius_neighbors()
