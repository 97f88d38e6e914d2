"""Memory maps, and host data that exceeds GPU memory, are processed one chunk at a time."""

import tracemalloc
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import kdpck
from kdpck._backend import Device, spill
from kdpck._backend import device as device_module
from kdpck._data import dataset
from kdpck._execution import streaming


@pytest.fixture
def make_memmap(tmp_path):
    def save(X):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", X)
        return np.load(path, mmap_mode="r")

    return save


@pytest.fixture
def require_streaming(monkeypatch):
    """Limit `working_memory`, and fail unless the test splits an input into chunks."""
    make_slices = Mock(wraps=streaming.make_slices)
    monkeypatch.setattr(streaming, "make_slices", make_slices)
    with kdpck.config_context(working_memory=0.5):
        yield
    assert make_slices.called, "No input was streamed."


def make_sorted_blobs(rng, n, d, n_clusters=5):
    centers = rng.uniform(-90, 90, (n_clusters, d))
    return centers[np.arange(n) * n_clusters // n] + 5 * rng.normal(size=(n, d))


def assert_same_fit(actual, expected):
    assert_array_equal(actual.labels_, expected.labels_, strict=True)
    assert actual.cluster_centers_.dtype == expected.cluster_centers_.dtype
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_, rtol=1e-5)
    assert actual.inertia_ == pytest.approx(expected.inertia_, rel=1e-6)


@pytest.mark.usefixtures("require_streaming")
class TestMemoryMaps:
    @pytest.mark.parametrize("layout", ["f4", "f2", "i1", ">f8", "fortran"])
    @pytest.mark.parametrize("options", [{}, {"normalize": True}, {"metric": "cosine"}], ids=str)
    def test_fit_matches_in_memory_without_copying(
        self, rng, make_memmap, monkeypatch, layout, options
    ):
        monkeypatch.setattr(dataset, "get_free_bytes", lambda _: 0)  # Disables stored bounds.
        X = make_sorted_blobs(rng, 40_000, 32)
        X = np.asfortranarray(X) if layout == "fortran" else X.astype(layout)
        model, memmap = kdpck.KDPCKMeans(5, **options), make_memmap(X)
        expected = clone(model).fit(X)
        tracemalloc.start()
        try:
            model.fit(memmap)
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert_same_fit(model, expected)
        assert peak_bytes < X.size * expected.cluster_centers_.itemsize

    @pytest.mark.parametrize("free_bytes", [0, 2**40])
    def test_lloyd_matches_with_and_without_stored_bounds(
        self, rng, make_memmap, monkeypatch, free_bytes
    ):
        monkeypatch.setattr(dataset, "get_free_bytes", lambda _: free_bytes)
        X, weights = rng.normal(size=(5000, 2)), rng.integers(3, size=5000)
        model = kdpck.KMeans(4, init=X[[0, 1, 2, 2]], tol=0)
        expected = clone(model).fit(X, sample_weight=weights)
        map_reduce, has_states = dataset.StreamingDataset.map_reduce, []

        def record_states(self, context, task, states, *shared):
            has_states.append(states is not None)
            return map_reduce(self, context, task, states, *shared)

        monkeypatch.setattr(dataset.StreamingDataset, "map_reduce", record_states)
        assert_same_fit(model.fit(make_memmap(X), sample_weight=weights), expected)
        assert has_states[-1] == (free_bytes > 0)
        assert model.n_iter_ <= expected.n_iter_ + 1 < model.max_iter

    @pytest.mark.parametrize(
        "model",
        [
            kdpck.KMeans(5, random_state=0),
            kdpck.KMeans(5, random_state=0, init="random", n_init=2),
            kdpck.KDPCKMeans(5, variant="paper", trim_outliers=True),
        ],
        ids=repr,
    )
    def test_initialization_matches_in_memory(self, rng, make_memmap, model):
        X = make_sorted_blobs(rng, 6000, 3)
        assert_same_fit(clone(model).fit(np.asarray(make_memmap(X))[::2]), model.fit(X[::2]))

    def test_predictions_match_in_memory(self, rng, make_memmap):
        X, y = make_sorted_blobs(rng, 5000, 3).astype("i2"), rng.integers(3, size=(100, 2))
        kmeans = kdpck.KMeans(5).fit(X)
        neighbors = kdpck.NearestNeighbors(radius=9).fit(X[::50])
        classifier = kdpck.KNeighborsClassifier().fit(X[::50], y)
        for method in [
            kmeans.predict,
            kmeans.transform,
            neighbors.kneighbors,
            lambda queries: neighbors.radius_neighbors_graph(queries, mode="distance").toarray(),
            classifier.predict_proba,
            kdpck.KNeighborsClassifier().fit(X[::50], y[:, 0].astype(str)).predict,
            kdpck.KDPC(5).fit(X[::50]).predict,
        ]:
            actual, expected = method(make_memmap(X)), method(X)
            assert type(actual) is type(expected)
            assert_array_equal(actual, expected, strict=True)
        assert kmeans.score(make_memmap(X)) == pytest.approx(kmeans.score(X))

    def test_nan_in_last_chunk_reports_global_row(self, rng, make_memmap):
        X = rng.normal(size=(5000, 3))
        model = kdpck.KMeans(2).fit(X)
        labels, X[4990, 2] = model.labels_, np.nan
        for call in model.fit, model.predict:
            with pytest.raises(ValueError, match=r"Column 2 of X .*NaN.*, first in row 4990\."):
                call(make_memmap(X))
        assert model.labels_ is labels

    def test_large_results_spill_to_disk(self, rng, make_memmap, monkeypatch):
        X = rng.normal(size=(5000, 3))
        monkeypatch.setattr(spill, "get_free_bytes", lambda _: 1000)
        model = kdpck.KDPCKMeans(2).fit(make_memmap(X))
        assert isinstance(model.labels_, np.memmap)
        assert_array_equal(model.labels_, model.predict(X))
        with pytest.raises(MemoryError, match="set TMPDIR"):
            spill.allocate_or_memmap((2**40, 2**20), np.int64)


