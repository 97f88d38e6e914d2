"""The state of Lloyd's iteration: each row's group, and each group's sums."""

from functools import partial
from typing import Any

import numpy as np

from .._backend import Array, ExecutionContext, get_namespace, to_host
from .._backend.products import compute_sq_norms
from .._backend.sparse import to_dense
from .._data.dataset import ChunkedDataset, InMemoryDataset
from .._data.points import SPARSE_TRANSFORM
from .._kernels import get_kernels
from .._search.projection import fit_basis
from .step import Step, run_lloyd_step

EXPECTED_PASS_COUNT = 4
"""The number of full assignments over which the set-up of a projection is amortized."""
NORMALIZATION_ERROR_EPS = 4
"""Normalizing a unit vector again moves it by at most this many machine epsilons."""


class LloydState:
    """The sums of each group, updated incrementally from the rows that change group.

    `cluster_weight`, `anchor_sse` and `sse` are on the host, with an entry for each group. The
    last two are measured about the group's anchor, and about its center. `means` has each
    cluster's mean, or its center if it is empty.
    `sq_shifts`, also on the host, is each center's squared distance to its entry in `means`.
    Squared distances of at most `sq_rounding_error` are indistinguishable from zero.
    """

    def __init__(
        self,
        context: ExecutionContext,
        dataset: ChunkedDataset,
        centers: Array,
        radii: Array | None,
    ) -> None:
        centers = to_dense(centers)
        self.context, self.dataset, self.centers, self._radii = context, dataset, centers, radii
        error = NORMALIZATION_ERROR_EPS * float(context.xp.finfo(centers.dtype).eps)
        self.sq_rounding_error = error**2 if dataset.meta.metric.is_unit_norm else 0.0
        self._transform = dataset.meta.make_transform(centers)
        take_rows = partial(dataset.take_values, context.without_progress)
        self._basis = None
        if self._transform is not SPARSE_TRANSFORM:
            self._basis = fit_basis(
                context, self._transform, centers, dataset.n_rows, take_rows, EXPECTED_PASS_COUNT
            )
        self._assignments: Any = None
        self._run_pass(None, recompute=True)

    def get_labels(self) -> Array | None:
        """Return each row's center index, trimmed or not, if the rows are in memory."""
        if not isinstance(self.dataset, InMemoryDataset):
            return None
        groups = self.context.xp.concat([assignment.groups for assignment in self._assignments])
        return groups if self._radii is None else groups % self.centers.shape[0]

    def get_cluster_weights(self) -> Array:
        """Return each cluster's weight, with that of its trimmed rows."""
        n_centers, cluster_weight = self.centers.shape[0], self.cluster_weight
        return (
            cluster_weight
            if self._radii is None
            else cluster_weight[:n_centers] + cluster_weight[n_centers:]
        )

    def _normalize_means(self, means: Array, table: Array) -> Array:
        """Return `means` with unit norm, and write their squared shifts into `table`."""
        n_centers, means = means.shape[0], self.dataset.meta.means_to_centers(means)
        means = self.context.xp.where(self._sums[:n_centers, :1] > 0, means, self.centers)
        table[3, :n_centers] = self._compute_sq_shifts(means)
        return means

    def _compute_sq_shifts(self, centers: Array) -> Array:
        xp = self.context.xp
        return compute_sq_norms(xp.astype(centers, xp.float64, copy=False) - self.centers)

    def move_to(self, centers: Array) -> float:
        """Reassign the rows to `centers`, and return the sum of their squared shifts."""
        transfer, sq_shifts = self.context.device.transfer, self.sq_shifts
        if centers is not self.means:
            sq_shifts = to_host(self._compute_sq_shifts(centers))
        shift = float(np.add.reduce(sq_shifts))
        if shift == 0:
            return shift
        self.centers = centers
        # A row's own center recedes, and another approaches, by at most its shift.
        shifts = np.sqrt(sq_shifts * (1 + 2e-6))
        drift = self._expand_to_groups(shifts + shifts[shifts.argmax()])
        self._run_pass(transfer(drift), recompute=False)
        # Incremental sums lose precision to cancellation when most of their weight has left.
        if np.count_nonzero(self._weight_and_sse < self._max_weight_and_sse * 2.0**-20):
            self._run_pass(transfer(0 * drift), recompute=True)
        return shift

    def _expand_to_groups(self, values: Array) -> Array:
        return values if self._radii is None else get_namespace(values).concat([values, values])

    def _run_pass(self, drift: Array | None, recompute: bool) -> None:
        xp = self.context.xp
        if recompute:
            self._anchors = self._expand_to_groups(xp.astype(self.centers, xp.float64))
        # Without stored states, every row is summed again. The anchors stay, so that the same
        # groups give the same means to the last bit, and the centers converge exactly.
        sums_all_rows = recompute or self._assignments is None
        step = Step(
            self._transform,
            self.centers,
            self._basis,
            self._radii,
            self._anchors,
            drift,
            sums_all_rows,
        )
        sums, self._assignments = self.context.retry(partial(self._run_step, step))
        self._sums: Array = sums if sums_all_rows else self._sums + sums
        kernels = get_kernels(self.context)
        means, table = kernels.compute_means_and_sse(self._sums, self._anchors, self.centers)
        is_unit_norm = self.dataset.meta.metric.is_unit_norm
        self.means: Array = self._normalize_means(means, table) if is_unit_norm else means
        table = to_host(table)
        self.cluster_weight, self.anchor_sse, self.sse = table[0], table[1], table[2]
        self.sq_shifts, self._weight_and_sse = table[3, : means.shape[0]], table[::2]
        weight_and_sse = table[:2]
        self._max_weight_and_sse: Array = (
            weight_and_sse if recompute else np.maximum(self._max_weight_and_sse, weight_and_sse)
        )

    def _run_step(self, step: Step, context: ExecutionContext) -> tuple[Array, Any]:
        self.context = context  # Keeps the smaller tiles of a retry.
        return self.dataset.map_reduce(context, run_lloyd_step, self._assignments, step)
