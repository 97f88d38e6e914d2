"""Inspecting the hierarchy of peaks, and cutting it by size, thresholds or given centers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.cluster.hierarchy import fcluster, is_monotonic, is_valid_linkage
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score as ari

import kdpck
from kdpck._search import Index

from .. import reference


def make_unequal_blobs(rng):
    y = np.repeat([0, 1, 2, 3], [300, 200, 40, 15])
    return np.array([[0, 0], [40, 0], [0, 15], [52, 0]])[y] + rng.normal(size=(len(y), 2)), y


def test_min_cluster_size_merges_small_clusters_into_adjacent_ones(backend, rng, monkeypatch):
    X, y = make_unequal_blobs(rng)
    merged_labels = {15: y, 16: np.array([0, 1, 2, 1])[y], 41: y % 2, 1000: 0 * y}
    fits = {size: kdpck.KDPC(min_cluster_size=size).fit(X) for size in merged_labels}
    model = kdpck.KDPC().fit(backend.to_device(X))
    monkeypatch.delattr(Index, "search")
    for size, expected in merged_labels.items():
        labels = backend.to_numpy(model.recut(min_cluster_size=size).labels_)
        assert ari(expected, labels) == 1
        assert_array_equal(labels, fits[size].labels_)
        assert model.get_params() == fits[size].get_params()
    assert model.recut().n_clusters_ == 1
    assert model.recut(min_cluster_size="auto").n_clusters_ == 4


def test_min_cluster_size_holds_after_the_vote():
    model = kdpck.KDPC().fit(load_digits().data)
    for size in range(20, 180, 9):
        largest_count = max(model.recut(min_cluster_size=size).rank_cluster_counts(999))[0]
        assert np.bincount(model.recut(largest_count).labels_).min() >= size


def test_small_groups_are_clusters_only_on_request(rng):
    X = np.r_[reference.grid_blobs(rng, 2, 100)[0], 90 + 0.1 * rng.normal(size=(4, 2))]
    model = kdpck.KDPC().fit(X)
    assert model.n_clusters_ == 4
    assert np.bincount(model.recut(5).labels_).min() == 4
    assert model.recut(min_cluster_size=4).n_clusters_ == 5


@pytest.mark.parametrize("seed", range(3))
def test_any_row_of_a_moon_selects_the_whole_moon(backend, seed):
    X, y = make_moons(500, noise=0.06, random_state=0)
    centers = [np.random.default_rng(seed).choice(np.flatnonzero(y == label)) for label in (0, 1)]
    model = kdpck.KDPC(7).fit(backend.to_device(X)).recut(center_indices=backend.to_device(centers))
    assert_array_equal(backend.to_numpy(model.labels_), y)
    assert backend.to_numpy(model.center_indices_).tolist() == centers
    assert model.n_clusters == model.n_clusters_ == 2


@pytest.mark.parametrize(
    "model", [kdpck.KDPC(6), kdpck.KDPC(6, variant="paper"), kdpck.DensityPeaks(6)], ids=repr
)
@pytest.mark.parametrize("column_count", [2, 10])
def test_center_indices(backend, rng, model, column_count):
    X = reference.blobs(rng, 300, column_count, 4)[0]
    model = clone(model).fit(backend.to_device(X))
    labels, centers = backend.to_numpy(model.labels_), backend.to_numpy(model.center_indices_)
    assert_array_equal(
        backend.to_numpy(model.recut(center_indices=centers[::-1]).labels_), 5 - labels
    )
    arbitrary = np.arange(40)[::-1]
    labels = backend.to_numpy(model.recut(center_indices=arbitrary).labels_)
    assert_array_equal(labels[arbitrary], np.arange(40))


@pytest.mark.parametrize("estimator", [kdpck.KDPC, kdpck.DensityPeaks])
def test_a_duplicate_as_center_labels_its_first_occurrence(rng, estimator):
    X = rng.normal(size=(100, 2))
    model = estimator().fit(np.r_[X, X]).recut(center_indices=[5, 107, 9])
    assert model.labels_[[105, 7, 109]].tolist() == [0, 1, 2]


def test_thresholds_on_kdpc(backend, rng):
    X, y = make_unequal_blobs(rng)
    model = kdpck.KDPC(min_delta=7).fit(backend.to_device(X))
    assert ari(y, backend.to_numpy(model.labels_)) == 1
    density, delta = backend.to_numpy(model.density_), backend.to_numpy(model.delta_)
    min_density = density[y == 3].max()
    centers = backend.to_numpy(model.recut(min_density=min_density, min_delta=7).center_indices_)
    assert_array_equal(np.sort(centers), np.flatnonzero((density > min_density) & (delta > 7)))
    assert ari(np.array([0, 1, 2, 1])[y], backend.to_numpy(model.labels_)) == 1
    assert_array_equal(clone(model).fit_predict(X), backend.to_numpy(model.labels_))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"center_indices": []}, ValueError, "non-empty vector"),
        ({"center_indices": [0.5]}, TypeError, "must hold integers"),
        ({"center_indices": [0, 41]}, ValueError, "between 0 and 40; got 41"),
        ({"center_indices": [0, 40]}, ValueError, r"rows \[0, 40\] are equal"),
        ({"center_indices": [1]}, ValueError, "row 1, whose sample_weight is 0"),
        ({"center_indices": [0], "n_clusters": 1}, ValueError, "n_clusters or center_indices"),
        ({"min_cluster_size": 0}, ValueError, "min_cluster_size must be at least 1"),
        ({"min_cluster_size": 5, "min_delta": 1}, ValueError, "min_cluster_size or min_delta"),
        ({"min_cluster_size": 30, "n_clusters": 2}, ValueError, "with min_cluster_size=30"),
    ],
)
def test_invalid_recut_changes_nothing(rng, arguments, error, message):
    X = rng.normal(size=(40, 2))
    model = kdpck.KDPC(3).fit(np.r_[X, X[:1]], sample_weight=np.arange(41) != 1)
    with pytest.raises(error, match=message):
        model.recut(**arguments)
    assert model.get_params() == kdpck.KDPC(3).get_params()
    assert model.n_clusters_ == 3


def test_the_paper_variant_has_no_size_limit():
    with pytest.raises(ValueError, match="not available with variant='paper'"):
        kdpck.KDPC(variant="paper", min_cluster_size=5).fit(np.eye(4))


def test_ranked_counts_include_both_levels_of_nested_clusters(rng):
    groups = [reference.grid_blobs(rng, 2, 100, step=6)[0] + offset for offset in (0, 60, 150)]
    model = kdpck.KDPC().fit(np.concatenate(groups))
    counts, scores = zip(*model.rank_cluster_counts(8), strict=True)
    assert counts[0] == model.auto_n_clusters_ == 12
    assert 3 in counts
    assert list(scores) == sorted(scores, reverse=True)
    assert kdpck.KDPC().fit(rng.normal(size=(500, 2))).rank_cluster_counts(1) == [(1, 0.0)]


@pytest.mark.parametrize("options", [{}, {"min_cluster_size": 25}, {"variant": "paper"}])
def test_linkage_cuts_equal_recuts(backend, rng, options):
    model = kdpck.KDPC(**options).fit(
        backend.to_device(reference.blobs(rng, 600, 2, 8, spread=30)[0])
    )
    linkage, peaks = model.get_linkage_matrix(), backend.to_numpy(model.peak_indices_)
    assert is_valid_linkage(linkage, throw=True)
    assert is_monotonic(linkage)
    assert linkage[-1, 3] == len(peaks)
    for count in range(1, min(12, len(peaks))):
        labels = backend.to_numpy(model.recut(count).labels_)[peaks]
        assert ari(labels, fcluster(linkage, count, "maxclust")) == 1


def test_one_peak_has_an_empty_linkage():
    assert kdpck.KDPC().fit([[1.0]]).get_linkage_matrix().shape == (0, 4)


def test_the_paper_variant_scores_its_last_peak():
    X = make_blobs(800, centers=5, cluster_std=0.8, random_state=3)[0]
    model = kdpck.KDPC(variant="paper").fit(X)
    gammas = np.sort(model.density_ * model.delta_)[::-1]
    assert model.rank_cluster_counts(1) == [(5, pytest.approx(np.log(gammas[4] / gammas[5])))]


def test_min_cluster_size_does_not_regroup_small_clusters(rng):
    """Each merge has a side of 100 rows, although a cut of 200 and 200 rows is possible."""
    X = np.c_[np.repeat([0, 10, 30, 70], 100), np.zeros(400)] + rng.normal(size=(400, 2))
    assert kdpck.KDPC(min_cluster_size=100).fit(X).n_clusters_ == 4
    assert kdpck.KDPC(min_cluster_size=101).fit(X).n_clusters_ == 1
