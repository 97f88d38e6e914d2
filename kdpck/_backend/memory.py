"""Measure free memory, so that a request that cannot fit raises before it starts."""

from collections.abc import Iterator
from pathlib import Path

import array_api_compat as compat
import psutil

from .device import Device

_MIN_CHECKED_BYTES = 2**26
"""Requests below this many bytes are not worth a system call."""

_PROCESS_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_HIERARCHIES = {
    "": (Path("/sys/fs/cgroup"), "memory.max", "anon"),
    "memory": (Path("/sys/fs/cgroup/memory"), "memory.limit_in_bytes", "total_rss"),
}
"""By controller name, for versions 2 and 1: mount point, limit file, anonymous memory key."""


def get_free_bytes(device: Device) -> int:
    """Return how many more bytes the process can allocate on `device`."""
    if compat.is_cupy_namespace(device.xp):
        return _get_cupy_free_bytes(device)
    if device.on_gpu:
        cuda, handle = device.xp.cuda, device.handle
        cached = cuda.memory_reserved(handle) - cuda.memory_allocated(handle)
        return cuda.mem_get_info(handle)[0] + cached
    process, free_sizes = psutil.Process(), [psutil.virtual_memory().available]
    if psutil.LINUX:
        memory_info = process.memory_info()
        for limit, n_used in (
            (psutil.RLIMIT_AS, memory_info.vms),
            (psutil.RLIMIT_DATA, memory_info.data),
        ):
            if (soft_limit := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                free_sizes.append(soft_limit - n_used)
        free_sizes += _iter_cgroup_free_bytes()
    return min(free_sizes)


def _iter_cgroup_free_bytes() -> Iterator[int]:
    """Yield the bytes left under the limit of this process's cgroup and of each ancestor.

    psutil reports the whole machine. Containers set the limit at the root of the mounted
    hierarchy; Slurm and systemd set it below.
    """
    if not _PROCESS_CGROUPS.exists():
        return
    for line in _PROCESS_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in _CGROUP_HIERARCHIES.keys() & controllers.split(","):
            mount_point, limit_name, anonymous_key = _CGROUP_HIERARCHIES[controller]
            cgroup = Path(path.lstrip("/"))
            for directory in (mount_point / ancestor for ancestor in (cgroup, *cgroup.parents)):
                limit_file, stat_file = directory / limit_name, directory / "memory.stat"
                if not (limit_file.exists() and stat_file.exists()):
                    continue
                if (limit := limit_file.read_text().strip()) != "max":
                    usage = dict(map(str.split, stat_file.read_text().splitlines()))
                    yield int(limit) - int(usage.get(anonymous_key, 0))


def _get_cupy_free_bytes(device: Device) -> int:
    import cupy

    with device.activate():
        device_free = device.handle.mem_info[0]
        if getattr(cupy.cuda.get_allocator(), "__name__", None) == "rmm_cupy_allocator":
            return _get_rmm_free_bytes(device_free)
        pool = cupy.get_default_memory_pool()
        free, limit = device_free + pool.free_bytes(), pool.get_limit()
        return min(free, limit - pool.used_bytes()) if limit else free


def _get_rmm_free_bytes(device_free: int) -> int:
    """Add the unused part of RMM's pool, which the driver reports as allocated.

    A pool reports its size but not its usage. Without a statistics or tracking adaptor
    the result is an upper bound, and `ExecutionContext.retry` handles a failed allocation.
    """
    from rmm import mr

    resource, allocated, free = mr.get_current_device_resource(), 0, device_free
    limits = []
    while isinstance(resource, mr.UpstreamResourceAdaptor):
        if isinstance(resource, mr.PoolMemoryResource):
            free += max(0, resource.pool_size() - allocated)
        elif isinstance(resource, mr.StatisticsResourceAdaptor):
            allocated = resource.allocation_counts.current_bytes
        elif isinstance(resource, mr.TrackingResourceAdaptor):
            allocated = resource.get_allocated_bytes()
        elif isinstance(resource, mr.LimitingResourceAdaptor):
            allocated = resource.get_allocated_bytes()
            limits.append(resource.get_allocation_limit() - allocated)
        resource = resource.get_upstream()
    return min([free, *limits])


def is_out_of_memory(error: BaseException) -> bool:
    """Recognize a failed allocation in CuPy, in its Thrust sorts, or in torch."""
    return type(error).__name__ == "OutOfMemoryError" or "bad_alloc" in str(error)


def require_memory(
    device: Device, n_bytes: float, subject: str, remedy: str = "Pass fewer rows at a time."
) -> None:
    """Raise MemoryError unless `n_bytes` are free, since the system may overcommit."""
    if n_bytes > _MIN_CHECKED_BYTES and n_bytes > (free := get_free_bytes(device)):
        raise MemoryError(
            f"{subject} would need {n_bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. "
            + remedy
        )
