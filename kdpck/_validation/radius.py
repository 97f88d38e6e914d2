"""Validate the radius of a search, which may differ from query to query."""

from typing import Any

import numpy as np

from .._backend import Array, to_host
from .arrays import as_array
from .parameters import check_non_negative


def check_radius(radius: Any, X: Any, n_samples: int) -> float | Array:
    """Return a float, or a NumPy vector with a radius for each query.

    The queries are the rows of `X` or, if that is None, the `n_samples` training rows.
    """
    if np.isscalar(radius) or radius is None:
        return check_non_negative("radius", radius, allow_infinity=True)
    radii = to_host(as_array(radius, "radius"))
    if radii.ndim == 0:
        return check_non_negative("radius", radii.item(), allow_infinity=True)
    if radii.dtype.kind not in "iuf":
        raise TypeError(f"radius must contain numbers; got dtype {radii.dtype}.")
    n_queries = n_samples if X is None else X.shape[0] if hasattr(X, "shape") else len(X)
    # The row count of a Dask collection may be unknown.
    if radii.ndim != 1 or (isinstance(n_queries, int) and len(radii) != n_queries):
        raise ValueError(
            f"radius must be one number, or one for each of the {n_queries} queries; "
            f"got shape {radii.shape}."
        )
    if not (is_valid := radii >= 0).all():
        index = int(np.argmin(is_valid))
        raise ValueError(f"radius must not be negative or NaN; got {radii[index]} in row {index}.")
    return radii.astype(np.float64)
