import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.sparse import csr_array, issparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import kdpck
from kdpck import MiniBatchKMeans

from ..sparse.matrices import to_sparse_input


def make_grid_blobs(rng, n_samples, side=3):
    """Return shuffled rows around a grid of centers, and the SSE about those."""
    centers = 20.0 * np.indices((side, side)).reshape(2, -1).T
    noise = rng.normal(size=(n_samples, 2))
    return centers[rng.integers(side**2, size=n_samples)] + noise, np.sum(noise**2)


def fit_batches(model, X, batch_size, weights=None):
    for start in range(0, X.shape[0], batch_size):
        rows = slice(start, min(start + batch_size, X.shape[0]))
        model.partial_fit(X[rows, :], sample_weight=None if weights is None else weights[rows])
    return model


def test_running_means_equal_those_of_scikit_learn(backend, rng):
    X, weights = rng.normal(size=(400, 3)), rng.uniform(size=400) * np.repeat([1, 9, 0.1, 70], 100)
    options = {"init": X[:5], "n_init": 1, "reassignment_ratio": 0}
    expected = fit_batches(cluster.MiniBatchKMeans(5, **options), X, 100, weights)
    actual = fit_batches(MiniBatchKMeans(5, **options), backend.to_device(X), 100, weights)
    assert_allclose(backend.to_numpy(actual.cluster_centers_), expected.cluster_centers_)
    assert_array_equal(backend.to_numpy(actual.labels_), expected.labels_)
    assert actual.inertia_ == pytest.approx(expected.inertia_)
    assert actual.n_steps_ == expected.n_steps_ == 4


