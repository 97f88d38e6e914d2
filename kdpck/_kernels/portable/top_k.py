"""The indices of the smallest or largest values in each row."""

from ..._backend import Array
from ..._backend.top_k import argsmallest
from ..interface import Kernels


def select_top_k(kernels: Kernels, values: Array, k: int, largest: bool) -> Array | None:
    context, xp, (m, n) = kernels.context, kernels.context.xp, values.shape
    indices, is_float = context.empty((m, k), xp.int64), xp.isdtype(values.dtype, "real floating")
    for tile in context.make_tiles(m, 24 * n):
        keys = values[tile, :]
        if is_float and xp.isnan(xp.min(keys)):
            return None
        # ~ reverses the order of integers, where negating the minimum would overflow.
        indices[tile, :] = argsmallest((-keys if is_float else ~keys) if largest else keys, k)
    return indices
