"""Select the primitives for the format of a matrix."""

from functools import cache

import numpy as np

from .._backend import Array, ExecutionContext
from .._backend.csr import CsrMatrix
from . import Kernels, get_kernels
from .portable import PortableKernels
from .sparse import SparseKernels


@cache
def _import_cpu_kernels() -> type[SparseKernels]:
    from .cpu.sparse import CpuSparseKernels  # Numba is slow to import.

    return CpuSparseKernels


def get_sparse_kernels(context: ExecutionContext, allow_deferral: bool = True) -> SparseKernels:
    """Return the primitives for sparse rows: Numba's if `get_kernels` selects those."""
    if context.xp is not np or type(get_kernels(context, allow_deferral)) is PortableKernels:
        return SparseKernels(context)
    return _import_cpu_kernels()(context)


def get_row_kernels(context: ExecutionContext, X: Array, p: float = 2.0) -> Kernels:
    """Return the primitives that take `X` as their first matrix. Sparse ones are Euclidean."""
    return get_sparse_kernels(context) if isinstance(X, CsrMatrix) else get_kernels(context, p=p)
