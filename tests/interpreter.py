"""Run the Triton kernels on CPU tensors, with the rounding of tensor cores."""

from types import SimpleNamespace

import numpy as np
import triton
from triton.runtime import interpreter

from .emulated_gpu import emulate_gpu


def compute_truncated_dot(self, a, b, total, *_):
    """Multiply with sums that truncate and keep no guard bits, the bounds' worst case.

    Products are exact. Four of them and the running sum are each truncated to the last
    float32 bit of the largest, and their sum is truncated again.
    """
    assert a.data.dtype == b.data.dtype == np.float16
    left, right, sums = a.data.T.astype("f8"), b.data.astype("f8"), total.data.astype("f8")

    def truncate(values, largest):
        ulp = np.ldexp(1.0, np.frexp(largest)[1] - 24)
        return np.trunc(values / ulp) * ulp

    for j in range(0, len(left), 4):
        if left[j : j + 4].any():
            terms = np.r_[left[j : j + 4, :, None] * right[j : j + 4, None, :], sums[None]]
            sums = truncate(terms, np.abs(terms).max(axis=0)).sum(axis=0)
            sums = truncate(sums, sums)
    return interpreter.TensorHandle(sums.astype("f4"), total.dtype.scalar)


def cache_language_patches(monkeypatch):
    """Patch `triton.language` once in each launch, not in every call of a device function."""
    patch, call, patched_modules = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(function):
        if function.__module__ not in patched_modules:
            patched_modules.add(function.__module__)
            return patch(function)

    def launch(*arguments, **options):
        patched_modules.clear()
        with np.errstate(over="ignore"):  # A GPU overflows silently, and the kernels handle it.
            return call(*arguments, **options)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch)


def install(monkeypatch):
    cache_language_patches(monkeypatch)
    patch_tensor = interpreter._patch_lang_tensor

    def patch_tensor_index(tensor, scope):
        """Triton 3.6 calls `int` on an array here, which NumPy no longer allows."""
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_tensor_index)
    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", compute_truncated_dot)
    emulate_gpu(monkeypatch)
    driver = SimpleNamespace(get_current_target=lambda: None)
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