def test_plusplus_selects_outliers_outside_initial_sample(rng):
    X = rng.normal(size=(400_000, 2))
    X[[7, 200_000, 399_000]] = [[1e4, 0], [0, 1e4], [-1e4, 0]]
    model = kdpck.KMeans(4, random_state=0, max_iter=1).fit(X)
    assert sorted(np.bincount(model.labels_)) == [1, 1, 1, len(X) - 3]


@pytest.mark.only_on("strict", "gpu")
@pytest.mark.usefixtures("require_streaming")
class TestInputExceedsDeviceMemory:
    @pytest.fixture
    def get_max_transfer_rows(self, backend, monkeypatch):
        """Use `backend` as a GPU with 256 KiB free; return a getter of its largest transfer."""
        device, transfer, row_counts = (
            Device.from_array(backend.to_device([0.0])),
            Device.transfer,
            [0],
        )

        def record_transfer(destination, x):
            if destination == device and isinstance(x, np.ndarray) and x.ndim:
                row_counts.append(len(x))
            return transfer(destination, x)

        monkeypatch.setattr(device_module, "get_gpu_device", lambda: device)
        monkeypatch.setattr(streaming, "get_free_bytes", lambda _: 2**18)
        monkeypatch.setattr(Device, "transfer", record_transfer)
        return lambda: max(row_counts)

    @pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
    def test_kmeans_transfers_chunks(self, rng, get_max_transfer_rows, container):
        X, weights = make_sorted_blobs(rng, 6000, 2, 3), rng.random(6000)
        expected = kdpck.KMeans(3, init=X[[0, 1, -1]]).fit(X, sample_weight=weights)
        model = clone(expected).set_params(backend="gpu").fit(container(X), sample_weight=weights)
        assert_same_fit(model, expected)
        assert_array_equal(model.predict(container(X)), expected.labels_, strict=True)
        assert_allclose(model.transform(container(X)), expected.transform(X), rtol=1e-9)
        assert 0 < get_max_transfer_rows() < len(X) / 3

    def test_initialization_transfers_chunks(self, rng, get_max_transfer_rows):
        X = make_sorted_blobs(rng, 9000, 8, 3)  # With 8 features, the sample has 2048 rows.
        actual = kdpck.KDPCKMeans(3, n_neighbors=3, backend="gpu").fit(X)
        assert_same_fit(actual, kdpck.KDPCKMeans(3, n_neighbors=3).fit(X))
        assert 0 < get_max_transfer_rows() <= len(X) / 3

    def test_kneighbors_transfers_query_chunks(self, rng, get_max_transfer_rows):
        X = rng.normal(size=(4000, 2))
        actual = kdpck.NearestNeighbors(backend="gpu").fit(X[:20]).kneighbors(X)
        assert_array_equal(actual, kdpck.knn(X[:20], 5, queries=X))
        assert 0 < get_max_transfer_rows() < len(X) / 2
