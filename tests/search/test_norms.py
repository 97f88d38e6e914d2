"""Minkowski orders and inner products, beside naive float64 code and scikit-learn."""

import math

import numpy as np
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import pairwise_distances

import kdpck
from kdpck._backend import open_context
from kdpck._preprocessing.metrics import resolve_metric
from kdpck._search import Index, Points

from ..conftest import force_algorithm
from .test_knn import KINDS

ORDERS = [1, 3, math.inf]


def compute_table(A, B, p):
    """Return the sums of powers, whose ties a root could blur, or the negated inner products."""
    A, B, total = A.astype("f8"), B.astype("f8"), 0
    for a, b in zip(A.T, B.T, strict=True):
        if p == "inner_product":
            total = total - a[:, None] * b
        else:
            diff = np.abs(a[:, None] - b)
            total = np.maximum(total, diff) if p == math.inf else total + diff**p
    return total


def assert_exact(backend, X, k, p, queries=None):
    table = compute_table(X if queries is None else queries, X, p)
    if queries is None:
        np.fill_diagonal(table, np.inf)
    expected_indices = np.argsort(table, axis=1, stable=True)[:, :k]
    expected = np.take_along_axis(table, expected_indices, axis=1)
    options = {"metric": p} if p == "inner_product" else {"metric": "minkowski", "p": p}
    Q = None if queries is None else backend.to_device(queries)
    result = kdpck.knn(backend.to_device(X), k, queries=Q, **options)
    distances, indices = map(backend.to_numpy, result)
    assert_array_equal(indices, expected_indices, strict=True)
    if p in (1, math.inf, "inner_product"):
        sign = -1 if p == "inner_product" else 1
        assert_array_equal(distances, (sign * expected).astype(X.dtype), strict=True)
    else:
        assert_allclose(distances, expected ** (1 / p), rtol=1e-13 if X.dtype == "f8" else 1e-7)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("p", ORDERS)
class TestEachAlgorithm:
    @pytest.mark.parametrize("kind", ["lattice", "offset", "two scales", "duplicates", "sentinel"])
    @pytest.mark.parametrize("d", [2, 11])
    def test_matches_naive_search(self, backend, rng, p, kind, d):
        X = KINDS[kind](rng, 150, d).astype("f8")
        assert_exact(backend, X, 7, p)
        assert_exact(backend, X[2:], 20, p, X[:2])

    def test_rank_filter(self, backend, rng, p):
        X, ranks = rng.integers(4, size=(90, 3)).astype("f8"), rng.permutation(90)
        points = Points(backend.to_device(X), 3.0, resolve_metric("minkowski", p))
        with open_context(points.values, "auto") as context:
            actual = Index(points).find_nearest_ranked(context, *[backend.to_device(ranks)] * 2)
        table = np.where(ranks < ranks[:, None], compute_table(X, X, p), np.inf)
        indices = backend.to_numpy(actual.indices)[:, 0]
        assert_array_equal(indices[ranks > 0], table.argmin(axis=1)[ranks > 0])
        assert indices[ranks == 0] >= 90


@pytest.mark.usefixtures("route")
def test_radius_includes_rows_at_the_radius(backend, rng):
    X = rng.integers(7, size=(120, 3)).astype("f8")
    X[:3] = [0, 0, 0], [3, 4, 5], [0, 6, 0]
    model = kdpck.NearestNeighbors(p=3).fit(backend.to_device(X))
    graph = model.radius_neighbors_graph(backend.to_device(X[:9]), 6.0)
    assert_array_equal(graph.toarray(), compute_table(X[:9], X, 3) <= 6**3)


def test_threads_that_split_the_rows_keep_the_tie_order(rng):
    X = rng.integers(2, size=(20_000, 16)).astype("f8")
    model = kdpck.NearestNeighbors(p=1, n_jobs=3).fit(X)
    with force_algorithm("products"):
        indices = model.kneighbors(X[:20], 20, return_distance=False)
    assert_array_equal(indices, np.argsort(compute_table(X[:20], X, 1), stable=True)[:, :20])


@pytest.mark.parametrize("kind", ["normal", "decimals", "offset", "sentinel"])
@pytest.mark.parametrize("p", [1, "inner_product"])
def test_float32_estimates_lose_no_neighbor(backend, rng, p, kind):
    X = KINDS[kind](rng, 150, 37).astype("f4")
    with force_algorithm("products"):
        assert_exact(backend, X[9:], 7, p, X[:9])
        assert_exact(backend, X[3:], 7, p, X[:3])


