"""Select the device, and transfer arrays between libraries and devices."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from .csr import CsrMatrix, is_cupy_sparse

type Array = Any
"""An array of any library that follows the array API standard."""

_NUMPY_TYPES = np.ndarray, np.generic

MAX_STAGING_BYTES = 2**25
"""The most host memory that one copy to a CuPy device may stage."""


class BackendUnavailableError(RuntimeError):
    """Raised when ``backend="gpu"`` is requested and no GPU can be used.

    The message names the cause, which is that CuPy cannot be imported or finds no
    working driver and GPU, and the remedy. kdpck never falls back to the CPU instead.

    See Also
    --------
    available_backends : List the backends that this machine can run.

    Examples
    --------
    >>> import kdpck
    >>> X = [[0.0], [1.0], [3.0]]
    >>> try:
    ...     distances, indices = kdpck.knn(X, 1, backend="gpu")
    ... except kdpck.BackendUnavailableError:
    ...     distances, indices = kdpck.knn(X, 1, backend="cpu")
    >>> indices.tolist()
    [[1], [0], [1]]
    """

    __module__ = "kdpck"


def get_namespace(x: Array) -> Any:
    """Return the array API namespace of `x`.

    NumPy follows the standard itself, and is faster without a wrapper.
    """
    if isinstance(x, _NUMPY_TYPES):
        return np
    return x.__array_namespace__() if isinstance(x, CsrMatrix) else compat.array_namespace(x)


def has_float32_dtype(x: object) -> bool:
    """Return whether `x` is a float32 array of any library, also a sparse or lazy one."""
    return str(getattr(x, "dtype", "")).endswith("float32")


def is_cudf(x: object) -> bool:
    """Return whether `x` is a cuDF data frame, series or index, without importing cuDF."""
    return hasattr(type(x), "to_cupy")


def to_host(x: Array) -> Array:
    """Return `x` as a NumPy array, without a copy if it is in host memory."""
    if isinstance(x, CsrMatrix):
        return x.map_arrays(to_host)
    if get_namespace(x) is np:
        return np.asarray(x)
    if compat.is_cupy_array(x):
        return x.get()
    if compat.is_torch_array(x):
        return x.detach().cpu().numpy()
    return np.from_dlpack(x, device="cpu")


class Device(NamedTuple):
    """A namespace and one of its devices."""

    xp: Any
    handle: Any

    @staticmethod
    def from_array(x: object) -> "Device":
        """Return the device of `x`. Lists and data frames, except cuDF's, are on the host."""
        if isinstance(x, _NUMPY_TYPES):
            return HOST
        if not compat.is_array_api_obj(x):
            if is_cupy_sparse(x):
                return Device.from_array(getattr(x, "data", None))
            return get_gpu_device() if is_cudf(x) else HOST
        return Device(get_namespace(x), compat.device(x))

    @property
    def on_gpu(self) -> bool:
        if self.xp is np:
            return False
        return compat.is_cupy_namespace(self.xp) or (
            compat.is_torch_namespace(self.xp) and self.handle.type == "cuda"
        )

    @property
    def supports_float64(self) -> bool:
        """False for devices such as Apple's MPS."""
        return self.xp is np or self.on_gpu or _supports_float64(self.xp, self.handle)

    @property
    def key(self) -> tuple[str, str]:
        """A hashable identifier; CuPy's devices are not hashable."""
        return self.xp.__name__, str(self.handle)

    def activate(self) -> AbstractContextManager[object]:
        """Make the device current, since CuPy and Triton work on the current one."""
        if compat.is_cupy_namespace(self.xp):
            return self.handle
        return self.xp.cuda.device(self.handle) if self.on_gpu else nullcontext()

    def transfer(self, x: Array) -> Array:
        """Return `x` on this device, without a copy if it is there already.

        Nothing passes through the host between two GPUs, or between CuPy and torch.
        float64 becomes float32 on a device that does not support it.
        """
        if self.xp is np and isinstance(x, _NUMPY_TYPES):
            return x
        source = Device.from_array(x)
        if source.xp is self.xp and source.handle == self.handle:
            return x
        if isinstance(x, CsrMatrix):
            return x.map_arrays(self.transfer)
        if self.xp is np:
            return to_host(x)
        if not (source.on_gpu and self.on_gpu):
            x = to_host(x)
        elif source.xp is not self.xp:
            with source.activate():
                return self.transfer(self.xp.from_dlpack(_make_exportable(x)))
        if isinstance(x, np.ndarray) and min(x.strides, default=0) < 0:
            x = x.copy()  # torch has no negative strides.
        if isinstance(x, np.ndarray) and x.dtype == np.float64 and not self.supports_float64:
            x = x.astype(np.float32)
        with self.activate():
            is_large = isinstance(x, np.ndarray) and x.nbytes > MAX_STAGING_BYTES
            if is_large and compat.is_cupy_namespace(self.xp):
                return copy_in_chunks(x, self.xp.empty(x.shape, dtype=x.dtype))
            return self.xp.asarray(x, device=self.handle, copy=True)


