"""Very large and very small values, alone and mixed, through every public name."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import kdpck

from .. import reference
from ..conftest import force_algorithm
from ..entries import ENTRIES, N_ROWS

P_VALUES = np.array([[0.0], [3e-200], [1e-200], [0.5]])


@pytest.fixture(params=["brute force", "tree", "products"])
def algorithm(request):
    with force_algorithm(request.param):
        yield


@pytest.mark.usefixtures("algorithm")
def test_tiny_differences_among_ordinary_values(backend):
    X = backend.to_device(P_VALUES)
    distances, indices = map(backend.to_numpy, kdpck.knn(X, 3))
    assert (distances[0].tolist(), indices[0].tolist()) == ([1e-200, 3e-200, 0.5], [2, 1, 3])
    assert_array_equal(backend.to_numpy(kdpck.pairwise_distances(X)), abs(P_VALUES - P_VALUES.T))
    model = kdpck.NearestNeighbors().fit(X)
    assert model.radius_neighbors(X, 1.5e-200)[1][0].tolist() == [0, 2]


@pytest.mark.usefixtures("algorithm")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("query", [1e-200, 1e100, 1e125])
def test_queries_of_different_magnitude(backend, query, dtype):
    model = kdpck.NearestNeighbors(n_neighbors=1).fit(
        backend.to_device(np.array([[0], [-1]], dtype))
    )
    distances = model.kneighbors(backend.to_device(np.array([[query], [-0.75]])))[0]
    assert backend.to_numpy(distances).tolist() == [[query], [0.25]]


@pytest.mark.parametrize("sentinel", [1e300, -np.finfo(float).max])
def test_sentinel_that_forces_underflow_raises(rng, sentinel):
    X = np.r_[rng.normal(size=(N_ROWS - 1, 2)), [[0, sentinel]]]
    for name in ENTRIES.keys() - {"cosine"}:
        with pytest.raises(ValueError, match=r"size 1.*e\+30.*missing data"):
            ENTRIES[name](X)


@pytest.mark.parametrize(
    ("sentinel", "dtype"), [(-np.finfo("f4").max, "f4"), (9.97e36, "f8"), (1e200, "f8")]
)
@pytest.mark.parametrize(
    "model", [kdpck.KDPC(4), kdpck.DensityPeaks(4), kdpck.KDPCKMeans(4), kdpck.KMeans(4, n_init=5)]
)
def test_outlier_preserves_other_distances(rng, model, sentinel, dtype):
    X, labels = reference.blobs(rng, 150, 2, 3, spread=60, dtype=dtype)
    with_outlier = np.r_[X, np.array([[sentinel, 0]], dtype)]
    assert_array_equal(kdpck.knn(with_outlier, 3)[1][:-1], reference.knn(X, 3)[1])
    assert kdpck.metrics.pair_scores(labels, model.fit_predict(with_outlier)[:-1]).precision == 1


@pytest.mark.parametrize("model", [kdpck.KDPC(2), kdpck.DensityPeaks(2)])
def test_tiny_cluster_has_exact_delta(rng, model):
    X = np.r_[rng.normal(size=(50, 2)) * 1e-200, rng.normal(size=(50, 2)) + 9]
    model.fit(X)
    tiny = np.flatnonzero(model.parent_[:50] >= 0)
    diff = (X[tiny] - X[model.parent_[tiny]]) * 1e200
    assert_allclose(model.delta_[tiny] * 1e200, np.hypot(*diff.T))


@pytest.mark.parametrize("kernel", ["gaussian", "cutoff"])
@pytest.mark.parametrize(("cutoff", "density"), [(1e300, 3), (1e-140, 0), (1e-300, 0)])
def test_extreme_cutoffs(kernel, cutoff, density):
    model = kdpck.DensityPeaks(1, kernel=kernel, cutoff=cutoff).fit(np.eye(4) * 1e30)
    assert (model.density_ == density).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_parallel_rows_tie_in_cosine(backend, dtype):
    X = (np.arange(1, 30)[:, None] * [1, 3, 7]).astype(dtype)
    distances, indices = map(backend.to_numpy, kdpck.knn(backend.to_device(X), 28, metric="cosine"))
    assert not distances.any()
    assert_array_equal(indices[0], np.arange(1, 29))


@pytest.mark.parametrize(
    ("scale", "offset", "dtype"), [(2.0**600, 0, "f8"), (2.0**-600, 0, "f8"), (1, 1e7, "f4")]
)
def test_plot_preserves_distances(rng, scale, offset, dtype):
    planar = rng.integers(9, size=(40, 2)) @ [[1, 0, 1], [0, 1, 1]]
    X = (planar * scale + offset).astype(dtype)
    ax = kdpck.plot.clusters(kdpck.KMeans(2).fit(X), X, ax=Figure().subplots())
    plotted = np.asarray(ax.collections[0].get_offsets()) / scale
    assert_allclose(
        reference.compute_sq_distances(plotted, plotted),
        reference.compute_sq_distances(planar, planar),
        atol=1e-6,
    )


@pytest.mark.parametrize(
    "model",
    [kdpck.KDPC(2), kdpck.KDPC(2, variant="paper"), kdpck.DensityPeaks(2), kdpck.KDPCKMeans(2)],
)
def test_values_down_to_subnormal(rng, model):
    """Tiny squared differences underflow, so a row can equal two that differ from each other."""
    X = 10 ** rng.uniform(-323, 0, (6000, 1))
    X = np.r_[X, rng.random((300, 1)) * 2e-281]
    model.fit(X)
    child = np.flatnonzero(model.parent_ >= 0)
    diff = abs(X[getattr(model, "sample_indices_", slice(None))][child] - X[model.parent_[child]])
    assert_allclose(model.delta_[child], diff[:, 0], rtol=1e-9, atol=1e-150)
    assert len(set(model.labels_)) == 2


def test_cosine_distance_is_at_most_two(backend, rng):
    X = rng.normal(size=(40, 3))
    model = kdpck.NearestNeighbors(metric="cosine").fit(backend.to_device(X))
    assert model.radius_neighbors_graph(backend.to_device(-X), 2).nnz == 40 * 40


def test_mean_of_huge_targets_does_not_overflow():
    model = kdpck.KNeighborsRegressor(4).fit(np.eye(4), np.full(4, 1.7e308))
    assert model.predict(np.eye(4)[:1]) == 1.7e308
