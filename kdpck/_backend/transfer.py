"""Transfer nested tuples and lists of arrays between devices."""

from typing import Any

import array_api_compat as compat
import numpy as np

from .device import Device


def is_numeric_array(value: object) -> bool:
    """Return whether `value` is a numeric array, which can be transferred."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    return compat.is_array_api_obj(value) and not isinstance(value, np.generic)


def transfer_all(device: Device, value: Any) -> Any:
    """Return `value` with its arrays on `device`, at any depth of tuples and lists."""
    if isinstance(value, tuple | list):
        items = [transfer_all(device, item) for item in value]
        return getattr(value, "_make", type(value))(items)
    return device.transfer(value) if is_numeric_array(value) else value
