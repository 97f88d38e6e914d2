"""Make kdpck treat torch's CPU tensors as arrays on a GPU."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import torch

from kdpck._backend import Device
from kdpck._backend import device as device_module


def emulate_gpu(monkeypatch, name="Emulated GPU", major=9, minor=0):
    properties = SimpleNamespace(name=name, major=major, minor=minor, total_memory=2**30)
    monkeypatch.setattr(Device, "on_gpu", property(lambda device: device.xp is not np))
    monkeypatch.setattr(Device, "activate", lambda _: nullcontext())
    monkeypatch.setattr(device_module, "get_gpu_device", lambda: Device.from_array(torch.empty(0)))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**30, 2**30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 0)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 0)
