"""Let a task reuse the memory of its tiles.

Dask starts workers with ``MALLOC_TRIM_THRESHOLD_``, under which glibc maps every array
over 128 KiB anew. Faulting those pages in takes as long as the kernels that fill them.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_lock, _active_tasks = threading.Lock(), set[object]()


@cache
def _load_trimming_glibc() -> Any:
    has_threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "").isdecimal()
    return ctypes.CDLL(None) if has_threshold and platform.libc_ver()[0] == "glibc" else None


@contextmanager
def reuse_freed_memory() -> Iterator[None]:
    """Keep freed tiles in the heap while tasks run. The last task restores Dask's settings."""
    if (libc := _load_trimming_glibc()) is None:
        yield
        return
    with _lock:
        _active_tasks.add(task := object())
        libc.mallopt(_M_TRIM_THRESHOLD, 2**25)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**23)
    try:
        yield
    finally:
        with _lock:
            _active_tasks.remove(task)
            if not _active_tasks:
                mmap_threshold = int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 2**17))
                libc.mallopt(_M_TRIM_THRESHOLD, int(os.environ["MALLOC_TRIM_THRESHOLD_"]))
                libc.mallopt(_M_MMAP_THRESHOLD, mmap_threshold)
