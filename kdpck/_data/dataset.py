"""Datasets that are processed one chunk at a time: in memory, streamed, or on Dask workers.

A task is a module-level function of an `ExecutionContext`, a `Chunk` and further arguments.
It runs where the chunk is, and may use its context's threads.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, repeat
from typing import Any, NamedTuple, Self

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._backend.memory import get_free_bytes
from .._backend.sparse import to_dense
from .._backend.transfer import transfer_all
from .points import Points

Task = Callable[..., Any]
Steps = tuple[tuple[Task, tuple[Any, ...]], ...]

STATE_BYTES = 32
"""The most that `map_reduce` may store for each row."""


class Chunk(NamedTuple):
    points: Points
    weights: Array = None
    """None if all rows have equal weight."""


@dataclass(frozen=True)
class ChunkedDataset(ABC):
    """A matrix and its sample weights."""

    parts: Sequence[Any]
    """The source of each chunk."""
    offsets: Sequence[int]
    """Chunk ``i`` has the rows from ``offsets[i]`` up to ``offsets[i + 1]``."""
    meta: Points
    """One or more rows, with the dtype, column count and `max_abs` of the whole matrix."""
    is_weighted: bool = False
    steps: Steps = ()
    """The tasks that turn a part into a `Chunk`."""
    chunk_sizes: Sequence[int] = ()
    """The row counts of the caller's chunks, including empty ones, which `parts` omits."""

    @property
    def n_rows(self) -> int:
        return self.offsets[-1]

    @abstractmethod
    def map(
        self,
        context: ExecutionContext,
        task: Task,
        *shared: Any,
        chunk_args: Sequence[Any] | None = None,
    ) -> list[Any]:
        """Return ``task(context, chunk, *shared)`` for every chunk.

        `chunk_args` has one more argument for every chunk, whose arrays stay on the host.
        """

    @abstractmethod
    def map_reduce(
        self, context: ExecutionContext, task: Task, states: Any, *shared: Any
    ) -> tuple[Array, Any]:
        """Run ``terms, state = task(context, chunk, *shared, state)`` on every chunk.

        Returns the sum of the terms, and the states for the next call. Where those are not
        stored they are None, as is the state that each task then receives.
        """

    def map_chunks(self, context: ExecutionContext, step: Task, *shared: Any) -> Self:
        """Return the dataset whose chunks are ``step(context, chunk, *shared)``."""
        meta, weights = step(context, Chunk(self.meta), *shared)
        is_weighted, steps = self.is_weighted or weights is not None, (*self.steps, (step, shared))
        return replace(self, meta=meta, is_weighted=is_weighted, steps=steps)

    def map_weights(self, context: ExecutionContext, step: Task, *shared: Any) -> "ChunkedDataset":
        """Like `map_chunks`, for an expensive step that sets only the weights, to be persisted."""
        return self.map_chunks(context, step, *shared)

    def with_max_abs(self, max_abs: float) -> Self:
        """Return the same dataset with another bound, which also covers its cluster centers."""
        return replace(self, meta=self.meta._replace(max_abs=max_abs))

    def persist(self, context: ExecutionContext) -> Self:
        """Return the same dataset, loaded for repeated passes if memory allows."""
        return self

    def split_indices(self, row_indices: Array) -> list[Array]:
        """Split ascending host indices by chunk, relative to the start of each."""
        pieces = np.split(row_indices, np.searchsorted(row_indices, self.offsets[1:-1]))
        return [piece - offset for piece, offset in zip(pieces, self.offsets, strict=False)]

    def split_values(self, values: Array) -> list[Array]:
        """Split one value for each row by chunk, on the host."""
        return np.split(to_host(values), self.offsets[1:-1])

    def take(self, context: ExecutionContext, row_indices: Array) -> Chunk:
        """Return the rows at ascending `row_indices`."""
        xp, by_chunk = context.xp, self.split_indices(to_host(row_indices))
        needed = [i for i, indices in enumerate(by_chunk) if len(indices)] or [0]
        subset = replace(self, parts=[self.parts[i] for i in needed])
        chunks = subset.map(context, take_rows, chunk_args=[by_chunk[i] for i in needed])
        weights = xp.concat([chunk.weights for chunk in chunks]) if self.is_weighted else None
        values = xp.concat([chunk.points.values for chunk in chunks])
        return Chunk(self.meta._replace(values=values), weights)

    def take_values(self, context: ExecutionContext, row_indices: Array) -> Array:
        """Return the dense rows at `row_indices`, which may be in any order."""
        unique, inverse = transfer_all(context.device, [*np.unique_inverse(to_host(row_indices))])
        return to_dense(self.take(context, unique).points.take(inverse).values)


