"""Pass CuPy arrays and torch tensors to Triton, and launch its kernels."""

import math
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import triton

from ..._backend import Array, ExecutionContext
from ..._backend.indexing import make_contiguous

DEFAULT_NUM_STAGES = 3
"""Software pipeline stages, which is Triton's default."""

_SCALAR_TYPES = frozenset({int, float, bool, type(None)})

_compiled_kernels: dict[Any, Any] = {}
"""Compiled kernels by specialization. Triton's own lookup costs more than a launch."""


class KernelBuildError(RuntimeError):
    """A kernel could not be compiled or loaded, and so has not run."""


class Strided(NamedTuple):
    """A matrix that is passed with its strides. Other arrays are made C-contiguous."""

    matrix: Array


class _Pointer:
    """The interface that Triton requires of an array."""

    __slots__ = ("_array", "address", "dtype")

    def __init__(self, array: Array, address: int) -> None:
        self._array, self.address, self.dtype = array, address, array.dtype

    def data_ptr(self) -> int:
        return self.address


def _convert_arguments(
    arguments: Iterable[Any], is_cupy: bool, signature: list[Any]
) -> tuple[Any, ...]:
    """Convert `arguments`, and append to `signature` what Triton specializes a kernel on."""
    values = []
    for x in arguments:
        if (argument_type := type(x)) is int:
            signature.append((x == 1, x % 16 == 0, abs(x) < 2**31))
        elif argument_type in _SCALAR_TYPES:
            signature.append(argument_type)
        elif argument_type is Strided:
            matrix = x.matrix
            strides = [s // matrix.itemsize for s in matrix.strides] if is_cupy else matrix.stride()
            pointer = _wrap_array(matrix, is_cupy, signature)
            x = pointer, *_convert_arguments(strides, is_cupy, signature)
        elif isinstance(x, tuple):
            x = _convert_arguments(x, is_cupy, signature)
        else:
            is_contiguous = x.flags.c_contiguous if is_cupy else x.is_contiguous()
            x = _wrap_array(x if is_contiguous else make_contiguous(x), is_cupy, signature)
        values.append(x)
    return tuple(values)


def _wrap_array(array: Array, is_cupy: bool, signature: list[Any]) -> Any:
    address = array.data.ptr if is_cupy else array.data_ptr()
    signature.append((array.dtype, address % 16 == 0))
    return _Pointer(array, address) if is_cupy else array


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Queue `kernel` on the current stream of the library that its first argument is from."""
    if not all(grid):
        return
    options["enable_fp_fusion"] = False  # It would change the last bit of a squared distance.
    first, cupy = arguments[0], sys.modules.get("cupy")
    while isinstance(first, tuple):
        first = first[0]
    # Triton would choose torch's stream or the default one, even for CuPy arrays.
    if cupy and isinstance(first, cupy.ndarray):
        is_cupy, stream = True, cupy.cuda.get_current_stream().ptr
        device_index = first.data.device_id
    else:
        is_cupy, device_index, stream = False, first.device.index, None
    signature = [kernel.fn, is_cupy, device_index, *options.items()]
    values = _convert_arguments(arguments, is_cupy, signature)
    if not isinstance(kernel, triton.JITFunction):  # The interpreter compiles nothing.
        kernel[grid](*values, **options)
        return
    if (entry := _compiled_kernels.get(key := tuple(signature))) is None:
        constants = [options[name] for name in kernel.arg_names[len(values) :]]
        try:
            compiled = _compile_kernel(kernel, values, options)
            compiled[1, 1, 1]  # Loads the binary and builds its launcher.
        except Exception as error:
            raise KernelBuildError(f"{type(error).__name__}: {error}") from error
        entry = _compiled_kernels[key] = compiled, constants
    entry[0][(*grid, 1, 1)[:3]](*values, *entry[1], stream=stream)


def _compile_kernel(kernel: Any, values: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Compile with as many pipeline stages as fit in the GPU's shared memory."""
    driver = triton.runtime.driver.active
    limit = driver.utils.get_device_properties(driver.get_current_device())["max_shared_mem"]
    for num_stages in range(options.get("num_stages", DEFAULT_NUM_STAGES), 0, -1):
        compiled = kernel.warmup(*values, grid=(1,), **options | {"num_stages": num_stages})
        if compiled.metadata.shared <= limit:
            return compiled
    raise triton.OutOfResources(compiled.metadata.shared, limit, "shared memory")


def get_exponent(power: float) -> float:
    """Encode a power of two for `exp2`, since Triton rounds a float argument to float32."""
    return float(math.frexp(power)[1] - 1)


def allocate_counter(context: ExecutionContext) -> Array:
    return context.xp.zeros(1, dtype=context.xp.int32, device=context.device.handle)


def next_power_of_2(n: int) -> int:
    """Return the smallest power of two that is at least `n`."""
    return 1 << (n - 1).bit_length()
