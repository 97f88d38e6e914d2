"""Thread counts, the thread pool of a call, and the limit on the threads of BLAS."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from numbers import Integral
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

SHUTDOWN_TIMEOUT_SECONDS = 0.5
"""How long an interrupted call waits for its threads."""

_get_core_count = cache(cpu_count)
_get_blas_controller = cache(ThreadpoolController)
_blas_lock = threading.Lock()


def get_thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`, where -1 is every core and -2 all but one."""
    if n_jobs is None:
        # joblib sets this in its workers, so that they do not oversubscribe the cores.
        limit = os.environ.get("OMP_NUM_THREADS", "")
        n_cores = _get_core_count()
        return max(1, min(n_cores, int(limit))) if limit.isdecimal() else n_cores
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, _get_core_count() + 1 + int(n_jobs))


class TaskPool:
    """The worker threads of one call. They start with its first parallel step."""

    __slots__ = "_blas_limit", "_executor", "_limits_blas", "_n_workers", "is_cancelled"

    def __init__(self, n_workers: int, limits_blas: bool) -> None:
        """`limits_blas` says that tasks may call BLAS, which then gets one thread in each."""
        self._n_workers, self._limits_blas = n_workers, limits_blas
        self._executor: ThreadPoolExecutor | None = None
        self.is_cancelled = False

    def map(self, task: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """Like `Executor.map`, but the caller works too, until the tasks end or are cancelled.

        A caller that only waited would wake for every result, and contend for the GIL.
        """
        if self._executor is None:
            self._blas_limit = ExitStack()
            self._executor = ThreadPoolExecutor(self._n_workers, thread_name_prefix="kdpck")
            if self._limits_blas:
                self._blas_limit.enter_context(limit_blas_threads())
        pending = deque((Future[Any](), item) for item in items)
        futures = deque(future for future, _ in pending)

        def run_next_task(error_type: type[BaseException]) -> bool:
            try:
                future, item = pending.popleft()
            except IndexError:
                return False
            try:
                future.set_result(task(item))
            except error_type as error:
                future.set_exception(error)
                pending.clear()
            return True

        def run_tasks() -> None:
            while not self.is_cancelled and run_next_task(BaseException):
                pass

        for _ in range(min(self._n_workers, len(items) - 1)):
            self._executor.submit(run_tasks)
        while futures:
            if futures[0].done() or not run_next_task(Exception):
                yield futures.popleft().result()

    def close(self, is_interrupted: bool) -> None:
        """Join the threads. After Ctrl-C, do not wait for one that is compiling a kernel."""
        self.is_cancelled = True
        if self._executor is None:
            return
        shutdown = partial(self._executor.shutdown, cancel_futures=True)
        with self._blas_limit:
            if is_interrupted:
                shutdown_thread = threading.Thread(target=shutdown)
                shutdown_thread.start()
                shutdown_thread.join(SHUTDOWN_TIMEOUT_SECONDS)
            else:
                shutdown()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, unless another caller already does.

    The limit is process-wide, and only the thread that set it can remove it.
    """
    with ExitStack() as stack:
        if _blas_lock.acquire(blocking=False):
            stack.callback(_blas_lock.release)
            stack.enter_context(_get_blas_controller().limit(limits=1, user_api="blas"))
        yield
