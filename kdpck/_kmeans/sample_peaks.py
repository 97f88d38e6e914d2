"""The decision graph of a weighted sample, with rules that hold across unequal densities."""

from .._backend import Engine
from .._backend.ops import head, put, take
from .._peaks.density import inverse_reach, neighbour_graph, paper_cutoff
from .._peaks.parents import Peaks, density_ranks, descending, nearest_denser, roots
from .sample_index import SampleIndex
from .sampling import WeightedSample

OUTLIER_DISTANCE_RATIO = 4
"""An outlier's k-th neighbor is this many times as far away as that of its peak."""


def find_sample_peaks(
    engine: Engine, sample: WeightedSample, n_neighbors: int | None, n_clusters: int
) -> Peaks:
    """Return the decision graph of `sample`, with the `n_clusters` rows of largest γ.

    Density is one over a length, so γ = ρ·δ has no unit: it measures a peak's isolation
    on its own scale, and a sparse cluster ranks beside a dense one.
    """
    xp, index = engine.xp, SampleIndex(sample.points)
    graph = neighbour_graph(engine, index, n_neighbors)
    cutoff = paper_cutoff(graph.distances)
    weights, k = sample.weights / xp.mean(sample.weights), graph.indices.shape[1]
    local_weight = (weights + xp.sum(take(weights, graph.indices), axis=1)) / (k + 1)
    density = local_weight * inverse_reach(graph.distances)
    delta, parent = nearest_denser(engine, index, graph, density_ranks(density), sample.n_rows)
    centers = head(descending(density * delta), n_clusters)

    is_peak = parent < 0
    put(is_peak, centers, engine.full(centers.shape, True, xp.bool))
    kth_distance = graph.distances[:, -1]
    peak_kth_distance = take(kth_distance, roots(parent, is_peak))
    # The cutoff alone would mark every row of a sparse cluster.
    is_sparse = (kth_distance > cutoff) & (
        kth_distance > OUTLIER_DISTANCE_RATIO * peak_kth_distance
    )
    return Peaks(density, delta, parent, cutoff, is_sparse & (weights < k + 1), centers)
