"""Worker failures, GPU workers, and the threads and ports that workers use."""

import os
import pathlib
from importlib import import_module
from itertools import count
from types import SimpleNamespace

import array_api_strict as strict
import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import kdpck
from kdpck._backend import Device, open_context
from kdpck._backend import device as device_module
from kdpck._dask import dataset as dask_dataset
from kdpck._dask import validation, workers
from kdpck._dask.graph import compute
from kdpck._dask.workers import Workers
from kdpck._protocols import ExecutionOptions

from .tools import make_sorted_blobs


def exit_during(module, name, n_calls, marker_path):
    """Make the first worker that calls a function `n_calls` times exit."""
    module, calls = import_module(module), count(1)
    function = getattr(module, name)

    def call_or_exit(*args):
        if next(calls) == n_calls and not os.path.exists(marker_path):
            pathlib.Path(marker_path).touch()
            os._exit(1)
        return function(*args)

    setattr(module, name, call_or_exit)


def test_fit_recovers_from_worker_exit(client, rng, tmp_path):
    X = rng.normal(size=(2000, 2))
    model, lazy = kdpck.KMeans(5, init=X[:5], tol=0, max_iter=10), da.from_array(X, (250, 2))
    expected = clone(model).fit(lazy)
    client.run(exit_during, "kdpck._kmeans.step", "run_lloyd_step", 15, str(tmp_path / "died"))
    model.fit(lazy)
    assert (tmp_path / "died").exists()
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.labels_.compute(), expected.predict(X))


def test_search_recovers_from_worker_exit(client, rng, tmp_path):
    X = rng.normal(size=(2000, 2))
    client.run(exit_during, "kdpck._dask.index", "select_k_nearest", 2, str(tmp_path / "died"))
    actual = dask.compute(*kdpck.knn(da.from_array(X, (250, 2)), 5))
    assert (tmp_path / "died").exists()
    assert_array_equal(actual, kdpck.knn(X, 5))


def set_gpu_emulation(is_enabled):
    """Map `backend="gpu"` to array-api-strict's second device, and count its uses."""
    if is_enabled:
        device_module.original_get_gpu_device, uses = device_module.get_gpu_device, count()
        device = Device.from_array(strict.zeros(0, device=strict.Device("device1")))
        device_module.get_gpu_device = lambda: (next(uses), device)[1]
        device_module.get_gpu_device.uses = uses
        return 0
    uses, device_module.get_gpu_device = (
        device_module.get_gpu_device.uses,
        device_module.original_get_gpu_device,
    )
    return next(uses)


@pytest.fixture
def gpu_workers(client, monkeypatch):
    monkeypatch.setattr(device_module, "get_gpu_device", None)  # The client needs none.
    client.run(set_gpu_emulation, True)
    yield
    assert sum(client.run(set_gpu_emulation, False).values())


@pytest.mark.usefixtures("gpu_workers")
class TestGpuWorkers:
    def test_kmeans(self, rng):
        X, weights = make_sorted_blobs(rng, 3600, 2, 3, "f4"), rng.random(3600)
        lazy, expected = da.from_array(X, (1800, 2)), kdpck.KDPCKMeans(3, normalize=True)
        model = clone(expected).set_params(backend="gpu").fit(lazy, sample_weight=weights)
        assert_array_equal(model.labels_.compute(), expected.fit_predict(X, sample_weight=weights))
        assert_allclose(model.transform(lazy).compute(), expected.transform(X), atol=1e-6)

    @pytest.mark.parametrize("d", [2, 10])
    def test_search(self, rng, d):
        X = make_sorted_blobs(rng, 100, d, 2)
        lazy, expected = da.from_array(X, (50, d)), kdpck.KDPC(2).fit(X)
        model = kdpck.KDPC(2, backend="gpu").fit(lazy)
        assert_array_equal(model.parent_, expected.parent_)
        assert_array_equal(model.predict(X[:5]), expected.labels_[:5])


@pytest.mark.skipif("gpu" in kdpck.available_backends(), reason="needs a machine with no GPU")
@pytest.mark.usefixtures("client")
def test_workers_without_a_gpu_do_not_fall_back():
    with pytest.raises(kdpck.BackendUnavailableError):
        kdpck.KMeans(1, backend="gpu").fit(da.ones((4, 2)))


def get_settings(context, _):
    return context.n_threads, context.kernels, context.task_bytes


@pytest.mark.usefixtures("client")
def test_task_is_single_threaded_unless_n_jobs_is_positive():
    with kdpck.config_context(kernels="portable", working_memory=2):
        jobs = [
            Workers.from_settings("auto", n).make_job(get_settings, None) for n in (None, -1, 2)
        ]
    assert compute(jobs) == [(1, "portable", 2**21)] * 2 + [(2, "portable", 2**20)]


def test_cluster_listens_only_on_loopback(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    sockets = [s for p in processes for s in p.net_connections() if s.status == psutil.CONN_LISTEN]
    assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}


def test_fit_releases_worker_memory(client):
    before = set(client.who_has())
    model = kdpck.KDPCKMeans(2).fit(da.from_array(np.arange(40.0).reshape(20, 2), (5, 2)))
    client.submit(int).result()  # The scheduler processes releases in order.
    assert not [key for key in client.who_has().keys() - before if "kdpck" in str(key)]
    assert model.labels_.compute().shape == (20,)


@pytest.mark.parametrize(("on_gpu", "is_persisted"), [(False, True), (True, False)])
def test_gpu_chunks_are_persisted_by_device_memory(client, monkeypatch, on_gpu, is_persisted):
    monkeypatch.setattr(dask_dataset, "get_free_gpu_bytes", lambda: 1000)
    monkeypatch.setattr(
        validation, "Device", SimpleNamespace(from_array=lambda _: SimpleNamespace(on_gpu=on_gpu))
    )
    with open_context(None, "cpu") as context:
        dataset = validation.validate_dataset(
            context, da.ones((100, 2), chunks=(50, 2)), "X", ExecutionOptions("auto")
        )
        assert dataset.persist(context).is_persisted == is_persisted


def test_shared_gpu_memory_is_counted_once(monkeypatch):
    reports = {"a": (("host", "gpu0"), 10), "b": (("host", "gpu0"), 10), "c": (("host", "gpu1"), 5)}
    monkeypatch.setattr(
        workers, "get_current_client", lambda: SimpleNamespace(run=lambda _: reports)
    )
    assert workers.get_free_gpu_bytes() == 15
