"""The contract of each primitive."""

from collections.abc import Iterator
from typing import Protocol

from .._backend import Array, ExecutionContext
from .structures import (
    AssignmentState,
    CandidateLists,
    DistanceEpilogue,
    Float32Transform,
    KDTree,
    NeighborFilter,
    PreparedCenters,
    ProjectedCenters,
)


class Kernels(Protocol):
    """The primitives. Each runs in the calling thread, within one task's memory budget.

    An implementation binds module-level functions, which take it as their first argument.
    """

    context: ExecutionContext
    p: float
    """The norm order of the distances, tree queries and scans. The other families need 2."""
    min_quantized_features: float
    """The feature count from which `assign_approximate` multiplies in int16."""
    min_prefilter_features: float
    """The feature count from which a `Prefilter` is faster than `select_candidates`."""
    filters_in_float32: bool
    """Whether `query_tree_knn` is faster given `KDTree.float32_arrays` and float32 queries."""

    @property
    def candidate_cost(self) -> float:
        """The cost of one feature of a candidate in `assign_projected`, in multiply-adds."""

    # distances
    def compute_sq_distances(self, A: Array, B: Array, /) -> Array:
        """Return the squared distance of every row of `A` to every row of `B`."""

    def compute_paired_sq_distances(self, A: Array, i: Array, B: Array, j: Array, /) -> Array:
        """Return the squared distance of each row of ``A[i]`` to the same row of ``B[j]``."""

    def compute_distances(
        self, A: Array, B: Array, epilogue: DistanceEpilogue, out: Array, /
    ) -> None:
        """Fill `out` with approximate `compute_sq_distances`, transformed by `epilogue`.

        The relative error is under 1e-10 in float64, and ``(68 + d / 64) * 2**-24`` in float32.
        """

    # trials
    def evaluate_trial_centers(
        self, centers: Array, X: Array, max_sq_distances: Array, weights: Array, out: Array, /
    ) -> Array:
        """Write squared distances of `centers` to `X`, up to `max_sq_distances`, to ``out[:m]``.

        Returns their weighted sums over each `TRIAL_SEGMENT_SIZE` rows, which must divide
        the row count of `X`. `centers` have the dtype of `X`. Columns are summed in any order.
        """

    # top_k
    def select_top_k(self, values: Array, k: int, largest: bool, /) -> Array | None:
        """Return the indices of each row's `k` best values, ties by index; None if any is NaN."""

    # tree_query
    def sort_nodes(self, X: Array, order: Array, node_size: int, tile: slice, /) -> None:
        """Sort each node of `node_size` entries in ``order[tile]`` along its widest column.

        A sample of the node's rows selects the column. Equal values keep their order, and nearly
        equal ones may. Entries past the row count of `X` are padding, which stays at the end.
        """

    def query_tree_knn(
        self, tree: KDTree, queries: Array, k: int, allowed: NeighborFilter, /
    ) -> tuple[Array, Array]:
        """Return the squared distances and ids of each query's `k` nearest allowed rows.

        `queries` is (d, m), and fastest in spatial order. Where fewer than `k` rows are
        allowed, the remaining slots hold infinity and `INVALID_INDEX`.
        """

    def query_tree_radius(
        self, tree: KDTree, queries: Array, sq_radii: Array, /
    ) -> Iterator[Array]:
        """Yield batches of a superset of the pairs within `sq_radii`, encoded with `ROW_BITS`.

        `queries` is (m, d). All pairs of a query are in one batch, in no fixed order.
        """

    # scan
    def scan_knn(
        self,
        transform: Float32Transform,
        X: Array,
        ranks: Array | None,
        queries: Array,
        k: int,
        allowed: NeighborFilter,
        /,
    ) -> tuple[Array, Array]:
        """Return what `query_tree_knn` would, for a `p` other than 2, without a tree.

        `queries` is (m, d), and `transform` covers them and `X`.
        """

    # candidates
    def select_candidates(
        self,
        transform: Float32Transform,
        queries: Array,
        lists: CandidateLists,
        X: Array,
        start: int,
        reverse_lists: CandidateLists | None = None,
        rank_filter: tuple[Array, Array] | None = None,
        /,
    ) -> None:
        """Merge the rows of `X`, whose ids begin at `start`, into the `lists` of `queries`.

        The same products merge the queries into `reverse_lists`, the lists of `X`.
        `rank_filter` holds a limit for each query and a rank for each row; a row is then a
        candidate only if its rank is below the limit.
        """

    # assign
    def prepare_centers(
        self, transform: Float32Transform, centers: Array, basis: Array | None = None, /
    ) -> PreparedCenters:
        """With a `basis` from `fit_basis`, `assign_labels` prunes by projected bounds."""

    def assign_labels(
        self, X: Array, indices: Array, centers: PreparedCenters, /
    ) -> AssignmentState:
        """Return the nearest center to each row of ``X[indices]``, and a bound gap.

        Ties go to the lower index. Every other center is farther by at least the bound gap.
        """

    def assign_approximate(
        self, transform: Float32Transform, X: Array, indices: Array, centers: Array, /
    ) -> tuple[Array, Array]:
        """Return a probable nearest center to each row of ``X[indices]``, and a bound gap.

        Every other center is farther by at least the bound gap, so a positive one certifies
        the label.
        """

    def assign_projected(
        self, transform: Float32Transform, X: Array, indices: Array, centers: ProjectedCenters, /
    ) -> tuple[Array, Array, Array, Array]:
        """Compare ``X[indices]`` with the centers that projected bounds do not exclude.

        Returns the nearest center and, as float32 in the units of `transform`: the row's squared
        norm, its squared distance to that center, and a lower bound on that to any other.
        """

    def assign_groups(
        self, X: Array, indices: Array, centers: PreparedCenters, radii: Array | None, /
    ) -> AssignmentState:
        """Like `assign_labels`; a row beyond its center's radius gets ``label + n_centers``."""

    def update_groups(
        self, X: Array, state: AssignmentState, drift: Array, centers: PreparedCenters,
        radii: Array | None, offset: int, /,
    ) -> tuple[AssignmentState, Array]:  # fmt: skip
        """Run `update_bounds`, `assign_groups` on the stale rows, and `apply_reassignments`.

        Returns the new state and the moves.
        """

    def update_bounds(
        self, state: AssignmentState, drift: Array, /
    ) -> tuple[AssignmentState, Array]:
        """Return a copy of `state` with each group's `drift` subtracted from the bound gaps.

        Also returns the indices of the rows whose bound gap is no longer positive.
        """

    def apply_reassignments(
        self, state: AssignmentState, indices: Array, assigned: AssignmentState, offset: int, /
    ) -> Array:
        """Write `assigned` into `state` at `indices`, and return the moves, in no fixed order.

        A row that changes group gives two moves, encoded with its index plus `offset`.
        """

    # segment_sum
    def accumulate_cluster_sums(
        self, X: Array, indices: Array, groups: Array, weights: Array, anchors: Array, /
    ) -> Array:
        """Sum ``w``, ``w * |residual|²`` and ``w * residual`` over each group of ``X[indices]``.

        A residual is a row minus its group's anchor. Returns float64, (n_groups, 2 + d).
        """

    def sum_moves(self, X: Array, weights: Array | None, moves: Array, anchors: Array, /) -> Array:
        """Return the change in `accumulate_cluster_sums` due to `apply_reassignments`' `moves`."""

    def compute_group_statistics(
        self, sums: Array, anchors: Array, centers: Array, /
    ) -> tuple[Array, Array]:
        """Return each group's float64 mean and a (n_groups, 3) table, given its sums and center.

        The columns are the weight, the SSE about the anchor and the SSE about the center.
        The mean of a group without positive weight is unspecified.
        """

    def compute_means_and_sse(
        self, sums: Array, anchors: Array, centers: Array, /
    ) -> tuple[Array, Array]:
        """Return a mean for each center, in its dtype, and a (4, n_groups) table.

        Its rows are the columns of `compute_group_statistics`, and each center's squared distance
        to its mean. There is a group for each center, optionally followed by one for each center's
        trimmed rows, which have no mean. The mean of an empty cluster is its center.
        """

    # local_search: these take a whole sample, and may divide it among the context's threads.
    def compact_labels(self, labels: Array, n_labels: int, /) -> tuple[Array, Array]:
        """Return `labels` renumbered without the unused ones, and the first row with each."""

    def compute_cluster_statistics(
        self, X: Array, weights: Array, labels: Array, anchors: Array, /
    ) -> tuple[Array, Array, Array]:
        """Return each cluster's mean, weight and SSE. An empty cluster's mean is its anchor.

        `anchors` and the means have the dtype of `X`.
        """

    def find_center_neighbors(self, centers: Array, k: int, /) -> Array:
        """Return each center's own index and then its `k` nearest others, from all pairs."""

    def select_hartigan_labels(
        self,
        X: Array,
        weights: Array,
        parity: int,
        labels: Array,
        centers: Array,
        cluster_weight: Array,
        neighbors: Array,
        /,
    ) -> Array:
        """Return `labels`, with each row of this `parity` in its first cluster of lowest cost.

        Each row of `neighbors` lists a cluster and then the others that its rows can join. For a
        row of weight w and a cluster of weight W, the cost is the squared distance over
        ``1 + w / W``. In the row's own cluster the divisor is ``1 - w / W``, and at least
        `MIN_HARTIGAN_DIVISOR`. On NumPy, the result is `labels` itself if no row moves.
        """

    def run_hartigan_steps(
        self, X: Array, weights: Array, n_steps: int, labels: Array, centers: Array,
        cluster_weight: Array, sse: Array, neighbors: Array, /,
    ) -> tuple[Array, Array, Array, Array]:  # fmt: skip
        """Alternate `select_hartigan_labels`, from parity 0, with `compute_cluster_statistics`.

        Returns the last labels and their statistics. A step that moves no row changes neither.
        """

    def bisect_clusters(
        self,
        X: Array,
        weights: Array,
        labels: Array,
        centers: Array,
        sse: Array,
        quantiles: Array,
        /,
    ) -> Array:
        """Return `labels`, with one of the clusters of largest `sse` split for each quantile.

        The new center is a quarter of the way to the row at which the cluster's cumulative error
        passes the quantile. It takes the members that are nearer to it, under the next label.
        """

    def find_merge_targets(
        self, centers: Array, cluster_weight: Array, neighbors: Array, n_merges: int, /
    ) -> Array:
        """Return the heavier neighbor that absorbs each cluster, or the cluster's own index.

        Between 1 and `n_merges` are absorbed: those with the lowest Ward cost, which is the
        increase in SSE. No cluster both absorbs and is absorbed. Of two equal weights the lower
        index is heavier.
        """
