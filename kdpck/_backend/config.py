"""Settings that apply inside a ``with`` statement, in the calling thread only."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from typing import NamedTuple


class Config(NamedTuple):
    kernels: str = "auto"
    working_memory: float | None = None


_DEFAULT_CONFIG = Config()
current_config: ContextVar[Config] = ContextVar("kdpck_config", default=_DEFAULT_CONFIG)


@contextmanager
def config_context(
    *, kernels: str | None = None, working_memory: float | None = None
) -> Iterator[None]:
    """Change how kdpck computes, inside a ``with`` block and in this thread.

    Neither setting changes which neighbors or clusters are returned.

    Parameters
    ----------
    kernels : {"auto", "fused", "portable"}, default=None
        ``"portable"`` runs only the array API code. ``"fused"`` runs the compiled
        kernels, Numba's on the CPU and Triton's on a GPU, and raises where they
        cannot be used. ``"auto"`` uses Numba once the process has done enough work to
        justify loading it, and Triton wherever it works; on a GPU where it does not,
        it warns once and runs the portable code. None keeps the current setting, which
        is initially ``"auto"``.
    working_memory : float, default=None
        Limit on temporary arrays, in MiB. None keeps the current setting, which is
        initially 256 on the CPU, and on a GPU up to a quarter of the free memory.

    Yields
    ------
    None
        The previous settings are restored on exit.

    Raises
    ------
    ValueError
        If `kernels` is not one of the options, or `working_memory` is not a positive,
        finite number.

    See Also
    --------
    available_backends : List the backends that this machine can run.
    show_versions : Print the installed libraries and the kernels in use.

    Examples
    --------
    >>> import kdpck
    >>> with kdpck.config_context(kernels="portable", working_memory=64):
    ...     distances, indices = kdpck.knn([[0.0], [1.0], [3.0]], 1)
    >>> indices.tolist()
    [[1], [0], [1]]
    """
    config = current_config.get()
    if kernels is not None:
        if kernels not in ("auto", "fused", "portable"):
            raise ValueError(f"kernels must be 'auto', 'fused' or 'portable'; got {kernels!r}.")
        config = config._replace(kernels=kernels)
    if working_memory is not None:
        if not (isinstance(working_memory, Real) and 0 < working_memory < math.inf):
            raise ValueError(
                f"working_memory must be a positive number of MiB; got {working_memory!r}."
            )
        config = config._replace(working_memory=working_memory)
    token = current_config.set(config)
    try:
        yield
    finally:
        current_config.reset(token)
