from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kdpck
from kdpck._backend import open_context
from kdpck._search import Index, Points, product_search

from .. import reference
from ..conftest import force_algorithm

KINDS = {
    "normal": lambda rng, n, d: rng.normal(size=(n, d)),
    "lattice": lambda rng, n, d: rng.integers(3, size=(n, d)),
    "decimals": lambda rng, n, d: rng.integers(9, size=(n, d)) / 10,
    "offset": lambda rng, n, d: 1e4 + rng.normal(size=(n, d)) / 100,
    "two scales": lambda rng, n, d: rng.choice([-1e5, 1e5], (n, 1)) + rng.normal(size=(n, d)),
    "duplicates": lambda rng, n, d: rng.normal(size=(5, d))[rng.integers(5, size=n)],
    "sentinel": lambda rng, n, d: np.r_[rng.normal(size=(n - 1, d)), [[-1e30] * d]],
}


def assert_exact(backend, X, k, queries=None):
    Q = None if queries is None else backend.to_device(queries)
    distances, indices = map(backend.to_numpy, kdpck.knn(backend.to_device(X), k, queries=Q))
    expected = reference.knn(X, k, queries)
    assert_array_equal(indices, expected[1], strict=True)
    assert_array_equal(distances, expected[0].astype(distances.dtype))
    return distances, indices


@pytest.mark.usefixtures("route")
class TestEachAlgorithm:
    @pytest.mark.parametrize("kind", KINDS)
    @pytest.mark.parametrize(("d", "dtype"), [(2, "f4"), (3, "f8"), (19, "f4"), (33, "f8")])
    def test_matches_naive_search(self, backend, rng, kind, d, dtype):
        X = KINDS[kind](rng, 421, d).astype(dtype)
        assert assert_exact(backend, X, 7)[0].dtype == dtype
        assert_exact(backend, X[:-50], 20, X[-50:])

    @pytest.mark.parametrize("n", [2, 15, 16, 17, 32, 33, 65])
    def test_tile_boundaries(self, backend, rng, n):
        X = rng.normal(size=(n, 3))
        assert_exact(backend, X, n - 1)
        assert_exact(backend, X, n, X[:1])

    def test_small_working_memory(self, backend, rng):
        with kdpck.config_context(working_memory=0.05):
            assert_exact(backend, rng.integers(5, size=(300, 5)).astype("f4"), 4)

    @pytest.mark.parametrize(
        ("X", "distances"),
        [
            (
                np.float32([48.5, 11.5]) + np.float32([[0, 0], [3, 0], [1, 0]]) / 4096,
                [1 / 4096, 3 / 4096],
            ),
            (1.7e9 + np.array([[0.0], [3], [1]]), [1, 3]),
        ],
        ids=["gps", "timestamps"],
    )
    def test_offset_data(self, backend, X, distances):
        actual, indices = assert_exact(backend, X, 2)
        assert (actual[0].tolist(), indices[0].tolist()) == (distances, [2, 1])

    @pytest.mark.parametrize("padding", [0, 63])
    def test_two_distant_groups_of_close_rows(self, backend, padding):
        X = np.float32([[-1e4], [-9999], [-9997], [1e4], [10001], [10003]])
        X = np.pad(X, [(0, 0), (0, padding)])
        assert assert_exact(backend, X, 3, X)[0][0].tolist() == [0, 1, 3]

    def test_ties_are_in_row_order(self, backend):
        X = np.r_[np.eye(20), -np.eye(20)]
        assert assert_exact(backend, X, 3, np.zeros((1, 20)))[1].tolist() == [[0, 1, 2]]

    def test_self_search_includes_duplicates_and_excludes_self(self, backend):
        distances, indices = assert_exact(backend, np.repeat([[0.0], [9.0]], [5, 1], 0), 2)
        assert not distances[:5].any()
        assert (indices != np.arange(6)[:, None]).all()

    def test_large_k(self, backend):
        _, indices = assert_exact(backend, np.arange(5000.0)[:, None], 3000, [[-1.0]])
        assert_array_equal(indices[0], np.arange(3000))

    def test_results_are_independent_of_batch_size(self, backend, rng):
        X = rng.normal(size=(64, 33)).astype("f4") + 100
        assert_exact(backend, X, 5, X)
        for row in X[:8]:
            assert_exact(backend, X, 5, row[None])

    @pytest.mark.parametrize(
        ("dtype", "exponent"), [("f8", 1000), ("f8", -1000), ("f4", 120), ("f4", -110)]
    )
    def test_extreme_magnitudes(self, backend, rng, dtype, exponent):
        X = rng.normal(size=(100, 6)).astype(dtype)
        distances, indices = kdpck.knn(backend.to_device(X * 2.0**exponent), 3)
        expected = reference.knn(X, 3)
        assert_array_equal(backend.to_numpy(indices), expected[1])
        assert_array_equal(backend.to_numpy(distances), expected[0].astype(dtype) * 2.0**exponent)

    def test_mixed_dtypes_compare_in_float64(self, backend, rng):
        X, queries = rng.normal(size=(90, 4)).astype("f4"), rng.normal(size=(9, 4))
        assert assert_exact(backend, X, 3, queries)[0].dtype == np.float64


def test_products_over_several_tiles(backend, rng):
    with force_algorithm("products"):
        assert_exact(backend, rng.normal(size=(1500, 70)).astype("f4"), 10)


def test_sparse_queries(backend, rng):
    assert_exact(backend, rng.random((20000, 2)), 5, rng.uniform(-1, 2, (130, 2)))


@pytest.mark.parametrize("d", [2, 40])
def test_many_duplicates(rng, d):
    """A quadratic search of these rows would take many minutes."""
    values = rng.integers(10, size=1_000_000)
    distances, indices = kdpck.knn(rng.normal(size=(10, d)).astype("f4")[values], 3)
    assert not distances.any()
    assert_array_equal(indices[-1], np.flatnonzero(values == values[-1])[:3])


def test_tiny_search_uses_brute_force(backend, rng, monkeypatch):
    monkeypatch.setattr(Index, "prefers_tree", None)
    assert_exact(backend, rng.integers(4, size=(150, 4)).astype("f4"), 5)


def test_cost_model_follows_intrinsic_dimension(rng):
    def prefers_tree(X):
        with open_context(X, "auto") as context:
            return Index(Points(X, 100.0)).prefers_tree(context, len(X))

    assert prefers_tree(rng.normal(size=(20000, 2)) @ rng.normal(size=(2, 32)))
    assert not prefers_tree(rng.normal(size=(20000, 32)))


@pytest.mark.only_on("fused", "portable")
@pytest.mark.parametrize("factor", [1.0, 0.8])
def test_too_low_initial_thresholds_preserve_neighbors(backend, rng, monkeypatch, factor):
    estimate = product_search.estimate_initial_thresholds
    estimate_scaled = Mock(side_effect=lambda *args: estimate(*args) * factor)
    monkeypatch.setattr(product_search, "estimate_initial_thresholds", estimate_scaled)
    with force_algorithm("products"):
        assert_exact(backend, rng.normal(size=(1400, 30)), 41)
    estimate_scaled.assert_called_once()
