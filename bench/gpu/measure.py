"""The jobs of the worker process: describe the machine, and measure one implementation."""

import os
import platform
import sys
import time
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import kdpck
from kdpck._backend import to_host
from kdpck._backend.device import get_gpu_device
from kdpck._backend.gpu_info import get_gpu_info
from kdpck._kernels.source_digest import compute_source_digest

from .cases import HOST_INPUT, PORTABLE, list_cases
from .profiling import record_events, summarize_events

_PACKAGES = (
    "array_api",
    "cuml",
    "cupy",
    "faiss",
    "flash",
    "jz",
    "numba",
    "numpy",
    "torch",
    "triton",
)
_MAX_REPEATED_SECONDS = 20
_MAX_PROFILED_SECONDS = 3


def describe_machine(rehearsal: bool) -> dict[str, Any]:
    gpu = {"gpu": "none: a rehearsal on the CPU"}
    if not rehearsal:
        name, _, total_bytes = get_gpu_info(get_gpu_device())
        driver = import_module("cupy").cuda.runtime.driverGetVersion()
        gpu = {"gpu": name, "GiB": round(total_bytes / 2**30), "CUDA driver": driver}
    versions = {d.name.lower().replace("-", "_"): d.version for d in distributions()}
    return gpu | {
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "kdpck": kdpck.__version__,
        "kernel digest": compute_source_digest("kdpck._kernels.gpu"),
        **{name: x for name, x in sorted(versions.items()) if name.startswith(_PACKAGES)},
    }


def measure_implementation(
    case_name: str, name: str, scale: float, fashion_directory: Path | None, rehearsal: bool
) -> dict[str, Any]:
    """Time the first call, which compiles, and the best later call; then profile one."""
    case = list_cases(scale, fashion_directory)[case_name]
    library, call, kernels, dtype = case.implementations[name]
    if rehearsal and library == "cupy":
        library = "torch" if name == PORTABLE else "numpy"
    xp = import_module(library)
    options = {"device": "cuda"} if library == "torch" and not rehearsal else {}
    if not rehearsal:
        _empty_memory_pools()
    X = xp.asarray(case.load(), dtype=getattr(xp, dtype), **options)

    def run_call() -> Any:
        result = call(X, backend="cpu") if rehearsal and name == HOST_INPUT else call(X)
        if not rehearsal:
            get_gpu_device().device.synchronize()  # Every stream of every library.
        return result

    with kdpck.config_context(kernels=kernels):
        first_seconds, (result, fraction) = _time_call(run_call)
        timings, max_repeats = [], 1 if rehearsal else 5
        while first_seconds < _MAX_REPEATED_SECONDS and len(timings) < max_repeats:
            timings.append(_time_call(run_call)[0])
            if sum(timings) > 0.5:
                break
        seconds, profile = min(timings, default=first_seconds), {}
        uses_gpu = library != "numpy" or name == HOST_INPUT
        # Recording CPU operators is slow, so a rehearsal profiles only the case with a time limit.
        if case.max_seconds if rehearsal else uses_gpu and seconds < _MAX_PROFILED_SECONDS:
            profile = summarize_events(record_events(run_call, rehearsal), seconds)
    return {
        "seconds": seconds / fraction,
        "fraction run": fraction,
        "first call": first_seconds,
        "later calls": len(timings),
        case.metric: case.compute_metric(to_host(result)),
        **profile,
    }


def _time_call(call: Callable[[], Any]) -> tuple[float, Any]:
    start, result = time.perf_counter(), call()
    return time.perf_counter() - start, result


def _empty_memory_pools() -> None:
    """Release the memory that one library has cached, so that the next can allocate it."""
    cupy = import_module("cupy")
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)  # Importing cuDF replaces it.
    cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
