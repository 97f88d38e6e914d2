"""Slices, gathers and scatters, with a native routine where that beats the standard's."""

from typing import Any

import array_api_compat as compat
import numpy as np

from .csr import CsrMatrix
from .device import Array, get_namespace


def cdiv(dividend: int, divisor: int) -> int:
    """Divide, and round up."""
    return -(-dividend // divisor)


def make_slices(n: int, size: int) -> list[slice]:
    """Split ``range(n)`` into slices of `size`; the last may be shorter."""
    if 0 < n <= size:
        return [slice(0, n)]
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def arange_like(n: int, x: Array) -> Array:
    """Return ``0, 1, ..., n - 1`` on the device of `x`."""
    xp = get_namespace(x)
    return xp.arange(n, dtype=xp.int64, device=x.device)


def take(x: Array, indices: Array) -> Array:
    """Return ``x[indices]`` along the first axis, for `indices` of any shape."""
    if isinstance(x, np.ndarray) or compat.is_cupy_array(x):
        return x.take(indices, axis=0)
    if isinstance(x, CsrMatrix):
        return x.take(indices)
    if compat.is_torch_array(x):
        return x[indices]
    xp = get_namespace(x)
    flat = xp.take(x, xp.reshape(indices, (-1,)), axis=0)
    return xp.reshape(flat, (*indices.shape, *x.shape[1:]))


def take_first(x: Array, n: int) -> Array:
    """Return the first `n` entries of a vector, or all if it has fewer."""
    return x[: min(n, x.shape[0])]


def put(x: Array, indices: Array, values: Array) -> None:
    """Do ``x[indices] = values`` along the first axis. The indices must be distinct."""
    xp = get_namespace(x)
    if xp is np and x.ndim == 2 and x.flags.c_contiguous and values.dtype == x.dtype:
        # NumPy copies a row several times faster when it is viewed as one element.
        row_dtype = np.dtype((np.void, x.shape[1] * x.itemsize))
        x.view(row_dtype).put(indices, np.ascontiguousarray(values).view(row_dtype))
    elif xp is np or compat.is_cupy_array(x) or compat.is_torch_array(x):
        x[indices] = values
    elif indices.shape[0]:
        order = xp.argsort(indices)
        indices, all_indices = xp.take(indices, order), arange_like(x.shape[0], x)
        slots = xp.searchsorted(indices, all_indices) % indices.shape[0]
        x[xp.take(indices, slots) == all_indices] = take(values, order)


def flatnonzero(mask: Array) -> Array:
    """Return the indices at which a vector is true."""
    return get_namespace(mask).nonzero(mask)[0]


def make_contiguous(x: Array, dtype: Any = None) -> Array:
    """Return `x` in C order, and as `dtype` if that is given, copied only if necessary."""
    if isinstance(x, np.ndarray):
        return np.ascontiguousarray(x, dtype)
    if dtype is not None:
        x = get_namespace(x).astype(x, dtype, copy=False)
    if compat.is_torch_array(x):
        return x.contiguous()
    if isinstance(x, CsrMatrix):
        return x
    return get_namespace(x).ascontiguousarray(x) if compat.is_cupy_array(x) else x
