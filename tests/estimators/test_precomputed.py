import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array, csr_array
from sklearn import neighbors
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

import kdpck
from kdpck._backend import to_host

from .. import reference

PREDICTORS = [
    kdpck.KNeighborsClassifier(weights="distance"),
    kdpck.KNeighborsRegressor(),
    kdpck.RadiusNeighborsClassifier(1.0, outlier_label=0),
    kdpck.RadiusNeighborsRegressor(1.0),
    kdpck.LocalOutlierFactor(8, novelty=True, contamination=0.3),
]
CLUSTERERS = [
    kdpck.KDPC(),
    kdpck.KDPC(variant="paper"),
    kdpck.DensityPeaks(),
    kdpck.DensityPeaks(3, kernel="cutoff", noise_labels=True),
]


def compute_distances(A, B):
    return np.sqrt(reference.compute_sq_distances(A, B))


def make_precomputed(model):
    return clone(model).set_params(metric="precomputed")


def make_graph(X, k=30, **options):
    return kdpck.kneighbors_graph(X, k, mode="distance", **options)


def test_knn_of_a_matrix_with_ties_and_duplicates_matches_reference(backend, rng):
    X, Q = rng.integers(4, size=(90, 2)), rng.integers(4, size=(9, 2))
    matrix = backend.to_device(compute_distances(X, X))
    for rows, queries in (None, None), (Q, backend.to_device(compute_distances(Q, X))):
        actual = kdpck.knn(matrix, 4, queries=queries, metric="precomputed")
        assert_array_equal(list(map(backend.to_numpy, actual)), reference.knn(X, 4, rows))


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "lil"])
def test_knn_of_a_graph_keeps_explicit_zeros(rng, include_self, sparse_format):
    X = rng.integers(6, size=(90, 2))
    graph = make_graph(X, 9, include_self=include_self).asformat(sparse_format)
    assert_array_equal(kdpck.knn(graph, 8, metric="precomputed"), reference.knn(X, 8))
    with pytest.raises(ValueError, match=f"row 0 .* stores {9 - include_self} besides itself"):
        kdpck.knn(graph, 10, metric="precomputed")


@pytest.mark.parametrize("model", PREDICTORS, ids=repr)
def test_predictions_from_a_matrix_equal_those_from_rows(backend, rng, model):
    X, Q, y = rng.random((80, 3)) * 2, rng.random((20, 3)) * 2, rng.integers(3, size=80)
    fitted = make_precomputed(model).fit(backend.to_device(compute_distances(X, X)), y)
    actual = backend.to_numpy(fitted.predict(backend.to_device(compute_distances(Q, X))))
    assert_allclose(actual, clone(model).fit(X, y).predict(Q))


@pytest.mark.parametrize("model", PREDICTORS, ids=repr)
def test_pipeline_and_cross_validation_equal_rows(rng, model):
    X, y = rng.random((80, 3)) * 2, rng.integers(3, size=80)
    expected, precomputed = cross_val_predict(model, X, y), make_precomputed(model)
    assert_allclose(cross_val_predict(precomputed, compute_distances(X, X), y), expected)
    for module in kdpck, neighbors:
        pipeline = make_pipeline(module.KNeighborsTransformer(n_neighbors=45), precomputed)
        assert_allclose(cross_val_predict(pipeline, X, y), expected)


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_radius_graph_of_a_matrix_or_graph_matches_reference(rng, scale):
    X = rng.integers(6, size=(60, 2))
    matrix = compute_distances(X, X)
    expected = (matrix <= 2) & ~np.eye(60, dtype=bool)
    for data in matrix, kdpck.radius_neighbors_graph(X, 3, mode="distance"):
        actual = kdpck.radius_neighbors_graph(data * scale, 2 * scale, metric="precomputed")
        assert_array_equal(actual.toarray(), expected)


@pytest.mark.parametrize("model", CLUSTERERS, ids=repr)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_euclidean_matrix_gives_the_clusters_of_the_rows(backend, rng, model, is_weighted):
    X = reference.grid_blobs(rng, 2, 30, step=4.0)[0]
    X, Q = np.r_[X, X[:9]], X[::7] + 0.3
    weights = rng.integers(3, size=len(X)) if is_weighted else None
    expected = clone(model).fit(X, sample_weight=weights)
    matrix = backend.to_device(compute_distances(X, X))
    actual = make_precomputed(model).fit(matrix, sample_weight=weights)
    for name in "labels_", "parent_", "density_", "delta_", "outlier_scores_":
        assert_allclose(backend.to_numpy(getattr(actual, name)), getattr(expected, name), 1e-9)
    for fitted in actual, pickle.loads(pickle.dumps(actual)):
        labels = fitted.predict(backend.to_device(compute_distances(Q, X)))
        assert_array_equal(to_host(labels), expected.predict(Q))
        assert_array_equal(to_host(fitted.recut(2).labels_), expected.recut(2).labels_)
        expected.recut(model.n_clusters)


