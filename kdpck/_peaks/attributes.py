"""The fitted attributes that `KDPC` and `DensityPeaks` share, in the user's units."""

from typing import Any, NamedTuple

from .._backend import Array, ExecutionContext, get_namespace
from .._backend.indexing import flatnonzero, put, take
from .._backend.segments import bincount
from .._data.points import DistanceConverter
from .._preprocessing.metrics import get_fitted_metric
from .._search.knn import Neighbors
from .hierarchy import PeakHierarchy
from .labels import find_first_duplicates
from .outliers import Neighborhoods, compute_outlier_factors, compute_query_factors
from .parents import Peaks

Attributes = dict[str, Any]

_PER_ROW_ATTRIBUTES = "density_", "delta_", "parent_", "outlier_mask_", "voters_", "_neighborhoods_"
_ROW_INDEX_ATTRIBUTES = "parent_", "voters_", "peak_indices_", "merged_into_", "_basin_peaks_"


class DecisionGraph(NamedTuple):
    """Fitted attributes on the compute device, as a cut needs them."""

    density: Array
    delta: Array
    """As `delta_`, but 0 for the rows of weight 0, which cannot be centers."""
    parent: Array
    weights: Array | None

    @staticmethod
    def from_attributes(context: ExecutionContext, fitted: Attributes) -> "DecisionGraph":
        transfer = context.device.transfer
        density, delta, parent = (transfer(fitted[x]) for x in ("density_", "delta_", "parent_"))
        if fitted["_sample_weight_"] is None:
            return DecisionGraph(density, delta, parent, None)
        weights = transfer(fitted["_sample_weight_"])
        return DecisionGraph(density, context.xp.where(weights > 0, delta, 0.0), parent, weights)

    @property
    def is_distinct(self) -> Array:
        """A mask of the first occurrence of each row of positive weight."""
        return (self.delta > 0) | (self.parent < 0)

    def sum_duplicate_weights(self, context: ExecutionContext) -> Array | None:
        """Return the total weight at each distinct row and 0 at the others, or None if all 1."""
        if self.weights is None and context.xp.all(self.is_distinct):
            return None
        first = find_first_duplicates(context, self.delta, self.parent)
        return context.xp.astype(bincount(first, first.shape[0], self.weights), context.xp.float64)


def describe_peaks(peaks: Peaks, converter: DistanceConverter, variant: str) -> Attributes:
    """Return the attributes of a kNN decision graph."""
    return {
        "density_": peaks.density * (converter.scale if variant == "robust" else 1),
        "delta_": converter.from_length(peaks.delta),
        "parent_": peaks.parent,
        "cutoff_": converter.from_length(peaks.cutoff),
        "outlier_mask_": peaks.outliers,
        "center_indices_": peaks.centers,
    }


def describe_neighborhoods(hierarchy: PeakHierarchy, converter: DistanceConverter) -> Attributes:
    """Return the attributes from which a cut computes outlier factors."""
    tree, table = hierarchy.tree, hierarchy.neighborhoods.table
    columns = [table[:, 0] / converter.scale, table[:, 1]]
    return {
        "_neighborhoods_": get_namespace(table).stack(columns, axis=1),
        "_graph_parameters_": (tree.row_count, tree.neighbor_count, tree.dimension),
    }


def add_zero_weight_rows(
    context: ExecutionContext, fitted: Attributes, nearest: Neighbors | None
) -> Attributes:
    """Extend `fitted` to all rows. The parent of a row of weight 0 is its row in `nearest`."""
    if nearest is None:
        return fitted
    xp, positive, extended = context.xp, fitted["training_indices_"], dict(fitted)
    excluded = flatnonzero(fitted["_sample_weight_"] == 0)
    source = context.empty(fitted["_sample_weight_"].shape[0], xp.int64)
    put(source, positive, context.arange(positive.shape[0]))
    put(source, excluded, nearest.indices[:, 0])
    for name in _ROW_INDEX_ATTRIBUTES:
        if extended.get(name) is not None:
            indices = context.device.transfer(extended[name])
            extended[name] = xp.where(indices < 0, -1, take(positive, indices % positive.shape[0]))
    for name in _PER_ROW_ATTRIBUTES:
        if extended.get(name) is not None:
            extended[name] = take(extended[name], source)
    put(extended["density_"], excluded, context.full(excluded.shape, 0, xp.float64))
    put(extended["delta_"], excluded, nearest.distances[:, 0])
    put(extended["parent_"], excluded, take(positive, nearest.indices[:, 0]))
    return extended


def score_neighborhoods(
    context: ExecutionContext, fitted: Attributes, graph: DecisionGraph, labels: Array
) -> tuple[Array, Array]:
    """Return the outlier factors of the training rows, and their noise radii as distances."""
    table = context.device.transfer(fitted["_neighborhoods_"])
    neighborhoods = Neighborhoods(table, *fitted["_graph_parameters_"][1:])
    factors, radii = compute_outlier_factors(
        context, neighborhoods, labels, graph.is_distinct, graph.sum_duplicate_weights(context)
    )
    return factors, get_fitted_metric(fitted).from_length(radii)


def describe_cut(
    context: ExecutionContext,
    fitted: Attributes,
    labels: Array,
    centers: Array,
    factors: Array,
    noise_radii: Array,
    noise_labels: bool,
) -> Attributes:
    """Return the attributes of a cut. Rows of weight 0 get what `predict` would give them."""
    xp, transfer = context.xp, context.device.transfer
    if fitted["training_indices_"] is not None:
        is_excluded = transfer(fitted["_sample_weight_"]) == 0
        source = xp.where(is_excluded, transfer(fitted["parent_"]), context.arange(labels.shape[0]))
        labels, factors, noise_radii = (take(x, source) for x in (labels, factors, noise_radii))
        distances = xp.where(is_excluded, transfer(fitted["delta_"]), 0.0)
        factors = compute_query_factors(distances, factors, noise_radii, get_fitted_metric(fitted))
    return {
        "labels_": xp.where(factors > 1, -1, labels) if noise_labels else labels,
        "center_indices_": centers,
        "n_clusters_": centers.shape[0],
        "outlier_mask_": factors > 1,
        "outlier_scores_": -factors,
        "_noise_radii_": noise_radii,
    }
