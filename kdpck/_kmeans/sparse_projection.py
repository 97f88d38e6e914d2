"""Principal components of a sparse sample, in which the seeding's centers have few columns."""

import math
from contextlib import nullcontext

import numpy as np

from .._backend import Array, ExecutionContext
from .._backend.csr import CsrMatrix
from .._backend.indexing import make_contiguous, put, take
from .._backend.products import compute_sq_norms
from .._backend.sparse import find_used_columns, get_row_width, select_columns, to_dense
from .._backend.threads import limit_blas_threads
from .._kernels.sparse_dispatch import get_sparse_kernels
from .._search import Points, compute_center_sq_distances

MIN_WIDTH, MAX_WIDTH = 32, 256
COLUMNS_PER_CLUSTER = 2
N_POWER_ITERATIONS = 3
ORIGIN_SAMPLE_SIZE = 9
MIN_EIGENVALUE_RATIO = 1e-12
"""A component with a smaller fraction of the largest eigenvalue is rounding error."""


def reduce_sparse_dimensions(context: ExecutionContext, points: Points, n_clusters: int) -> Points:
    """Return dense rows: the leading components, and the norm of each row's residual.

    The result has its own origin and scale, so only labels carry over from it.
    """
    xp, X = context.xp, select_columns(points.values, find_used_columns(points.values))
    width = min(max(MIN_WIDTH, COLUMNS_PER_CLUSTER * n_clusters), MAX_WIDTH)
    if X.shape[1] <= 2 * width:
        return points._replace(values=to_dense(X))
    n = X.shape[0]
    # Most medians are zero. The others remove the offsets of columns that most rows store.
    probes = to_dense(X.take(context.arange(ORIGIN_SAMPLE_SIZE) * n // ORIGIN_SAMPLE_SIZE))
    origin = xp.astype(xp.sort(probes, axis=0)[ORIGIN_SAMPLE_SIZE // 2, :], xp.float64)
    labels = context.full(n, 0, xp.int64)
    sq_norms = compute_center_sq_distances(context, X, origin[None, :], labels)
    with limit_blas_threads() if context.tuning.uses_host_blas else nullcontext():
        components = _compute_components(context, X, origin, sq_norms, min(n, width - 1))
    residuals = xp.sqrt(xp.abs(sq_norms - compute_sq_norms(components)))
    scale = 2.0 ** (30 - math.frexp(math.sqrt(float(xp.max(sq_norms))))[1])
    reduced = xp.concat([components, residuals[:, None]], axis=1) * scale
    return Points(xp.astype(reduced, xp.float32), 2.0**31)


def _compute_components(
    context: ExecutionContext, X: CsrMatrix, origin: Array, sq_norms: Array, n_components: int
) -> Array:
    """Return the coordinates of ``X - origin`` in an orthonormal basis, by subspace iteration.

    Only matrices with a row for each sample are factored, since `X` has far more columns.
    """
    xp, transposed = context.xp, get_sparse_kernels(context).transpose_matrix(X)
    offset_columns = xp.nonzero(origin)[0]
    offsets = xp.take(origin, offset_columns)
    # Rows of unit length keep a few far rows from determining the basis.
    inverse_norms = (1 / xp.sqrt(xp.where(sq_norms > 0, sq_norms, xp.inf)))[:, None]
    random_rows = np.random.default_rng(0).uniform(-1, 1, (X.shape[0], n_components))
    products = context.device.transfer(random_rows)
    for iteration in range(N_POWER_ITERATIONS):
        loadings = xp.linalg.qr(inverse_norms * products)[0] if iteration else products
        loadings = make_contiguous(inverse_norms * loadings)
        basis = _multiply(context, transposed, loadings)
        shifted = take(basis, offset_columns) - offsets[:, None] * xp.sum(loadings, axis=0)
        put(basis, offset_columns, shifted)
        products = _multiply(context, X, basis) - offsets @ shifted
    # This is the Gram matrix of `basis`.
    eigenvalues, rotation = xp.linalg.eigh(loadings.T @ products)
    is_resolved = eigenvalues > MIN_EIGENVALUE_RATIO * xp.abs(eigenvalues[-1])
    return products @ (rotation / xp.sqrt(xp.where(is_resolved, eigenvalues, xp.inf)))


def _multiply(context: ExecutionContext, A: CsrMatrix, B: Array) -> Array:
    product = context.empty((A.shape[0], B.shape[1]), context.xp.float64)

    def fill_tile(tile: slice) -> None:
        product[tile, :] = get_sparse_kernels(context).multiply_dense(A[tile, :], B)

    context.run(fill_tile, context.make_tiles(A.shape[0], 32 * (B.shape[1] + get_row_width(A))))
    return product
