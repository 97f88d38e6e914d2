import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from kdpck import KDPC, KDPCKMeans, config_context

from .. import reference

variants = pytest.mark.parametrize("variant", ["robust", "paper"])


def with_noise(rng, X):
    low, high = X.min(axis=0), X.max(axis=0)
    return np.r_[X, rng.uniform(2 * low - high, 2 * high - low, (len(X) // 20, 2))]


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(("seed", "n_clusters"), [(0, 3), (3, 4), (2, 40)])
def test_paper_variant_follows_the_published_steps(backend, seed, n_clusters):
    X = np.random.default_rng(seed).random((400, 2))
    expected = reference.paper(X, 8, n_clusters)
    assert expected.pop("n_merged") < expected.pop("n_initial")
    model = KDPCKMeans(n_clusters, n_neighbors=8, variant="paper", max_iter=3, tol=0)
    model.fit(backend.to_device(X))
    assert model.cutoff_ == pytest.approx(expected.pop("cutoff_"))
    for name, values in expected.items():
        assert_allclose(backend.to_numpy(getattr(model, name)), values, rtol=1e-12, err_msg=name)
    centers, labels, _ = reference.lloyd(X, X[expected["center_indices_"]], 3)
    assert_allclose(backend.to_numpy(model.cluster_centers_), centers)
    assert_array_equal(backend.to_numpy(model.labels_), labels)


def test_stops_when_the_error_changes_by_tol_times_itself(rng):
    X = rng.random((2000, 2))
    model = KDPCKMeans(9, variant="paper", tol=0.003).fit(X)
    start, n_iter = X[model.center_indices_], model.n_iter_
    a, b, c = (reference.lloyd(X, start, n_iter - back)[2] for back in (2, 1, 0))
    assert b - c <= 0.003 * c
    assert a - b > 0.003 * b


@pytest.mark.usefixtures("route")
def test_parents_are_the_nearest_denser_rows_of_the_sample(backend, rng):
    X, _ = reference.blobs(rng, 3500, 3, 6)
    model = KDPCKMeans(6).fit(backend.to_device(X))
    rows, density = backend.to_numpy(model.sample_indices_), backend.to_numpy(model.density_)
    assert len(rows) < len(X)
    rank = np.argsort(np.argsort(-density, kind="stable"))
    keys = np.where(rank < rank[:, None], reference.compute_sq_distances(X[rows], X[rows]), np.inf)
    assert_array_equal(backend.to_numpy(model.parent_), np.where(rank, rows[keys.argmin(1)], -1))
    assert_array_equal(backend.to_numpy(model.delta_)[rank > 0], np.sqrt(keys.min(1))[rank > 0])


def test_one_fit_beats_ten_restarts(backend, rng):
    X, truth = reference.grid_blobs(rng, 10, 30, step=6)
    model = KDPCKMeans(100).fit(backend.to_device(X))
    restarts = sklearn.cluster.KMeans(100, n_init=10, random_state=0).fit(X)
    assert model.inertia_ < restarts.inertia_
    assert len(set(truth[backend.to_numpy(model.center_indices_)])) == 100


def test_sparse_clusters_keep_their_centres(backend, rng):
    dense = rng.normal(size=(2400, 2)) + np.repeat([[0, 0], [12, 0], [6, 10]], 800, 0)
    sparse = 3 * rng.normal(size=(120, 2)) + np.repeat([[90, 0], [130, 0], [110, 40]], 40, 0)
    labels = KDPCKMeans(6).fit_predict(backend.to_device(np.r_[dense, sparse]))
    truth = np.repeat(np.arange(6), [800] * 3 + [40] * 3)
    assert adjusted_rand_score(truth, backend.to_numpy(labels)) == 1


@pytest.mark.parametrize("trim", [False, True])
@pytest.mark.parametrize(("each", "few"), [(100, 6), (25000, 50)])
def test_a_small_far_cluster_gets_a_centre(backend, rng, trim, each, few):
    X, _ = reference.grid_blobs(rng, 2, each)
    X = np.r_[X, rng.normal(150, 0.1, (few, 2))]
    labels = backend.to_numpy(KDPCKMeans(5, trim_outliers=trim).fit_predict(backend.to_device(X)))
    assert_array_equal(np.flatnonzero(labels == labels[-1]), 4 * each + np.arange(few))


@pytest.mark.parametrize(("jitter", "n_clusters"), [(0, 5), (1, 5), (0, 6)])
def test_trimmed_sentinel_rows_get_no_center(backend, rng, jitter, n_clusters):
    X, _ = make_blobs(2000, 3, centers=5, center_box=(-30, 30), random_state=1)
    with_sentinels = backend.to_device(np.r_[X, rng.normal(-9999, jitter, (4, 3))])
    model = KDPCKMeans(n_clusters, trim_outliers=True).fit(with_sentinels)
    expected = sklearn.cluster.KMeans(n_clusters, n_init=3, random_state=0).fit(X).inertia_
    assert -model.score(backend.to_device(X)) <= 1.05 * expected


def test_noise_wins_no_starting_centre(backend, rng):
    X, truth = reference.grid_blobs(rng, 4, 100)
    model = KDPCKMeans(16).fit(backend.to_device(with_noise(rng, X)))
    assert sorted(truth[backend.to_numpy(model.center_indices_)]) == list(range(16))


@variants
def test_trimmed_rows_get_labels_but_do_not_pull(backend, rng, variant):
    X, truth = reference.grid_blobs(rng, 3, 150)
    noisy = backend.to_device(with_noise(rng, X))
    model = KDPCKMeans(9, variant=variant, trim_outliers=True).fit(noisy)
    means = [X[truth == c].mean(axis=0) for c in range(9)]
    assert (
        reference.compute_sq_distances(means, backend.to_numpy(model.cluster_centers_))
        .min(axis=1)
        .max()
        < 0.2
    )
    assert_array_equal(backend.to_numpy(model.labels_), backend.to_numpy(model.predict(noisy)))
    assert model.inertia_ == pytest.approx(-model.score(noisy))


@variants
def test_normalize(backend, rng, variant):
    unit, _ = reference.blobs(rng, 300, 2, 4)
    unit = (unit - unit.min(axis=0)) / np.ptp(unit, axis=0)
    X = np.c_[unit * [1e-3, 1e6] + [5, -7], np.full(300, 3.0)]
    model = KDPCKMeans(4, variant=variant, normalize=True).fit(backend.to_device(X))
    plain = KDPCKMeans(4, variant=variant).fit(backend.to_device(unit))
    assert_array_equal(backend.to_numpy(model.labels_), backend.to_numpy(plain.labels_))
    assert model.inertia_ == pytest.approx(plain.inertia_)
    centers = backend.to_numpy(plain.cluster_centers_) * [1e-3, 1e6] + [5, -7]
    assert_allclose(backend.to_numpy(model.cluster_centers_), np.c_[centers, [3] * 4])
    X[:, 2] = 1e9  # The column was constant, so it is ignored.
    assert_allclose(
        backend.to_numpy(model.transform(backend.to_device(X))),
        backend.to_numpy(plain.transform(backend.to_device(unit))),
    )


@variants
@pytest.mark.parametrize("normalize", [False, True])
def test_rows_without_weight_have_no_effect(backend, rng, variant, normalize):
    X, _ = reference.blobs(rng, 300, 2, 4)
    model = KDPCKMeans(4, variant=variant, normalize=normalize)
    expected = backend.to_numpy(model.fit(backend.to_device(X)).cluster_centers_)
    padded = backend.to_device(np.r_[rng.normal(99, 1, (80, 2)), X])
    model.fit(padded, sample_weight=np.repeat([0, 1], [80, 300]))
    assert_allclose(backend.to_numpy(model.cluster_centers_), expected)


@pytest.mark.parametrize("each", [100, 2000])
def test_a_heavy_row_is_a_cluster(backend, rng, each):
    X = np.r_[reference.grid_blobs(rng, 2, each)[0], [[40, 40]]]
    weights = np.r_[np.ones(4 * each), each]
    model = KDPCKMeans(5, trim_outliers=True).fit(backend.to_device(X), sample_weight=weights)
    assert [40, 40] in backend.to_numpy(model.cluster_centers_).tolist()


@variants
def test_zero_cutoff(backend, variant):
    model = KDPCKMeans(3, variant=variant)
    model.fit(backend.to_device(np.repeat([[0.0], [1.0], [9.0]], 20, axis=0)))
    assert np.isfinite(backend.to_numpy(model.density_)).all()
    assert sorted(backend.to_numpy(model.cluster_centers_)[:, 0]) == [0, 1, 9]


def make_sentinel(rng):
    X = rng.normal(size=(20_000, 2))
    X[:, 0] += 10 * rng.integers(5, size=len(X))
    X[0] = -999_999
    return X, None, 6


def make_far_rows(rng):
    X, _ = reference.blobs(rng, 1000, 2, 5)
    X[:3] += 200
    return X, None, 6


def make_scattered_far_rows(rng):
    X, _ = reference.grid_blobs(rng, 2, 200)
    X[:3] += [[200, 0], [0, -200], [-150, 150]]
    return X, None, 7


def make_heavy_weight(rng):
    X, _ = reference.blobs(rng, 15_000, 4, 12, spread=30)
    return X, np.r_[1e9, np.ones(len(X) - 1)], 12


def make_heavy_tail(rng):
    return rng.standard_t(1.5, (15_000, 4)), None, 10


def make_dominant_value(rng):
    X, _ = reference.blobs(rng, 20_000, 3, 12)
    X[rng.random(len(X)) < 0.97] = 0
    return X, None, 12


def make_rare_counts(rng):
    return rng.poisson(0.05, (2500, 4)).astype(float), None, 8


def make_many_far_rows(rng):
    X, _ = reference.blobs(rng, 4000, 4, 60, spread=50)
    X[:40] = 1e4 * rng.normal(size=(40, 4))
    return X, None, 100


def make_dense_core(rng):
    X = rng.normal(size=(5000, 2))
    X[rng.random(len(X)) < 0.95] *= 0.01
    return X, None, 10


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "make_input",
    [
        make_sentinel,
        make_far_rows,
        make_scattered_far_rows,
        make_heavy_weight,
        make_heavy_tail,
        make_dominant_value,
        make_rare_counts,
        make_many_far_rows,
        make_dense_core,
    ],
)
def test_hard_input_matches_three_restarts(rng, make_input, weighted):
    X, weights, n_clusters = make_input(rng)
    if weighted:
        weights = rng.exponential(size=len(X)) * (1 if weights is None else weights)
    restarts = sklearn.cluster.KMeans(n_clusters, n_init=3, random_state=0)
    expected = restarts.fit(X, sample_weight=weights).inertia_
    assert KDPCKMeans(n_clusters).fit(X, sample_weight=weights).inertia_ <= 1.05 * expected


@pytest.mark.parametrize(
    ("n_features", "n_entries", "n_blobs", "n_clusters", "jitter"),
    [(8, 8, 5, 5, 0), (20, 100, 8, 8, 0), (10, 20, 5, 6, 0), (8, 8, 5, 5, 50)],
)
def test_far_entries_in_different_columns_are_not_noise(
    backend, rng, n_features, n_entries, n_blobs, n_clusters, jitter
):
    X, _ = make_blobs(3000, n_features, centers=n_blobs, random_state=1)
    rows = np.arange(n_entries)
    X[rows, rows % n_features] = rng.normal(-999, jitter, n_entries)
    expected = sklearn.cluster.KMeans(n_clusters, n_init=3, random_state=0).fit(X).inertia_
    assert KDPCKMeans(n_clusters).fit(backend.to_device(X)).inertia_ <= 1.05 * expected


@pytest.mark.parametrize("scales", [[1, 1, 1], [10, 1, 1]])
def test_uniform_noise_gets_no_center_at_any_column_scale(rng, scales):
    truth = np.repeat(np.arange(5), 400)
    X = rng.normal(size=(2000, 3)) + 20 * truth[:, None]
    noisy = np.r_[X, rng.uniform(-260, 340, (30, 3)).round()] * scales
    model = KDPCKMeans(5).fit(noisy)
    assert adjusted_rand_score(truth, model.labels_[:2000]) == 1


def test_heavy_weight_on_every_backend(backend, rng):
    X, truth = reference.grid_blobs(rng, 2, 3200)
    weights = backend.to_device(np.r_[1e9, np.ones(len(X) - 1)])
    labels = KDPCKMeans(4).fit_predict(backend.to_device(X), sample_weight=weights)
    assert adjusted_rand_score(truth, backend.to_numpy(labels)) > 0.99


def test_finds_every_cluster_among_equidistant_centers(rng):
    """A cluster's nearest centers are then poor candidates for its rows."""
    truth = rng.integers(150, size=9000)
    X = rng.normal(size=(9000, 100)) + rng.uniform(-1.2, 1.2, (150, 100))[truth]
    assert adjusted_rand_score(truth, KDPCKMeans(150).fit_predict(X)) > 0.995


def test_wide_rows_with_a_far_row_outside_the_principal_components(backend, rng):
    latent, truth = reference.blobs(rng, 1200, 10, 6)
    X = np.c_[latent @ rng.normal(size=(10, 129)), np.zeros(1200)].astype("f4")
    X[601, -1], truth[601] = 1e4, 6
    assert (
        adjusted_rand_score(
            truth, backend.to_numpy(KDPCKMeans(7).fit_predict(backend.to_device(X)))
        )
        == 1
    )


def test_wide_fit_does_not_depend_on_threads_or_memory(rng):
    X = (rng.normal(size=(2500, 12)) @ rng.normal(size=(12, 140))).astype("f4")
    expected = KDPCKMeans(40, n_jobs=1).fit(X).cluster_centers_
    with config_context(working_memory=1):
        assert_array_equal(KDPCKMeans(40, n_jobs=3).fit(X).cluster_centers_, expected)


@variants
def test_auto_n_clusters_equals_that_of_kdpc(backend, rng, variant):
    X = backend.to_device(reference.grid_blobs(rng, 3, 60)[0])
    model = KDPCKMeans("auto", variant=variant).fit(X)
    assert model.n_clusters_ == KDPC(variant=variant).fit(X).n_clusters_
    assert model.cluster_centers_.shape == (model.n_clusters_, 2)
    assert model.n_clusters == "auto"


def test_auto_n_clusters_from_a_weighted_sample(rng):
    X, truth = reference.grid_blobs(rng, 3, 4000)
    model = KDPCKMeans("auto").fit(X, sample_weight=truth > 0)
    assert model.n_clusters_ == 8
    assert adjusted_rand_score(truth[truth > 0], model.labels_[truth > 0]) > 0.999


def test_auto_n_clusters_of_a_histogram():
    X = np.indices((40, 20)).reshape(2, -1).T.astype(float)
    weights = sum(1000 * np.exp(-((X - [x, 10]) ** 2).sum(axis=1) / 18) for x in (10, 30))
    assert KDPCKMeans("auto").fit(X, sample_weight=weights).n_clusters_ == 2


def test_invalid_n_clusters_string():
    with pytest.raises(ValueError, match="n_clusters must be 'auto' or an integer"):
        KDPCKMeans("many").fit(np.eye(5))


@pytest.mark.parametrize("seed", [49, 57, 242])
def test_few_heavy_rows_in_a_tail_are_not_noise(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(3000, 1)), rng.lognormal(0, 4, 3000)
    restarts = sklearn.cluster.KMeans(15, n_init=3, random_state=0).fit(X, sample_weight=weights)
    model = KDPCKMeans(15, random_state=0).fit(X, sample_weight=weights)
    assert model.inertia_ <= 1.05 * restarts.inertia_
