"""What both variants of KDPC-K pass to Lloyd's iteration."""

from typing import NamedTuple

from .._backend import Array, Engine
from .._backend.grouping import lower_at
from .._backend.ops import take
from .._peaks.parents import Peaks
from .._search import Points
from .sampling import find_nearest_centers


class Seeds(NamedTuple):
    centers: Array
    radii: Array | None
    """Rows farther than this from their center are trimmed."""
    sample_indices: Array
    """The rows that `peaks` describes."""
    peaks: Peaks
    """Its parents and centers are row indices of the whole data."""


def map_parents_to_rows(engine: Engine, peaks: Peaks, row_indices: Array) -> Peaks:
    """Turn the parents of `peaks`, which index a sample, into its `row_indices`."""
    parent = take(row_indices, peaks.parent % row_indices.shape[0])
    return peaks._replace(parent=engine.xp.where(peaks.parent < 0, -1, parent))


def compute_radii(engine: Engine, inliers: Points, centers: Array) -> Array:
    """Return the distance from each center to the farthest of the `inliers` nearest to it."""
    xp = engine.xp
    labels, sq_distances = find_nearest_centers(engine, inliers, inliers._replace(values=centers))
    negated = engine.full(centers.shape[0], 0, xp.float64)
    lower_at(negated, labels, -sq_distances)
    return xp.sqrt(xp.abs(negated))


def pad_centers(engine: Engine, centers: Array, n_clusters: int) -> Array:
    """Repeat `centers` until there are `n_clusters`. Lloyd's iteration relocates the repeats."""
    return take(centers, engine.arange(n_clusters) % centers.shape[0])
