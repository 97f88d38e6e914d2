import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

import kdpck
from kdpck._backend import to_host

from .. import reference
from ..conftest import force_algorithm


def weight_by_closeness(distances):
    return np.array([np.exp(-row) for row in distances], object)


def compute_reference_weights(X, queries, radius, weights):
    distances = np.sqrt(reference.compute_sq_distances(X if queries is None else queries, X))
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    if weights == "uniform":
        return 1.0 * (distances <= radius)
    inverses = np.where(distances <= radius, 1 / np.where(distances > 0, distances, 1), 0)
    return np.where((distances == 0).any(axis=1, keepdims=True), distances == 0, inverses)


@pytest.mark.parametrize("weights", ["uniform", "distance", weight_by_closeness])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_predictions_match_scikit_learn(backend, rng, weights, shape):
    X, queries = rng.random((200, 3)), rng.random((30, 3))
    y = rng.integers(3, size=(200, *shape)).astype(float)
    for name, methods in ("Classifier", ["predict", "predict_proba"]), ("Regressor", ["predict"]):
        model, expected = (
            getattr(module, f"RadiusNeighbors{name}")(0.4, weights=weights)
            for module in (kdpck, neighbors)
        )
        model.fit(backend.to_device(X), backend.to_device(y))
        for method in methods:
            actual = getattr(model, method)(backend.to_device(queries))
            is_list = isinstance(actual, list)
            actual = list(map(backend.to_numpy, actual)) if is_list else backend.to_numpy(actual)
            assert_allclose(actual, getattr(expected.fit(X, y), method)(queries), rtol=1e-12)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_ties_offsets_and_duplicates_match_reference(backend, route, rng, weights):
    X, y = rng.integers(6, size=(120, 3)) + 1e9, rng.integers(3, size=120)
    for queries in None, X[:20] + np.eye(3)[2]:
        pair_weights = compute_reference_weights(X, queries, 3, weights)
        pair_weights /= pair_weights.sum(axis=1, keepdims=True)
        rows, Q = backend.to_device(X), None if queries is None else backend.to_device(queries)
        classifier = kdpck.RadiusNeighborsClassifier(3, weights=weights).fit(rows, y)
        regressor = kdpck.RadiusNeighborsRegressor(3, weights=weights).fit(rows, y)
        assert_allclose(backend.to_numpy(classifier.predict_proba(Q)), pair_weights @ np.eye(3)[y])
        assert_allclose(backend.to_numpy(regressor.predict(Q)), pair_weights @ y)


def test_mean_is_independent_of_threads_and_working_memory(route, rng):
    X, y = rng.random((1500, 3)), rng.normal(size=1500)
    model = kdpck.RadiusNeighborsRegressor(0.3, weights="distance", n_jobs=1).fit(X, y)
    expected = model.predict(None)
    with kdpck.config_context(working_memory=1):
        assert_array_equal(model.set_params(n_jobs=3).predict(None), expected)


@pytest.mark.parametrize(
    ("y", "outlier_label", "expected"),
    [
        ([4, 7, 7], "most_frequent", [4, 7]),
        (np.uint8([4, 7, 7]), -1, [4, -1]),
        (["a", "b", "b"], "unknown", ["a", "unknown"]),
        ([[1, 5], [2, 6], [2, 6]], [0, 6], [[1, 5], [0, 6]]),
    ],
)
def test_query_without_neighbors_gets_outlier_label(backend, y, outlier_label, expected):
    model = kdpck.RadiusNeighborsClassifier(outlier_label=outlier_label)
    model.fit(backend.to_device([[0.0], [3], [3]]), y)
    assert to_host(model.predict(backend.to_device([[0.0], [9]]))).tolist() == expected


def test_outlier_probabilities():
    model = kdpck.RadiusNeighborsClassifier(outlier_label=7).fit([[0], [3]], [4, 7])
    assert model.predict_proba([[0], [9]]).tolist() == [[1, 0], [0, 1]]
    model.set_params(outlier_label=-1).fit([[0], [3]], [4, 7])
    with pytest.warns(UserWarning, match="outlier_label=-1 is not in classes_"):
        assert model.predict_proba([[0], [9]]).tolist() == [[1, 0], [0, 0]]


