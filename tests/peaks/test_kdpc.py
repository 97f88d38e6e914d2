import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_circles, make_moons
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score as ari

import kdpck
from kdpck._search import Index

from .. import reference

SHAPES = {
    "moons": lambda rng: make_moons(600, noise=0.07, random_state=0),
    "circles": lambda rng: make_circles(900, noise=0.04, factor=0.5, random_state=0),
    "touching blobs": lambda rng: reference.grid_blobs(rng, 3, 120, step=6),
    "dense and sparse": lambda rng: (
        np.r_[rng.normal(size=(500, 3)) / 20, rng.normal(size=(150, 3)) + 6],
        np.repeat([0, 1], [500, 150]),
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_finds_shapes_and_their_number(backend, rng, shape):
    X, y = SHAPES[shape](rng)
    model = kdpck.KDPC().fit(backend.to_device(X))
    assert model.n_clusters_ == y.max() + 1
    assert ari(y, backend.to_numpy(model.labels_)) > 0.97
    assert_array_equal(backend.to_numpy(model.labels_), kdpck.KDPC(y.max() + 1).fit_predict(X))
    assert_array_equal(
        backend.to_numpy(model.predict(backend.to_device(X))), backend.to_numpy(model.labels_)
    )


@pytest.mark.parametrize("d", [2, 10])
def test_one_blob_is_one_cluster(rng, d):
    assert kdpck.KDPC().fit(rng.normal(size=(3000, d))).n_clusters_ == 1


@pytest.mark.parametrize(("n", "d"), [(30_000, 1), (30_000, 2), (10_000, 10)])
def test_chance_gaps_in_even_data_make_no_clusters(rng, n, d):
    X, y = rng.random((n, d)), np.arange(n) % 2
    assert kdpck.KDPC().fit(X).n_clusters_ == 1
    X[:, 0] += 2 * y
    assert ari(y, kdpck.KDPC().fit_predict(X)) == 1


@pytest.mark.parametrize("seed", range(8))
def test_a_narrow_spot_does_not_split_a_band(seed):
    X, y = make_moons(1500, noise=0.05, random_state=seed)
    assert ari(y, kdpck.KDPC().fit_predict(X)) == 1


def test_blobs_that_touch_in_many_columns(backend, rng):
    y = np.arange(1200) % 4
    X = rng.normal(size=(1200, 40)) + 4.5 * np.eye(40)[y]
    model = kdpck.KDPC().fit(backend.to_device(X))
    assert model.n_clusters_ == 4
    assert (voted := ari(y, backend.to_numpy(model.labels_))) > 0.97
    assert_array_equal(backend.to_numpy(model.recut(9).labels_), kdpck.KDPC(9).fit_predict(X))
    model.voters_ = None
    assert ari(y, backend.to_numpy(model.recut(4).labels_)) < voted - 0.02


@pytest.mark.parametrize("copies", [2, 40])
def test_a_vote_keeps_centres_and_copies_together(backend, rng, copies):
    X = rng.normal(size=(300, 20))
    model = kdpck.KDPC(25).fit(backend.to_device(np.r_[X, np.tile(X[:30], (copies - 1, 1))]))
    assert model.voters_ is not None
    labels = backend.to_numpy(model.labels_)
    assert_array_equal(labels[backend.to_numpy(model.center_indices_)], np.arange(25))
    assert_array_equal(labels[300:], np.tile(labels[:30], copies - 1))


def test_beats_kmeans_on_digits():
    X, y = load_digits(return_X_y=True)
    assert ari(y, kdpck.KDPC(10).fit_predict(X)) > ari(y, kdpck.KDPCKMeans(10).fit_predict(X)) + 0.1


def test_many_basins_merge_in_rounds(rng):
    X, y = reference.grid_blobs(rng, 4, 2500, step=6)
    model = kdpck.KDPC().fit(X)
    assert len(model.peak_indices_) > 500
    assert ari(y, model.labels_) > 0.97


@pytest.mark.parametrize("n_clusters", [2, 7, 30])
def test_the_paper_variant_follows_the_published_steps(backend, rng, n_clusters):
    X = reference.blobs(rng, 250, 2, 6)[0]
    expected = reference.paper(X, 6, n_clusters)
    model = kdpck.KDPC(n_clusters, n_neighbors=6, variant="paper").fit(backend.to_device(X))
    for name in "parent_", "outlier_mask_", "center_indices_":
        assert_array_equal(backend.to_numpy(getattr(model, name)), expected[name])
    assert_array_equal(
        backend.to_numpy(model.labels_),
        reference.follow(expected["parent_"], expected["center_indices_"]),
    )
    assert model.recut().n_clusters_ == expected["n_merged"]


@pytest.mark.parametrize("variant", ["robust", "paper"])
def test_recut_equals_a_new_fit_and_makes_no_search(backend, rng, monkeypatch, variant):
    X = backend.to_device(reference.blobs(rng, 300, 3, 5)[0])
    counts = [1, 3, 8, 60, "auto"]
    expected = [backend.to_numpy(kdpck.KDPC(K, variant=variant).fit_predict(X)) for K in counts]
    model = kdpck.KDPC(4, variant=variant).fit(X)
    monkeypatch.delattr(Index, "search")
    for K, labels in zip(counts, expected, strict=True):
        assert_array_equal(backend.to_numpy(model.recut(K).labels_), labels)
        assert model.n_clusters == K
        assert labels.max() + 1 == model.n_clusters_
    assert_array_equal(pickle.loads(pickle.dumps(model)).recut(8).labels_, expected[2])


def test_cuts_are_nested_where_there_is_no_vote(rng):
    model = kdpck.KDPC(1).fit(reference.blobs(rng, 2000, 2, 8)[0])
    for K in range(2, 30):
        coarse, fine = model.labels_, model.recut(K).labels_
        assert len(set(zip(coarse, fine, strict=True))) == K
        assert_array_equal(fine[model.center_indices_], np.arange(K))


def test_noise_labels_spare_a_sparse_cluster(backend, rng):
    dense, sparse = rng.normal(size=(2000, 2)) / 20, rng.normal(size=(100, 2)) + 10
    X = backend.to_device(np.r_[dense, sparse, [[-3, 0], [0, -3]]])
    model = kdpck.KDPC(2, noise_labels=True).fit(X)
    labels = backend.to_numpy(model.labels_)
    assert_array_equal(labels == -1, backend.to_numpy(model.outlier_mask_))
    assert (labels[-2:] == -1).all()
    assert (labels[2000:2100] == 1).mean() > 0.8
    new = backend.to_device(np.r_[[[0.0, 0], [50, -50]], rng.normal(size=(100, 2)) + 10])
    predicted = backend.to_numpy(model.predict(new))
    assert predicted[:2].tolist() == [0, -1]
    assert (predicted[2:] == 1).mean() > 0.8
    assert backend.to_numpy(kdpck.KDPC(2).fit_predict(X)).min() == 0


def test_rounded_data_is_clustered_by_its_counts(backend, rng):
    X, y = reference.grid_blobs(rng, 2, 2000, step=6)
    model = kdpck.KDPC().fit(backend.to_device(X.round()))
    assert ari(y, backend.to_numpy(model.labels_)) > 0.95
    parent, delta = backend.to_numpy(model.parent_), backend.to_numpy(model.delta_)
    gaps = np.linalg.norm(X.round() - X.round()[parent], axis=1)
    assert_allclose(delta[parent >= 0], gaps[parent >= 0])


@pytest.mark.parametrize("variant", ["robust", "paper"])
def test_duplicates_share_a_label(backend, variant):
    X = np.repeat([[0.0], [1.0], [9.0]], 20, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows"):
        model = kdpck.KDPC(4, variant=variant).fit(backend.to_device(X))
    assert np.isfinite(backend.to_numpy(model.density_)).all()
    assert ari(X[:, 0], backend.to_numpy(model.labels_)) == 1


@pytest.mark.parametrize("X", [[[1.0]], [[1.0], [1.0]], [[1.0], [2.0]], np.zeros((50, 3))])
def test_the_smallest_inputs(backend, X):
    assert not backend.to_numpy(kdpck.KDPC().fit_predict(backend.to_device(X))).any()


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
def test_units_do_not_matter(rng, scale):
    X = reference.blobs(rng, 400, 2, 4)[0]
    plain, scaled = (kdpck.KDPC(noise_labels=True).fit(x) for x in (X, X * scale))
    assert_array_equal(scaled.labels_, plain.labels_)
    assert_array_equal(scaled.predict((X + 0.5) * scale), plain.predict(X + 0.5))
    assert_allclose(scaled.delta_, plain.delta_ * scale)


def test_normalize(rng):
    X, y = make_moons(500, noise=0.06, random_state=0)
    X = np.c_[X * [1, 1e6], np.ones(500)]
    model = kdpck.KDPC(2, normalize=True).fit(X)
    assert ari(y, model.labels_) == ari(y, model.predict(X)) == 1


def test_misuse_is_named():
    with pytest.raises(NotFittedError):
        kdpck.KDPC().recut(2)
    model = kdpck.KDPC(2).fit(np.eye(5))
    with pytest.raises(ValueError, match="n_clusters=6 is more than the 5 rows"):
        model.recut(6)
    assert model.n_clusters == model.n_clusters_ == 2
    with pytest.raises(TypeError, match="labels_"):
        model.predict(None)
