import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score, pairwise_distances

import kdpck

from .. import reference

OPTIONS = [
    {"metric": "manhattan"},
    {"metric": "minkowski", "p": 3},
    {"metric": "sqeuclidean"},
    {"metric": "haversine"},
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: options["metric"])
@pytest.mark.parametrize("estimator", [kdpck.KDPC, kdpck.DensityPeaks])
def test_decision_graph_is_in_the_metric(backend, rng, estimator, options):
    X, truth = reference.grid_blobs(rng, 2, 50)
    X, queries = X / 20, rng.random((30, 2)) / 2
    model = estimator(4, **options).fit(backend.to_device(X))
    density, delta, parent, labels = (
        backend.to_numpy(x) for x in (model.density_, model.delta_, model.parent_, model.labels_)
    )
    assert adjusted_rand_score(truth, labels) == 1
    table, ranks = pairwise_distances(X, **options), np.argsort(np.argsort(-density, stable=True))
    denser = np.where(ranks < ranks[:, None], table, np.inf)
    assert_array_equal(parent[ranks > 0], denser.argmin(axis=1)[ranks > 0])
    assert_allclose(delta, np.where(ranks > 0, denser.min(axis=1), table.max(axis=1)), rtol=1e-9)
    loaded = pickle.loads(pickle.dumps(model))
    nearest = pairwise_distances(queries, X, **options).argmin(axis=1)
    assert_array_equal(
        backend.to_numpy(loaded.predict(backend.to_device(queries))), labels[nearest]
    )
    assert loaded.recut(min_delta=np.sort(delta)[-4:][0] * 0.99).n_clusters_ == 4


@pytest.mark.parametrize("kernel", ["gaussian", "cutoff"])
def test_classic_density_and_cutoff_are_in_the_metric(backend, rng, kernel):
    X = rng.normal(size=(100, 5))
    model = kdpck.DensityPeaks(2, kernel=kernel, metric="l1").fit(backend.to_device(X))
    table = pairwise_distances(X, metric="l1")
    assert model.cutoff_ == pytest.approx(np.sort(table[np.triu_indices(100, 1)])[99])
    terms = (
        np.exp(-((table / model.cutoff_) ** 2)) if kernel == "gaussian" else table < model.cutoff_
    )
    assert_allclose(backend.to_numpy(model.density_), terms.sum(axis=1) - 1, atol=1e-12)


def test_normalize_keeps_the_metric(rng):
    X = reference.grid_blobs(rng, 2, 50)[0] * [1, 100]
    options = {"metric": "minkowski", "metric_params": {"p": 3}}
    model = pickle.loads(pickle.dumps(kdpck.KDPC(normalize=True, **options).fit(X)))
    expected = kdpck.KDPC(**options).fit((X - X.min(axis=0)) / np.ptp(X, axis=0))
    assert_allclose(model.delta_, expected.delta_)
    assert_array_equal(model.predict(X), expected.labels_)


@pytest.mark.parametrize(("latitude", "columns"), [(48, [0]), (83, [0, 1]), (0, [1])])
def test_haversine_corrects_for_a_rounded_coordinate(backend, rng, latitude, columns):
    truth = np.repeat([0, 1], 1000)
    offsets = rng.normal(scale=0.2, size=(2000, 2)) + 2 * truth[:, None]
    degrees = offsets / [1, np.cos(np.radians(latitude))] + [latitude, 180]
    degrees[:, columns] = degrees[:, columns].round(1)
    degrees[:, 1] = (degrees[:, 1] + 180) % 360 - 180
    model = kdpck.KDPC(metric="haversine").fit(backend.to_device(np.radians(degrees)))
    assert adjusted_rand_score(truth, backend.to_numpy(model.labels_)) == 1


@pytest.mark.parametrize("estimator", [kdpck.KDPC, kdpck.DensityPeaks])
def test_order_without_minkowski_warns(rng, estimator):
    with pytest.warns(UserWarning, match="p=1 has no effect.*metric='minkowski'"):
        assert estimator(p=1).fit(rng.random((30, 2))).effective_metric_ == "euclidean"
