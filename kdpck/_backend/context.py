"""The resources of one call: a device, threads and a memory budget."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import array_api_compat as compat
import numpy as np
from tqdm import tqdm

from .config import current_config
from .device import HOST, Array, Device, select_device
from .indexing import make_slices
from .jit_deferral import JIT_DEFERRAL
from .memory import get_free_bytes, is_out_of_memory
from .threads import TaskPool, get_thread_count, limit_blas_threads
from .tuning import DEVICE_PROFILE, GPU_PROFILE, NUMPY_PROFILE, TuningProfile

CPU_WORKING_BYTES = 256 * 2**20
MAX_GPU_WORKING_BYTES = 8 * 2**30
MIN_TASK_BYTES = 2**20


@dataclass(slots=True)
class ExecutionContext:
    """What the algorithms need to run, whichever backend they are on. Never mutated."""

    device: Device
    output_device: Device
    """The device of the caller's data, and so of the results."""
    kernels: str
    """The setting of `config_context`."""
    n_threads: int
    task_bytes: int
    """The memory budget for the temporary arrays of one task."""
    verbose: bool
    pool: TaskPool
    is_parallel: bool
    """Whether tasks may run on `pool`."""
    jit_deadline: float
    """The `time.perf_counter` until which the call may defer Numba, or 0."""

    @property
    def xp(self) -> Any:
        return self.device.xp

    @property
    def tuning(self) -> TuningProfile:
        if self.device.xp is np:
            return NUMPY_PROFILE
        return GPU_PROFILE if self.device.on_gpu else DEVICE_PROFILE

    @property
    def on_host(self) -> "ExecutionContext":
        """The same resources, for small work in NumPy."""
        return self if self.device is HOST else replace(self, device=HOST)

    @property
    def without_progress(self) -> "ExecutionContext":
        """The same resources, for steps too short to show progress."""
        return replace(self, verbose=False) if self.verbose else self

    @property
    def single_threaded(self) -> "ExecutionContext":
        """The same resources, for steps too short to start a thread for."""
        return replace(self, is_parallel=False) if self.is_parallel else self

    def arange(self, *bounds: int) -> Array:
        return self.xp.arange(*bounds, dtype=self.xp.int64, device=self.device.handle)

    def full(self, shape: int | tuple[int, ...], value: float, dtype: Any) -> Array:
        return self.xp.full(shape, value, dtype=dtype, device=self.device.handle)

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.xp.empty(shape, dtype=dtype, device=self.device.handle)

    def get_tile_rows(self, row_bytes: int) -> int:
        """Return how many rows fit in a task that needs `row_bytes` for each."""
        return max(1, min(self.tuning.max_tile_bytes, self.task_bytes) // row_bytes)

    def make_tiles(self, n: int, row_bytes: int) -> list[slice]:
        """Split `n` rows into tasks that need `row_bytes` for each row."""
        return make_slices(n, self.get_tile_rows(row_bytes))

    def iter_until_cancelled[Item](self, steps: Iterable[Item]) -> Iterator[Item]:
        """Yield the steps of a long task, and cancel it if the call fails or is interrupted."""
        for step in steps:
            if self.pool.is_cancelled:
                raise CancelledError
            yield step

    def retry[Result](self, stage: Callable[["ExecutionContext"], Result]) -> Result:
        """Run a restartable stage, with smaller tiles after each out-of-memory error."""
        context = self
        while True:
            try:
                return stage(context)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or context.task_bytes <= MIN_TASK_BYTES:
                    raise
            # Outside the handler, the traceback and the failed attempt's arrays are freed.
            context = replace(context, task_bytes=context.task_bytes // 4)

    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Sequence[Item], label: str | None = None
    ) -> Iterator[Result]:
        """Run tasks on the threads and yield their results in order."""
        is_parallel = self.is_parallel and len(items) > 1
        results = self.pool.map(task, items) if is_parallel else map(task, items)
        return self.show_progress(results, label, len(items))

    def run[Item](
        self, task: Callable[[Item], object], items: Sequence[Item], label: str | None = None
    ) -> None:
        """Like `map`, for tasks that write their results in place."""
        for _ in self.map(task, items, label):
            pass

    def show_progress[Item](
        self, steps: Iterator[Item], label: str | None, total: int | None = None
    ) -> Iterator[Item]:
        """Show a progress bar for `steps`, if they have a `label` and `verbose` is set."""
        return iter(tqdm(steps, desc=label, total=total)) if self.verbose and label else steps


def _get_working_bytes(device: Device, working_memory: float | None) -> int:
    if working_memory is not None:
        return int(working_memory * 2**20)
    if not device.on_gpu:
        return CPU_WORKING_BYTES
    # A power of two gives tiles of the same sizes each time, which the pool can reuse.
    quarter_bytes = max(get_free_bytes(device) // 4, MIN_TASK_BYTES)
    return min(1 << (quarter_bytes.bit_length() - 1), MAX_GPU_WORKING_BYTES)


def _check_fused_support(device: Device) -> None:
    xp = device.xp
    if not (xp is np or compat.is_cupy_namespace(xp) or compat.is_torch_namespace(xp)):
        raise ValueError(
            f"kernels='fused' is not available for {xp.__name__}; "
            "use kernels='auto', or backend='cpu'."
        )


class open_context:
    """The context of one call on `data`, for ``with``. Threads and BLAS limits end on exit.

    A generator and an `ExitStack` would take as long as the prediction of one row.
    """

    __slots__ = "_context", "_stack"

    def __init__(
        self, data: object, backend: object, n_jobs: int | None = None, verbose: bool = False
    ) -> None:
        kernels, working_memory = current_config.get()
        output_device = Device.from_array(data)
        device = select_device(backend, output_device, kernels)
        if kernels == "fused":
            _check_fused_support(device)
        n_requested = get_thread_count(n_jobs)
        n_threads = n_requested if device.xp is np else 1
        is_deferred = kernels == "auto" and JIT_DEFERRAL.is_active
        jit_deadline = JIT_DEFERRAL.get_deadline(data) if is_deferred else 0.0
        self._stack: ExitStack | None = None
        self._context = ExecutionContext(
            device,
            output_device,
            kernels,
            n_threads,
            _get_working_bytes(device, working_memory) // n_threads,
            verbose,
            TaskPool(n_threads - 1, jit_deadline > 0),
            n_threads > 1,
            jit_deadline,
        )

    def __enter__(self) -> ExecutionContext:
        context = self._context
        if (is_device := context.device.xp is not np) or context.kernels == "portable":
            self._stack = ExitStack()
            self._stack.enter_context(
                context.device.activate() if is_device else limit_blas_threads()
            )
        return context

    def __exit__(self, error_type: object, error: BaseException | None, _: object) -> None:
        context = self._context
        try:
            context.pool.close(error_type is KeyboardInterrupt)
        finally:
            if self._stack:
                self._stack.close()
        if context.jit_deadline:
            JIT_DEFERRAL.record_call(context.jit_deadline)
        if isinstance(error, (MemoryError, RuntimeError)) and is_out_of_memory(error):
            raise MemoryError(
                f"The device ran out of memory ({error}). Free some of it, lower working_memory "
                "with kdpck.config_context, pass float32 or fewer rows, or pass backend='cpu'."
            ) from error
