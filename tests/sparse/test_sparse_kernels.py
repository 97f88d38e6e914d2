"""The Numba kernels for sparse rows against their portable definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from kdpck._backend import open_context
from kdpck._kernels.cpu.sparse import CpuSparseKernels
from kdpck._kernels.sparse import SparseKernels
from kdpck._validation.sparse import wrap_csr


@pytest.fixture
def implementations():
    with open_context(np.zeros(1), "cpu") as context:
        yield CpuSparseKernels(context), SparseKernels(context)


@pytest.fixture(params=[np.float32, np.float64])
def X(request, rng):
    """Rows with frequent, rare and empty columns. The first row is empty."""
    values = rng.normal(size=(70, 90)) * (rng.random((70, 90)) < 2 / np.arange(1, 91))
    values[0] = 0
    return values.astype(request.param)


@pytest.mark.parametrize("n_centers", [1, 8, 9, 27])
@pytest.mark.parametrize("n_indices", [0, 1, 2, 33])
def test_fused_results_have_the_same_bits(implementations, rng, X, n_centers, n_indices):
    A, centers = wrap_csr(csr_array(X)), rng.normal(size=(n_centers, 90)).astype(X.dtype)
    i, j = rng.integers(70, size=(2, n_indices))
    labels, weights, anchors = j % n_centers, rng.normal(size=n_indices), centers.astype(float)

    def run_primitives(kernels):
        normalized, distances = np.empty_like(A.data), np.empty_like(X)
        kernels.normalize_entries(A, normalized)
        kernels.write_distances(abs(X.astype(float)), True, 0.5, distances)
        transposed, sq_norms = kernels.transpose_matrix(A), np.vecdot(anchors, anchors)
        return (
            *(normalized, distances, transposed.data, transposed.indices, transposed.indptr),
            kernels.merge_rows(A, i, A, j),
            kernels.compute_row_sq_norms(A),
            kernels.compute_paired_products(A, i, centers, labels),
            kernels.multiply_dense(A, centers.T.copy()),
            *kernels.assign_by_products(A, i, centers.T.copy(), sq_norms, 1e-12),
            kernels.accumulate_cluster_sums(A, i, labels, weights, anchors),
        )

    for actual, expected in zip(*map(run_primitives, implementations), strict=True):
        assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("n_rows", [1, 5, 32, 70])
def test_bounds_are_tight_with_an_operand_of_either_implementation(implementations, X, n_rows):
    A, X = wrap_csr(csr_array(X)), X.astype(np.float64)
    exact = np.cumsum((X[:, None] - X[-n_rows:]) ** 2, axis=2)[..., -1]
    for preparer in implementations:
        operand = preparer.prepare_operand(A.take(np.arange(70 - n_rows, 70)))
        for kernels in implementations:
            bounds, _ = kernels.compute_lower_bounds(A, operand)
            assert (bounds <= exact).all()
            assert_allclose(bounds, exact, atol=1e-11)


@pytest.mark.parametrize("n_columns", [50, 2**40])
@pytest.mark.parametrize("max_length", [1, 70, 4000])
def test_entries_are_sorted_stably(implementations, rng, max_length, n_columns):
    lengths = rng.integers(max_length, size=20)
    indices = rng.integers(n_columns, size=lengths.sum())
    X = csr_array((np.ones(len(indices)), indices, np.cumsum([0, *lengths])), (20, n_columns))
    expected = np.lexsort([indices, np.repeat(np.arange(20), lengths)])
    for kernels in implementations:
        assert_array_equal(kernels.argsort_entries(wrap_csr(X)), expected)
