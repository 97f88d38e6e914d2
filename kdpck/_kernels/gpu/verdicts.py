"""Run each self-test once for a GPU model, Triton version and kdpck source."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import triton
from triton.runtime.cache import get_cache_manager

from ..._backend import Device, ExecutionContext
from ..._backend.gpu_info import get_gpu_info
from ..._backend.memory import is_out_of_memory
from ..source_digest import compute_source_digest
from .self_tests import KernelMismatchError, SelfTest

_SOURCE_DIGEST = compute_source_digest("kdpck._kernels.gpu")
_PASSED = "passed"

_verdicts: dict[tuple[Any, ...], str] = {}


def find_failure(
    context: ExecutionContext, test: Callable[..., None], *parameters: Any
) -> str | None:
    """Return why ``test(*parameters)`` fails on ``context.device``, or None."""
    key = context.device.key, test, parameters
    if (verdict := _verdicts.get(key)) is None:
        verdict = _verdicts[key] = _load_or_run_test(context, test, parameters)
    return None if verdict == _PASSED else verdict


def record_failure(
    context: ExecutionContext, failure: str, test: Callable[..., None], *parameters: Any
) -> None:
    """Override the verdict of a self-test, in this process only."""
    _verdicts[context.device.key, test, parameters] = failure


def list_failures(device: Device) -> list[str]:
    """Return the failures that this process has encountered on `device`."""
    verdicts = (verdict for key, verdict in _verdicts.items() if key[0] == device.key)
    return [verdict for verdict in verdicts if verdict != _PASSED]


def _load_or_run_test(
    context: ExecutionContext, test: Callable[..., None], parameters: tuple[Any, ...]
) -> str:
    description = f"{test.__name__}({', '.join(map(str, parameters))})"
    file_name = hashlib.sha256(description.encode()).hexdigest() + ".verdict"
    try:
        cache = _open_cache(context.device)
        if path := cache.get_file(file_name):
            with open(path, encoding="utf-8") as file:
                return file.read()
        test(SelfTest(context), *parameters)
        verdict = _PASSED
    except KernelMismatchError as error:
        verdict = f"the self-test {description} found that {error}"
    except Exception as error:
        if is_out_of_memory(error):
            raise
        # Not stored: a compiler or disk error can be fixed without changing the cache key.
        return f"the self-test {description} raised {type(error).__name__}: {error}"
    with suppress(OSError):
        cache.put(verdict, file_name, binary=False)
    return verdict


def _open_cache(device: Device) -> Any:
    """Return the directory of verdicts, which is inside Triton's own cache."""
    triton_mode = triton.__version__, triton.knobs.runtime.interpret
    key = get_gpu_info(device), device.xp.__name__, triton_mode, _SOURCE_DIGEST
    return get_cache_manager(hashlib.sha256(repr(key).encode()).hexdigest())
