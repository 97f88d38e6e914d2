import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn import cluster

import kdpck


@pytest.mark.parametrize("n_local_trials", [None, 1, 7])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_seed_selects_the_rows_of_scikit_learn(backend, rng, n_local_trials, is_weighted):
    X, weights = rng.normal(size=(700, 3)), rng.integers(3, size=700) if is_weighted else None
    options = {"sample_weight": weights, "random_state": 5, "n_local_trials": n_local_trials}
    actual = kdpck.kmeans_plusplus(backend.to_device(X), 12, **options)
    for x, expected in zip(actual, cluster.kmeans_plusplus(X, 12, **options), strict=True):
        assert_array_equal(backend.to_numpy(x), expected)


@pytest.mark.parametrize(("n_features", "dtype"), [(20, "f4"), (70, "f4"), (70, "f8")])
def test_wide_rows_give_the_float64_selection(backend, rng, n_features, dtype):
    X = (rng.normal(size=(500, n_features)) + 1000).astype(dtype)
    indices = kdpck.kmeans_plusplus(backend.to_device(X), 12, random_state=0)[1]
    expected = cluster.kmeans_plusplus(X.astype(float) - 1000, 12, random_state=0)[1]
    assert_array_equal(backend.to_numpy(indices), expected)


@pytest.mark.parametrize(("offset", "scale"), [(1e12, 1), (0, 2.0**700), (0, 2.0**-700)])
def test_offsets_and_magnitudes_select_the_same_rows(backend, rng, offset, scale):
    grid = rng.integers(50, size=(300, 2)).astype(float)
    X = grid * scale + offset
    centers, indices = kdpck.kmeans_plusplus(backend.to_device(X), 9, random_state=0)
    expected = kdpck.kmeans_plusplus(grid, 9, random_state=0)[1]
    assert_array_equal(backend.to_numpy(indices), expected)
    assert_array_equal(backend.to_numpy(centers), X[expected])


def test_sparse_rows_give_the_dense_centers_of_dense_rows(rng):
    X = rng.normal(size=(200, 900)) * (rng.uniform(size=(200, 900)) < 0.01)
    actual, expected = (kdpck.kmeans_plusplus(x, 6, random_state=0) for x in (csr_array(X), X))
    assert_array_equal(actual[0], expected[0], strict=True)


def test_every_distinct_row_is_selected_before_a_duplicate():
    X = np.repeat([[0.0], [1.0], [1e6]], 200, axis=0)
    assert set(kdpck.kmeans_plusplus(X, 5, random_state=0)[0][:3, 0]) == {0, 1, 1e6}


def test_invalid_parameters_are_refused():
    with pytest.raises(ValueError, match="n_clusters=4 is more than the 3 rows"):
        kdpck.kmeans_plusplus(np.eye(3), 4)
    with pytest.raises(ValueError, match="n_local_trials must be at least 1"):
        kdpck.kmeans_plusplus(np.eye(3), 2, n_local_trials=0)
