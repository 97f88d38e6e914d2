"""Allocate results that are too large for memory."""

import math
import shutil
import tempfile
from typing import Any

import numpy as np

from .device import HOST, Array
from .memory import get_free_bytes


def allocate_or_memmap(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return an empty array, in a temporary file if it exceeds a quarter of free memory."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if 4 * n_bytes <= get_free_bytes(HOST) or np.dtype(dtype).hasobject:
        return np.empty(shape, dtype)
    directory = tempfile.gettempdir()
    # A mapped file that outgrows its disk kills the process, with no exception.
    if n_bytes > (free := shutil.disk_usage(directory).free):
        raise MemoryError(
            f"The result would need {n_bytes / 1e9:,.1f} GB, too much for memory, and {directory} "
            f"has {free / 1e9:,.1f} GB free. Pass fewer than {shape[0]:,} rows, or set TMPDIR."
        )
    with tempfile.TemporaryFile() as file:
        array = np.memmap(file, dtype, "w+", shape=shape)
    array[...] = np.zeros((), dtype)  # Reserves the disk space before the next check.
    return array
