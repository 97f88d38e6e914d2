import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import kdpck
from kdpck import KDPCKMeans, KMeans

from .. import reference

both = pytest.mark.parametrize("model", [KMeans, KDPCKMeans])


@pytest.mark.parametrize(("d", "offset"), [(2, 0), (21, 0), (3, 1.7e9)])
@pytest.mark.parametrize("weighted", [False, True])
def test_follows_naive_lloyd(backend, rng, d, offset, weighted):
    X = rng.normal(size=(700, d)) + offset
    weights = rng.random(700) if weighted else None
    model = KMeans(11, init=X[:11], max_iter=8, tol=0)
    model.fit(backend.to_device(X), sample_weight=backend.to_device(weights) if weighted else None)
    centers, labels, inertia = reference.lloyd(X - offset, X[:11] - offset, 8, weights)
    assert_array_equal(backend.to_numpy(model.labels_), labels)
    assert_allclose(
        backend.to_numpy(model.cluster_centers_) - offset, centers, atol=1e-12 + offset * 1e-15
    )
    assert model.inertia_ == pytest.approx(inertia)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_stops_where_scikit_learn_does(backend, rng, tol):
    X = rng.normal(size=(900, 3)) * [1, 5, 20]
    ours = KMeans(6, init=X[:6], tol=tol).fit(backend.to_device(X))
    theirs = sklearn.cluster.KMeans(6, init=X[:6], tol=tol).fit(X)
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(backend.to_numpy(ours.labels_), theirs.labels_)


@pytest.mark.parametrize("max_count", [1, 9])
def test_tol_is_relative_to_the_weighted_variance(backend, rng, max_count):
    X, counts = rng.normal(size=(1000, 2)), rng.integers(1, max_count + 1, size=1000)
    expected = sklearn.cluster.KMeans(10, init=X[:10]).fit(X.repeat(counts, axis=0))
    padded = backend.to_device(np.r_[1e12 * rng.normal(size=(500, 2)), X])
    actual = KMeans(10, init=X[:10]).fit(padded, sample_weight=np.r_[np.zeros(500), counts])
    assert actual.n_iter_ == expected.n_iter_
    assert actual.inertia_ == pytest.approx(expected.inertia_)


def test_integer_weights_act_as_repeated_rows(backend, rng):
    X, counts = rng.normal(size=(200, 2)), rng.integers(4, size=200)
    model = KMeans(5, init=X[:5], tol=0)
    repeated = backend.to_numpy(
        model.fit(backend.to_device(X.repeat(counts, axis=0))).cluster_centers_
    )
    weighted = backend.to_numpy(
        model.fit(backend.to_device(X), sample_weight=counts).cluster_centers_
    )
    assert_allclose(weighted, repeated)


@pytest.mark.parametrize(
    "init", ["k-means++", "k-means||", "random", lambda X, k, random_state: X[::50, :][:k, :]]
)
def test_each_kind_of_start(backend, rng, init):
    X, truth = reference.grid_blobs(rng, 2, 50)
    labels = KMeans(4, init=init, n_init=8, random_state=0).fit_predict(backend.to_device(X))
    assert adjusted_rand_score(truth, backend.to_numpy(labels)) == 1


def test_more_starts_keep_the_best(rng):
    X, _ = reference.grid_blobs(rng, 5, 20)
    one, many = (KMeans(25, init="random", n_init=n, random_state=0) for n in (1, 20))
    assert many.fit(X).inertia_ < one.fit(X).inertia_


def test_an_empty_cluster_is_refilled(backend):
    model = KMeans(3, init=[[0], [10], [999]]).fit(backend.to_device([[0.0], [1], [10], [11]]))
    assert set(backend.to_numpy(model.labels_)) == {0, 1, 2}
    assert model.inertia_ == 0.5


