"""Devices, settings, threads, tuning, and the operations that the array API lacks."""

from .config import config_context
from .context import ExecutionContext, open_context
from .device import (
    Array,
    BackendUnavailableError,
    Device,
    available_backends,
    get_namespace,
    to_host,
)

__all__ = [
    "Array",
    "BackendUnavailableError",
    "Device",
    "ExecutionContext",
    "available_backends",
    "config_context",
    "get_namespace",
    "open_context",
    "to_host",
]
