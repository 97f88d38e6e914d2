"""Duplicates, rounding, row order, sample size and weights do not change the clusters."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score as ari

import kdpck
from kdpck._peaks.basins import estimate_dimension

from .. import reference

ESTIMATORS = [kdpck.KDPC, kdpck.DensityPeaks]
MOONS, MOON_LABELS = make_moons(1000, noise=0.1, random_state=0)


def make_three_blobs(rng, row_count):
    y = rng.integers(3, size=row_count)
    return np.c_[50.0 * y, np.zeros(row_count)] + 5 * rng.normal(size=(row_count, 2)), y


@pytest.mark.parametrize("estimator", ESTIMATORS)
@settings(max_examples=settings().max_examples // 3)
@given(
    seed=st.integers(0, 2**32 - 1),
    cluster_count=st.integers(2, 5),
    column_count=st.sampled_from([2, 3, 8]),
    repeats=st.integers(2, 30),
)
def test_clusters_survive_changes_to_rows(estimator, seed, cluster_count, column_count, repeats):
    rng = np.random.default_rng(seed)
    y = np.arange(600 * cluster_count) % cluster_count
    population = rng.normal(size=(len(y), column_count))
    population[:, 0] += 12 * y
    X, rows = population[: len(y) // 10], np.arange(len(y) // 10)
    repeated, shuffled = rows.repeat(repeats), rng.permutation(rows)
    variants = {
        "original": (X, rows),
        "repeated": (X[repeated], repeated),
        "shuffled": (X[shuffled], shuffled),
        "rounded": (X.round(1), rows),
        "ten times as many": (population, np.arange(len(y))),
    }
    for name, (data, source_rows) in variants.items():
        assert ari(y[source_rows], estimator().fit_predict(data)) > 0.97, name


@pytest.mark.parametrize("repeats", [3, 10, 20])
def test_repeated_rows_keep_the_exact_labels(backend, repeats):
    expected = kdpck.KDPC(noise_labels=True).fit(MOONS[:400])
    actual = clone(expected).fit(backend.to_device(MOONS[:400].repeat(repeats, axis=0)))
    assert actual.n_clusters_ == 2
    assert_array_equal(backend.to_numpy(actual.labels_), expected.labels_.repeat(repeats))


def test_uncorrelated_multiplicities_are_ignored(rng):
    rows = np.arange(1000).repeat(rng.integers(2, 31, 1000))
    assert_array_equal(kdpck.KDPC().fit_predict(MOONS[rows]), kdpck.KDPC().fit_predict(MOONS)[rows])


@pytest.mark.parametrize(("repeats", "noise"), [(10, 1e-6), (40, 1e-6), (10, 1e-3)])
def test_near_duplicates(rng, repeats, noise):
    X = MOONS.repeat(repeats, axis=0)
    labels = kdpck.KDPC().fit_predict(X + noise * rng.normal(size=X.shape))
    assert ari(MOON_LABELS.repeat(repeats), labels) > 0.98


@pytest.mark.parametrize("column_count", [2, 20])
def test_many_tight_clusters_are_not_near_duplicates(column_count):
    X, y = make_blobs(2400, column_count, centers=120, cluster_std=0.03, random_state=0)
    assert ari(y, kdpck.KDPC().fit_predict(X)) > 0.98


def test_rounded_rows():
    centers = [[0, 0], [10, 0], [0, 10], [10, 10], [20, 5]]
    X, y = make_blobs(50_000, centers=centers, random_state=0)
    for decimals in 0, 1:
        assert ari(y, kdpck.KDPC().fit_predict(X.round(decimals))) > 0.999


@pytest.mark.parametrize("alter", [np.round, lambda x: x.clip(0)], ids=["round", "clip"])
def test_one_altered_column(rng, alter):
    X, y = make_three_blobs(rng, 50_000)
    X[:, 1] = alter(X[:, 1])
    assert ari(y, kdpck.KDPC().fit_predict(X)) > 0.999


@pytest.mark.parametrize("kind", ["rounded column", "near-duplicates"])
def test_grouped_rows_keep_an_exact_decision_graph(backend, rng, kind):
    X, y = make_three_blobs(rng, 1200)
    if kind == "rounded column":
        X[:, 1] = (X[:, 1] / 2).round() * 2
    else:
        X, y = X[:200].repeat(6, axis=0) + 1e-7 * rng.normal(size=X.shape), y[:200].repeat(6)
    model = kdpck.KDPC().fit(backend.to_device(X))
    density = backend.to_numpy(model.density_)
    assert len(np.unique(density)) < 0.6 * len(X)
    assert ari(y, backend.to_numpy(model.labels_)) == 1
    ranks = np.argsort(np.argsort(-density, stable=True))
    expected = np.where(
        ranks < ranks[:, None], reference.compute_sq_distances(X, X), np.inf
    ).argmin(axis=1)
    assert_array_equal(backend.to_numpy(model.parent_)[ranks > 0], expected[ranks > 0])


def test_a_categorical_column_separates_clusters(rng):
    y = np.arange(3000) % 3
    assert ari(y, kdpck.KDPC().fit_predict(np.c_[rng.normal(size=3000), 2 * y])) == 1


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("shape", [(1000, 1), (2000, 2), (1000, 6), (500, 50)])
def test_structureless_data_is_one_cluster(rng, estimator, shape):
    for draw in rng.random, rng.standard_normal:
        assert estimator().fit(draw(shape)).n_clusters_ == 1


@pytest.mark.parametrize("image_index", [0, 5, 170, 1000])
def test_a_tight_group_does_not_hide_the_other_clusters(rng, image_index):
    X = load_digits().data
    X = np.r_[X, X[image_index] + 0.01 * rng.normal(size=(30, 64))]
    assert 10 <= kdpck.KDPC().fit(X).n_clusters_ <= 14


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_sentinel_rows_are_one_more_cluster(rng, estimator):
    X, y = make_three_blobs(rng, 2000)
    labels = estimator().fit_predict(np.r_[X, np.full((10, 2), -9999)])
    assert ari(np.r_[y, [3] * 10], labels) == 1


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_grid_of_blobs(rng, estimator):
    X, y = reference.grid_blobs(rng, 10, 30, step=10)
    model = estimator().fit(X)
    assert model.n_clusters_ == 100
    assert ari(y, model.labels_) > 0.97


@pytest.mark.parametrize(
    "model",
    [
        kdpck.KDPC(noise_labels=True, normalize=True),
        kdpck.KDPC(4, metric="cosine", min_cluster_size=30),
        kdpck.KDPC(3, variant="paper", noise_labels=True),
        kdpck.DensityPeaks(noise_labels=True),
        kdpck.DensityPeaks(3, kernel="cutoff"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("column_count", [3, 12])
def test_integer_weights_equal_repeated_rows(backend, rng, model, column_count):
    X, weights = reference.blobs(rng, 240, column_count, 4)[0], rng.integers(4, size=240)
    X[np.argmin(weights)] += 1000
    queries = np.r_[X, X + rng.normal(size=X.shape)]
    actual = clone(model).fit(backend.to_device(X), sample_weight=backend.to_device(weights))
    expected = clone(model).fit(X.repeat(weights, axis=0))
    for _ in range(2):
        labels, scores = backend.to_numpy(actual.labels_), backend.to_numpy(actual.outlier_scores_)
        assert_array_equal(labels, expected.predict(X))
        assert_allclose(scores, expected.score_samples(X))
        assert_array_equal(
            backend.to_numpy(actual.predict(backend.to_device(queries))), expected.predict(queries)
        )
        assert_allclose(
            backend.to_numpy(actual.density_).repeat(weights), expected.density_, atol=1e-12
        )
        centers = np.arange(240).repeat(weights)[expected.center_indices_]
        assert_array_equal(backend.to_numpy(actual.center_indices_), centers)
        actual, expected = actual.recut(2), expected.recut(2)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_weights_on_a_lattice_are_a_density(estimator, scale):
    X = np.indices((30, 15)).reshape(2, -1).T * 1.0
    weights = sum(np.exp(-np.sum((X - [x, 7]) ** 2, axis=1) / 18) for x in (7, 22))
    assert ari(X[:, 0] < 15, estimator().fit_predict(X, sample_weight=scale * weights)) > 0.85
    assert estimator().fit(X).n_clusters_ == 1


@pytest.mark.parametrize(
    ("model", "weights", "message"),
    [
        (kdpck.KDPC(), [1, 1, -1], "negative"),
        (kdpck.DensityPeaks(), [0, 0, 0], "non-zero"),
        (kdpck.KDPC(), [1, 1], "each of the 3 rows"),
        (kdpck.KDPC(variant="paper"), [1, 1, 0.5], "must hold integers; got 0.5"),
    ],
)
def test_invalid_weights(model, weights, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(3), sample_weight=weights)


def test_curves_blurred_in_many_columns_are_not_cut_at_their_necks(rng):
    plane, y = make_moons(2000, random_state=0)
    X = np.c_[plane, np.zeros((2000, 48))] + 0.04 * rng.normal(size=(2000, 50))
    assert ari(y, kdpck.KDPC().fit_predict(X)) == 1


def test_a_few_near_duplicates_do_not_lower_the_intrinsic_dimension(rng):
    X = rng.normal(size=(600, 20))
    near_duplicates = X[:3].repeat(12, axis=0) + 1e-6 * rng.normal(size=(36, 20))
    expected, actual = (
        estimate_dimension(kdpck.NearestNeighbors(n_neighbors=18).fit(rows).kneighbors()[0])
        for rows in (X, np.r_[X, near_duplicates])
    )
    assert_allclose(actual, expected, rtol=0.1)


def test_few_large_groups_of_near_duplicates(backend, rng):
    X = np.r_[MOONS, MOONS[:40].repeat(30, axis=0) + 1e-6 * rng.normal(size=(1200, 2))]
    labels = backend.to_numpy(kdpck.KDPC().fit_predict(backend.to_device(X)))
    assert ari(MOON_LABELS, labels[:1000]) > 0.98


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    "weights",
    [
        np.r_[1e3, np.ones(799)],
        np.where(np.arange(800) < 20, 1e5, 1),
        np.random.default_rng(5).zipf(1.5, 800),
    ],
    ids=["one heavy row", "twenty heavy rows", "zipf"],
)
def test_heavy_rows_do_not_change_the_clusters(backend, estimator, weights):
    X, y = make_blobs(800, centers=5, cluster_std=0.8, random_state=3)
    model = estimator().fit(backend.to_device(X), sample_weight=backend.to_device(weights))
    labels = backend.to_numpy(model.labels_)
    assert model.n_clusters_ == model.auto_n_clusters_ == 5
    assert ari(y, labels) > 0.98
    assert_array_equal(backend.to_numpy(model.recut(2).recut().labels_), labels)
