import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdpck

from . import reference
from .search.test_knn import KINDS


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("d", [1, 17, 70])
@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-6), ("f8", 1e-10)])
def test_pairwise_distances(backend, rng, kind, d, dtype, rtol):
    X = KINDS[kind](rng, 75, d).astype(dtype)
    expected = np.sqrt(reference.compute_sq_distances(X, X))
    square = backend.to_numpy(kdpck.pairwise_distances(backend.to_device(X)))
    assert square.dtype == dtype
    assert_allclose(square, expected, rtol=rtol)
    with kdpck.config_context(working_memory=0.03):
        rectangular = kdpck.pairwise_distances(backend.to_device(X[:9]), backend.to_device(X))
    assert_allclose(backend.to_numpy(rectangular), expected[:9], rtol=rtol)


@pytest.mark.parametrize("scale", [2.0**900, 2.0**-900])
def test_pairwise_distances_at_extreme_magnitudes(backend, scale):
    X = backend.to_device(np.array([[0.0, 0], [3, 4]]) * scale)
    assert backend.to_numpy(kdpck.pairwise_distances(X)).tolist() == [
        [0, 5 * scale],
        [5 * scale, 0],
    ]


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("k", [1, 4, 30, 50])
@pytest.mark.parametrize("dtype", ["f4", "i8", "u1"])
def test_top_k_breaks_ties_by_index(backend, rng, largest, k, dtype):
    values = rng.integers(12, size=(2, 3, 50))
    actual_values, indices = kdpck.top_k(
        backend.to_device(values.astype(dtype)), k, largest=largest
    )
    expected = np.argsort(-values if largest else values, kind="stable")[..., :k]
    assert_array_equal(backend.to_numpy(indices), expected)
    expected_values = np.take_along_axis(values, expected, axis=-1).astype(dtype)
    assert_array_equal(backend.to_numpy(actual_values), expected_values, strict=True)


@pytest.mark.parametrize(
    "values", [[0.0, np.inf, -np.inf, 1.0, 0.5], [0, 2**63 - 1, -(2**63), 2**63 - 2, 1]]
)
def test_top_k_of_extreme_values(backend, values):
    values = backend.to_device(values)
    assert backend.to_numpy(kdpck.top_k(values, 2, largest=True)[1]).tolist() == [1, 3]
    assert backend.to_numpy(kdpck.top_k(values, 2)[1]).tolist() == [2, 0]


def test_local_density(backend, rng):
    X, _ = reference.blobs(rng, 200, 3, 4)
    assert_allclose(
        backend.to_numpy(kdpck.local_density(backend.to_device(X), 6)), reference.density(X, 6)[0]
    )


def test_local_density_at_zero_cutoff(backend):
    X = backend.to_device(np.repeat(np.float32([[0], [1], [9]]), 20, axis=0))
    density = backend.to_numpy(kdpck.local_density(X, 5))
    assert_array_equal(density, np.full(60, 5, "f4"), strict=True)


@pytest.mark.parametrize("d", [1, 70])
def test_float32_small_distances_do_not_underflow_with_large_values(backend, d):
    X = np.zeros((4, d), "f4")
    X[:, 0] = [1e30, 1e-30, 3e-30, 0]
    actual = backend.to_numpy(kdpck.pairwise_distances(backend.to_device(X)))
    assert_allclose(actual, np.abs(X[:, :1].astype(float) - X[:, 0]), rtol=1e-6)


def test_pairwise_distances_with_mirrored_tiles(backend, rng):
    X = rng.normal(size=(601, 131)).astype("f4")
    actual = backend.to_numpy(kdpck.pairwise_distances(backend.to_device(X)))
    assert_allclose(actual, np.sqrt(reference.compute_sq_distances(X, X)), rtol=1e-6)


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("kind", ["tied", "ascending", "mostly infinite"])
def test_top_k_of_long_rows(backend, rng, kind, largest):
    values = rng.integers(200, size=(3, 4099)).astype("f4")
    if kind == "ascending":
        values = np.cumsum(values, axis=1)
    elif kind == "mostly infinite":
        values[:, 5:] = -np.inf if largest else np.inf
    actual = backend.to_numpy(kdpck.top_k(backend.to_device(values), 20, largest=largest)[1])
    assert_array_equal(actual, np.argsort(-values if largest else values, stable=True)[:, :20])
