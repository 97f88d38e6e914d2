"""Validate how the user selects cluster centers: by count, by thresholds or by row index."""

from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, ExecutionContext, to_host
from .._validation.arrays import as_array
from .._validation.parameters import check_non_negative, check_positive_int_or_auto
from .attributes import DecisionGraph
from .labels import find_first_duplicates, select_by_thresholds


class CenterSelection(NamedTuple):
    """The parameters of the same names."""

    n_clusters: Any
    min_density: Any
    min_delta: Any
    center_indices: Any = None

    def check(self) -> "CenterSelection":
        """Raise unless the centers are selected in one way."""
        names = self.list_explicit_parameters()
        for name in {"min_density", "min_delta"}.intersection(names):
            check_non_negative(name, getattr(self, name))
        methods = [name for name in names if name != "min_delta" or "min_density" not in names]
        if not (isinstance(self.n_clusters, str) and self.n_clusters == "auto"):
            methods.insert(0, "n_clusters")
        if len(methods) > 1:
            raise ValueError(f"Give {methods[0]} or {methods[1]}, not both.")
        return self

    def list_explicit_parameters(self) -> list[str]:
        """Return the names of the thresholds and indices that are set."""
        return [name for name in self._fields[1:] if getattr(self, name) is not None]

    def get_count(self, n_samples: int) -> int | None:
        unit = f"rows of X (n_samples={n_samples})"
        return check_positive_int_or_auto("n_clusters", self.n_clusters, n_samples, unit)

    def to_parameters(self, n_selected: int) -> dict[str, Any]:
        """Return the estimator parameters that `recut` sets."""
        n_clusters = self.n_clusters if self.center_indices is None else n_selected
        return {
            "n_clusters": n_clusters,
            "min_density": self.min_density,
            "min_delta": self.min_delta,
        }

    def select_explicit_centers(
        self, context: ExecutionContext, graph: DecisionGraph
    ) -> tuple[Array, Array]:
        """Return, on the host, the centers and the first occurrence of each of these rows."""
        if self.center_indices is None:
            density, delta = to_host(graph.density), to_host(graph.delta)
            centers = select_by_thresholds(density, delta, self.min_density, self.min_delta)
            return centers, centers
        indices, n = to_host(as_array(self.center_indices, "center_indices")), graph.parent.shape[0]
        if indices.ndim != 1 or not len(indices):
            raise ValueError(
                f"center_indices must be a non-empty vector; got shape {indices.shape}."
            )
        if indices.dtype.kind not in "iu":
            raise TypeError(f"center_indices must hold integers; got dtype {indices.dtype}.")
        if len(invalid := indices[(indices < 0) | (indices >= n)]):
            raise ValueError(f"center_indices must be between 0 and {n - 1}; got {invalid[0]}.")
        indices, weights = indices.astype(np.int64), graph.weights
        if weights is not None and len(invalid := indices[to_host(weights)[indices] == 0]):
            raise ValueError(f"center_indices contains row {invalid[0]}, whose sample_weight is 0.")
        first = to_host(find_first_duplicates(context, graph.delta, graph.parent))[indices]
        unique, counts = np.unique_counts(first)
        if counts.max() > 1:
            equal = indices[first == unique[np.argmax(counts)]][:2].tolist()
            raise ValueError(f"center_indices must select distinct rows; rows {equal} are equal.")
        return indices, first

    def check_min_cluster_size(self, value: Any, variant: str) -> int | None:
        min_size = check_positive_int_or_auto("min_cluster_size", value)
        if min_size is not None and variant == "paper":
            raise ValueError(f"min_cluster_size={min_size} is not available with variant='paper'.")
        if min_size is not None and (names := self.list_explicit_parameters()):
            raise ValueError(f"Give min_cluster_size or {names[0]}, not both.")
        return min_size
