"""Principal components of a sample, in which the seeding's local search costs less."""

from contextlib import nullcontext

from .._backend import Array, ExecutionContext
from .._backend.csr import CsrMatrix
from .._backend.indexing import make_contiguous, make_slices
from .._backend.products import compute_sq_norms
from .._backend.sparse import to_dense
from .._backend.threads import limit_blas_threads
from .._kernels import Float32Transform
from .._search import Points, assign_to_centers, compute_center_sq_distances
from .._search.projection import compute_principal_directions
from .local_search import Clustering, compute_cluster_statistics
from .sampling import WeightedSample
from .sparse_projection import reduce_sparse_dimensions

REDUCED_WIDTHS = 64, 128, 256
"""The numbers of columns to try. The last column holds the norm of the residual."""
MAX_CLUSTERS_PER_COLUMN = 16
"""A coarser projection leaves more to Lloyd's iteration, whose cost grows with the clusters."""
N_PROBE_ROWS = 128
FIT_ROWS_PER_PROBE = 8
MIN_NEIGHBOR_QUALITY = 0.94
"""The least mean ratio of squared distances: to the true neighbor, over that to the one found."""


def reduce_dimensions(context: ExecutionContext, points: Points, n_clusters: int) -> Points:
    """Return `points` in the fewest components that preserve nearest neighbors, or unchanged.

    Sparse rows always become dense. The result has its own origin and scale, so
    only labels carry over from it.
    """
    if isinstance(points.values, CsrMatrix):
        return reduce_sparse_dimensions(context, points, n_clusters)
    xp, (n_samples, n_features) = context.xp, points.values.shape
    widths = [width for width in REDUCED_WIDTHS if 2 * width <= n_features]
    widths = [w for w in widths if w * MAX_CLUSTERS_PER_COLUMN >= n_clusters][:2] or widths[-1:]
    stride = FIT_ROWS_PER_PROBE + 1
    if not widths or n_samples < (n_rows := stride * N_PROBE_ROWS):
        return points
    row_indices = xp.reshape(context.arange(n_rows) * n_samples // n_rows, (-1, stride))
    probes = points.take(row_indices[:, 0])
    references = points.take(xp.reshape(row_indices[:, 1:], (-1,))).values
    transform = points.make_transform(references)

    def measure_neighbors(queries: Points, candidates: Array) -> Array:
        labels = assign_to_centers(context, queries, candidates)
        return compute_center_sq_distances(context, probes.values, references, labels)

    exact = measure_neighbors(probes, references)
    with limit_blas_threads() if context.tuning.uses_host_blas else nullcontext():
        for width in widths:
            projected = transform.project(references)[0]
            basis = compute_principal_directions(context, projected, width - 1).T
            approximate = measure_neighbors(
                _project_rows(context, transform, basis, probes.values),
                _project_rows(context, transform, basis, references).values,
            )
            is_missed = approximate > exact
            quality = xp.where(is_missed, exact / xp.where(is_missed, approximate, 1.0), 1.0)
            if xp.mean(quality) >= MIN_NEIGHBOR_QUALITY:
                return _project_rows(context, transform, basis, points.values)
    return points


def restore_centers(
    context: ExecutionContext, sample: WeightedSample, clustering: Clustering
) -> Array:
    """Return the means of the clusters in the columns of `sample`."""
    X = sample.points.values
    if clustering.centers.shape[1] == X.shape[1]:
        return clustering.centers
    anchors = context.xp.broadcast_to(to_dense(X[:1, :]), (clustering.n_clusters, X.shape[1]))
    anchors = make_contiguous(anchors)
    return compute_cluster_statistics(context, sample, clustering.labels, anchors)[0]


def _project_rows(
    context: ExecutionContext, transform: Float32Transform, basis: Array, X: Array
) -> Points:
    xp, (n_samples, n_features) = context.xp, X.shape
    reduced = context.empty((n_samples, basis.shape[1] + 1), xp.float32)

    def write_tile(tile: slice) -> None:
        centered = xp.astype(
            X[tile, :] * transform.scale - transform.origin, xp.float32, copy=False
        )
        components = centered @ basis
        reduced[tile, :-1] = components
        # Without this column, a row that is far only outside the basis would look ordinary.
        reduced[tile, -1] = xp.sqrt(
            xp.abs(compute_sq_norms(centered) - compute_sq_norms(components))
        )

    # Tiles are fixed, because the rounding of a matrix product can depend on its shape.
    tuning = context.tuning
    tile_rows = tuning.projection_tile_rows or tuning.projection_tile_values // n_features + 1
    context.run(write_tile, make_slices(n_samples, tile_rows))
    # A frame scales values to at most 2**30, so their differences are at most 2**31.
    return Points(reduced, 2.0**31 * n_features**0.5)
