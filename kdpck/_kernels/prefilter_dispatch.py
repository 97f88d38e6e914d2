"""Select the implementation of `Prefilter`."""

from .interface import Kernels
from .prefilter import Prefilter


def get_prefilter(kernels: Kernels, n_features: int) -> Prefilter | None:
    """Return the prefilter of `kernels`, if they have one that gains on so many features."""
    if n_features < kernels.min_prefilter_features:
        return None
    from .cpu import prefilter

    return prefilter