@cache
def _supports_float64(xp: Any, device: Any) -> bool:
    return "float64" in xp.__array_namespace_info__().dtypes(device=device)


def copy_in_chunks(source: Array, destination: Array) -> Array:
    """Copy a NumPy array into a C-contiguous CuPy array, and return the latter.

    ``cupy.asarray`` would stage all of `source` in a pinned buffer, which it rounds up to
    a power of two and never frees. ``ndarray.set`` allocates no pinned memory.
    """
    rows_per_chunk = MAX_STAGING_BYTES * len(source) // source.nbytes
    for start in range(0, len(source), max(1, rows_per_chunk)):
        if rows_per_chunk:
            chunk = slice(start, start + rows_per_chunk)
            destination[chunk].set(np.ascontiguousarray(source[chunk]))
        else:
            copy_in_chunks(source[start], destination[start])
    return destination


def _make_exportable(x: Array) -> Array:
    """Return a GPU array in a form that another library can import through DLPack."""
    if compat.is_torch_array(x):
        return x.detach()
    return x.copy() if min(x.strides, default=0) < 0 else x


HOST = Device(np, "cpu")


def get_gpu_device() -> Device:
    """Return CuPy's current device, or raise with the cause and the remedy."""
    try:
        import cupy
    except ImportError as error:
        raise BackendUnavailableError(
            f"backend='gpu' needs CuPy, which could not be imported ({error}). "
            "Install kdpck's 'cuda12' or 'cuda13' extra to match your NVIDIA driver "
            "(pip install 'cupy-cuda12x[ctk]' or 'cupy-cuda13x[ctk]'), "
            "or pass backend='cpu'."
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise BackendUnavailableError(
            "backend='gpu' found CuPy, but no working NVIDIA driver and GPU "
            f"({error}). Install or update the driver until nvidia-smi lists a GPU, "
            "check CUDA_VISIBLE_DEVICES, or pass backend='cpu'."
        ) from error
    return Device.from_array(cupy.empty(0))


def available_backends() -> list[str]:
    """List the backends that this machine can run.

    Returns
    -------
    list of str
        ``["cpu"]``, or ``["cpu", "gpu"]`` where CuPy finds a GPU.

    See Also
    --------
    BackendUnavailableError : Raised by ``backend="gpu"`` where no GPU can be used.
    show_versions : Print the installed libraries and the kernels in use.

    Examples
    --------
    >>> import kdpck
    >>> "cpu" in kdpck.available_backends()
    True
    """
    try:
        get_gpu_device()
    except BackendUnavailableError:
        return ["cpu"]
    return ["cpu", "gpu"]


def select_device(backend: object, data_device: Device, kernels: str) -> Device:
    """Return the device on which to compute, for data that is on `data_device`."""
    if backend == "cpu" or (data_device is HOST and backend == "auto"):
        return HOST
    if backend == "gpu":
        return data_device if data_device.on_gpu else get_gpu_device()
    if backend != "auto":
        raise ValueError(f"backend must be 'auto', 'cpu' or 'gpu'; got {backend!r}.")
    # NumPy shares a CPU tensor's memory, which lets the fused kernels read it. torch's
    # other devices may lack float64.
    is_host_tensor = compat.is_torch_namespace(data_device.xp) and not data_device.on_gpu
    if is_host_tensor and (kernels != "portable" or data_device.handle.type != "cpu"):
        return HOST
    return data_device if data_device.supports_float64 else HOST
