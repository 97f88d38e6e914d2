"""Split a search by products into rounds of tiles. No two tiles of a round share a list."""

import math
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import NamedTuple

from .._backend import ExecutionContext
from .._backend.indexing import cdiv

MIN_TILE_QUERIES = 8
"""Fewer queries do not fill a kernel's register tile."""
MIN_SYMMETRIC_SLICES = 8
"""A tile on the diagonal computes each pair twice, so there are at least so many, if large."""


class Tile(NamedTuple):
    """The positions of some queries and of some rows, in one cell."""

    cell: int
    queries: slice
    rows: slice


def make_rounds(
    context: ExecutionContext,
    query_cells: list[slice] | None,
    row_cells: list[slice],
    d: int,
    is_ordered: bool,
) -> list[list[Tile]]:
    """Cover the pairs within each cell, or each unordered pair once if `query_cells` is None.

    If `is_ordered`, each query meets the rows in ascending order.
    """
    cells = [
        (cell, a, b, pair_count)
        for cell, (a, b) in enumerate(zip(query_cells or row_cells, row_cells, strict=True))
        if (pair_count := (a.stop - a.start) * (b.stop - b.start))
    ]
    total_pairs, schedules = sum(cell[-1] for cell in cells), []
    max_side = math.isqrt(context.tuning.product_tile_work // (d + 16))
    max_side = max(1, min(max_side, context.task_bytes // (24 * d)))
    for cell, a, b, pair_count in cells:
        m, n_threads = a.stop - a.start, cdiv(context.n_threads * pair_count, total_pairs)
        max_tasks = pair_count * (d + 16) // context.tuning.min_parallel_product_work
        if query_cells is None:
            count = min(max(4 * n_threads, MIN_SYMMETRIC_SLICES), math.isqrt(max_tasks))
            slices = _split(a, max(count, cdiv(m, max_side)), 2 * n_threads)
            rounds = (_iter_antidiagonals if is_ordered else _iter_round_robin)(slices)
        else:
            count = min(n_threads, max_tasks, m // MIN_TILE_QUERIES)
            slices, width = _split(a, max(count, cdiv(m, max_side)), n_threads), max_side
            if context.tuning.widen_product_tiles:
                width = max_side**2 // (slices[0].stop - slices[0].start)
            columns = _split(b, cdiv(b.stop - b.start, width), 1)
            rounds = ([(x, y) for x in slices] for y in columns)
        schedules.append([[Tile(cell, *pair) for pair in pairs] for pairs in rounds])
    return [[*chain(*tiles)] for tiles in zip_longest(*schedules, fillvalue=())]


def _split(positions: slice, count: int, multiple: int) -> list[slice]:
    """Split into about `count` equal slices: a multiple of `multiple`, if there are as many."""
    count += -count % multiple if count > multiple else 0
    size, stop = cdiv(positions.stop - positions.start, count), positions.stop
    return [slice(start, min(start + size, stop)) for start in range(positions.start, stop, size)]


def _iter_round_robin(slices: list[slice]) -> Iterator[list[tuple[slice, slice]]]:
    """Yield every unordered pair of slices, in rounds that use no slice twice."""
    yield [(a, a) for a in slices]
    slots: list[slice | None] = [*slices, *[None] * (len(slices) % 2)]
    for _ in range(len(slots) - 1 if len(slices) > 1 else 0):
        pairs = zip(slots[: len(slots) // 2], reversed(slots), strict=False)
        yield [(a, b) for a, b in pairs if a and b]
        slots.insert(1, slots.pop())


def _iter_antidiagonals(slices: list[slice]) -> Iterator[list[tuple[slice, slice]]]:
    """Like `_iter_round_robin`, in twice the rounds, with each slice's partners in order."""
    for total in range(2 * len(slices) - 1):
        indices = range(max(0, total - len(slices) + 1), total // 2 + 1)
        yield [(slices[i], slices[total - i]) for i in indices]
