import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import kdpck

from .. import reference

MODELS = [
    kdpck.KDPC(noise_labels=True),
    kdpck.KDPC(noise_labels=True, metric="cosine"),
    kdpck.KDPC(3, noise_labels=True, variant="paper"),
    kdpck.DensityPeaks(noise_labels=True, normalize=True),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_noise_labels_follow_from_the_scores(backend, rng, model):
    X = np.r_[reference.blobs(rng, 300, 3, 3, spread=20)[0], rng.uniform(-60, 60, (8, 3))]
    model = clone(model).fit(backend.to_device(X))
    scores, labels = backend.to_numpy(model.outlier_scores_), backend.to_numpy(model.labels_)
    assert_array_equal(backend.to_numpy(model.score_samples(backend.to_device(X))), scores)
    assert_array_equal(backend.to_numpy(model.predict(backend.to_device(X))), labels)
    assert_array_equal(scores < model.offset_, labels == -1)
    assert_array_equal(backend.to_numpy(model.outlier_mask_), labels == -1)
    assert np.median(scores[300:]) < np.quantile(scores[:300], 0.05)
    queries = backend.to_device(X + rng.normal(size=X.shape) * rng.choice([0.01, 20], (len(X), 1)))
    is_noise = backend.to_numpy(model.predict(queries)) == -1
    assert 0.1 < is_noise.mean() < 0.9
    assert_array_equal(backend.to_numpy(model.score_samples(queries)) < model.offset_, is_noise)


@pytest.mark.parametrize("estimator", [kdpck.KDPC, kdpck.DensityPeaks])
def test_an_outlier_beside_equal_rows(backend, estimator):
    model = estimator(noise_labels=True).fit(backend.to_device([[20.5]] * 60 + [[900.0]]))
    assert backend.to_numpy(model.labels_).tolist() == [0] * 60 + [-1]
    assert np.isfinite(
        backend.to_numpy(model.score_samples(backend.to_device([[20.5], [1e6]])))
    ).all()


@pytest.mark.parametrize("shape", [(30_000, 2), (5000, 1), (3000, 30)])
def test_a_gaussian_has_under_one_percent_of_outliers(rng, shape):
    model = kdpck.KDPC(noise_labels=True).fit(rng.normal(size=shape))
    assert np.mean(model.labels_ == -1) <= 0.01
    assert np.mean(model.predict(rng.normal(size=shape)) == -1) <= 0.015


def test_rows_off_the_manifold_are_outliers(rng):
    latent = reference.blobs(rng, 2000, 16, 10, spread=1.5)[0]
    X = latent @ rng.normal(size=(16, 200)) + 4 * rng.normal(size=(2000, 200))
    model = kdpck.KDPC(metric="cosine", noise_labels=True)
    labels = model.fit_predict(np.r_[X, rng.normal(size=(50, 200))])
    assert np.mean(labels[2000:] == -1) >= 0.9
    assert np.mean(labels[:2000] == -1) <= 0.05
    assert np.mean(model.predict(rng.normal(size=(50, 200))) == -1) >= 0.9


def test_scores_decrease_with_distance_and_have_no_unit(rng):
    X, queries = rng.normal(size=(500, 2)), np.c_[[0, 2.5, 10, 100], np.zeros(4)]
    scores = kdpck.KDPC().fit(X).score_samples(queries)
    assert (np.diff(scores) < 0).all()
    assert_allclose(kdpck.KDPC().fit(X * 1000).score_samples(queries * 1000), scores, rtol=1e-5)


@pytest.mark.parametrize("estimator", [kdpck.KDPC, kdpck.DensityPeaks])
@pytest.mark.parametrize("outliers", [[900, -500], [900, 901]])
def test_several_outliers_beside_equal_rows(backend, estimator, outliers):
    X = backend.to_device(np.r_[np.full(1000, 20.5), outliers][:, None])
    labels = backend.to_numpy(estimator(noise_labels=True).fit_predict(X))
    assert labels.tolist() == [0] * 1000 + [-1, -1]


def test_a_heavy_row_does_not_make_a_large_cluster_outliers(rng):
    model = kdpck.KDPC().fit(np.r_[rng.normal(size=(500, 2)), np.zeros((2000, 2))])
    assert model.outlier_mask_.sum() <= 10


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_only_equal_rows_belong_to_constant_data(backend, scale):
    model = kdpck.KDPC(noise_labels=True).fit(backend.to_device(np.full((60, 1), 20.5 * scale)))
    labels = model.predict(backend.to_device(np.array([[20.5], [900]]) * scale))
    assert backend.to_numpy(labels).tolist() == [0, -1]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_noise_labels_set_after_fit_apply_to_predict(rng, model):
    X = np.r_[reference.blobs(rng, 300, 3, 3, spread=20)[0], rng.uniform(-60, 60, (8, 3))]
    expected = clone(model).fit_predict(X)
    model = clone(model).set_params(noise_labels=False).fit(X).set_params(noise_labels=True)
    assert (expected == -1).any()
    assert_array_equal(model.predict(X), expected)
