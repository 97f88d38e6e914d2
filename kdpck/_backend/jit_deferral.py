"""Decide when a process with ``kernels="auto"`` starts to use Numba.

Loading Numba takes over a second, and compiling a kernel several. Until the process has
done enough work to justify that, it runs the portable kernels, which give the same results.
"""

import math
import time

MAX_DEFERRED_ROWS, MAX_DEFERRED_VALUES = 2**14, 2**20
"""The size of an input above which its call uses Numba from the start."""
MAX_CALL_SECONDS = 2.0
"""The duration after which a call switches to Numba for its remaining steps."""
MAX_TOTAL_SECONDS = 0.2
"""The total duration of earlier calls after which a call uses Numba from the start."""
FIXED_CALL_SECONDS = 4e-5
"""The part of each call that is not counted, since Numba would not shorten it."""


class JitDeferral:
    """The state of the process. Threads may lose an update, which only delays the switch."""

    def __init__(self) -> None:
        self.is_active, self._total_seconds = True, 0.0

    def get_deadline(self, data: object) -> float:
        """Return the `time.perf_counter` until which a call on `data` may defer Numba, or 0."""
        if self._total_seconds > MAX_TOTAL_SECONDS:
            return 0.0
        shape = getattr(data, "shape", None) or (0,)
        if shape[0] > MAX_DEFERRED_ROWS or math.prod(shape) > MAX_DEFERRED_VALUES:
            return 0.0
        return time.perf_counter() + MAX_CALL_SECONDS

    def record_call(self, deadline: float) -> None:
        """Count the duration of a call that has ended, given its deadline."""
        seconds = time.perf_counter() - (deadline - MAX_CALL_SECONDS)
        self._total_seconds += max(0.0, seconds - FIXED_CALL_SECONDS)


JIT_DEFERRAL = JitDeferral()