def test_a_departing_outlier_leaves_no_trace(backend, rng):
    """Subtracting it from running sums would wipe out the other rows' share."""
    X = np.r_[rng.normal(size=(99, 1)), [[1e18], [3e18]]]
    model = KMeans(2, init=[[0.0], [3e18]], tol=0).fit(backend.to_device(np.r_[X, [[1.6e18]] * 9]))
    assert backend.to_numpy(model.cluster_centers_)[0, 0] == pytest.approx(X[:99].mean())


@both
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_sums(backend, model, dtype):
    X = np.full((2**20 if backend.name == "fused" else 2**15, 2), 0.1, dtype)
    fitted = model(1).fit(backend.to_device(X))
    assert_array_equal(backend.to_numpy(fitted.cluster_centers_), X[:1], strict=True)
    assert fitted.inertia_ == 0


@both
def test_fewer_distinct_rows_than_clusters(backend, model):
    X = backend.to_device(np.repeat(np.eye(2), 10, axis=0))
    with pytest.warns(ConvergenceWarning, match="only 2 distinct rows"):
        fitted = model(3).fit(X)
    assert fitted.n_iter_ == 1
    assert_array_equal(backend.to_numpy(fitted.labels_), backend.to_numpy(fitted.predict(X)))


@both
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("seed", "n_features"), [(4, 3), (0, 100)])
def test_cosine_converges_with_fewer_distinct_rows_than_clusters(
    backend, model, dtype, seed, n_features
):
    X = np.random.default_rng(seed).normal(size=(4, n_features)).astype(dtype).repeat(50, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 4 distinct rows"):
        fitted = model(5, metric="cosine", random_state=0).fit(backend.to_device(X))
    assert fitted.n_iter_ == 1
    assert adjusted_rand_score(np.arange(200) // 50, backend.to_numpy(fitted.labels_)) == 1


@both
@pytest.mark.parametrize("n", [1, 2, 5])
def test_as_many_clusters_as_rows(backend, rng, model, n):
    fitted = model(n).fit(backend.to_device(rng.normal(size=(n, 2))))
    assert sorted(backend.to_numpy(fitted.labels_)) == list(range(n))


@both
def test_integers_and_mixed_widths(backend, model):
    fitted = model(2).fit(backend.to_device(np.uint8([[0], [1], [254], [255]])))
    assert sorted(backend.to_numpy(fitted.cluster_centers_)[:, 0]) == [0.5, 254.5]
    fitted.fit(backend.to_device(np.float32([[0], [1], [254], [255]])))
    predicted = fitted.predict(backend.to_device([[2.0], [200.0]]))
    assert_array_equal(backend.to_numpy(predicted), backend.to_numpy(fitted.labels_)[[0, 3]])


@both
@pytest.mark.parametrize("scale", [2.0**600, 2.0**-600])
def test_extreme_magnitudes(backend, rng, model, scale):
    X, _ = reference.blobs(rng, 200, 2, 3)
    plain, scaled = (model(3, random_state=0).fit(backend.to_device(X * s)) for s in (1, scale))
    assert_allclose(
        backend.to_numpy(scaled.cluster_centers_), backend.to_numpy(plain.cluster_centers_) * scale
    )
    assert_array_equal(
        backend.to_numpy(scaled.predict(backend.to_device(X * scale))),
        backend.to_numpy(plain.labels_),
    )


@both
def test_predict_transform_and_score(backend, rng, model):
    X, new, weights = (
        rng.normal(size=(300, 4)),
        rng.normal(size=(40, 4)),
        rng.random(40),
    )
    fitted = model(5).fit(backend.to_device(X))
    keys = reference.compute_sq_distances(new, backend.to_numpy(fitted.cluster_centers_))
    assert_array_equal(
        backend.to_numpy(fitted.predict(backend.to_device(new))), keys.argmin(axis=1)
    )
    assert_allclose(backend.to_numpy(fitted.transform(backend.to_device(new))), np.sqrt(keys))
    score = fitted.score(backend.to_device(new), sample_weight=weights)
    assert score == pytest.approx(-weights @ keys.min(axis=1))
    assert fitted.score(backend.to_device(X)) == pytest.approx(-fitted.inertia_)


def test_a_tie_goes_to_the_lower_centre(backend):
    centers = np.r_[np.eye(20), -np.eye(20)]
    fitted = KMeans(40, init=centers).fit(backend.to_device(centers))
    assert backend.to_numpy(fitted.predict(backend.to_device(np.zeros((1, 20))))).tolist() == [0]


@both
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_threads_memory_and_kernels_change_no_bit(rng, model, dtype):
    X = rng.random((70000, 3)).astype(dtype)

    def fit(n_jobs, **config):
        with kdpck.config_context(**config):
            fitted = model(12, random_state=0, max_iter=12, n_jobs=n_jobs).fit(X)
        return fitted.labels_, fitted.cluster_centers_, fitted.n_iter_, fitted.inertia_

    expected = fit(1)
    for found in fit(8), fit(2, working_memory=1), fit(2, kernels="portable"):
        np.testing.assert_equal(found, expected)


@both
def test_every_path_finds_the_same_clusters(backend, rng, model):
    X, _ = reference.blobs(rng, 4000, 5, 7, spread=3, dtype="f4")
    found = model(7, random_state=0).fit(backend.to_device(X))
    with kdpck.config_context(kernels="auto"):
        expected = model(7, random_state=0).fit(X)
    assert_array_equal(backend.to_numpy(found.labels_), expected.labels_)


@both
def test_verbose_shows_progress(rng, capsys, model):
    X = rng.normal(size=(100, 2))
    model(3).fit(X)
    assert capsys.readouterr() == ("", "")
    model(3, verbose=True).fit(X)
    assert "Lloyd" in capsys.readouterr().err


@pytest.mark.parametrize("seed", [1, 5])
def test_plusplus_on_a_grid_does_not_depend_on_the_kernels(seed):
    """There many trials are equally good, and the kernels add up their errors differently."""
    X, labels = np.indices((20, 20)).reshape(2, -1).T * 0.1, []
    for kernels in "fused", "portable":
        with kdpck.config_context(kernels=kernels):
            labels.append(kdpck.KMeans(150, random_state=seed).fit(X).labels_)
    assert_array_equal(*labels)


def test_far_row_does_not_end_the_iteration(backend, rng):
    """It inflates the variance, so the first step's shift is already within `tol`."""
    X = np.r_[rng.normal(size=(400, 1)) + np.repeat([[0], [10]], 200, axis=0), [[-1e9]]]
    model = KMeans(3, init=[[-1e9], [-3], [-1]]).fit(backend.to_device(X))
    assert_allclose(backend.to_numpy(model.cluster_centers_)[1:, 0], [0, 10], atol=0.3)


@pytest.mark.parametrize("sentinel", [-2000, -999_999])
def test_far_row_does_not_loosen_tol(backend, rng, sentinel):
    X = rng.normal(size=(4000, 2))
    X[0] = sentinel
    actual, expected = (
        KMeans(21, tol=tol, random_state=0).fit(backend.to_device(X)).inertia_ for tol in (1e-4, 0)
    )
    assert actual <= 1.03 * expected


def test_batched_start_matches_plusplus(rng):
    X, _ = reference.blobs(rng, 30_000, 6, 300, spread=20, dtype="f4")
    X[5] = 1e5
    expected = sklearn.cluster.KMeans(301, random_state=0).fit(X.astype("f8")).inertia_
    assert KMeans(301, random_state=0).fit(X).inertia_ <= expected


def test_batched_start_with_fewer_distinct_rows_than_clusters(backend):
    with pytest.warns(ConvergenceWarning, match="only 2 distinct rows"):
        model = KMeans(3, init="k-means||").fit(backend.to_device(np.repeat(np.eye(2), 10, axis=0)))
    assert model.inertia_ == 0
