"""Warnings that point at the user's code."""

import os
import warnings
from pathlib import Path


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning at the first frame outside this package."""
    warnings.warn(message, category, skip_file_prefixes=(f"{Path(__file__).parents[1]}{os.sep}",))
