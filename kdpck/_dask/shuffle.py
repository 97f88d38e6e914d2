"""Shuffle rows between chunks, with a nearly linear number of tasks."""

import operator
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .._backend import Array
from .._backend.sorting import argsort_stable
from .graph import SPLIT_EVERY, Job, make_job, reduce_batches, reduce_jobs

type Table = tuple[Array, ...]
"""Host arrays with one row for each item. The first holds each item's destination chunk."""


def shuffle_tables(tables: Sequence[Job], stop: int, start: int = 0) -> list[Job]:
    """Return a table for each destination in ``range(start, stop)``. Items keep their order."""
    if stop - start == 1:
        return [reduce_jobs(_concat_tables, tables)]
    n_groups = min(SPLIT_EVERY, stop - start)
    bounds = [start + (stop - start) * i // n_groups for i in range(n_groups + 1)]
    splits = [make_job(_split_table, table, bounds) for table in tables]
    outputs = []
    for i, (low, high) in enumerate(pairwise(bounds)):
        group = [make_job(operator.getitem, split, i) for split in splits]
        outputs += shuffle_tables(reduce_batches(_concat_tables, group, n_groups), high, low)
    return outputs


def _split_table(table: Table, bounds: list[int]) -> list[Table]:
    groups = find_chunks(bounds, table[0])
    stops = np.cumsum(np.bincount(groups, minlength=len(bounds) - 1))
    splits = np.split(argsort_stable(groups), stops[:-1])
    return [tuple(x.take(indices, axis=0) for x in table) for indices in splits]


def _concat_tables(*tables: Table) -> Table:
    return tuple(map(np.concatenate, zip(*tables, strict=True)))


def find_chunks(offsets: Sequence[int], indices: Array) -> Array:
    """Return the chunk that holds each of the row `indices`."""
    return np.searchsorted(offsets[1:], indices, side="right")


def sort_table(table: Table) -> Table:
    """Return ``table[2:]``, sorted by ``table[1]``."""
    order = argsort_stable(table[1])
    return tuple(x.take(order, axis=0) for x in table[2:])


def take_distributed(
    values: Sequence[Job], offsets: Sequence[int], indices: Sequence[Job]
) -> list[Job]:
    """Return ``values[i]`` for each job ``i`` of `indices`, with `values` chunked at `offsets`."""
    requests = [
        make_job(_make_requests, job, origin, offsets) for origin, job in enumerate(indices)
    ]
    received = zip(shuffle_tables(requests, len(values)), values, offsets, strict=False)
    replies = shuffle_tables([make_job(_make_replies, *args) for args in received], len(indices))
    return [make_job(operator.getitem, make_job(sort_table, table), 0) for table in replies]


def _make_requests(indices: Array, origin: int, offsets: Sequence[int]) -> Table:
    n = len(indices)
    return find_chunks(offsets, indices), np.full(n, origin), np.arange(n), indices


def _make_replies(requests: Table, values: Array, offset: int) -> Table:
    return *requests[1:3], values.take(requests[3] - offset, axis=0)


def rechunk_jobs(
    chunks: Sequence[Job], offsets: Sequence[int], new_offsets: Sequence[int]
) -> list[Job]:
    """Rechunk host arrays from `offsets` to `new_offsets`."""

    def slice_rows(start: int, stop: int) -> Job:
        first, last = find_chunks(offsets, np.array([start, stop - 1])).tolist()
        jobs = [
            make_job(
                operator.getitem, chunks[i], slice(max(0, start - offsets[i]), stop - offsets[i])
            )
            for i in range(first, last + 1)
        ]
        return reduce_jobs(_concat_arrays, jobs)

    return [slice_rows(start, stop) for start, stop in pairwise(new_offsets)]


def _concat_arrays(*arrays: Array) -> Array:
    return np.concatenate(arrays)
