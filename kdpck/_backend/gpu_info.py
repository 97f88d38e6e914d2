"""The model and compute capability of a GPU, from whichever library holds the data."""

from typing import NamedTuple

import array_api_compat as compat

from .device import Device


class GpuInfo(NamedTuple):
    name: str
    compute_capability: tuple[int, int]
    total_bytes: int


def get_gpu_info(device: Device) -> GpuInfo:
    """Describe a CuPy or torch CUDA device."""
    if compat.is_torch_namespace(device.xp):
        info = device.xp.cuda.get_device_properties(device.handle)
        return GpuInfo(info.name, (info.major, info.minor), info.total_memory)
    import cupy

    info = cupy.cuda.runtime.getDeviceProperties(device.handle.id)
    return GpuInfo(info["name"].decode(), (info["major"], info["minor"]), info["totalGlobalMem"])
