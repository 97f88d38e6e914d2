import multiprocessing
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import array_api_strict as strict
import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

import kdpck
from kdpck._backend import Device
from kdpck._backend import device as device_module
from kdpck._backend.config import current_config

CALLS = [
    lambda X, **options: kdpck.knn(X, 2, **options)[1],
    lambda X, **options: kdpck.top_k(X, 2, **options)[1],
    lambda X, **options: kdpck.pairwise_distances(X, **options).round(9),
    lambda X, **options: kdpck.local_density(X, 2, **options).round(9),
    lambda X, **options: kdpck.KDPCKMeans(3, **options).fit(X).predict(X),
    lambda X, **options: kdpck.KMeans(3, random_state=0, **options).fit_predict(X),
]


@pytest.mark.parametrize("call", CALLS)
def test_missing_cupy_error_names_the_extra(monkeypatch, call):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert kdpck.available_backends() == ["cpu"]
    with pytest.raises(kdpck.BackendUnavailableError, match=r"needs CuPy.*cuda12"):
        call(np.eye(4), backend="gpu")


def test_missing_driver_error_names_the_driver(monkeypatch):
    def raise_driver_error():
        raise RuntimeError("cudaErrorInsufficientDriver")

    cuda = SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=raise_driver_error))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda, ndarray=type("A", (), {})))
    assert kdpck.available_backends() == ["cpu"]
    with pytest.raises(kdpck.BackendUnavailableError, match="no working NVIDIA driver"):
        kdpck.knn(np.eye(4), 1, backend="gpu")


@pytest.mark.parametrize("call", CALLS)
def test_gpu_backend_returns_host_arrays_for_host_input(backend, monkeypatch, rng, call):
    X, requests = rng.normal(size=(60, 3)), []
    if backend.name != "gpu":
        device = Device.from_array(backend.to_device(X))
        monkeypatch.setattr(device_module, "get_gpu_device", lambda: requests.append(1) or device)
    actual = call(X, backend="gpu")
    assert requests or backend.name == "gpu"
    assert isinstance(actual, np.ndarray)
    assert_array_equal(actual, call(X, backend="cpu"))


def test_cpu_backend_returns_device_arrays_for_device_input(backend, rng):
    X = rng.normal(size=(60, 3))
    assert_array_equal(
        backend.to_numpy(kdpck.knn(backend.to_device(X), 2, backend="cpu")[1]), kdpck.knn(X, 2)[1]
    )


def test_fused_kernels_raise_for_unsupported_library():
    with (
        kdpck.config_context(kernels="fused"),
        pytest.raises(ValueError, match="fused"),
    ):
        kdpck.knn(strict.eye(3), 1)


def test_config_is_nested_and_thread_local():
    with kdpck.config_context(kernels="portable"), ThreadPoolExecutor(1) as pool:
        with kdpck.config_context(working_memory=3):
            assert current_config.get() == ("portable", 3)
            assert pool.submit(current_config.get).result() == ("auto", None)
        assert current_config.get() == ("portable", None)


def fit_labels(X, kernels="auto"):
    with kdpck.config_context(kernels=kernels):
        return kdpck.KDPCKMeans(5, n_jobs=2).fit_predict(X)


def test_concurrent_calls_agree_and_release_threads(rng):
    X = rng.normal(size=(9000, 6))
    expected, before = fit_labels(X), (threadpool_info(), threading.active_count())
    with ThreadPoolExecutor(4) as pool:
        for labels in pool.map(fit_labels, [X] * 4, ["auto", "portable"] * 2):
            assert_array_equal(labels, expected)
    assert (threadpool_info(), threading.active_count()) == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork_and_joblib_after_fit(rng):
    X = rng.normal(size=(70000, 2))
    expected = fit_labels(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit_labels, [X]).get(timeout=120), expected)
    assert_array_equal(joblib.Parallel(2)([joblib.delayed(fit_labels)(X)])[0], expected)


@pytest.mark.parametrize("kernels", ["fused", "portable"])
@pytest.mark.parametrize(
    "call",
    [
        lambda X: kdpck.knn(X[:6000], 3),
        lambda X: kdpck.KMeans(1000, init=X[:1000], max_iter=2).fit(X),
    ],
)
def test_peak_memory_is_linear(rng, kernels, call):
    """Either would take 120 MB or more."""
    X = rng.normal(size=(30000, 24)).astype("f4")
    with kdpck.config_context(kernels=kernels, working_memory=4):
        call(X)
        tracemalloc.start()
        call(X)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes < 12e6
