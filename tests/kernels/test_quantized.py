"""The int16 products of the Numba kernels. They are correct on every CPU, and tested on each."""

import numpy as np
import pytest

from kdpck._backend import open_context
from kdpck._kernels.cpu import CpuKernels, center_products
from kdpck._kernels.structures import QUANTIZED_NORM

from .. import reference
from ..search.test_knn import KINDS
from .test_fused import assert_valid_assignment, assign_labels, make_transform


@pytest.fixture
def kernels(monkeypatch):
    monkeypatch.setattr(CpuKernels, "min_quantized_features", 24)
    with open_context(np.zeros(1), "cpu") as context:
        yield CpuKernels(context)


def make_worst_case_rows(rng, n, d):
    """Return rows of `QUANTIZED_NORM` in which all values but one round down by nearly 1/2."""
    X = np.full((n, d), np.floor(QUANTIZED_NORM / np.sqrt(d)) - 0.51) + rng.integers(-1, 1, (n, d))
    X[:, 0] = np.sqrt(QUANTIZED_NORM**2 - np.sum(X[:, 1:] ** 2, axis=1))
    return np.r_[X, -X]


@pytest.mark.parametrize("make_rows", [*KINDS.values(), make_worst_case_rows])
@pytest.mark.parametrize(("d", "n_centers", "dtype"), [(33, 70, "f4"), (100, 5, "f8")])
def test_int16_assignment_is_exact(kernels, rng, make_rows, d, n_centers, dtype):
    X = make_rows(rng, 1003, d).astype(dtype)
    centers = X[:n_centers] + (X[-n_centers:] - X[:n_centers]) / 4
    assert_valid_assignment(X, centers, *assign_labels(kernels, X, np.arange(len(X)), centers))


def test_int16_assignment_falls_back_to_float32_far_from_the_origin(kernels, rng, monkeypatch):
    X = (rng.normal(size=(500, 24)) + rng.choice([-50, 50], (500, 1))).astype("f4")
    row_counts, original = [], center_products.assign_float32

    def record_call(X, indices, *arguments):
        row_counts.append(len(indices))
        original(X, indices, *arguments)

    monkeypatch.setattr(center_products, "assign_float32", record_call)
    assert_valid_assignment(X, X[:200], *assign_labels(kernels, X, np.arange(500), X[:200]))
    assert 0 < sum(row_counts) < 500


def test_int16_assignment_certifies_centers_closer_than_its_error(kernels, rng):
    X = reference.blobs(rng, 300, 64, 4, dtype="f4")[0]
    centers = (np.repeat(X[:12], 4, axis=0) + rng.normal(size=(48, 64)) / 1000).astype("f4")
    labels, bound_gaps = kernels.assign_approximate(make_transform(X), X, np.arange(300), centers)
    assert (bound_gaps > 0).all()
    assert_valid_assignment(X, centers, labels, bound_gaps)
