"""Assignment that prunes centers by projected lower bounds is exact, and used where it prunes."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdpck
from kdpck._backend import open_context
from kdpck._kernels import get_kernels
from kdpck._kernels.portable.candidates import compute_lower_bounds
from kdpck._kernels.portable.projection import reduce_points
from kdpck._search import Points, projection

from .. import reference
from .test_knn import KINDS

pytestmark = pytest.mark.only_on("fused", "portable", "strict", "torch")


def make_basis(rng, n_components, n_features):
    return np.linalg.qr(rng.normal(size=(n_features, n_components)))[0].T.astype("f4", order="C")


def make_low_rank_rows(rng, n_samples, n_features=200):
    X = rng.normal(size=(n_samples, 6)) @ rng.normal(size=(6, n_features))
    return (X + 0.05 * rng.normal(size=X.shape)).astype("f4")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("n_features", "n_components", "n_centers", "dtype"),
    [(8, 8, 1, "f4"), (17, 8, 37, "f8"), (70, 64, 21, "f4")],
)
def test_labels_are_exact_and_bound_gaps_are_lower_bounds(
    backend, rng, kind, n_features, n_components, n_centers, dtype
):
    X = KINDS[kind](rng, 70 + n_centers, n_features).astype(dtype)
    row_indices, centers = rng.permutation(len(X))[:67], X[70:]
    transform = Points(backend.to_device(X), float(np.abs(X).max())).make_transform(
        backend.to_device(X)
    )
    with open_context(backend.to_device(X), "auto") as context:
        kernels, basis = (
            get_kernels(context),
            backend.to_device(make_basis(rng, n_components, n_features)),
        )
        prepared = kernels.prepare_centers(transform, backend.to_device(centers), basis)
        labels, bound_gaps = map(
            backend.to_numpy,
            kernels.assign_labels(backend.to_device(X), backend.to_device(row_indices), prepared),
        )
    sq_distances = reference.compute_sq_distances(X[row_indices], centers)
    assert_array_equal(labels, sq_distances.argmin(axis=1))
    distances = np.sqrt(np.sort(np.c_[sq_distances, np.full(67, np.inf)], axis=1))
    assert (bound_gaps <= distances[:, 1] - distances[:, 0]).all()
    assert kind != "normal" or (bound_gaps > 0).mean() > 0.9


@pytest.mark.only_on("fused")
def test_bounds_hold_for_rows_inside_the_subspace(rng):
    """Their residual norms are pure rounding error, and close pairs cancel most digits."""
    basis = make_basis(rng, 16, 500)
    X = ((rng.normal(size=16) + 1e-3 * rng.normal(size=(200, 16))) @ basis).astype("f4")
    transform = Points(X, 1.0).make_transform(0 * X)
    reduced = reduce_points(transform, basis, transform.project(X)[0])
    assert (
        compute_lower_bounds(reduced, reduced)
        <= reference.compute_sq_distances(X, X) * transform.scale**2
    ).all()


@pytest.mark.only_on("fused")
@pytest.mark.parametrize("kind", ["low rank", "isotropic", "sentinel"])
def test_probe_selects_projection_only_where_it_prunes(rng, kind):
    X = rng.normal(size=(2000, 200)) if kind == "isotropic" else make_low_rank_rows(rng, 2000)
    if kind == "sentinel":
        X[0] = -1e12
    centers = X[:600]
    with open_context(X, "cpu") as context:
        transform = Points(X, float(np.abs(X).max())).make_transform(centers)
        basis = projection.fit_basis(context, transform, centers, 1400, X[600:].__getitem__, 10)
    if kind == "isotropic":
        assert basis is None
    else:
        assert_allclose(basis.astype("f8") @ basis.T, np.eye(16), atol=2.0**-22)


@pytest.mark.only_on("fused")
def test_fit_and_predict_are_unchanged_by_projection(rng, monkeypatch):
    X = make_low_rank_rows(rng, 3000)
    compute_directions = Mock(wraps=projection.compute_principal_directions)
    monkeypatch.setattr(projection, "compute_principal_directions", compute_directions)
    actual = kdpck.KMeans(500, init=X[:500], max_iter=8).fit(X)
    actual_labels = actual.predict(X + 0.1)
    assert compute_directions.call_count == 2
    monkeypatch.setattr(projection, "COMPONENT_COUNTS", ())
    expected = kdpck.KMeans(500, init=X[:500], max_iter=8).fit(X)
    assert_array_equal(actual.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(actual.labels_, expected.labels_)
    assert_array_equal(actual_labels, expected.predict(X + 0.1))