@pytest.mark.parametrize("is_sorted", [False, True])
def test_one_pass_finds_every_cluster(backend, rng, is_sorted):
    X, sse = make_grid_blobs(rng, 600, 2)
    X = X[np.argsort(X[:, 0] // 10 + X[:, 1] / 100)] if is_sorted else X
    model = MiniBatchKMeans(4, random_state=0).partial_fit(backend.to_device(X[:4]))
    fit_batches(model, backend.to_device(X[4:]), 200)
    distances = cdist(X, backend.to_numpy(model.cluster_centers_), "sqeuclidean")
    assert distances.min(axis=1).sum() < 1.02 * sse
    assert_array_equal(backend.to_numpy(model.labels_), distances[404:].argmin(axis=1))
    assert model.inertia_ == pytest.approx(distances[404:].min(axis=1).sum())


@pytest.mark.parametrize("init", ["peaks", "k-means++", "k-means||"])
def test_fit_gives_a_center_to_rows_that_its_sample_misses(rng, init):
    X, sse = make_grid_blobs(rng, 30_000)
    X[[7, 20_001]] = 1e4
    model = MiniBatchKMeans(10, init=init, max_iter=1, random_state=0).fit(X)
    assert model.inertia_ < 1.02 * sse
    assert_array_equal(model.labels_, model.predict(X))
    assert -fit_batches(model, X[:3000], 1000).score(X) < 1.02 * sse


def test_a_rare_cluster_survives_the_thinning_of_the_sample(rng):
    X, _ = make_grid_blobs(rng, 40_000)
    X[:2] = 1e3
    model = fit_batches(MiniBatchKMeans(10, random_state=0), X, 500)
    model.partial_fit(rng.normal(-100, 1, (200, 2)))
    assert model.transform([[1e3, 1e3], [-100, -100]]).min(axis=1).max() < 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.only_on("fused")
def test_sparse_batches_are_never_made_dense(backend, rng, metric):
    topics = np.repeat(np.arange(4), 150)
    columns = topics[:, None] * 5000 + rng.integers(12, size=(600, 10))
    X = csr_array((np.ones(6000), columns.ravel(), np.arange(0, 6001, 10)), (600, 20_000))
    model = fit_batches(MiniBatchKMeans(4, metric=metric, random_state=0), X, 100)
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[:7].toarray()).partial_fit(X[:50])
    assert adjusted_rand_score(topics, model.predict(X)) == 1
    assert model.inertia_ == pytest.approx(-model.score(X[:50]))
    assert issparse(model._stream_["sample_parts"][0][0])
    assert adjusted_rand_score(topics, model.fit(X).labels_) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_batches_give_the_running_means_of_dense_ones(backend, rng, metric):
    X = rng.uniform(size=(120, 2000)) * (rng.uniform(size=(120, 2000)) < 0.003)
    X[:, 7], weights = rng.uniform(size=120), rng.uniform(size=120)
    X[50] = 0
    options = {"init": X[:4], "metric": metric, "reassignment_ratio": 0}
    actual, expected = MiniBatchKMeans(4, **options), MiniBatchKMeans(4, **options)
    for batch, batch_weights in zip(np.split(X, 3), np.split(weights, 3), strict=True):
        actual.partial_fit(to_sparse_input(backend, batch), sample_weight=batch_weights)
        expected.partial_fit(batch, sample_weight=batch_weights)
    assert_allclose(
        backend.to_numpy(actual.cluster_centers_), expected.cluster_centers_, atol=1e-13
    )
    assert_array_equal(backend.to_numpy(actual.labels_), expected.labels_)
    assert actual.inertia_ == pytest.approx(expected.inertia_)
    assert actual._stream_["rms_error"] == pytest.approx(expected._stream_["rms_error"])


def test_a_late_cluster_takes_one_index_and_the_others_stay(rng):
    X, _ = make_grid_blobs(rng, 4000)
    model = fit_batches(MiniBatchKMeans(10, random_state=0), X, 1000)
    before = model.cluster_centers_
    after = model.partial_fit(rng.normal(500, 1, (30, 2))).cluster_centers_
    assert np.sum(np.linalg.norm(after - before, axis=1) > 3) == 1
    assert_allclose(after[model.labels_], 500, atol=1)


def test_the_stored_sample_is_bounded_and_unbiased(rng):
    X = rng.normal(size=(60_000, 2)) + np.linspace(0, 5, 60_000)[:, None]
    model = fit_batches(MiniBatchKMeans(3, random_state=0, reassignment_ratio=0), X, 500)
    rows, weights, probabilities = map(
        np.concatenate, zip(*model._stream_["sample_parts"], strict=True)
    )
    assert len(rows) <= 2 * model._stream_["sample_size"] < 5000
    assert_allclose(weights * probabilities, 1, rtol=0.1)  # Thinning restores the total weight.
    assert weights.sum() == pytest.approx(len(X), rel=0.1)
    assert_allclose(np.average(rows, 0, weights), X.mean(axis=0), atol=0.25)


@pytest.mark.parametrize("metric", ["cosine", "haversine"])
def test_spherical_centers_are_normalized_running_means(backend, rng, metric):
    X, weights = rng.uniform(0.1, 1.5, (90, 2)), rng.uniform(size=90)
    model = MiniBatchKMeans(1, metric=metric, reassignment_ratio=0)
    fit_batches(model, backend.to_device(X), 20, weights)
    expected = kdpck.KMeans(1, metric=metric).fit(X, sample_weight=weights).cluster_centers_
    assert_allclose(backend.to_numpy(model.cluster_centers_), expected)
    assert model.inertia_ == pytest.approx(-model.score(X[80:], sample_weight=weights[80:]))


def test_a_batch_of_zero_rows_moves_no_center_under_cosine(rng):
    model = MiniBatchKMeans(3, metric="cosine", random_state=0).fit(rng.normal(size=(50, 4)))
    expected = model.cluster_centers_
    assert_array_equal(model.partial_fit(np.zeros((2, 4))).cluster_centers_, expected)


def test_a_pickled_model_continues_identically_with_any_resources(rng):
    X, _ = make_grid_blobs(rng, 3000)
    X = X[np.argsort(X[:, 0])]
    model = fit_batches(MiniBatchKMeans(9), X[:900], 300)
    with kdpck.config_context(working_memory=1):
        loaded = fit_batches(pickle.loads(pickle.dumps(model)).set_params(n_jobs=3), X[900:], 300)
    assert_equal(vars(loaded.set_params(n_jobs=None)), vars(fit_batches(model, X[900:], 300)))


@pytest.mark.parametrize(
    ("batch", "weights", "parameters", "message"),
    [
        ([[1, np.nan]], None, {}, "NaN"),
        ([[1, 2, 3]], None, {}, "3 features"),
        (np.empty((0, 2)), None, {}, "0 sample"),
        ([[1, 2]], [-1], {}, "negative"),
        ([[1, 2]] * 3, [1e308] * 3, {}, "sum of sample_weight"),
        ([[1, 2]], None, {"n_clusters": 4}, "n_clusters=4"),
        ([[1, 2]], None, {"metric": "cosine"}, "metric='cosine'"),
    ],
)
def test_an_invalid_batch_changes_nothing(rng, batch, weights, parameters, message):
    model = MiniBatchKMeans(3).partial_fit(rng.normal(size=(30, 2))).set_params(**parameters)
    expected = copy.deepcopy(vars(model))
    with pytest.raises(ValueError, match=message):
        model.partial_fit(batch, sample_weight=weights)
    assert_equal(vars(model), expected)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 2.0**700), (0, 2.0**-700)])
