"""The primitives: `Kernels` states them, `portable` defines them, `cpu` and `gpu` fuse them.

A family of primitives, such as `distances` or `tree_query`, is a module of the same name in each
package that implements it.

The *squared distance* of two rows is the sum of their squared differences, in float64, in
column order and without fused multiply-add. Every path orders neighbors by squared
distance and then by row index, so every path gives the same result. For another norm
order `p` it is the square of that norm, as `portable.norms` defines it.

In this package `m` and `n` are the row counts of two operands and `d` is their feature
count. A threshold or tile size whose docstring cites no measurement is an estimate: no
recorded benchmark set it.
"""

from collections.abc import Callable
from functools import cache
from time import perf_counter

import numpy as np

from .._backend import ExecutionContext
from .._backend.jit_deferral import JIT_DEFERRAL
from . import source_digest  # noqa: F401 - Hashes the modules as they are loaded.
from .interface import Kernels
from .portable import PortableKernels
from .portable.norms import FAST_ORDERS, INNER_PRODUCT
from .structures import (
    INVALID_INDEX,
    LEAF_SIZE,
    AssignmentState,
    CandidateLists,
    Float32Transform,
    KDTree,
    NeighborFilter,
    PreparedCenters,
)
from .triton_support import find_unmet_requirement, report_fallback

__all__ = [
    "FAST_ORDERS",
    "INNER_PRODUCT",
    "INVALID_INDEX",
    "LEAF_SIZE",
    "AssignmentState",
    "CandidateLists",
    "Float32Transform",
    "KDTree",
    "Kernels",
    "NeighborFilter",
    "PreparedCenters",
    "get_kernels",
]


@cache
def _import_cpu_kernels() -> Callable[[ExecutionContext, float], Kernels]:
    from .cpu import CpuKernels  # Numba is slow to import.

    JIT_DEFERRAL.is_active = False
    return CpuKernels


def get_kernels(context: ExecutionContext, allow_deferral: bool = True, p: float = 2.0) -> Kernels:
    """Return the implementation for the device and the `kernels` setting of `context`.

    While Numba is deferred that is the portable one, and it may change between two steps of a
    call. So the fused kernels accept whatever the portable ones return, and a step whose rounding
    differs between them and reaches the result passes ``allow_deferral=False``.
    `p` is the norm order of their squared distances. The Triton kernels are only Euclidean.
    """
    if context.kernels == "portable":
        return PortableKernels(context, p)
    if context.device.xp is np:
        allow_deferral = allow_deferral and p in FAST_ORDERS
        if JIT_DEFERRAL.is_active and allow_deferral and perf_counter() < context.jit_deadline:
            return PortableKernels(context, p)
        return _import_cpu_kernels()(context, p)
    if context.device.on_gpu and p == 2:
        if (cause := find_unmet_requirement(context.device)) is None:
            from .gpu.verified import VerifiedKernels  # Triton is optional.

            return VerifiedKernels(context)
        report_fallback(context, "The Triton kernels", cause)
    return PortableKernels(context, p)
