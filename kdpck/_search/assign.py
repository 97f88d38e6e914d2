"""The nearest center of each row: a search with k = 1 among a few rows."""

from functools import partial

from .._backend import Array, ExecutionContext
from .._backend.indexing import cdiv, make_slices, take
from .._backend.sparse import get_row_width
from .._data.points import SPARSE_TRANSFORM, Points
from .._kernels.sparse_dispatch import get_row_kernels
from .projection import fit_basis

MIN_TASK_WORK = 2**23
"""The work, ``rows * (d + 4) * (n_centers + 32)``, that repays a handover to another thread."""
STORED_VALUE_COST = 6
"""The columns of a dense row that cost as much as one value of a sparse row."""


def assign_to_centers(
    context: ExecutionContext, points: Points, centers: Array, bound_gaps: Array | None = None
) -> Array:
    """Return the nearest center to every row. `points.max_abs` must bound `centers` too.

    `bound_gaps`, a vector of zeros, receives those of `Kernels.assign_labels` if that is used.
    """
    X, (n_centers, d) = points.values, centers.shape
    if X.shape[0] * (d + 4) * n_centers <= context.tuning.max_direct_assign_work:
        return context.xp.argmin(
            get_row_kernels(context, X).compute_sq_distances(X, centers), axis=1
        )
    transform, labels = points.make_transform(centers), context.empty(X.shape[0], context.xp.int64)

    def assign_all(context: ExecutionContext) -> None:
        kernels = get_row_kernels(context, X)
        basis = None
        if transform is not SPARSE_TRANSFORM:
            basis = fit_basis(context, transform, centers, X.shape[0], partial(take, X))
        prepared = kernels.prepare_centers(transform, centers, basis)

        def assign_tile(tile: slice) -> None:
            row_indices = context.arange(tile.start, tile.stop)
            labels[tile], tile_gaps = kernels.assign_labels(X, row_indices, prepared)
            if bound_gaps is not None:
                bound_gaps[tile] = tile_gaps

        context.run(assign_tile, make_balanced_tiles(context, X, n_centers))

    context.retry(assign_all)
    return labels


def make_row_tiles(
    context: ExecutionContext, shape: tuple[int, int], n_centers: int
) -> list[slice]:
    """Split rows into the tasks of an assignment. The kernels tile each to fit in memory.

    The split depends on neither `n_jobs` nor `working_memory`, so neither do sums over it.
    """
    tuning, (n, d) = context.tuning, shape
    min_rows, max_rows = tuning.assign_tile_rows
    size = min(max(tuning.assign_tile_work // ((d + 4) * (n_centers + 32)), min_rows), max_rows)
    # Enlarge the tasks up to fourfold, while at least 16 remain.
    size = min(max(size, n // 16), 4 * size, tuning.max_assign_tile_rows)
    return make_slices(n, cdiv(n, cdiv(n, size)))


def make_balanced_tiles(context: ExecutionContext, X: Array, n_centers: int) -> list[slice]:
    """Like `make_row_tiles`, with equally many for each thread. No sum may depend on these."""
    n, d = X.shape[0], min(X.shape[1], STORED_VALUE_COST * get_row_width(X))
    tiles = make_row_tiles(context, (n, d), n_centers)
    max_count = n * (d + 4) * (n_centers + 32) // MIN_TASK_WORK
    count = min(len(tiles) + -len(tiles) % context.n_threads, max_count)
    return make_slices(n, cdiv(n, count)) if count > len(tiles) else tiles


def compute_center_sq_distances(
    context: ExecutionContext, X: Array, centers: Array, labels: Array, p: float = 2.0
) -> Array:
    """Return the squared distance from each ``X[i]`` to ``centers[labels[i]]``."""
    sq_distances = context.empty(X.shape[0], context.xp.float64)

    def fill_tile(tile: slice) -> None:
        pairs = X, context.arange(tile.start, tile.stop), centers, labels[tile]
        sq_distances[tile] = context.retry(
            lambda context: get_row_kernels(context, X, p).compute_paired_sq_distances(*pairs)
        )

    context.run(fill_tile, make_balanced_tiles(context, X, 1))
    return sq_distances
