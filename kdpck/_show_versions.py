"""A report of the libraries, the GPU and the kernels in use."""

import platform
import sys
import warnings
from collections.abc import Iterator
from importlib.metadata import distributions

import numpy as np

from ._backend import BackendUnavailableError, Device, config_context
from ._backend.config import current_config
from ._backend.device import get_gpu_device
from ._backend.gpu_info import get_gpu_info
from ._estimators.kmeans import KMeans
from ._functions import knn
from ._kernels.triton_support import find_unmet_requirement

_LIBRARIES = {
    *("array-api-compat", "array-api-extra", "cudf", "cuml", "cupy", "dask", "dask-cuda"),
    *("distributed", "numba", "numpy", "rmm", "scikit-learn", "scipy", "torch", "triton"),
}


def show_versions() -> None:
    """Print the installed libraries, the GPU, the kernels in use and the reason.

    The GPU is CuPy's current one or, without CuPy, that of torch if it has been imported.
    A small search and a small K-means fit run on it, which may compile kernels.

    See Also
    --------
    available_backends : The backends that this machine can run.
    config_context : Select fused or portable kernels.

    Examples
    --------
    >>> import kdpck
    >>> kdpck.show_versions()  # doctest: +ELLIPSIS
    kdpck: ...
    """
    print(f"kdpck: {sys.modules['kdpck'].__version__}")
    print(f"Python: {platform.python_version()} on {platform.platform()}")
    for label, value in *sorted(set(_iter_library_versions())), *_iter_kernel_status():
        print(f"{label}: {value}")


def _iter_library_versions() -> Iterator[tuple[str, str]]:
    for distribution in distributions():
        name = distribution.name.lower().replace("_", "-")
        # CUDA builds have a suffix, as in cupy-cuda13x and cudf-cu13.
        if name in _LIBRARIES or name.partition("-cu")[0] in _LIBRARIES:
            yield name, distribution.version


def _iter_kernel_status() -> Iterator[tuple[str, str]]:
    is_portable = current_config.get().kernels == "portable"
    by_request = "portable, because kernels='portable' is set"
    yield "CPU kernels", by_request if is_portable else "Numba"
    try:
        device = _find_gpu()
    except BackendUnavailableError as error:
        yield "GPU", f"none; {error}"
        return
    name, (major, minor), total_bytes = get_gpu_info(device)
    yield "GPU", f"{name}, compute capability {major}.{minor}, {total_bytes / 2**30:.0f} GiB"
    yield "GPU kernels", by_request if is_portable else _describe_gpu_kernels(device)


def _find_gpu() -> Device:
    try:
        return get_gpu_device()
    except BackendUnavailableError:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
            return Device.from_array(torch.empty(0, device="cuda"))
        raise


def _describe_gpu_kernels(device: Device) -> str:
    if (cause := find_unmet_requirement(device)) is not None:
        return f"portable, because {cause}"
    from ._kernels.gpu.verdicts import list_failures

    X = device.transfer(np.random.default_rng(0).random((64, 2), np.float32))
    with config_context(kernels="auto"), warnings.catch_warnings(action="ignore"):
        knn(X, 2)
        KMeans(2, init=X[:2, :], max_iter=2).fit(X)
    if failures := list_failures(device):
        return "Triton, but portable where " + "; ".join(failures)
    return "Triton, because its requirements are met and no self-test has failed"