def compute_offsets(sizes: Sequence[int]) -> list[int]:
    return [0, *accumulate(sizes)]


def take_rows(context: ExecutionContext, chunk: Chunk, row_indices: Array) -> Chunk:
    row_indices = context.device.transfer(row_indices)
    weights = None if chunk.weights is None else context.xp.take(chunk.weights, row_indices)
    return Chunk(chunk.points.take(row_indices), weights)


def load_chunk(context: ExecutionContext, part: Any, steps: Steps) -> Any:
    """Turn a part into a `Chunk` on the context's device."""
    if isinstance(part, Chunk):
        part = transfer_all(context.device, part)
    for step, shared in steps:
        part = step(context, part, *transfer_all(context.device, shared))
    return part


@dataclass(frozen=True)
class InMemoryDataset(ChunkedDataset):
    """A single chunk that is already on the context's device."""

    @staticmethod
    def from_points(points: Points, weights: Array | None = None) -> "InMemoryDataset":
        offsets = 0, points.values.shape[0]
        return InMemoryDataset([Chunk(points, weights)], offsets, points, weights is not None)

    def map(
        self,
        context: ExecutionContext,
        task: Task,
        *shared: Any,
        chunk_args: Sequence[Any] | None = None,
    ) -> list[Any]:
        return [task(context, self.parts[0], *shared, *(chunk_args or ()))]

    def map_reduce(
        self, context: ExecutionContext, task: Task, states: Any, *shared: Any
    ) -> tuple[Array, Any]:
        return task(context, self.parts[0], *shared, states)

    def map_chunks(self, context: ExecutionContext, step: Task, *shared: Any) -> "InMemoryDataset":
        return InMemoryDataset.from_points(*step(context, self.parts[0], *shared))

    def take(self, context: ExecutionContext, row_indices: Array) -> Chunk:
        return take_rows(context, Chunk(self.meta, self.parts[0].weights), row_indices)


@dataclass(frozen=True)
class StreamingDataset(ChunkedDataset):
    """Rows on the host or on disk, of which one chunk at a time is loaded."""

    def _iter_results(
        self, context: ExecutionContext, task: Task, shared: Any, *chunk_args: Any
    ) -> Iterator[Any]:
        context = context.without_progress
        for part, *arguments in zip(self.parts, *chunk_args, strict=False):
            yield task(context, load_chunk(context, part, self.steps), *shared, *arguments)

    def map(
        self,
        context: ExecutionContext,
        task: Task,
        *shared: Any,
        chunk_args: Sequence[Any] | None = None,
    ) -> list[Any]:
        results = self._iter_results(
            context, task, shared, *([] if chunk_args is None else [chunk_args])
        )
        return list(context.show_progress(results, "Chunks", len(self.parts)))

    def map_reduce(
        self, context: ExecutionContext, task: Task, states: Any, *shared: Any
    ) -> tuple[Array, Any]:
        # When chunks are copied to a GPU, the copies cost more than stored bounds could save.
        keep_states = states is not None or (
            context.device == context.output_device
            and 4 * STATE_BYTES * self.n_rows < get_free_bytes(context.device)
        )
        results = self._iter_results(context, task, shared, states or repeat(None))
        total, states = sum_results((x, state if keep_states else None) for x, state in results)
        return total, states if keep_states else None


def sum_results(results: Iterator[tuple[Array, Any]]) -> tuple[Array, list[Any]]:
    """Sum the terms of some tasks in order, as they arrive, and list their states."""
    total, first_state = next(results)
    states = [first_state]
    for terms, state in results:
        total = total + terms
        states.append(state)
    return total, states