def test_offsets_and_magnitudes(rng, offset, scale):
    X, sse = make_grid_blobs(rng, 900)
    X = X[np.argsort(X.max(axis=1))]
    model = fit_batches(MiniBatchKMeans(9, random_state=0), X * scale + offset, 100)
    centers = (model.cluster_centers_ - offset) / scale
    assert cdist(X, centers, "sqeuclidean").min(axis=1).sum() < 1.02 * sse


def test_extreme_weights_and_a_far_row_of_weight_zero():
    model = MiniBatchKMeans(2, random_state=0).partial_fit([[1], [2], [1e100]], None, [1, 1, 0])
    model.partial_fit([[10], [11], [30]], sample_weight=1e300).partial_fit([[99]], None, 1e-300)
    assert_allclose(np.sort(model.cluster_centers_.ravel()), [10.5, 30])


@pytest.mark.parametrize(("n_samples", "batch_size"), [(120, 40), (6000, 3000)])
def test_heavy_rows_do_not_hide_the_others(n_samples, batch_size):
    rng = np.random.default_rng(1)
    X, weights = rng.normal(size=(n_samples, 3)), rng.lognormal(0, 12, n_samples)
    model = MiniBatchKMeans(15, init="k-means++", random_state=0)
    fit_batches(model, X, batch_size, weights)
    sse = cdist(X, model.cluster_centers_, "sqeuclidean").min(axis=1) @ weights
    expected = cluster.KMeans(15, n_init=5, random_state=0).fit(X, sample_weight=weights).inertia_
    assert sse <= 1.05 * expected


def test_one_heavy_row_leaves_the_others_in_the_sample(rng):
    X, true_sse = make_grid_blobs(rng, 900)
    X[0], weights = -100, np.r_[1e12, np.ones(899)]
    model = fit_batches(MiniBatchKMeans(10, random_state=0), X, 300, weights)
    assert model._stream_["n_sampled_rows"] == len(X)
    assert -model.score(X, sample_weight=weights) <= true_sse


def test_a_random_start_is_optimized_by_the_first_batch(rng):
    X, true_sse = make_grid_blobs(rng, 3000, side=4)
    model = MiniBatchKMeans(16, init="random", random_state=0).partial_fit(X)
    assert model.inertia_ <= 1.02 * true_sse


def test_duplicates_in_the_first_batch_leave_no_center_unused():
    model = MiniBatchKMeans(3, random_state=0).partial_fit(np.zeros((5, 1), np.float32))
    assert model.cluster_centers_.dtype == np.float32
    for value in 4, 9:
        model.partial_fit([[value]])
    assert sorted(model.cluster_centers_.ravel()) == [0, 4, 9]
    with pytest.warns(ConvergenceWarning, match="only 1 distinct"):
        model.fit(np.zeros((5, 1)))


def test_memory_maps_and_data_frames(rng, tmp_path):
    X, sse = make_grid_blobs(rng, 20_000)
    np.save(tmp_path / "X.npy", X)
    with kdpck.config_context(working_memory=1):
        model = MiniBatchKMeans(9, random_state=0).fit(np.load(tmp_path / "X.npy", mmap_mode="r"))
    assert model.inertia_ < 1.02 * sse
    assert_array_equal(model.labels_, model.predict(X))
    frame = pd.DataFrame(X[:99], columns=["a", "b"])
    model.set_params(compute_labels=False).fit(frame).partial_fit(frame)
    assert not hasattr(model, "labels_")
    with pytest.raises(ValueError, match="same order"):
        model.partial_fit(frame[["b", "a"]])