@pytest.mark.parametrize("algorithm", ["products", "brute force"])
@pytest.mark.parametrize("kind", ["lattice", "duplicates", "normal"])
def test_inner_products_with_ties_zeros_and_unequal_norms(backend, rng, algorithm, kind):
    X = KINDS[kind](rng, 150, 9) * 2.0 ** rng.choice([-60, 0, 40], (150, 1), p=[0.5, 0.48, 0.02])
    X[[0, 70]] = 0
    with force_algorithm(algorithm), kdpck.config_context(working_memory=0.25):
        assert_exact(backend, X, 100, "inner_product")
        assert_exact(backend, np.abs(X[3:]), 5, "inner_product", -np.abs(X[:3]))


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("p", [1.5, 2.7, 400, 1e300])
@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e250])
def test_no_order_overflows_or_underflows(backend, rng, p, scale):
    X = rng.normal(size=(60, 3)) * 10.0 ** rng.integers(-3, 3, (60, 1))
    diffs = np.abs(X[:9, None] - X[9:])
    largest = diffs.max(axis=2)
    table = largest * np.sum((diffs / largest[..., None]) ** p, axis=2) ** (1 / p) * scale
    Q, X = backend.to_device(X[:9] * scale), backend.to_device(X[9:] * scale)
    distances = kdpck.knn(X, 5, queries=Q, metric="minkowski", p=p)[0]
    assert_allclose(backend.to_numpy(distances), np.sort(table)[:, :5], rtol=1e-12)
    matrix = kdpck.pairwise_distances(Q, X, "minkowski", p=p)
    assert_allclose(backend.to_numpy(matrix), table, rtol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "cityblock"},
        {"metric": "sqeuclidean"},
        {"metric": "chebyshev"},
        {"p": 1},
        {"p": 1.5},
        {"p": None, "metric_params": {"p": 3}},
    ],
)
def test_matches_sklearn(backend, rng, options):
    X, Q = rng.normal(size=(80, 70)), rng.normal(size=(9, 70))
    expected = sklearn.neighbors.NearestNeighbors(**options).fit(X)
    actual = kdpck.NearestNeighbors(**options).fit(backend.to_device(X))
    distances, indices = map(backend.to_numpy, actual.kneighbors(backend.to_device(Q)))
    assert_allclose(distances, expected.kneighbors(Q)[0], rtol=1e-12)
    assert_array_equal(indices, expected.kneighbors(Q)[1])
    params = {"p": p} if (p := actual.effective_metric_params_.get("p")) else {}
    matrix = kdpck.pairwise_distances(
        backend.to_device(X), None, actual.effective_metric_, n_jobs=2, **params
    )
    expected_matrix = pairwise_distances(X, metric=actual.effective_metric_, **params)
    assert_allclose(backend.to_numpy(matrix), expected_matrix, rtol=1e-10)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"p": 0.5}, ValueError, "p must be at least 1.*p=0.5"),
        ({"p": math.nan}, ValueError, "p must be at least 1"),
        ({"p": "2"}, TypeError, "p must be a number"),
        ({"metric": "inner_product"}, ValueError, "only kdpck.knn"),
        ({"metric": "l1", "metric_params": {"p": 1}}, ValueError, r"metric_params\['p'\]"),
        ({"metric": "hamming"}, ValueError, "'manhattan'.*got 'hamming'"),
    ],
)
def test_invalid_metric_error_names_the_parameter(options, error, message):
    with pytest.raises(error, match=message):
        kdpck.NearestNeighbors(**options).fit(np.eye(6))


def test_functions_warn_about_an_order_without_minkowski():
    X = [[0, 0], [3, 4], [9, 9]]
    with pytest.warns(UserWarning, match="p=1 has no effect"):
        assert kdpck.knn(X, 1, p=1)[0][0, 0] == 5
    with pytest.warns(UserWarning, match="p=1 has no effect"):
        assert kdpck.pairwise_distances(X, p=1)[0, 1] == 5


def test_pairwise_distances_names_the_alternative_to_a_refused_keyword():
    X = [[0, 0], [3, 4]]
    assert kdpck.pairwise_distances(X, ensure_all_finite=False)[0, 1] == 5
    with pytest.raises(ValueError, match="Multiply the columns"):
        kdpck.pairwise_distances(X, metric="minkowski", w=[1, 2])
    with pytest.raises(ValueError, match="metric='sqeuclidean'"):
        kdpck.pairwise_distances(X, squared=True)
