import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn import metrics as sklearn_metrics

import kdpck
from kdpck.metrics import silhouette_samples, silhouette_score

from .conftest import override_tuning


def compute_reference(distances, labels):
    expected = np.zeros(len(labels))
    for i, label in enumerate(labels):
        if (size := np.sum(labels == label)) > 1:
            a = distances[i, labels == label].sum() / (size - 1)
            b = min(distances[i, labels == other].mean() for other in set(labels) - {label})
            expected[i] = (b - a) / (max(a, b) or 1)
    return expected


@pytest.fixture
def labels(rng):
    """Singletons, clusters that share a tile of 16 rows, and clusters of several tiles."""
    return rng.permutation(np.repeat(np.arange(9), [1, 3, 40, 16, 2, 1, 9, 7, 21]))


@pytest.mark.parametrize("tile_rows", [16, 512])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "precomputed"])
def test_samples_equal_the_reference(backend, monkeypatch, rng, labels, metric, tile_rows):
    override_tuning(monkeypatch, silhouette_tile_rows=tile_rows)
    X = rng.normal(size=(100, 3)) + labels[:, None] % 3
    distances = cdist(X, X, metric.replace("precomputed", "canberra"))
    if metric == "precomputed":
        X = distances = distances * rng.uniform(1, 2, distances.shape)
    actual = silhouette_samples(backend.to_device(X), backend.to_device(labels), metric=metric)
    assert_allclose(backend.to_numpy(actual), compute_reference(distances, labels), atol=1e-9)


@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [("f8", 1e9, 1), ("f8", 0, 1e200), ("f8", 0, 1e-200), ("f4", 1e5, 1), ("f4", 0, 2.0**124)],
)
def test_duplicates_offsets_and_magnitudes(backend, rng, labels, dtype, offset, scale):
    grid = rng.integers(3, size=(100, 2)) * (labels[:, None] > 2)
    X = backend.to_device((grid * float(scale) + offset).astype(dtype))
    for metric in "euclidean", "sqeuclidean":
        actual = backend.to_numpy(silhouette_samples(X, labels, metric=metric))
        assert actual.dtype == dtype
        assert_allclose(actual, compute_reference(cdist(grid, grid, metric), labels), atol=1e-6)


@pytest.mark.parametrize(
    "metric", ["euclidean", "haversine", "manhattan", "minkowski", "precomputed"]
)
@pytest.mark.parametrize("sample_size", [None, 50, 500])
def test_score_equals_scikit_learn(rng, labels, metric, sample_size):
    X = rng.uniform(-1, 1, (100, 2))
    X = pd.DataFrame(cdist(X, X) if metric == "precomputed" else X)
    names = [f"cluster {label}" for label in labels]
    options = {"metric": metric, "sample_size": sample_size, "random_state": 3}
    options |= {"p": 3} if metric == "minkowski" else {}
    expected = sklearn_metrics.silhouette_score(X, names, **options)
    assert silhouette_score(X, names, **options) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_wide_and_sparse_rows(monkeypatch, rng, labels, metric, is_sparse):
    override_tuning(monkeypatch, silhouette_tile_rows=32)
    X = rng.normal(size=(100, 900)) * (rng.uniform(size=(100, 900)) < 0.01)
    X[:, 0], X[50:60] = labels + 1, X[:10]
    expected = compute_reference(cdist(X, X, metric) * (1 - np.eye(100)), labels)
    actual = silhouette_samples(csr_array(X) if is_sparse else X, labels, metric=metric)
    assert_allclose(actual, expected, atol=1e-8)


def test_many_clusters_need_little_memory_and_threads_change_nothing(rng):
    X, labels = rng.normal(size=(4000, 2)), np.arange(4000) // 2
    expected = silhouette_samples(X, labels, n_jobs=3)
    tracemalloc.start()
    with kdpck.config_context(working_memory=8):
        actual = silhouette_samples(X, labels, n_jobs=1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(actual, expected)
    assert peak_bytes < 12 * 2**20  # A sum for each row and cluster would take 61 MiB.


@pytest.mark.parametrize(
    ("X", "labels", "options", "message"),
    [
        (np.eye(3), [0, 0, 0], {}, "Number of labels is 1"),
        (np.eye(3), [0, 1, 2], {}, "Number of labels is 3"),
        (np.eye(3), [0, 1], {}, "one label for each of the 3 rows"),
        (np.eye(3), [0, 1, np.nan], {}, "missing value"),
        (np.eye(3), [0, 1, 1], {"metric": "dice"}, "'precomputed'"),
        (np.eye(3), [0, 1, 1], {"sample_size": 0}, "sample_size must be at least 1"),
        (np.eye(3), [0, 1, 1], {"metric": "precomputed"}, "diagonal"),
        (np.eye(3) - 1, [0, 1, 1], {"metric": "precomputed"}, "Negative"),
        (np.zeros((3, 2)), [0, 1, 1], {"metric": "precomputed"}, "square"),
    ],
)
def test_invalid_input_is_refused(X, labels, options, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score(X, labels, **options)
