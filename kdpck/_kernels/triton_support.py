"""Whether Triton can run on a GPU, and what a call does when it cannot."""

import os
import shutil
import sys
import sysconfig
import warnings
from pathlib import Path

from .._backend import BackendUnavailableError, Device, ExecutionContext
from .._backend.gpu_info import get_gpu_info

MIN_COMPUTE_CAPABILITY = (8, 0)
MIN_TRITON_VERSION = (3, 6)

_unmet_requirements: dict[tuple[str, str], str | None] = {}
_warned_subjects: set[str] = set()


def find_unmet_requirement(device: Device) -> str | None:
    """Return why Triton cannot run on `device`, or None. The result is cached."""
    if device.key not in _unmet_requirements:
        _unmet_requirements[device.key] = _check_requirements(device)
    return _unmet_requirements[device.key]


def _check_requirements(device: Device) -> str | None:
    gpu = get_gpu_info(device)
    if gpu.compute_capability < MIN_COMPUTE_CAPABILITY:
        return "{} has compute capability {}.{}, and Triton needs {}.{} or later".format(
            gpu.name, *gpu.compute_capability, *MIN_COMPUTE_CAPABILITY
        )
    try:
        import triton
    except ImportError as error:
        return (
            f"Triton could not be imported ({error}); on Linux, kdpck's 'cuda12' and 'cuda13' "
            "extras install it"
        )
    if tuple(map(int, triton.__version__.split(".")[:2])) < MIN_TRITON_VERSION:
        return "Triton {} is installed, and kdpck needs {}.{} or later".format(
            triton.__version__, *MIN_TRITON_VERSION
        )
    try:
        with device.activate():
            triton.runtime.driver.active.get_current_target()
    except Exception as error:  # Triton raises many types, including AssertionError.
        return f"{_diagnose_driver_error()} ({type(error).__name__}: {error})"
    return None


def _diagnose_driver_error() -> str:
    """Name the likely cause of a failure to load Triton's driver, which it compiles from C."""
    torch = sys.modules.get("torch")
    if torch is None and "torch" in str(sys.exception()):
        return "Triton before 3.8 needs a CUDA build of torch; install one, or upgrade Triton"
    if torch is not None and not torch.cuda.is_available():
        return (
            f"Triton finds no driver while torch {torch.__version__}, which has no working CUDA "
            "support, is imported; install a CUDA build of torch"
        )
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "Triton needs a C compiler; install gcc or clang, or set CC"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Triton needs Python.h; install Python's development headers"
    return "Triton could not load its CUDA driver"


def report_fallback(context: ExecutionContext, subject: str, cause: str) -> None:
    """Raise with ``kernels="fused"``; otherwise warn once for each `subject`."""
    if context.kernels == "fused":
        raise BackendUnavailableError(
            f"{subject} cannot be used: {cause}. kernels='fused' allows no fallback; "
            "kernels='auto' uses the portable path."
        )
    if subject not in _warned_subjects:
        _warned_subjects.add(subject)
        warnings.warn(
            f"{subject} cannot be used: {cause}. kdpck uses its portable path instead, which "
            "gives the same results more slowly. kdpck.config_context(kernels='portable') "
            "selects it without this warning.",
            RuntimeWarning,
            skip_file_prefixes=(str(Path(__file__).parents[1]) + os.sep,),
        )
