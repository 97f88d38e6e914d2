"""One step of Lloyd's iteration on one chunk of rows, as a pure function."""

from functools import reduce
from itertools import accumulate
from operator import add
from typing import NamedTuple

from .._backend import Array, ExecutionContext
from .._backend.indexing import cdiv, make_slices
from .._backend.sparse import get_row_width
from .._data.dataset import Chunk
from .._kernels import AssignmentState, Float32Transform
from .._kernels.sparse_dispatch import get_row_kernels
from .._search.assign import make_balanced_tiles

MIN_ROWS_PER_GROUP = 8
"""A task that sums rows has at least this many for each group, since it returns every group."""
MIN_SUM_WORK = 2**19
"""Its least work, ``rows * (d + 8)``, which repays a handover to another thread."""
MAX_SUM_TASKS = 64


class Step(NamedTuple):
    """The input that all chunks share, as plain arrays that can be sent to a worker."""

    make_transform: Float32Transform
    centers: Array
    basis: Array | None
    """The directions whose bounds prune the assignment, if they do."""
    radii: Array | None
    """Rows farther than this from their center are trimmed."""
    anchors: Array
    """For each group, the float64 point about which its moments are computed."""
    drift: Array | None
    """For each group, the most by which the last update can have reduced a margin."""
    recompute: bool
    """Whether to sum every row, or only the changes of those that moved."""


def run_lloyd_step(
    context: ExecutionContext, chunk: Chunk, step: Step, states: list[AssignmentState] | None
) -> tuple[Array, list[AssignmentState]]:
    """Assign a chunk's rows. Returns their moments or the change in those, and the new states."""
    xp, X, weights = context.xp, chunk.points.values, chunk.weights
    kernels = get_row_kernels(context, X)
    centers = kernels.prepare_centers(step.make_transform, step.centers, step.basis)

    def assign_tile(tile: slice) -> AssignmentState:
        rows = context.arange(tile.stop - tile.start)
        return kernels.assign_groups(X[tile, :], rows, centers, step.radii)

    def update_tile(item: tuple[AssignmentState, int]) -> tuple[AssignmentState, Array]:
        state, start = item
        rows = X[start : start + state.groups.shape[0], :]
        return kernels.update_groups(rows, state, step.drift, centers, step.radii, start)

    if states is None:
        tiles = make_balanced_tiles(context, X, step.centers.shape[0])
        new_states = list(context.map(assign_tile, tiles))
    else:  # The tiles are those of the first step, which may have had another thread count.
        starts = accumulate([state.groups.shape[0] for state in states], initial=0)
        results = list(context.map(update_tile, list(zip(states, starts, strict=False))))
        new_states = [state for state, _ in results]
    if step.recompute:
        terms = _concatenate(context, [state.groups for state in new_states])
    else:
        terms = _concatenate(context, [moves for _, moves in results])

    def sum_terms(part: slice) -> Array:
        if not step.recompute:
            return kernels.sum_moves(X, weights, terms[part], step.anchors)
        rows = context.arange(part.start, part.stop)
        row_weights = context.full(rows.shape, 1, xp.float64) if weights is None else weights[part]
        return kernels.accumulate_cluster_sums(X, rows, terms[part], row_weights, step.anchors)

    n_terms, width = terms.shape[0], get_row_width(X)
    min_rows = MIN_ROWS_PER_GROUP * step.anchors.shape[0] * X.shape[1] // width
    size = max(min_rows, MIN_SUM_WORK // (width + 8), cdiv(n_terms, MAX_SUM_TASKS))
    # A fused GPU kernel lists the moves in no fixed order, so they must be summed as one part.
    if n_terms <= size or not context.tuning.split_cluster_sums:
        return sum_terms(slice(0, n_terms)), new_states
    return reduce(add, context.map(sum_terms, make_slices(n_terms, size))), new_states


def _concatenate(context: ExecutionContext, arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else context.xp.concat(arrays)
