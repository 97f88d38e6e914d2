"""The one place that selects local or Dask execution."""

from typing import Any

from .._protocols import ExecutionOptions, Executor
from .._validation.arrays import is_dask
from .local import LocalExecutor


def get_executor(options: ExecutionOptions, *inputs: Any) -> Executor:
    """Return the Dask executor if any of `inputs` is a Dask collection."""
    if not any(map(is_dask, inputs)):
        return LocalExecutor(options)
    from .._dask.executor import DaskExecutor  # Dask is optional.

    return DaskExecutor(options)


def compute_results(*results: Any) -> tuple[Any, ...]:
    """Compute those of `results` that are lazy. Each has a few values for each row."""
    if not any(map(is_dask, results)):
        return results
    from .._dask.lazy import compute_on_client

    return compute_on_client(*results)


def drop_lazy_values(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not is_dask(value)}
