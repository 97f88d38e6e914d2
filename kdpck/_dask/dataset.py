"""The chunks of a Dask array or data frame, processed by tasks on the workers."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple, Self

from .._backend import Array, ExecutionContext
from .._backend.device import HOST
from .._backend.transfer import transfer_all
from .._data.dataset import (
    STATE_BYTES,
    Chunk,
    ChunkedDataset,
    Steps,
    Task,
    compute_offsets,
    load_chunk,
    take_rows,
)
from .graph import (
    Job,
    compute,
    get_current_client,
    get_progress_label,
    make_job,
    persist_jobs,
    reduce_jobs,
    run_graph,
)
from .workers import Workers, get_cluster_resources, get_free_gpu_bytes

MAX_MEMORY_FRACTION = 0.25
"""Persisted rows, and their stored states, may each take this fraction of the workers' memory."""
MAX_STATE_LINEAGE = 32
"""States are dropped after this many passes, since recovering one recomputes all earlier ones."""


class _States(NamedTuple):
    persisted: list[Job]
    lineage_length: int


@dataclass(frozen=True)
class DaskDataset(ChunkedDataset):
    """A dataset whose parts are nodes of a task graph. Results come to the host."""

    workers: Workers = field(kw_only=True)
    is_persisted: bool = False
    """Whether the workers store the parts. A recomputed part may have its rows in another order."""
    on_gpu: bool = False
    """Whether the chunks are in device memory, where persisted rows and states then stay."""

    def make_jobs(
        self, task: Task, *shared: Any, chunk_args: Sequence[Any] | None = None
    ) -> list[Job]:
        """Like `map`, but lazy. `chunk_args` may contain graph nodes."""
        arguments = [()] * len(self.parts) if chunk_args is None else [(x,) for x in chunk_args]
        return [
            self.workers.make_job(_run_task, part, self.steps, task, shared, *x, name=task.__name__)
            for part, x in zip(self.parts, arguments, strict=True)
        ]

    def map(
        self,
        context: ExecutionContext,
        task: Task,
        *shared: Any,
        chunk_args: Sequence[Any] | None = None,
    ) -> list[Any]:
        return compute(
            self.make_jobs(task, *shared, chunk_args=chunk_args),
            get_progress_label(context, "Chunks"),
        )

    def map_reduce(
        self, context: ExecutionContext, task: Task, states: Any, *shared: Any
    ) -> tuple[Array, Any]:
        previous, lineage_length = states or ([None] * len(self.parts), 0)
        if states:
            keep_states = lineage_length < MAX_STATE_LINEAGE
        else:
            keep_states = self.is_persisted and self._fits_in_memory(STATE_BYTES * self.n_rows)
        results = [
            self.workers.make_job(_run_stateful, part, self.steps, task, shared, state, keep_states)
            for part, state in zip(self.parts, previous, strict=True)
        ]
        total = reduce_jobs(
            _add_terms, [make_job(operator.getitem, result, 0) for result in results]
        )
        (terms,), persisted = run_graph([total], results if keep_states else ())
        return terms, _States(persisted, lineage_length + 1) if keep_states else None

    def persist(self, context: ExecutionContext) -> Self:
        row_bytes = self.meta.values[0].nbytes + 8 * self.is_weighted
        if not (
            self.steps and get_current_client() and self._fits_in_memory(self.n_rows * row_bytes)
        ):
            return self
        chunks = [self.workers.make_job(_load_part, part, self.steps) for part in self.parts]
        return replace(self, parts=persist_jobs(chunks), steps=(), is_persisted=True)

    def map_weights(self, context: ExecutionContext, step: Task, *shared: Any) -> ChunkedDataset:
        dataset = self.map_chunks(context, step, *shared)
        if self.steps or not (self.is_persisted and self._fits_in_memory(8 * self.n_rows)):
            return dataset
        pairs = zip(self.parts, persist_jobs(dataset.make_jobs(_get_weights)), strict=True)
        return replace(dataset, parts=[make_job(_set_weights, *pair) for pair in pairs], steps=())

    def take_subset(self, row_indices: Array) -> "DaskDataset":
        """Return the rows at ascending `row_indices`, which stay on the workers."""
        by_chunk = self.split_indices(row_indices)
        chunks = zip(self.make_jobs(take_rows, chunk_args=by_chunk), by_chunk, strict=True)
        parts = [chunk for chunk, indices in chunks if len(indices)]
        sizes = [len(indices) for indices in by_chunk if len(indices)]
        return replace(
            self, parts=parts, offsets=compute_offsets(sizes), steps=(), chunk_sizes=sizes
        )

    def _fits_in_memory(self, n_bytes: int) -> bool:
        total_bytes = get_free_gpu_bytes() if self.on_gpu else get_cluster_resources().memory
        return n_bytes <= MAX_MEMORY_FRACTION * total_bytes


def _run_task(
    context: ExecutionContext, part: Any, steps: Steps, task: Task, shared: Any, *arguments: Any
) -> Any:
    chunk, shared = load_chunk(context, part, steps), transfer_all(context.device, shared)
    return transfer_all(HOST, task(context, chunk, *shared, *arguments))


def _run_stateful(
    context: ExecutionContext,
    part: Any,
    steps: Steps,
    task: Task,
    shared: Any,
    previous: Any,
    keep_state: bool,
) -> tuple[Array, Any]:
    shared, state = transfer_all(context.device, (shared, previous and previous[1]))
    terms, state = task(context, load_chunk(context, part, steps), *shared, state)
    return HOST.transfer(terms), transfer_all(context.output_device, state) if keep_state else None


def _load_part(context: ExecutionContext, part: Any, steps: Steps) -> Chunk:
    return transfer_all(context.output_device, load_chunk(context, part, steps))


def _get_weights(context: ExecutionContext, chunk: Chunk) -> Array:
    return chunk.weights


def _set_weights(chunk: Chunk, weights: Array) -> Chunk:
    return chunk._replace(weights=weights)


def _add_terms(*terms: Array) -> Array:
    return reduce(operator.add, terms)
