"""Norms and matrix products at the precision that the error bounds assume."""

import sys

import array_api_compat as compat
import numpy as np

from .device import Array, get_namespace


def compute_sq_norms(X: Array) -> Array:
    """Return the sum of the squares of each row, at the precision of its dtype."""
    xp = get_namespace(X)
    # In other libraries vecdot is a batched matmul: slow, and subject to TF32 and autocast.
    return np.vecdot(X, X) if xp is np else xp.sum(X * X, axis=1)


def compute_inner_products(a: Array, b: Array) -> Array:
    """Return ``a @ b.T`` for float32 rows, at no less than float32 precision."""
    xp = get_namespace(a)
    if xp is np:
        return a @ b.T
    if _has_reduced_matmul_precision(a):  # The error bounds do not cover TF32 or bfloat16.
        return xp.astype(xp.astype(a, xp.float64) @ xp.astype(b, xp.float64).T, a.dtype)
    if not compat.is_torch_array(a):
        return a @ b.T
    with sys.modules["torch"].autocast(a.device.type, enabled=False):
        return a @ b.T


def _has_reduced_matmul_precision(x: Array) -> bool:
    """Return whether the user has let the library of `x` round float32 matmul operands."""
    if compat.is_torch_array(x):
        backends = get_namespace(x).backends
        backend = backends.cuda if x.is_cuda else backends.mkldnn
        return backend.matmul.fp32_precision not in ("none", "ieee")
    if compat.is_cupy_array(x):
        from cupy._core import _routines_linalg as linalg

        # CUPY_TF32 is read once, so the environment may no longer show the setting.
        return linalg.get_compute_type(x.dtype) not in (
            linalg.COMPUTE_TYPE_DEFAULT,
            linalg.COMPUTE_TYPE_PEDANTIC,
        )
    return False
