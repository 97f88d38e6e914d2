"""Row reassignment among neighboring centers, at a cost that does not grow with their number."""

from typing import NamedTuple

from .._backend import Array, ExecutionContext
from .._backend.indexing import cdiv, take
from .._kernels import get_kernels
from .._kernels.sparse_dispatch import get_row_kernels
from .._search import Points, assign_to_centers
from .sample_index import SampleIndex
from .sampling import WeightedSample

N_CENTER_NEIGHBORS = 12
"""The number of other centers that a cluster's rows are compared with."""
N_RECALL_PROBES = 512
MIN_CANDIDATE_RECALL = 0.98
"""The fraction of rows whose nearest center must be among their cluster's neighbors."""


class Clustering(NamedTuple):
    """A labeling of a `WeightedSample`, and the statistics of its clusters."""

    labels: Array
    centers: Array
    """The weighted means, in the dtype of the rows."""
    cluster_weight: Array
    sse: Array
    neighbors: Array
    """For each center, its own index and then those of the nearest other centers."""

    @property
    def n_clusters(self) -> int:
        return self.centers.shape[0]


def build_clustering(
    context: ExecutionContext, sample: WeightedSample, labels: Array, n_labels: int
) -> Clustering:
    """Return the clustering of `labels`, renumbered without the unused labels."""
    labels, first_rows = get_kernels(context).compact_labels(labels, n_labels)
    # Moments about a member row do not cancel, however far the other clusters are.
    anchors = take(sample.points.values, first_rows)
    centers, cluster_weight, sse = compute_cluster_statistics(context, sample, labels, anchors)
    neighbors = _find_center_neighbors(context, sample.points, centers)
    return Clustering(labels, centers, cluster_weight, sse, neighbors)


def compute_cluster_statistics(
    context: ExecutionContext, sample: WeightedSample, labels: Array, anchors: Array
) -> tuple[Array, Array, Array]:
    """Return each cluster's mean, weight and SSE. An empty cluster's mean is its anchor."""
    X = sample.points.values
    return context.retry(
        lambda context: get_row_kernels(context, X).compute_cluster_statistics(
            X, sample.weights, labels, anchors
        )
    )


def _find_center_neighbors(context: ExecutionContext, points: Points, centers: Array) -> Array:
    n_centers, d = centers.shape
    # A cell in d dimensions has about 3 d neighbors while d is small.
    k = min(N_CENTER_NEIGHBORS, 3 * d, n_centers - 1)
    if n_centers <= context.tuning.max_dense_graph_centers:
        return get_kernels(context).find_center_neighbors(centers, k)
    others = SampleIndex(points._replace(values=centers)).search(context, k).indices
    return context.xp.concat([context.arange(n_centers)[:, None], others], axis=1)


def reassign_rows(
    context: ExecutionContext, sample: WeightedSample, clustering: Clustering, n_steps: int
) -> Clustering:
    """Run `n_steps` batched steps of Hartigan's method, without a host read.

    A row moves if the SSE falls once both means have followed it, which escapes fixed
    points of Lloyd's iteration. Even and odd rows alternate, because simultaneous moves
    of all rows oscillate.
    """
    X, (labels, centers, cluster_weight, sse, neighbors) = sample.points.values, clustering
    result = context.retry(
        lambda context: get_kernels(context).run_hartigan_steps(
            X, sample.weights, n_steps, labels, centers, cluster_weight, sse, neighbors
        )
    )
    return Clustering(*result, neighbors)


def repair_labels(
    context: ExecutionContext, sample: WeightedSample, clustering: Clustering
) -> Clustering:
    """Assign every row to its nearest center, if a probe shows that `neighbors` miss too many.

    In many dimensions the centers can be nearly equidistant, so that a cluster's
    neighbors say little about the nearest centers of its rows.
    """
    centers = clustering.centers
    if min(centers.shape[1], clustering.n_clusters - 1) <= N_CENTER_NEIGHBORS:
        return clustering
    probes = context.arange(0, sample.n_rows, cdiv(sample.n_rows, N_RECALL_PROBES))
    candidates = take(clustering.neighbors, take(clustering.labels, probes))
    nearest = assign_to_centers(context, sample.points.take(probes), centers)
    n_hits = int(context.xp.count_nonzero(candidates == nearest[:, None]))
    if n_hits >= MIN_CANDIDATE_RECALL * probes.shape[0]:
        return clustering
    labels = assign_to_centers(context, sample.points, centers)
    return build_clustering(context, sample, labels, clustering.n_clusters)
