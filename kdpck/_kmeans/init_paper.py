"""Initial centers by the published steps of KDPC-K."""

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import take
from .._data.dataset import Chunk, ChunkedDataset, take_rows
from .._peaks.paper import build_paper_hierarchy
from .._peaks.parents import select_centers
from .._search import Points
from .._search.index import NeighborIndex
from .sampling import find_weighted_rows
from .seeds import Seeds, compute_radii, map_parents_to_rows, pad_centers


def init_from_paper(
    context: ExecutionContext,
    dataset: ChunkedDataset,
    index: NeighborIndex,
    n_clusters: int | None,
    n_neighbors: int | None,
    trim: bool,
) -> Seeds:
    """Choose centers among all rows of positive weight; without `n_clusters`, every peak."""
    row_indices = find_weighted_rows(context, dataset)
    if dataset.is_weighted:
        index = index.take_subset(context, row_indices)
    peaks, hierarchy = build_paper_hierarchy(context, index, n_neighbors)
    n_clusters = n_clusters or hierarchy.auto_n_clusters
    chosen = select_centers(peaks.density, peaks.delta, peaks.centers, n_clusters, peaks.outliers)
    center_indices = take(row_indices, pad_centers(context, chosen, n_clusters))
    centers, radii = dataset.take_values(context, center_indices), None
    if trim:
        inliers = dataset.split_indices(to_host(row_indices[~peaks.outliers]))
        center_points = dataset.meta._replace(values=centers)
        per_chunk = dataset.map(context, _compute_chunk_radii, center_points, chunk_args=inliers)
        radii = context.xp.max(context.xp.stack(per_chunk), axis=0)
    peaks = map_parents_to_rows(context, peaks, row_indices)._replace(centers=center_indices)
    return Seeds(centers, radii, row_indices, peaks)


def _compute_chunk_radii(
    context: ExecutionContext, chunk: Chunk, centers: Points, inliers: Array
) -> Array:
    if not len(inliers):
        return context.full(centers.values.shape[0], 0, context.xp.float64)
    values = take_rows(context, chunk, inliers).points.values
    return compute_radii(context, centers._replace(values=values), centers.values)
