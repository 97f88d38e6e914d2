"""Top-k selection, by sorted lists with batched insertion.

Inserting entries one by one costs a mispredicted branch and a pass over the list for each.
So they are buffered in a short queue, which is merged without branches.
"""

from typing import Any

import numpy as np

from ..._backend import Array
from ..interface import Kernels
from ..portable import top_k as portable
from . import simd
from .panels import as_readonly
from .simd import count_lanes, get_item, jit_inline, jit_kernel, jit_subroutine, load, splat

MERGE_LANES = 16
"""List entries in one vector comparison of `merge_queue`."""
SCAN_LANES = 32
"""Input values in one vector comparison of `select_top_k`."""
ENTRIES_PER_QUEUE_VECTOR, MAX_QUEUE_VECTORS = 48, 4
"""A queue has one vector, and one more for this many list entries, up to the maximum."""
MAX_K, MIN_VALUES_PER_ENTRY = 256, 4
"""A sorted list beats a partition up to this length, given this many values for each entry."""
SPARE_MERGES, VALUES_PER_MERGE = 8, 256
"""A row may take ``k + SPARE_MERGES`` merges, and one more for this many values."""

Queues = tuple[Array, Array, Array, Array]
"""The buffered values, their ids, the size of each queue, and scratch for `merge_queue`."""


def allocate_queues(n_queues: int, length: int, dtype: Any) -> Queues:
    """Return empty queues for lists of `length` entries."""
    capacity = MERGE_LANES * min(1 + length // ENTRIES_PER_QUEUE_VECTOR, MAX_QUEUE_VECTORS)
    values, ids = np.empty((n_queues, capacity), dtype), np.empty((n_queues, capacity), np.int64)
    return values, ids, np.zeros(n_queues, np.int64), np.zeros(length + 1 + capacity, np.int64)


@jit_inline
def enqueue(queues: Queues, queue: int, value: Any, value_id: int, condition: bool) -> bool:
    """Append an entry if `condition` holds, and return whether the queue is full."""
    values, ids, sizes, _ = queues
    size = get_item(sizes, queue)
    row, slot = np.uintp(queue), np.uintp(size)
    values[row, slot], ids[row, slot], sizes[row] = value, value_id, size + condition
    return size + condition == values.shape[1]


@jit_subroutine
def merge_queue(values: Array, ids: Array, list_index: int, queues: Queues, queue: int) -> Any:
    """Merge a queue stably into the list ``values[list_index]``, and return its last value.

    The scratch holds a flag for each slot that receives an entry, and then each entry's slot.
    """
    new_values, new_ids, sizes, scratch = queues
    length, size, head = values.shape[1], get_item(sizes, queue), queue * new_values.shape[1]
    start, tail_size, n_inserted, min_slot = list_index * length, length % MERGE_LANES, 0, length
    tail = simd.load_partial(values, start + length - tail_size, MERGE_LANES, tail_size)
    for j in range(size):
        value = splat(get_item(new_values, head + j), MERGE_LANES)
        slot = count_lanes((tail <= value) & ((1 << tail_size) - 1))
        for i in range(0, size, MERGE_LANES):
            queued = load(new_values, head + i, MERGE_LANES)
            earlier_mask = (1 << min(max(j - i, 0), MERGE_LANES)) - 1
            precedes_mask = (queued < value) | ((queued == value) & earlier_mask)
            slot += count_lanes(precedes_mask & ((1 << min(size - i, MERGE_LANES)) - 1))
        for i in range(start, start + length - tail_size, MERGE_LANES):
            slot += count_lanes(load(values, i, MERGE_LANES) <= value)
        slot = min(slot, length)
        scratch[np.uintp(slot)], scratch[np.uintp(length + 1 + j)] = 1, slot
        n_inserted += slot < length
        min_slot = min(min_slot, slot)
    row = np.uintp(list_index)
    for slot in range(length - 1, min_slot - 1, -1):
        target = np.uintp(slot)
        n_inserted -= scratch[target]
        source, scratch[target] = start + slot - n_inserted, 0
        values[row, target], ids[row, target] = get_item(values, source), get_item(ids, source)
    for j in range(size):
        target = np.uintp(get_item(scratch, length + 1 + j))
        if target < np.uintp(length):
            values[row, target] = get_item(new_values, head + j)
            ids[row, target] = get_item(new_ids, head + j)
    sizes[np.uintp(queue)] = 0
    return get_item(values, start + length - 1)


def select_top_k(kernels: Kernels, values: Array, k: int, largest: bool) -> Array | None:
    (m, n), dtype = values.shape, values.dtype
    if dtype in (np.float32, np.float64) and k <= min(MAX_K, n // MIN_VALUES_PER_ENTRY + 4):
        best, ids = np.full((m, k), np.inf, dtype), np.empty((m, k), np.int64)
        sign, queues = dtype.type(1 - 2 * largest), allocate_queues(1, k, dtype)
        if _top_k_kernel(as_readonly(values), sign, best, ids, queues):
            return ids
    return portable.select_top_k(kernels, values, k, largest)


@jit_kernel
def _top_k_kernel(values: Array, sign: Any, best: Array, ids: Array, queues: Queues) -> bool:
    """List the smallest of ``values * sign`` in `best`, which is initially infinite.

    Returns False on NaN, on too few finite values, and on a row that needs too many merges.
    """
    (m, n), k, queue = values.shape, best.shape[1], np.intp(0)
    for i in range(m):
        threshold, merge_budget = best[i, 0], k + SPARE_MERGES + n // VALUES_PER_MERGE
        for start in range(0, n, SCAN_LANES):
            count = min(SCAN_LANES, n - start)
            keys = simd.load_partial(values, i * n + start, SCAN_LANES, count)
            keys = keys * splat(sign, SCAN_LANES)
            mask = ~(splat(threshold, SCAN_LANES) <= keys) & ((1 << count) - 1)
            while mask:
                j = start + simd.find_first_lane(mask)
                mask &= mask - 1
                key = get_item(values, i * n + j) * sign
                if enqueue(queues, queue, key, j, key < threshold):
                    threshold = merge_queue(best, ids, i, queues, queue)
                    merge_budget -= 1
                if key != key or merge_budget < 0:
                    return False
        if merge_queue(best, ids, i, queues, queue) == np.inf:
            return False
    return True
