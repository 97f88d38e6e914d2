import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score as ari

import kdpck

from .. import reference


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("kernel", ["gaussian", "cutoff"])
@pytest.mark.parametrize(("d", "spread"), [(2, 5), (40, 0.5)])
def test_matches_the_full_matrix(backend, rng, kernel, d, spread):
    X = reference.blobs(rng, 600, d, 4, spread)[0]
    model = kdpck.DensityPeaks(4, kernel=kernel).fit(backend.to_device(X))
    expected = reference.classic(X, kernel, 4)
    assert model.cutoff_ == expected.pop("cutoff_")
    assert expected["halo_"].any()
    for name, values in expected.items():
        assert_allclose(backend.to_numpy(getattr(model, name)), values, 1e-9, 1e-15, err_msg=name)


def test_the_number_of_clusters_is_found(rng):
    X, y = reference.grid_blobs(rng, 3, 150)
    assert ari(y, kdpck.DensityPeaks().fit_predict(X)) == 1


def test_thresholds_and_recut(backend, rng):
    X = backend.to_device(reference.grid_blobs(rng, 2, 80)[0])
    model = kdpck.DensityPeaks(min_density=1, min_delta=4).fit(X)
    chosen = (backend.to_numpy(model.density_) > 1) & (backend.to_numpy(model.delta_) > 4)
    assert sorted(backend.to_numpy(model.center_indices_)) == np.flatnonzero(chosen).tolist()
    assert model.n_clusters_ == 4
    fresh = kdpck.DensityPeaks(7).fit(X)
    assert model.recut(7).get_params() == fresh.get_params()
    assert_array_equal(backend.to_numpy(model.labels_), backend.to_numpy(fresh.labels_))
    assert_array_equal(backend.to_numpy(model.halo_), backend.to_numpy(fresh.halo_))


def test_thresholds_that_select_nothing_give_the_range(rng):
    model = kdpck.DensityPeaks(2).fit(rng.normal(size=(50, 2)))
    with pytest.raises(ValueError, match=f"min_delta below {model.delta_.max():.6g}"):
        model.recut(min_delta=1e9)
    assert model.n_clusters_ == 2
    with pytest.raises(ValueError, match="n_clusters or min_delta, not both"):
        model.recut(2, min_delta=1)


def test_the_halo_as_noise(rng):
    X = reference.grid_blobs(rng, 2, 200, step=4)[0]
    model = kdpck.DensityPeaks(4, noise_labels=True).fit(X)
    assert 0 < model.halo_.mean() < 1
    assert_array_equal(model.labels_ == -1, model.halo_)
    new = np.r_[X[model.center_indices_] + 1e-3, [[99, 99]]]
    assert model.predict(new).tolist() == [0, 1, 2, 3, -1]


@pytest.mark.parametrize("kernel", ["gaussian", "cutoff"])
def test_zero_cutoff(backend, kernel):
    X = np.repeat([[0.0], [1.0], [9.0]], 20, axis=0)
    model = kdpck.DensityPeaks(3, kernel=kernel).fit(backend.to_device(X))
    assert model.cutoff_ == 0
    assert (backend.to_numpy(model.density_) == 19).all()
    assert ari(X[:, 0], backend.to_numpy(model.labels_)) == 1


def test_memory_is_linear(rng):
    """The matrix of these rows would take 1.1 GB."""
    X = rng.normal(size=(12000, 2))
    kdpck.DensityPeaks(3).fit(X[:2000])
    tracemalloc.start()
    kdpck.DensityPeaks(3, n_jobs=2).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
