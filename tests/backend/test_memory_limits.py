"""Free memory under cgroups and RMM, and the host memory that a transfer stages."""

import sys
import tracemalloc
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kdpck._backend import Device, memory
from kdpck._backend import device as device_module
from kdpck._backend.device import HOST


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups are specific to Linux")
@pytest.mark.parametrize("controller", ["", "memory"], ids=["v2", "v1"])
@pytest.mark.parametrize("limited", [".", "slurm/job_7", "slurm/job_7/step_0"])
def test_tightest_cgroup_limit_applies(tmp_path, monkeypatch, controller, limited):
    _, limit_name, anonymous_key = memory._CGROUP_HIERARCHIES[controller]
    monkeypatch.setitem(
        memory._CGROUP_HIERARCHIES, controller, (tmp_path, limit_name, anonymous_key)
    )
    monkeypatch.setattr(memory, "_PROCESS_CGROUPS", tmp_path / "cgroup")
    (tmp_path / "cgroup").write_text(f"3:cpu,cpuacct:/other\n2:{controller}:/slurm/job_7/step_0\n")
    limits = {".": "max", "slurm": 9000, "slurm/job_7": "max", "slurm/job_7/step_0": "max"}
    for path, limit in (limits | {"other": 2000, limited: 5000}).items():
        (tmp_path / path).mkdir(parents=True, exist_ok=True)
        (tmp_path / path / "memory.stat").write_text(f"file 4000\n{anonymous_key} 1000\n")
        (tmp_path / path / limit_name).write_text(f"{limit}\n")
    assert memory.get_free_bytes(HOST) == 4000
    (tmp_path / limited / limit_name).write_text("max\n")
    assert memory.get_free_bytes(HOST) == 8000


class UpstreamResourceAdaptor(SimpleNamespace):
    def get_upstream(self):
        return self.upstream


RMM_MEMBERS = {
    "PoolMemoryResource": {"pool_size": lambda _: 7000},
    "StatisticsResourceAdaptor": {"allocation_counts": SimpleNamespace(current_bytes=3000)},
    "TrackingResourceAdaptor": {"get_allocated_bytes": lambda _: 2000},
    "LimitingResourceAdaptor": {
        "get_allocated_bytes": lambda _: 1000,
        "get_allocation_limit": lambda _: 1500,
    },
}


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ([], 100),
        (["PoolMemoryResource"], 7100),
        (["PoolMemoryResource", "StatisticsResourceAdaptor"], 4100),
        (["PoolMemoryResource", "TrackingResourceAdaptor"], 5100),
        (["PoolMemoryResource", "LimitingResourceAdaptor"], 500),
    ],
)
def test_rmm_pool_counts_as_free_memory(monkeypatch, resources, expected):
    def rmm_cupy_allocator(nbytes):
        raise AssertionError("A memory query must not allocate.")

    classes = {name: type(name, (UpstreamResourceAdaptor,), x) for name, x in RMM_MEMBERS.items()}
    resource = object()
    for name in resources:
        resource = classes[name](upstream=resource)
    mr = SimpleNamespace(
        get_current_device_resource=lambda: resource,
        UpstreamResourceAdaptor=UpstreamResourceAdaptor,
        **classes,
    )
    cuda = SimpleNamespace(get_allocator=lambda: rmm_cupy_allocator)
    monkeypatch.setitem(sys.modules, "rmm", SimpleNamespace(mr=mr))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    device = SimpleNamespace(handle=SimpleNamespace(mem_info=(100, 8000)), activate=nullcontext)
    assert memory._get_cupy_free_bytes(device) == expected


class FakeCupyArray(np.ndarray):
    def set(self, source):
        assert source.flags.c_contiguous
        assert source.nbytes <= device_module.MAX_STAGING_BYTES
        self[...] = source


@pytest.mark.parametrize("shape", [(50_001,), (1001, 50), (3, 20_001)])
def test_chunked_copy_stages_bounded_memory(monkeypatch, rng, shape):
    monkeypatch.setattr(device_module, "MAX_STAGING_BYTES", 2**14)
    source, destination = rng.random(shape[::-1]).T, np.empty(shape).view(FakeCupyArray)
    tracemalloc.start()
    device_module.copy_in_chunks(source, destination)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(destination, source)
    assert peak_bytes < 2**15


@pytest.mark.only_on("gpu")
def test_large_transfer_allocates_no_pinned_memory(backend, rng):
    source = rng.random((3 * device_module.MAX_STAGING_BYTES // 64, 8))
    device = Device.from_array(backend.to_device([0.0]))
    pool, sizes = backend.xp.get_default_pinned_memory_pool(), []
    backend.xp.cuda.set_pinned_memory_allocator(
        lambda size: sizes.append(size) or pool.malloc(size)
    )
    try:
        results = device.transfer(source), device.transfer(source.T)
    finally:
        backend.xp.cuda.set_pinned_memory_allocator(pool.malloc)
    assert not sizes
    assert_array_equal(backend.to_numpy(results[0]), source)
    assert_array_equal(backend.to_numpy(results[1]), source.T)
