"""The great-circle distance, as a function of the chord between unit vectors."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backend import Array, ExecutionContext, get_namespace
from .._data.metric import Metric

ANGLE_TOLERANCE = 2.0**-22
"""The relative excess that is allowed over each limit, since float32 rounds π upwards."""
ANGLE_QUANTUM = 2.0**-40
"""Angles that are recovered from vectors are rounded to this, so that equal inputs stay equal."""


@dataclass(frozen=True)
class Haversine(Metric):
    """The angle between two (latitude, longitude) rows, all in radians.

    The vectors are always float64: float32 would move each by decimeters on Earth.
    """

    is_unit_norm = True
    supports_sparse = False

    def transform_rows(self, context: ExecutionContext, X: Array, dtype: Any) -> Array:
        xp, (n, d) = context.xp, X.shape
        if d != 2:
            raise ValueError(
                f"metric='haversine' needs 2 columns, latitude and then longitude; got {d}."
            )
        vectors = context.empty((n, 3), xp.float64)

        def transform_tile(row_slice: slice) -> None:
            latitude, longitude = (xp.astype(X[row_slice, j], xp.float64) for j in range(2))
            abs_latitude, abs_longitude = xp.abs(latitude), xp.abs(longitude)
            _check_radians(float(xp.max(abs_latitude)), float(xp.max(abs_longitude)))
            # Exact zeros make all longitudes of a pole one point, and ±π one meridian.
            radius = xp.where(abs_latitude == math.pi / 2, 0.0, xp.cos(latitude))
            is_on_axis = (abs_longitude == math.pi) | (abs_longitude == math.tau)
            vectors[row_slice, 0] = radius * xp.cos(longitude)
            vectors[row_slice, 1] = radius * xp.where(is_on_axis, 0.0, xp.sin(longitude))
            vectors[row_slice, 2] = xp.sin(latitude)

        context.run(transform_tile, context.make_tiles(n, 96))
        return vectors

    def inverse_transform_rows(self, context: ExecutionContext, X: Array) -> Array:
        xp, x, y, z = context.xp, X[:, 0], X[:, 1], X[:, 2]
        return xp.stack([xp.atan2(z, xp.hypot(x, y)), xp.atan2(y, x)], axis=1)

    def to_grid_coordinates(self, context: ExecutionContext, X: Array) -> Array:
        angles = self.inverse_transform_rows(context, X)
        return context.xp.round(angles / ANGLE_QUANTUM) * ANGLE_QUANTUM

    def estimate_grid_scales(self, sample: Array) -> Array:
        return np.array([1.0, np.cos(sample[:, 0]).max()])

    def snap_to_grid(
        self, context: ExecutionContext, X: Array, origin: Array, step: float
    ) -> Array:
        """A cell spans `step` in latitude, and the multiple of it that is as long in longitude.

        A whole multiple gives the cells of a parallel equally many rounded longitudes.
        """
        xp, offsets = context.xp, self.to_grid_coordinates(context, X) - origin
        latitude = origin[0] + xp.round(offsets[:, 0] / step) * step
        latitude = xp.clip(latitude, -math.pi / 2, math.pi / 2)
        multiple = xp.round(1 / xp.clip(xp.cos(latitude), step / math.tau, 1.0))
        # The seam of the grid is opposite to its origin, and not on the date line.
        column = xp.round((xp.remainder(offsets[:, 1] + math.pi, math.tau) - math.pi) / step)
        column = xp.floor(column / multiple) * multiple + (multiple - 1) / 2
        longitude = xp.remainder(origin[1] + column * step, math.tau)
        return self.transform_rows(context, xp.stack([latitude, longitude], axis=1), xp.float64)

    def from_length(self, length: Array) -> Array:
        """A length above 2 gives π, except for infinity, which marks a missing neighbor."""
        if isinstance(length, float):
            return 2 * math.asin(min(length / 2, 1.0))
        xp, sine = get_namespace(length), length / 2
        if not xp.any(is_beyond := sine > 1):
            return 2 * xp.asin(sine)
        angles = 2 * xp.asin(xp.where(is_beyond, 1.0, sine))
        return xp.where(sine < math.inf, angles, math.inf)

    def to_length(self, distance: Array) -> Array:
        """An angle of π or more gives a length above 2, which includes antipodal rows."""
        if isinstance(distance, float):
            return 2 * math.sin(distance / 2) if distance < math.pi else 2 + 2.0**-48
        xp = get_namespace(distance)
        is_below = distance < math.pi
        return xp.where(is_below, 2 * xp.sin(xp.where(is_below, distance, 0.0) / 2), 2 + 2.0**-48)

    def get_factor(self, scale: float) -> float | None:
        return None


def _check_radians(max_latitude: float, max_longitude: float) -> None:
    if max_longitude > math.tau * (1 + ANGLE_TOLERANCE):
        cause = f"a longitude of size {max_longitude:.6g} is beyond 2π"
    elif max_latitude > math.pi / 2 * (1 + ANGLE_TOLERANCE):
        cause = f"a latitude of size {max_latitude:.6g} is beyond π/2"
    else:
        return
    raise ValueError(
        f"metric='haversine' needs latitude and then longitude in radians, but {cause}. "
        "If the values are degrees, convert them with numpy.radians; otherwise check the "
        "order of the columns."
    )
