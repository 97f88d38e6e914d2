"""Top-k selection, by a sorted list for each thread that is held in a tuple of registers."""

import triton
import triton.language as tl

from ..._backend import Array, to_host
from ..._backend.indexing import cdiv
from ..interface import Kernels
from ..portable import top_k as portable
from .language import any_true, get_block_indices, load_strided
from .launch import Strided, allocate_counter, launch

WARP_SIZE = tl.constexpr(32)
INVALID_ID = tl.constexpr(2**31 - 1)
"""The int32 id of an empty slot, and so the limit on the number of ids."""

MAX_K = 64
"""The maximum length of a list in registers."""
TARGET_THREAD_COUNT = 2**17
"""Rows are split between threads until there are this many."""
MIN_VALUES_PER_ENTRY, MIN_SPLIT_SIZE = 16, 64
"""A split of a row has at least this many values for each of `k`, plus the second number."""


@triton.jit
def precedes(key: tl.tensor, key_id: tl.tensor, other: tl.tensor, other_id: tl.tensor) -> tl.tensor:
    return (key < other) | ((key == other) & (key_id < other_id))


@triton.jit
def make_empty_lists(fill_value: tl.constexpr, dtype: tl.constexpr, K: tl.constexpr) -> tl.tuple:
    keys, ids = (), ()
    for _ in tl.static_range(K):
        keys += (tl.full((WARP_SIZE,), fill_value, dtype),)  # type: ignore[assignment]
        ids += (tl.full((WARP_SIZE,), INVALID_ID, tl.int32),)  # type: ignore[assignment]
    return keys, ids


@triton.jit
def insert_sorted(
    keys: tl.tuple, ids: tl.tuple, key: tl.tensor, key_id: tl.tensor, K: tl.constexpr
) -> tl.tuple:
    """Return the first `K` entries of the lists after inserting (`key`, `key_id`)."""
    shifts = precedes(key, key_id, keys[0], ids[0])
    new_keys, new_ids = (tl.where(shifts, key, keys[0]),), (tl.where(shifts, key_id, ids[0]),)
    for i in tl.static_range(1, K):
        carry, carry_id = tl.where(shifts, keys[i - 1], key), tl.where(shifts, ids[i - 1], key_id)
        shifts = precedes(key, key_id, keys[i], ids[i])
        new_keys += (tl.where(shifts, carry, keys[i]),)  # type: ignore[assignment]
        new_ids += (tl.where(shifts, carry_id, ids[i]),)  # type: ignore[assignment]
    return new_keys, new_ids


def select_top_k(kernels: Kernels, values: Array, k: int, largest: bool) -> Array | None:
    context, xp, (m, n) = kernels.context, kernels.context.xp, values.shape
    if n > INVALID_ID.value:
        return portable.select_top_k(kernels, values, k, largest)
    max_splits = n // (MIN_VALUES_PER_ENTRY * k + MIN_SPLIT_SIZE)
    n_splits = max(1, min(TARGET_THREAD_COUNT // m, max_splits))
    ids, has_nan = context.empty((m, n_splits * k), xp.int64), allocate_counter(context)
    arguments = Strided(values), ids, has_nan, m, n, n_splits, 1.0 - 2 * largest
    launch(top_k_kernel, (cdiv(m * n_splits, WARP_SIZE.value),), *arguments, K=k, num_warps=1)
    if to_host(has_nan)[0]:
        return None
    if n_splits == 1:
        return ids
    best = select_top_k(kernels, xp.take_along_axis(values, ids, axis=1), k, largest)
    return xp.take_along_axis(ids, best, axis=1)


@triton.jit(do_not_specialize=["m", "n", "n_splits"])
def top_k_kernel(
    values: tl.tuple, out: tl.tensor, has_nan: tl.tensor, m: tl.tensor, n: tl.tensor,
    n_splits: tl.tensor, sign: tl.tensor,
    K: tl.constexpr,
) -> None:  # fmt: skip
    """Write the indices of the `K` smallest of ``values * sign`` in each split of each row."""
    thread = get_block_indices(WARP_SIZE)
    row, split = thread // n_splits, thread % n_splits
    start, stop = (split * n // n_splits).to(tl.int32), ((split + 1) * n // n_splits).to(tl.int32)
    keys, ids = make_empty_lists(float("inf"), values[0].dtype.element_ty, K)
    for j in range(tl.cdiv(n, n_splits)):
        mask = (row < m) & (start + j < stop)
        key = tl.where(mask, load_strided(values, row, start + j, mask) * sign, float("inf"))
        column = tl.where(mask, start + j, INVALID_ID)
        tl.store(has_nan + 0 * thread, 1, key != key)
        if any_true(precedes(key, column, keys[K - 1], ids[K - 1])):
            keys, ids = insert_sorted(keys, ids, key, column, K)
    for i in tl.static_range(K):
        tl.store(out + thread * K + i, ids[i], row < m)
