import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import kdpck
from kdpck import plot

from .reference import blobs


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax):
    found = {c.get_label(): np.asarray(c.get_offsets()) for c in ax.collections}
    return found | {"rows": np.asarray(ax.collections[0].get_offsets())}


def test_clusters_marks_centres_and_outliers(backend, rng, ax):
    X = np.r_[blobs(rng, 300, 2, 3, spread=30)[0], [[200, 200]]]
    model = kdpck.KDPC(3).fit(backend.to_device(X))
    assert plot.clusters(model, backend.to_device(X), ax=ax) is ax
    outliers = backend.to_numpy(model.outlier_mask_)
    assert outliers[-1]
    assert_array_equal(drawn(ax)["outliers"], X[outliers])
    assert_array_equal(drawn(ax)["rows"], X[~outliers])
    assert_array_equal(drawn(ax)["centres"], X[backend.to_numpy(model.center_indices_)])
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == 3


@pytest.mark.parametrize("make", [kdpck.KDPC, kdpck.DensityPeaks, kdpck.KDPCKMeans])
def test_decision_graph(rng, ax, make):
    model = make(3).fit(blobs(rng, 4000, 2, 3, spread=30)[0])
    plot.decision_graph(model, ax=ax)
    rows = getattr(model, "sample_indices_", np.arange(4000))
    places = np.searchsorted(rows, model.center_indices_)
    assert_array_equal(drawn(ax)["centres"], np.c_[model.density_, model.delta_][places])


def test_a_crowd_is_thinned_but_a_stray_is_kept(rng, ax):
    X = np.r_[rng.normal(size=(200_000, 2)), [[9, 9]]]
    plot.clusters(kdpck.KMeans(2, max_iter=2).fit(X), X, ax=ax)
    assert len(drawn(ax)["rows"]) < 20_000
    assert [9, 9] in drawn(ax)["rows"].tolist()


def test_wide_data_is_shown_in_its_principal_plane(rng, ax):
    X = rng.normal(size=(200, 2)) @ np.linalg.qr(rng.normal(size=(6, 2)))[0].T
    plot.clusters(kdpck.KMeans(2).fit(X), X, ax=ax)
    assert_allclose(*map(kdpck.pairwise_distances, (drawn(ax)["rows"], X)), atol=1e-9)


@pytest.mark.parametrize(("columns", "axes"), [(["a"], ("a", "row")), (["a", "b"], ("a", "b"))])
def test_columns_name_the_axes(rng, ax, columns, axes):
    X = pd.DataFrame(rng.normal(size=(30, len(columns))), columns=columns)
    plot.clusters(kdpck.KDPCKMeans(2).fit(X), X, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == axes


def test_misuse_is_named(ax):
    model = kdpck.KMeans(2).fit(np.eye(4))
    with pytest.raises(TypeError, match="no decision graph"):
        plot.decision_graph(model, ax=ax)
    with pytest.raises(ValueError, match="training rows"):
        plot.clusters(model, np.eye(4)[:2], ax=ax)
    with pytest.raises(TypeError, match="model must be a fitted estimator; got ndarray"):
        plot.clusters(np.eye(4), model, ax=ax)


@pytest.mark.parametrize("trim_outliers", [False, True])
def test_kmeans_outliers_are_marked_only_if_trimmed(rng, ax, trim_outliers):
    X = np.r_[blobs(rng, 300, 2, 3, spread=30)[0], [[200, 200]]]
    plot.clusters(kdpck.KDPCKMeans(3, trim_outliers=trim_outliers).fit(X), X, ax=ax)
    assert ("outliers" in drawn(ax)) == trim_outliers


def test_the_halo_is_called_so(rng, ax):
    X = blobs(rng, 300, 2, 3, spread=2)[0]
    model = kdpck.DensityPeaks(3).fit(X)
    plot.clusters(model, X, ax=ax)
    assert_array_equal(drawn(ax)["halo"], X[model.halo_])


@pytest.mark.parametrize("draw", [plot.decision_graph, plot.sorted_gamma, plot.clusters])
def test_centers_are_numbered(rng, ax, draw):
    X = blobs(rng, 300, 2, 3, spread=30)[0]
    model = kdpck.DensityPeaks(3).fit(X)
    draw(model, *[X] * (draw is plot.clusters), ax=ax)
    positions = {text.get_text(): text.xy for text in ax.texts}
    y = {plot.clusters: X[:, 1], plot.decision_graph: model.delta_}
    expected = y.get(draw, model.density_ * model.delta_)[model.center_indices_]
    assert_array_equal([positions[str(label)][1] for label in range(3)], expected)


def test_sorted_gamma(rng, ax):
    model = kdpck.KDPC().fit(blobs(rng, 300, 2, 3, spread=30)[0])
    assert plot.sorted_gamma(model, max_rank=10, ax=ax) is ax
    assert_array_equal(ax.lines[0].get_ydata(), np.sort(model.density_ * model.delta_)[:-11:-1])


@pytest.mark.parametrize("variant", ["robust", "paper"])
def test_dendrogram_truncates_thousands_of_peaks(rng, ax, variant):
    model = kdpck.KDPC(4, n_neighbors=5, variant=variant).fit(blobs(rng, 9000, 2, 4, spread=30)[0])
    assert plot.dendrogram(model, ax=ax) is ax
    leaves = [label.get_text().replace(",", "").split(": ") for label in ax.get_xticklabels()]
    labels, row_counts = np.array(leaves, int).T
    assert len(labels) == min(20, len(model.peak_indices_))
    assert variant == "paper" or len(model.peak_indices_) > 1000
    assert_array_equal(np.bincount(labels, row_counts), np.bincount(model.labels_))
    assert np.count_nonzero(np.diff(labels)) == 3


def test_dendrogram_of_one_peak_and_of_no_hierarchy(ax):
    plot.dendrogram(kdpck.KDPC().fit([[1.0]]), ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0: 1"]
    with pytest.raises(TypeError, match="no hierarchy of peaks"):
        plot.dendrogram(kdpck.DensityPeaks(1).fit(np.eye(3)), ax=ax)


def test_clusters_draws_longitude_horizontally(rng, ax):
    X = rng.random((40, 2)) * [1, 3]
    model = kdpck.KMeans(2, metric="haversine", random_state=0).fit(X)
    plot.clusters(model, X, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("longitude", "latitude")
    assert_array_equal(drawn(ax)["rows"], X[:, ::-1])
    assert_array_equal(drawn(ax)["centres"], model.cluster_centers_[:, ::-1])
