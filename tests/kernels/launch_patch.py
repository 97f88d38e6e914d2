"""Intercept the launches of the Triton kernels."""

import sys
from importlib import import_module


def patch_launch(monkeypatch, wrapper):
    """Call ``wrapper(launch, kernel, grid, *arguments, **options)`` for each launch."""
    launch = import_module("kdpck._kernels.gpu.launch").launch

    def call_wrapper(*arguments, **options):
        wrapper(launch, *arguments, **options)

    for name, module in list(sys.modules.items()):
        if name.startswith("kdpck._kernels.gpu.") and getattr(module, "launch", None) is launch:
            monkeypatch.setattr(module, "launch", call_wrapper)
