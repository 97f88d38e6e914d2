"""The settings that tasks run with, and the resources of the workers."""

import math
import socket
from typing import Any, NamedTuple

from .._backend import config_context, open_context
from .._backend.config import Config, current_config
from .._backend.device import HOST, get_gpu_device
from .._backend.memory import get_free_bytes
from .._backend.threads import get_thread_count
from .._data.dataset import Task
from .graph import Job, get_current_client, make_job
from .malloc import reuse_freed_memory


class Workers(NamedTuple):
    """The caller's settings, with which every task opens its `ExecutionContext`."""

    backend: str
    n_jobs: int
    config: Config

    @staticmethod
    def from_settings(backend: str, n_jobs: int | None) -> "Workers":
        """Dask runs a task on every core, so a task gets one thread unless `n_jobs` is positive."""
        n_threads = get_thread_count(n_jobs)
        return Workers(backend, n_threads if n_jobs and n_jobs > 0 else 1, current_config.get())

    def make_job(self, task: Task, *args: Any, name: str | None = None) -> Job:
        """Return the job ``task(context, *args)``. The first of `args` selects the device."""
        return make_job(self.run, task, *args, name=name or task.__name__)

    def run(self, task: Task, *args: Any) -> Any:
        data = args[0]
        while isinstance(data, tuple):
            data = data[0]
        with (
            reuse_freed_memory(),
            config_context(**self.config._asdict()),
            open_context(data, self.backend, self.n_jobs) as context,
        ):
            return context.retry(lambda context: task(context, *args))


class ClusterResources(NamedTuple):
    n_threads: int
    memory: float


def get_free_gpu_bytes() -> int:
    """Return the free memory of the workers' GPUs, counting a shared GPU once."""
    client = get_current_client()
    reports = [_report_gpu_memory()] if client is None else client.run(_report_gpu_memory).values()
    return sum(dict(reports).values())


def _report_gpu_memory() -> tuple[tuple[str, str], int]:
    gpu = get_gpu_device()
    return (socket.gethostname(), gpu.handle.pci_bus_id), get_free_bytes(gpu)


def get_cluster_resources() -> ClusterResources:
    """Return the threads and host memory of all workers, or of this process without a client."""
    if (client := get_current_client()) is None:
        return ClusterResources(get_thread_count(None), get_free_bytes(HOST))
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return ClusterResources(
        max(1, sum(worker["nthreads"] for worker in workers)),
        sum(worker["memory_limit"] or math.inf for worker in workers),
    )