@pytest.mark.parametrize("model", [kdpck.KDPC(), kdpck.DensityPeaks()], ids=repr)
@pytest.mark.parametrize("step", [7.0, 50.0])
@pytest.mark.parametrize("n_copies", [0, 50])
def test_graph_separates_touching_and_disconnected_clusters(rng, model, step, n_copies):
    X, y = reference.grid_blobs(rng, 3, 100, step)
    X, y = np.r_[X, X[[5] * n_copies]], np.r_[y, y[[5] * n_copies]]
    pipeline = make_pipeline(neighbors.KNeighborsTransformer(n_neighbors=30), clone(model))
    pipeline[-1].set_params(metric="precomputed")
    assert adjusted_rand_score(y, pipeline.fit_predict(X)) > 0.98
    assert_array_equal(pipeline.predict(X), pipeline[-1].labels_)
    assert pipeline[-1].delta_[pipeline[-1].parent_ < 0] == pipeline[-1].delta_.max()


def test_graph_has_the_density_of_the_rows_and_bounds_their_delta():
    X = make_moons(1000, noise=0.08, random_state=0)[0]
    expected, actual = kdpck.KDPC().fit(X), kdpck.KDPC(metric="precomputed").fit(make_graph(X))
    assert_allclose(actual.density_, expected.density_)
    assert np.all((actual.delta_ >= expected.delta_ * (1 - 1e-12)) | (actual.parent_ < 0))
    assert adjusted_rand_score(actual.labels_, expected.labels_) > 0.99


def test_radius_graph_gives_the_classic_density_of_the_rows(rng):
    X = np.r_[reference.grid_blobs(rng, 2, 100, 6.0)[0], [[40, 40]]]
    graph, model = kdpck.radius_neighbors_graph(X, 1, mode="distance"), kdpck.DensityPeaks(4)
    model.set_params(kernel="cutoff", cutoff=1.0)
    assert_array_equal(make_precomputed(model).fit(graph).density_, model.fit(X).density_)
    with pytest.raises(ValueError, match=r"cutoff is .* stores every pair"):
        make_precomputed(model).set_params(cutoff=2.0).fit(graph)


def test_zero_distance_in_one_direction_merges_the_rows(rng):
    X = rng.random((30, 2))
    matrix = compute_distances(X, X)
    matrix[3, 7] = 0
    assert kdpck.KDPC(metric="precomputed").fit(matrix).parent_[7] == 3


def test_graph_that_lacks_what_kdpc_needs_is_reported(rng):
    graph, model = make_graph(rng.random((100, 2)), 5), kdpck.KDPC(metric="precomputed")
    with pytest.warns(UserWarning, match="at most 5 distinct neighbors"):
        model.fit(graph)
    for options, message in [
        ({"n_neighbors": 6}, "fewer than n_neighbors=6"),
        ({"variant": "paper"}, "variant='paper' needs"),
        ({"normalize": True}, "normalize=True"),
    ]:
        with pytest.raises(ValueError, match=message):
            clone(model).set_params(**options).fit(graph)
    with pytest.raises(ValueError, match="connectivity graph"):
        model.fit(graph.sign())
    with pytest.raises(ValueError, match="stores no distance"):
        model.fit(csr_array(graph.shape))
    with pytest.warns(UserWarning, match="at most 5 distinct neighbors"):
        kdpck.DensityPeaks(metric="precomputed").fit(graph)


@pytest.mark.parametrize(
    ("make_invalid", "message"),
    [
        (lambda D: D[:, :3], "square matrix"),
        (lambda D: D[0], "squareform"),
        (lambda D: -D, "Negative values"),
        (lambda D: csr_array(-D), "Negative values"),
        (lambda D: np.exp(-D), "similarities"),
        (lambda D: np.where(D > 0.5, np.inf, D), "infinity.*large finite value"),
        (lambda D: csr_array(np.where(D > 0.5, np.nan, D)), "NaN"),
        (np.triu, "both triangles"),
        (np.tril, "both triangles"),
        (lambda D: csr_array(np.triu(D)), "only one triangle"),
        (lambda D: csr_array(np.tril(D)), "only one triangle"),
        (lambda D: np.where(D < 0.3, D, 0), "as a sparse matrix"),
        (lambda D: coo_array(([1.0, 1.0], ([0, 0], [1, 1])), D.shape), "more than once"),
        (lambda D: csr_array(([1.0, 1.0], [1, -1], [0, 1, 2]), (2, 2)), "with -1"),
    ],
)
def test_invalid_matrix_is_rejected(rng, make_invalid, message):
    X = rng.random((30, 2))
    with pytest.raises(ValueError, match=message):
        kdpck.KDPC(metric="precomputed").fit(make_invalid(compute_distances(X, X)))


def test_mostly_duplicate_matrix_with_rounding_errors_is_accepted():
    X = np.r_[np.zeros(20), 5, 6, 0][:, None]
    matrix = compute_distances(X, X)
    matrix[0, 3] = matrix[3, 0] = 1e-8
    assert kdpck.knn(matrix, 1, metric="precomputed")[0][20, 0] == 1


def test_queries_must_have_a_column_for_each_training_row():
    model = kdpck.NearestNeighbors(n_neighbors=1, metric="precomputed").fit([[0, 2], [2, 0]])
    with pytest.raises(ValueError, match="to the 2 training rows"):
        model.kneighbors([[1, 2, 3]])


def test_pairwise_distances_validates_the_matrix():
    actual = kdpck.pairwise_distances([[-1e-17, 2], [2, 0]], metric="precomputed")
    assert actual.tolist() == [[0, 2], [2, 0]]
    with pytest.raises(ValueError, match="each of the 3 rows of Y"):
        kdpck.pairwise_distances([[1, 2]], np.zeros((3, 3)), metric="precomputed")
