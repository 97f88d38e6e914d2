"""Transfers between devices, and recovery from out-of-memory errors."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kdpck
from kdpck._backend import Device, context, open_context
from kdpck._backend import device as device_module
from kdpck._kernels.portable import PortableKernels

from ..conftest import force_algorithm


def search(algorithm, X, queries=None):
    with force_algorithm(algorithm):
        return kdpck.knn(X, 3, queries=queries)[1]


CALLS = {
    "brute_force": lambda X: search("brute force", X),
    "tree": lambda X: search("tree", X[:, :2]),
    "products": lambda X: search("products", X, X[:5, :]),
    "matrix": lambda X: kdpck.pairwise_distances(X),
    "kmeans": lambda X: kdpck.KMeans(4, init=X[:4, :]).fit(X).predict(X),
}


class OutOfMemoryError(MemoryError):
    """Has the class name that CuPy and torch use."""


def fail_above_budget(monkeypatch, task_bytes):
    """Make the kernels run out of memory above a budget. Return the list of failures."""
    failures = []

    def limit_memory(kernel):
        def run(self, *args):
            if self.context.task_bytes > task_bytes:
                failures.append(kernel)
                raise OutOfMemoryError("Out of memory allocating 512 bytes")
            return kernel(self, *args)

        return run

    for name in [
        "compute_sq_distances",
        "compute_paired_sq_distances",
        "query_tree_knn",
        "select_candidates",
        "accumulate_cluster_sums",
    ]:
        monkeypatch.setattr(PortableKernels, name, limit_memory(getattr(PortableKernels, name)))
    return failures


@pytest.mark.only_on("strict", "torch", "gpu")
@pytest.mark.parametrize("name", CALLS)
class TestOutOfMemory:
    def test_retry_reduces_tile_size(self, backend, rng, monkeypatch, name):
        X = backend.to_device(rng.normal(size=(200, 6)))
        expected = backend.to_numpy(CALLS[name](X))
        failures = fail_above_budget(monkeypatch, 2**22)
        assert_array_equal(backend.to_numpy(CALLS[name](X)), expected)
        assert failures

    def test_error_names_parameters_to_change(self, backend, rng, monkeypatch, name):
        fail_above_budget(monkeypatch, 0)
        with pytest.raises(MemoryError, match=r"512 bytes.*working_memory.*backend='cpu'"):
            CALLS[name](backend.to_device(rng.normal(size=(200, 6))))


def test_failed_attempt_is_freed_before_retry():
    references = []

    def stage(context):
        if references:
            return references[0]()
        tile = np.empty(3)
        references.append(weakref.ref(tile))
        raise OutOfMemoryError

    with open_context([], "cpu") as cpu_context:
        assert cpu_context.retry(stage) is None


def test_other_errors_are_not_retried():
    attempts = []

    def stage(context):
        attempts.append(context)
        raise RuntimeError("illegal address")

    with pytest.raises(RuntimeError, match="illegal"), open_context([], "cpu") as cpu_context:
        cpu_context.retry(stage)
    assert len(attempts) == 1


@pytest.mark.parametrize(("free", "budget"), [(0, 2**20), (6 * 2**30, 2**30), (2**37, 2**33)])
def test_tiles_are_sized_from_free_memory(monkeypatch, free, budget):
    monkeypatch.setattr(context, "get_free_bytes", lambda _: free)
    monkeypatch.setattr(Device, "on_gpu", True)
    assert context._get_working_bytes(device_module.HOST, None) == budget


def test_transfer_accepts_reversed_read_only_arrays(backend):
    x = np.arange(4.0)[::-1]
    x.flags.writeable = False
    device = Device.from_array(backend.to_device([0.0]))
    assert backend.to_numpy(device.transfer(x)).tolist() == [3, 2, 1, 0]


@pytest.mark.only_on("torch")
class TestEmulatedGpu:
    @pytest.fixture(autouse=True)
    def emulate_gpu(self, backend, monkeypatch):
        monkeypatch.setattr(Device, "on_gpu", property(lambda device: device.xp is not np))
        monkeypatch.setattr(Device, "activate", lambda _: device_module.nullcontext())
        monkeypatch.setattr(context, "get_free_bytes", lambda _: 2**30)
        monkeypatch.setattr(device_module, "to_host", assert_host_array)
        monkeypatch.setattr(device_module, "get_gpu_device", None)

    def test_gpu_backend_uses_device_of_tensor(self, backend, rng):
        X = rng.normal(size=(50, 3))
        actual = kdpck.knn(backend.to_device(X), 2, backend="gpu")[1]
        assert_array_equal(backend.to_numpy(actual), kdpck.knn(X, 2)[1])

    def test_transfer_between_libraries_shares_memory(self, backend):
        import array_api_strict as strict

        tensor = backend.to_device([1.0, 2.0]).requires_grad_()
        shared = Device.from_array(strict.zeros(1)).transfer(tensor)
        tensor.detach()[0] = 5
        assert float(shared[0]) == 5


def assert_host_array(x):
    assert isinstance(x, np.ndarray)
    return x


@pytest.mark.only_on("gpu", "triton")
class TestGpu:
    @pytest.mark.parametrize("name", CALLS)
    def test_no_device_array_is_transferred_to_host(self, backend, rng, monkeypatch, name):
        X = backend.to_device(rng.normal(size=(200, 6)))
        monkeypatch.setattr(device_module, "to_host", assert_host_array)
        assert backend.to_numpy(CALLS[name](X)).shape[0]

    @pytest.mark.parametrize("name", CALLS)
    def test_kernels_use_current_stream(self, backend, rng, name):
        X = backend.to_device(rng.normal(size=(3000, 6)))
        expected, matrix = backend.to_numpy(CALLS[name](X)), backend.xp.ones((4096, 4096))
        with backend.xp.cuda.Stream(non_blocking=True):
            delayed = X + 0 * (matrix @ matrix @ matrix)[0, 0]
            assert_array_equal(backend.to_numpy(CALLS[name](delayed)), expected)

    def test_input_on_non_current_device(self, backend, rng):
        X = rng.normal(size=(200, 6))
        with backend.xp.cuda.Device(backend.xp.cuda.runtime.getDeviceCount() - 1) as device:
            on_last_device = backend.to_device(X)
        actual = CALLS["tree"](on_last_device)
        assert actual.device == device
        assert_array_equal(actual.get(), kdpck.knn(backend.to_device(X[:, :2]), 3)[1].get())

    def test_memory_pool_limit_reduces_tile_size(self, backend, rng):
        X = backend.to_device(rng.normal(size=(20000, 40)))
        pool = backend.xp.get_default_memory_pool()
        expected = backend.to_numpy(kdpck.knn(X, 3)[1])
        pool.free_all_blocks()
        pool.set_limit(size=pool.total_bytes() + 2**29)
        try:
            with kdpck.config_context(working_memory=2**15):
                assert_array_equal(backend.to_numpy(kdpck.knn(X, 3)[1]), expected)
        finally:
            pool.set_limit(size=0)

    @pytest.mark.parametrize("option", ["auto", "gpu"])
    @pytest.mark.parametrize("name", ["knn", "fit"])
    def test_cuda_tensors_stay_on_the_device(self, backend, rng, monkeypatch, option, name):
        torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("this torch was built without CUDA")
        X = backend.to_device(rng.normal(size=(500, 12)))
        call = {
            "knn": lambda data: kdpck.knn(data, 3, queries=X, backend=option)[1],
            "fit": lambda data: kdpck.KMeans(4, init=X[:4], backend=option).fit_predict(data),
        }[name]
        expected = backend.to_numpy(call(X))
        monkeypatch.setattr(device_module, "to_host", assert_host_array)
        actual = call(torch.from_dlpack(X))
        assert actual.is_cuda
        assert_array_equal(actual.cpu().numpy(), expected)