@pytest.mark.parametrize(
    ("outlier_label", "error"),
    [("a", TypeError), (0.5, TypeError), ([[1]], TypeError), ([1, 2], ValueError)],
)
def test_invalid_outlier_label_is_rejected(outlier_label, error):
    with pytest.raises(error, match="outlier_label"):
        kdpck.RadiusNeighborsClassifier(outlier_label=outlier_label).fit([[0], [3]], [4, 7])


def test_query_without_neighbors_is_reported(backend):
    X, queries = backend.to_device([[0.0], [3]]), backend.to_device([[0.0], [9]])
    with pytest.raises(ValueError, match=r"radius=1 of 1 queries, first in row 1.*outlier_label"):
        kdpck.RadiusNeighborsClassifier().fit(X, [4, 7]).predict(queries)
    with pytest.warns(UserWarning, match="predictions are NaN"):
        actual = kdpck.RadiusNeighborsRegressor().fit(X, [4, 7]).predict(queries)
    assert_array_equal(backend.to_numpy(actual), [4, np.nan])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_radius_for_each_query_reproduces_kneighbors(backend, route, rng, dtype):
    X = backend.to_device(rng.normal(size=(80, 3)).astype(dtype))
    model = kdpck.NearestNeighbors().fit(X)
    distances, indices = model.kneighbors()
    actual = model.radius_neighbors(None, distances[:, -1], False, sort_results=True)
    assert_array_equal(np.stack(actual), backend.to_numpy(indices))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("offset", "radius"), [(0, 5.0), (1e6, 5.0), (0, 0.0), (0, np.inf)])
def test_float32_products_keep_the_pairs_at_the_radius(backend, rng, dtype, offset, radius):
    X = (rng.integers(2, size=(400, 64)) + offset).astype(dtype)
    X[::20] += 3000  # Distant rows have loose bounds.
    with force_algorithm("products"):
        actual = kdpck.radius_neighbors_graph(backend.to_device(X), radius, include_self=True)
    assert_array_equal(actual.toarray(), reference.compute_sq_distances(X, X) <= radius**2)


def test_memory_mapped_queries_are_streamed(rng, tmp_path):
    X, queries, radii = rng.random((50, 2)), rng.random((9000, 2)), rng.random(9000) / 5
    np.save(tmp_path / "queries.npy", queries)
    mapped = np.load(tmp_path / "queries.npy", mmap_mode="r")
    model = kdpck.RadiusNeighborsRegressor(0.6).fit(X, X[:, 0])
    with kdpck.config_context(working_memory=1):
        graph, means = model.radius_neighbors_graph(mapped, radii), model.predict(mapped)
    distances = np.sqrt(reference.compute_sq_distances(queries, X))
    assert_array_equal(graph.toarray(), distances <= radii[:, None])
    assert_array_equal(means, model.predict(queries))


@pytest.mark.parametrize("radius", [[1, 2, 3], [[1], [2]], [1, -1], [1, np.nan], ["a", "b"]])
def test_invalid_radii_are_rejected(radius):
    with pytest.raises((ValueError, TypeError), match="radius must"):
        kdpck.NearestNeighbors().fit([[0], [1]]).radius_neighbors([[0], [1]], radius)


@pytest.mark.parametrize("include_self", [False, True, "auto"])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize(("name", "size"), [("kneighbors", 4), ("radius_neighbors", 0.3)])
def test_graph_functions_match_scikit_learn(backend, rng, name, size, mode, include_self):
    X, options = rng.random((40, 2)), {"mode": mode, "include_self": include_self}
    actual = getattr(kdpck, f"{name}_graph")(backend.to_device(X), size, **options)
    expected = getattr(neighbors, f"{name}_graph")(X, size, **options)
    assert_array_equal(actual.indptr, expected.indptr)
    assert_allclose(actual.toarray(), expected.toarray())


def test_graph_function_takes_a_fitted_estimator(rng):
    X = rng.random((40, 2))
    model = kdpck.NearestNeighbors(metric="cosine").fit(X)
    graph = kdpck.kneighbors_graph(model, 3, metric="cosine")
    assert (graph != kdpck.kneighbors_graph(X, 3, metric="cosine")).nnz == 0
    with pytest.raises(ValueError, match="metric='minkowski' differs"):
        kdpck.kneighbors_graph(model, 3)
