"""Stable argsorts that sort packed integers, which is faster than the standard's argsort."""

from collections.abc import Callable

import numpy as np

from .device import Array, get_namespace
from .indexing import arange_like, take

_MIN_PACKED_SORT_SIZE = 256
_MIN_PACKED_FLOAT_SORT_SIZE = 512
_MIN_TWO_PASS_SORT_SIZE = 2048


def argsort_stable(keys: Array, sort: Callable[[Array], Array] | None = None) -> Array:
    """Argsort non-negative int64 keys stably. `sort` replaces the sort of a host vector."""
    xp, index_bits = get_namespace(keys), keys.shape[0].bit_length()
    can_pack = xp is np and len(keys) >= _MIN_PACKED_SORT_SIZE
    if not can_pack or int(keys.max()).bit_length() + index_bits > 63:
        return xp.argsort(keys, stable=True)
    codes = keys << index_bits
    codes |= np.arange(len(keys))
    if sort:
        codes = sort(codes)
    else:
        codes.sort()
    codes &= (1 << index_bits) - 1
    return codes


def argsort_floats(values: Array, sort: Callable[[Array], Array] | None = None) -> Array:
    """Argsort a float64 vector stably. `sort` replaces the sort of a host vector of integers."""
    xp, n = get_namespace(values), values.shape[0]
    is_packable = xp is np and values.dtype == np.float64
    if n < (_MIN_PACKED_FLOAT_SORT_SIZE if is_packable else _MIN_TWO_PASS_SORT_SIZE):
        return xp.argsort(values, stable=True)
    if not is_packable:
        return _argsort_in_two_passes(values)
    # Each value becomes an integer of the same order, with its index in the lowest bits.
    index_bits = (n - 1).bit_length()
    codes = (values + 0.0).view(np.int64)  # The sum makes -0.0 equal to 0.0.
    if codes.min() < 0:
        codes ^= (codes >> 63) & (2**63 - 1)
    codes &= -1 << index_bits
    codes |= np.arange(n)
    codes = (sort or np.sort)(codes)
    is_tied = (codes[1:] ^ codes[:-1]).view(np.uint64) < 1 << index_bits
    codes &= (1 << index_bits) - 1
    # Values that differ only in the overwritten bits are sorted again.
    tied = np.flatnonzero(np.append(is_tied, False) | np.append(False, is_tied))
    indices = codes[tied]
    if ((tied_values := values[indices])[1:] < tied_values[:-1]).any():
        codes[tied] = indices[_argsort_in_two_passes(tied_values)]
    return codes


def _argsort_in_two_passes(values: Array) -> Array:
    """Argsort stably by two unstable sorts, which take a third of the time of a stable one."""
    xp, n = get_namespace(values), values.shape[0]
    order = xp.argsort(values, stable=False)
    ordered = take(values, order)
    runs = xp.cumulative_sum(xp.astype(ordered[1:] != ordered[:-1], xp.int64), include_initial=True)
    return xp.sort(runs * n + order, stable=False) - runs * n


def argsort_approximate(values: Array) -> Array:
    """Argsort float64 rows stably; values that nearly agree may count as equal."""
    xp, (n_rows, n_columns) = get_namespace(values), values.shape
    if not hasattr(values, "view"):
        return xp.argsort(values, axis=1, stable=True)
    # Each value becomes an integer of the same order, with its column in the lowest bits.
    column_mask = (1 << (n_columns - 1).bit_length()) - 1
    codes = (values - values[:, :1]).view(xp.int64)
    codes ^= (codes >> 63) & (2**63 - 1)
    if xp is not np:
        # A GPU's radix sort takes only vectors, so the row goes in the highest bits.
        row_bits = n_rows.bit_length()
        codes >>= row_bits + 1
        codes += arange_like(n_rows, codes)[:, None] << (63 - row_bits)
    codes &= ~column_mask
    codes |= arange_like(n_columns, codes)
    if xp is np:
        codes.sort(axis=1)
    else:
        codes = xp.reshape(xp.sort(xp.reshape(codes, (-1,)), stable=False), values.shape)
    codes &= column_mask
    return codes
