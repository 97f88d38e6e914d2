"""Task graphs: build them, submit them to Dask, and wrap them as Dask arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import dask.threaded
from dask.base import get_scheduler
from dask.task_spec import Alias, Task, TaskRef
from distributed import Client, Future, as_completed, futures_of
from tqdm import tqdm
from tqdm.dask import TqdmCallback

from .._backend import Array, ExecutionContext
from .._backend.device import HOST
from .._backend.indexing import make_slices
from .._backend.memory import require_memory

SPLIT_EVERY = 16
"""The most dependencies, or dependents, of one task in a reduction or a shuffle."""


@dataclass(slots=True, eq=False, repr=False)
class Job:
    """A task, and through `dependencies` the graph that computes its arguments.

    `dask.delayed` copies that graph's layers for every task, which takes quadratic time.
    """

    key: Any
    layer: dict[Any, Any]
    dependencies: Sequence["Job"] = ()


def make_job(func: Callable[..., Any], *args: Any, name: str | None = None) -> Job:
    """Return the job ``func(*args)``. A job among `args` is replaced by its result."""
    slots = [i for i, x in enumerate(args) if isinstance(x, Job)]
    dependencies = [args[i] for i in slots]
    # Inside the partial, Dask does not search the other arguments for tasks.
    bound = partial(_apply, func, [None if isinstance(x, Job) else x for x in args], slots)
    key = f"kdpck-{(name or func.__name__).strip('_')}", uuid4().hex
    return Job(key, {key: Task(key, bound, *(TaskRef(x.key) for x in dependencies))}, dependencies)


def _apply(func: Callable[..., Any], args: list[Any], slots: list[int], *results: Any) -> Any:
    results_by_slot = dict(zip(slots, results, strict=True))
    return func(*(results_by_slot.get(i, x) for i, x in enumerate(args)))


def _identity(value: Any) -> Any:
    return value


def make_constant_job(value: Any) -> Job:
    """Return a job for a value that is sent once, however many tasks read it."""
    return make_job(_identity, value, name="make_constant_job")


def reduce_batches(func: Callable[..., Any], jobs: Sequence[Job], batch_size: int) -> list[Job]:
    """Combine each `batch_size` consecutive jobs with `func`."""
    batches = (jobs[batch] for batch in make_slices(len(jobs), batch_size))
    return [make_job(func, *batch) if len(batch) > 1 else batch[0] for batch in batches]


def reduce_jobs(func: Callable[..., Any], jobs: Sequence[Job]) -> Job:
    """Combine all jobs with `func`, in an order that depends only on their number."""
    while len(jobs) > 1:
        jobs = reduce_batches(func, jobs, SPLIT_EVERY)
    return jobs[0]


def get_chunk_jobs(X: Any) -> list[Job]:
    """Return a job for each chunk of whole rows in a Dask array or data frame."""
    if isinstance(X, da.Array):
        chunks = list(X.rechunk(dict.fromkeys(range(1, X.ndim), -1)).to_delayed().flat)
        layer = {future.key: future for future in futures_of(X)}  # Optimization drops these.
    else:
        chunks, layer = X.to_delayed(), {}
    layer.update(chunks[0].__dask_graph__())
    # Rows are matched by position between passes, and with their targets and labels.
    if any(isinstance(key, tuple) and str(key[0]).startswith("zpartd-") for key in layer):
        raise ValueError(
            "The input comes from a disk-based shuffle (merge, set_index, sort_values or similar), "
            "which returns rows in a new order each time it is computed. Call persist() on the "
            "data frame before selecting columns, save it to Parquet, or start a Dask Client."
        )
    return [Job(chunk.key, layer) for chunk in chunks]


def is_job_persisted(job: Job) -> bool:
    """Return whether the result of `job` is persisted on the cluster."""
    node = job.layer[job.key]
    return isinstance(job.layer.get(node.target) if isinstance(node, Alias) else node, Future)


def build_graph(jobs: Sequence[Job]) -> dict[Any, Any]:
    graph: dict[Any, Any] = {}
    stack = list(jobs)
    while stack:
        if (job := stack.pop()).key not in graph:
            graph.update(job.layer)
            stack += job.dependencies
    return graph


def get_current_client() -> Any:
    """Return the client that `compute` would use, or None for a local scheduler."""
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def run_graph(
    to_gather: Sequence[Job], to_persist: Sequence[Job] = (), label: str | None = None
) -> tuple[list[Any], list[Job]]:
    """Return the results of `to_gather`, and jobs for the persisted results of `to_persist`.

    A `label` turns on a progress bar.
    """
    jobs, n = [*to_gather, *to_persist], len(to_gather)
    graph, keys = build_graph(jobs), [job.key for job in jobs]
    if (client := get_current_client()) is None:
        get = get_scheduler() or dask.threaded.get
        with TqdmCallback(desc=label, disable=not label):
            values = get(graph, keys)
        return list(values[:n]), [make_constant_job(value) for value in values[n:]]
    # Values go inside the graph: scattered ones would be lost with their worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        futures = client.get(graph, keys, sync=False)
    if label:
        for _ in tqdm(as_completed(futures, with_results=False), label, len(futures)):
            pass
    return client.gather(futures[:n]), [Job(f.key, {f.key: f}) for f in futures[n:]]


def get_progress_label(context: ExecutionContext, label: str) -> str | None:
    """Return the label for a progress bar, or None unless `verbose` is set."""
    return label if context.verbose else None


def require_local_memory(n_bytes: int, subject: str) -> None:
    """Raise MemoryError if there is no cluster and `n_bytes` do not fit: only a cluster spills."""
    if get_current_client() is None:
        require_memory(HOST, n_bytes, f"Without a Dask Client, {subject}", "Start a Client.")


def compute(jobs: Sequence[Job], label: str | None = None) -> list[Any]:
    return run_graph(jobs, label=label)[0]


def persist_jobs(jobs: Sequence[Job], label: str | None = None) -> list[Job]:
    return run_graph((), jobs, label)[1]


def to_dask_array(jobs: Sequence[Job], sizes: Sequence[float], meta: Array) -> Any:
    """Return a lazy array with a chunk from each job, and other axes as in `meta`."""
    name, trailing_shape = f"kdpck-{uuid4().hex}", meta.shape[1:]
    graph = build_graph(jobs)
    for i, job in enumerate(jobs):
        key = name, i, *[0] * len(trailing_shape)
        graph[key] = Alias(key, job.key)
    chunks = tuple(sizes), *((size,) for size in trailing_shape)
    return da.Array(graph, name, chunks, meta=meta)
