"""The formats, dtypes and defects of sparse input, and the options that need dense rows."""

import pickle
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import kdpck

from ..conftest import override_tuning
from .matrices import make_dense_rows, make_documents


def assert_same_neighbors(actual, expected, metric="euclidean"):
    results = (kdpck.knn(X, 5, metric=metric) for X in (actual, expected))
    for actual_array, expected_array in zip(*results, strict=True):
        assert_array_equal(actual_array, expected_array, strict=True)


def make_noncanonical(X):
    """Return `X` with each entry in two halves, explicit zeros, and descending columns."""
    canonical = csr_array(X)
    data, indices = [], []
    for row in np.split(np.arange(canonical.nnz), canonical.indptr[1:-1]):
        data.append(np.r_[np.tile(canonical.data[row][::-1] / 2, 2), 0, 1, -1])
        indices.append(np.r_[np.tile(canonical.indices[row][::-1], 2), 3, 7, 7])
    indptr = np.cumsum([0, *map(len, data)])
    return csr_array((np.concatenate(data), np.concatenate(indices), indptr), X.shape)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_every_format(rng, layout, kind):
    X = make_dense_rows("real", rng, 30)
    assert_same_neighbors(getattr(scipy.sparse, f"{layout}_{kind}")(X), X)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.longdouble])
@pytest.mark.parametrize("n_columns", [10, 150])
def test_every_dtype(rng, dtype, n_columns):
    X = make_dense_rows("counts", rng, 30)[:, :n_columns].astype(dtype)
    assert_same_neighbors(csr_array(X), X)


@pytest.mark.parametrize("tile_bytes", [2**13, 2**22])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_noncanonical_matrix_is_read_but_not_modified(rng, monkeypatch, metric, tile_bytes):
    override_tuning(monkeypatch, max_tile_bytes=tile_bytes)
    X = make_dense_rows("counts", rng)
    X[:4] = 0
    matrix = make_noncanonical(X)
    matrix.has_canonical_format = True  # SciPy does not clear the flag when its arrays change.
    for array in matrix.data, matrix.indices, matrix.indptr:
        array.flags.writeable = False
    assert_same_neighbors(matrix, X, metric)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_matrix_without_entries(metric):
    X = csr_array((20, 100))
    assert_same_neighbors(X, X.toarray(), metric)
    assert kdpck.KDPC(metric=metric).fit(X).n_clusters_ == 1


@pytest.mark.parametrize("make_model", [kdpck.KMeans, kdpck.KDPCKMeans])
def test_kmeans_without_entries(make_model):
    model = make_model(1).fit(csr_array((20, 100)))
    assert_array_equal(model.cluster_centers_, np.zeros((1, 100)))


def test_cupy_matrix_is_converted_by_its_own_methods(rng, monkeypatch):
    class CupyMatrix:
        def __init__(self, matrix):
            self.shape, self.data, self.tocsr = matrix.shape, matrix.data, matrix.tocsr

    module = SimpleNamespace(issparse=lambda X: isinstance(X, CupyMatrix))
    monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", module)
    X = make_dense_rows("counts", rng)
    assert_same_neighbors(CupyMatrix(make_noncanonical(X)), X)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "a missing value"), (-np.inf, "infinity")])
def test_non_finite_value_is_located(rng, value, cause):
    X = make_dense_rows("real", rng)
    X[:9], X[9, 0], X[50, 2] = 0, value, value
    with pytest.raises(ValueError, match=f"Column 0 of X contains {cause}.* row 9"):
        kdpck.KMeans(2).fit(scipy.sparse.csc_array(X))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (scipy.sparse.coo_array(np.ones(5)), "two dimensions"),
        (csr_array((0, 50)), "no rows"),
        (csr_array(np.eye(50) * 1j), "Complex"),
        (csr_array(([1.0, 1], [0, 50], [0, 1, 2]), (2, 50)), "not a valid sparse matrix"),
        (csr_array(([1.0, 1], [-1, 0], [0, 1, 2]), (2, 50)), "not a valid sparse matrix"),
        (csr_array(([2**60, 2**60 + 1], [0, 0], [0, 1, 2]), (2, 50)), "more digits"),
    ],
)
def test_invalid_matrix_error_names_cause(X, message):
    with pytest.raises(ValueError, match=message):
        kdpck.knn(X, 1)


@pytest.mark.parametrize("n_columns", [2, 150])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (kdpck.KDPC(normalize=True).fit, "normalize=True.*MaxAbsScaler"),
        (kdpck.KDPCKMeans(normalize=True).fit, "normalize=True.*MaxAbsScaler"),
        (kdpck.NearestNeighbors(p=1).fit, "metric='manhattan'.*cosine"),
        (kdpck.KMeans(metric="haversine").fit, "metric='haversine'.*cosine"),
        (lambda X: kdpck.pairwise_distances(X, metric="chebyshev"), "metric='chebyshev'"),
        (kdpck.DensityPeaks().fit, "DensityPeaks.*KDPC"),
    ],
)
def test_option_that_needs_dense_rows_is_named(rng, call, message, n_columns):
    with pytest.raises(TypeError, match=message):
        call(csr_array(make_dense_rows("real", rng)[:, :n_columns]))


@pytest.mark.parametrize("make_model", [kdpck.KNeighborsClassifier, kdpck.KDPC])
def test_model_keeps_a_copy_and_pickles_without_private_classes(rng, make_model):
    X, y = make_documents(rng)
    matrix = csr_array(X)
    model = make_model(metric="cosine").fit(matrix, y)
    matrix.data[:] = 7
    saved = pickle.dumps(model)
    assert b"kdpck._" not in saved
    restored = pickle.loads(saved)
    assert_array_equal(restored.training_rows_.toarray(), X)
    assert_array_equal(restored.predict(X), make_model(metric="cosine").fit(X, y).predict(X))


def test_pipelines(rng):
    topics = np.arange(90) % 3
    words = rng.integers(12, size=(90, 8)) + 100 * topics[:, None]
    words[:, 0] = 1000 + np.arange(90)
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    labels = make_pipeline(TfidfVectorizer(), kdpck.KDPCKMeans(3)).fit(texts).predict(texts)
    assert_array_equal(labels, labels[topics])
    assert len(set(labels)) == 3
    model = make_pipeline(OneHotEncoder(), kdpck.KNeighborsClassifier(1))
    assert model.fit(words, topics).score(words, topics) == 1


@pytest.mark.parametrize(
    "model", [kdpck.KMeans(2, max_iter=3), kdpck.KDPCKMeans(2), kdpck.KDPC(metric="cosine")]
)
def test_wide_rows_are_never_made_dense(rng, model):
    X = scipy.sparse.random_array((800, 300_000), density=1e-4, rng=rng)
    model.fit(X.tocsr()[:50])  # Compiles the kernels.
    tracemalloc.start()
    try:
        model.fit(X).predict(X)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8 * X.shape[0] * X.shape[1] / 20


@pytest.mark.parametrize("make_model", [kdpck.KDPCKMeans, kdpck.KDPC])
def test_plot_projects_sparse_rows_like_dense_ones(rng, make_model):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    X = make_documents(rng)[0]
    model, axes = make_model(3).fit(csr_array(X)), figure.subplots(2)
    actual, expected = (
        kdpck.plot.clusters(model, rows, ax=ax).collections[0].get_offsets()
        for rows, ax in zip((csr_array(X), X), axes, strict=True)
    )
    assert_allclose(abs(actual), abs(expected), atol=1e-8)
