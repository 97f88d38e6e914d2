"""Decide whether an input is streamed: a memory map, or host data too large for the GPU."""

import mmap
from typing import Any

import numpy as np

from .._backend import ExecutionContext
from .._backend.device import HOST
from .._backend.indexing import make_slices
from .._backend.memory import get_free_bytes
from .._validation.sparse import is_sparse

MAX_CHUNK_BYTES = 2**30
ROW_STATE_BYTES = 64
"""The label, bounds and distances that are stored beside each row."""


def plan_chunks(context: ExecutionContext, X: Any) -> list[slice] | None:
    """Return the row slices in which to stream `X`, or None to load it whole."""
    is_mapped = _is_memory_mapped(X)
    needs_transfer = context.output_device == HOST != context.device
    if not (is_mapped or needs_transfer) or len(getattr(X, "shape", ())) != 2 or is_sparse(X):
        return None
    n, d = X.shape
    is_float32 = isinstance(X, np.ndarray) and X.dtype.kind == "f" and X.itemsize <= 4
    whole_bytes = n * ((4 if is_float32 else 8) * d + ROW_STATE_BYTES)
    if not is_mapped and 2 * whole_bytes <= get_free_bytes(context.device):
        return None
    chunk_bytes = min(context.task_bytes * context.n_threads // 4, MAX_CHUNK_BYTES)
    chunk_size = max(1, chunk_bytes // (8 * d + ROW_STATE_BYTES))
    return make_slices(n, chunk_size) if n > chunk_size else None


def _is_memory_mapped(X: Any) -> bool:
    while isinstance(X, (np.ndarray, memoryview)):
        X = X.base if isinstance(X, np.ndarray) else X.obj
    return isinstance(X, mmap.mmap)


def slice_rows(X: Any, row_slice: slice) -> Any:
    return getattr(X, "iloc", X)[row_slice]
