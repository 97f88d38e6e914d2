"""The base of the neighbor estimators: their parameters and `fit`, and mixins for queries."""

from typing import Any, Self

import numpy as np
import sklearn
from scipy.sparse import csr_array, csr_matrix

from .._backend import Array, open_context, to_host
from .._backend.segment_sort import sort_segments
from .._execution.select import compute_results
from .._preprocessing.metrics import resolve_metric
from .._protocols import Executor, FittedIndex
from .._search.index import Index
from .._search.predict import NeighborReducer, make_neighbor_reducer
from .._search.radius import RadiusNeighbors, split_by_query
from .._validation.parameters import (
    check_bool,
    check_choice,
    check_k,
    check_non_negative,
    check_positive_int,
)
from .._validation.radius import check_radius
from .base import Estimator

GRAPH_MODES = ["connectivity", "distance"]


class NeighborsBase(Estimator):
    """Indexes its training rows."""

    n_samples_fit_: int

    def __init__(
        self,
        algorithm: str,
        leaf_size: int,
        metric: str,
        p: float,
        metric_params: dict[str, Any] | None,
        n_jobs: int | None,
        backend: str,
        verbose: bool | int,
    ) -> None:
        self.algorithm, self.leaf_size = algorithm, leaf_size
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.n_jobs, self.backend, self.verbose = n_jobs, backend, verbose

    def _fit(self, X: Any, y: Any = None) -> Self:
        self._check_parameters()
        check_choice("algorithm", self.algorithm, ["auto", "ball_tree", "kd_tree", "brute"])
        check_positive_int("leaf_size", self.leaf_size)
        metric = resolve_metric(self.metric, self.p, self.metric_params)
        executor = self._get_executor(X)
        with executor.open_context(X) as context:
            fitted_index, attributes = self._build_index(executor, context, X, metric, False)
            index, _ = fitted_index.get_index(context)
            attributes |= {
                "n_samples_fit_": index.n_rows,
                "effective_metric_params_": metric.params,
            }
            attributes |= self._fit_attributes(executor, fitted_index, y, index.n_rows)
            if isinstance(index, Index):
                index.prepare(context)
            self._store(context, attributes)
        return self

    def _check_parameters(self) -> None:
        """Validate the parameters that a subclass adds."""

    def _fit_attributes(
        self, executor: Executor, index: FittedIndex, y: Any, n_samples: int
    ) -> dict[str, Any]:
        """Return the fitted attributes that a subclass adds."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        if self._get_executor(getattr(self, "training_rows_", None)).is_lazy:
            raise TypeError(
                f"This {type(self).__name__} consists of its training rows, which are a Dask "
                "collection, and saving it would load them. Save the data, and fit again."
            )
        return super().__getstate__()

    def _make_graph(self, neighbors: RadiusNeighbors, mode: str) -> csr_matrix:
        distances, indices, indptr = neighbors
        data = distances if mode == "distance" else np.ones(len(indices))
        use_sparray = sklearn.get_config().get("sparse_interface") == "sparray"
        shape = len(indptr) - 1, self.n_samples_fit_
        return (csr_array if use_sparray else csr_matrix)((data, indices, indptr), shape=shape)


class KNeighborsMixin(NeighborsBase):
    """Searches the training rows for the nearest `n_neighbors`."""

    n_neighbors: int

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.n_neighbors is not None:  # As in scikit-learn, each query may give its own.
            check_positive_int("n_neighbors", self.n_neighbors)

    def _check_k(self, X: Any, n_neighbors: int | None = None) -> int:
        self._check_fitted()
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        return check_k(k, self.n_samples_fit_, X is None, "n_neighbors")

    def _query(self, X: Any, k: int, reducer: NeighborReducer) -> Any:
        index, executor = self._open_index(X)
        return index.query(executor, X, k, reducer)

    def _query_on_host(self, X: Any, n_neighbors: int | None) -> list[Array]:
        """Return float64 distances and indices as NumPy arrays."""
        k = self._check_k(X, n_neighbors)
        neighbors = self._query(X, k, make_neighbor_reducer(k, True, use_float64=True))
        return list(map(to_host, compute_results(*neighbors)))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Array | tuple[Array, Array]:
        """Find the nearest training rows. Equal distances are ordered by row index.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), default=None
            The queries. By default the training rows, none of which is its own neighbor.
        n_neighbors : int, default=None
            The number of neighbors. By default, the estimator's.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : array of shape (n_queries, n_neighbors)
            Ascending along each row. Returned only if `return_distance` is true.
        indices : int64 array of shape (n_queries, n_neighbors)
            The indices of the neighbors in the training rows.
        """
        k = self._check_k(X, n_neighbors)
        return self._query(X, k, make_neighbor_reducer(k, return_distance, use_float64=False))

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> csr_matrix:
        """Return the result of `kneighbors` as a sparse graph on the host.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), default=None
            The queries. By default the training rows, none of which is its own neighbor.
        n_neighbors : int, default=None
            The number of neighbors. By default, the estimator's.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the edge weights are ones or distances.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_)
            Row ``i`` has the neighbors of query ``i``, the nearest first.
        """
        check_choice("mode", mode, GRAPH_MODES)
        return self._make_graph(flatten_neighbors(*self._query_on_host(X, n_neighbors)), mode)

    def _make_graph_with_self(self, n_neighbors: int, mode: str) -> csr_matrix:
        """Return the graph among the training rows, each of which lists itself first."""
        n_samples = self.n_samples_fit_
        neighbors = [np.zeros((n_samples, 1)), np.arange(n_samples)[:, None]]
        if check_k(n_neighbors, n_samples, False, "n_neighbors") > 1:
            others = self._query_on_host(None, n_neighbors - 1)
            neighbors = [np.hstack(pair) for pair in zip(neighbors, others, strict=True)]
        return self._make_graph(flatten_neighbors(*neighbors), mode)


class RadiusNeighborsMixin(NeighborsBase):
    """Searches the training rows within `radius`."""

    radius: float

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.radius is not None:
            check_non_negative("radius", self.radius, allow_infinity=True)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Array | tuple[Array, Array]:
        """Find the training rows that are no farther than `radius`.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), default=None
            The queries. By default the training rows, none of which is its own neighbor.
        radius : float or array-like of shape (n_queries,), default=None
            The largest distance, for all queries or for each. By default, the estimator's.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            Whether to order each query's neighbors by distance, and not by row index.

        Returns
        -------
        distances : NumPy object array of shape (n_queries,)
            A float64 array for each query. Returned only if `return_distance` is true.
        indices : NumPy object array of shape (n_queries,)
            An array of indices in the training rows for each query.

        Raises
        ------
        MemoryError
            If the pairs within `radius` would not fit in memory.
        """
        distances, indices, indptr = self._query_radius(X, radius, sort_results)
        indices = split_by_query(indices, indptr)
        return (split_by_query(distances, indptr), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> csr_matrix:
        """Return the result of `radius_neighbors` as a sparse graph on the host.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), default=None
            The queries. By default the training rows, none of which is its own neighbor.
        radius : float or array-like of shape (n_queries,), default=None
            The largest distance, for all queries or for each. By default, the estimator's.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the edge weights are ones or distances.
        sort_results : bool, default=False
            Whether to order each query's neighbors by distance, and not by row index.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_)
            Row ``i`` has the neighbors of query ``i``.
        """
        check_choice("mode", mode, GRAPH_MODES)
        return self._make_graph(self._query_radius(X, radius, sort_results), mode)

    def _query_radius(self, X: Any, radius: Any, sort_results: bool) -> RadiusNeighbors:
        check_bool("sort_results", sort_results)
        index, executor = self._open_index(X)
        radius = check_radius(self.radius if radius is None else radius, X, self.n_samples_fit_)
        if executor.is_lazy and not isinstance(radius, float):
            raise TypeError(
                "radius must be one number with a Dask collection; got one for each query. "
                "Pass the largest, and filter the distances."
            )
        neighbors = index.query_radius(executor, X, radius)
        if sort_results:
            with open_context(None, "cpu", self.n_jobs) as context:
                sort_segments(context, *neighbors)
        return neighbors


def flatten_neighbors(distances: Array, indices: Array) -> RadiusNeighbors:
    indptr = np.arange(0, indices.size + 1, indices.shape[1])
    return RadiusNeighbors(distances.reshape(-1), indices.reshape(-1), indptr)
