"""The data structures that the primitives read and write."""

from typing import NamedTuple

from .._backend import Array, get_namespace
from .._backend.indexing import take
from .._backend.products import compute_sq_norms

LEAF_SIZE = 16
"""Rows in a leaf of a `KDTree`."""

TRIAL_SEGMENT_SIZE = 128
"""Rows in one partial sum of `evaluate_trial_centers`."""
MAX_COLUMN_MAJOR_FEATURES = 48
"""Up to this many features, `evaluate_trial_centers` is fastest on column-major rows."""

INVALID_INDEX = 2**62
"""The id and the rank of an empty slot."""

ROW_BITS = 36
"""A pair is encoded as ``query_index << ROW_BITS | row_index``."""

GROUP_SHIFT = ROW_BITS + 1
"""A move is encoded as ``group << GROUP_SHIFT | row_index << 1 | is_removal``."""

PAIR_BYTES = 96
"""Bytes of temporary arrays for each pair that a radius query returns."""

UNDERFLOW = 2.0**-100
"""An upper bound on the underflow error of a squared distance under a `Float32Transform`."""

QUANTIZED_NORM = 32_000
"""A row of this norm fits in int16, and rounding moves it by at most √d / 2."""


class KDTree(NamedTuple):
    """Rows in spatial order, under a complete binary tree of bounding boxes.

    Node 1 is the root, node ``i`` has children ``2i`` and ``2i + 1``, and the second
    half of the nodes are leaves of `LEAF_SIZE` consecutive rows. The box of an empty node
    is at an infinite distance from every query.
    """

    columns: Array
    """float64, (d, n rounded up to a multiple of `LEAF_SIZE`)."""
    ids: Array
    """The original index of each row, or `INVALID_INDEX` for padding."""
    low: Array
    """Box corners, (n_nodes, d)."""
    high: Array
    min_id: Array
    """The minimum id under each node, which breaks a tie without visiting the node."""
    ranks: Array | None = None
    """For each row, the value that is compared with `NeighborFilter.below`."""
    min_rank: Array | None = None
    """The minimum rank under each node."""
    float32_arrays: tuple[Array, Array, Array] | None = None
    """`columns`, `low` and `high` as float32, for kernels that filter float32 rows with them."""

    def add_float32_arrays(self) -> "KDTree":
        xp = get_namespace(self.columns)
        columns, low, high = (xp.astype(x, xp.float32) for x in (self.columns, self.low, self.high))
        return self._replace(float32_arrays=(columns, low, high))


class NeighborFilter(NamedTuple):
    """For each query, the rows that are allowed as its neighbors."""

    skip: Array | None = None
    """The id of a row to exclude."""
    below: Array | None = None
    """An exclusive upper limit on a row's rank."""

    def take(self, query_indices: Array) -> "NeighborFilter":
        return NeighborFilter(*(x if x is None else take(x, query_indices) for x in self))


class Float32Transform(NamedTuple):
    """Centered and scaled float32 coordinates, in which inner products bound squared distances.

    With ``N = |a|² + |b|²``, rounding the coordinates, the norms and the product moves
    ``N - 2 a·b`` by less than ``relative_error * N`` from ``sq_distance * scale²``. So
    ``(1 - relative_error) * N - 2 a·b - UNDERFLOW`` is a lower bound on the latter, and an
    outlier loosens only the bounds of its own pairs.
    """

    origin: Array
    """Already scaled, and of the data's dtype."""
    scale: float
    """A power of two."""
    exact: bool = False
    """Whether the coordinates are integers so small that nothing is rounded."""

    @property
    def relative_error(self) -> float:
        return 0.0 if self.exact else 1.1 * (self.origin.shape[0] + 10) * 2.0**-23

    @property
    def upper_bound_factor(self) -> float:
        """The factor that makes ``lower_bound + 6 * relative_error * |a|²`` an upper bound.

        The lower bound is at most ``2 * relative_error * N`` too low, and
        ``|b|² ≤ 2 |a|² + 2 |a - b|²``.
        """
        return 1 / max(1 - 5 * self.relative_error, 2.0**-20)

    def project(self, X: Array) -> tuple[Array, Array]:
        """Return the coordinates of the rows of `X`, and their norm terms in a lower bound."""
        xp = get_namespace(X)
        points = X * self.scale
        points -= self.origin
        points = xp.astype(points, xp.float32, copy=False)
        return points, compute_sq_norms(points) * (1 - self.relative_error) - UNDERFLOW


class ProjectedCenters(NamedTuple):
    """Centers in the coordinates of a `Float32Transform`, and their `reduce_points`."""

    basis: Array
    """float32, (n_components, n_features), orthonormal before rounding."""
    points: Array
    reduced: Array
    norm_terms: Array


class PreparedCenters(NamedTuple):
    """Centers, preprocessed once for many calls of `assign_labels`."""

    values: Array
    transform: Float32Transform
    packed: tuple[Array, ...]
    """The centers in the layout of the implementation that prepared them."""


class DistanceEpilogue(NamedTuple):
    """The output of `compute_distances`: an optional square root, and then times `factor`."""

    take_sqrt: bool
    factor: float
    max_abs: float
    """An upper bound on the absolute values in both operands."""


class CandidateLists(NamedTuple):
    """For each query, the rows with the smallest lower bounds so far, in ascending order."""

    bounds: Array
    """float32, (n_queries, length); infinite in empty slots."""
    ids: Array
    start: int
    """The id of the first query, when the queries are also candidates."""


class AssignmentState(NamedTuple):
    """The state of a tile of rows between two Lloyd iterations."""

    groups: Array
    """Each row's center, plus the number of centers if the row is trimmed."""
    bound_gaps: Array
    """The distance that the centers may drift before each row could change group."""
