"""The public functions that return a neighbor graph."""

from typing import Any

from scipy.sparse import csr_matrix

from ._estimators.neighbors import NearestNeighbors
from ._estimators.neighbors_base import GRAPH_MODES, NeighborsBase
from ._validation.parameters import check_bool, check_choice


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: str = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    backend: str = "auto",
) -> csr_matrix:
    """Compute the graph from each row to its nearest rows, on the host.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features), or a fitted neighbor estimator
        The rows. An estimator must have the given `metric`, `p` and `metric_params`.
    n_neighbors : int
        The number of neighbors of each row, counting the row itself with `include_self`.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether the edge weights are ones or distances.
    metric : str, default="minkowski"
        Any metric of `pairwise_distances`.
    p : float, default=2
        The order of ``metric="minkowski"``, from 1 to infinity.
    metric_params : dict, default=None
        May hold ``"p"``, which overrides `p`.
    include_self : bool or "auto", default=False
        Whether each row is its own neighbor. ``"auto"`` is true for ``"connectivity"``.
    n_jobs : int, default=None
        The number of CPU threads; by default, the cores that the process may use.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where the data is.

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)
        Row ``i`` has the neighbors of row ``i``, the nearest first.

    See Also
    --------
    radius_neighbors_graph : The graph of the rows within a radius.
    KNeighborsTransformer : The neighbor graph as a pipeline step.

    Examples
    --------
    >>> import kdpck
    >>> kdpck.kneighbors_graph([[0], [1], [5]], 1, mode="distance").toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """
    has_self = _check_include_self(include_self, mode)
    model = _get_fitted_model(X, n_jobs, backend, metric=metric, p=p, metric_params=metric_params)
    if has_self:
        return model._make_graph_with_self(n_neighbors, mode)
    return model.kneighbors_graph(None, n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: Any,
    *,
    mode: str = "connectivity",
    metric: str = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    backend: str = "auto",
) -> csr_matrix:
    """Compute the graph from each row to the rows within a radius, on the host.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features), or a fitted neighbor estimator
        The rows. An estimator must have the given `metric`, `p` and `metric_params`.
    radius : float or array-like of shape (n_samples,)
        The largest distance, for all rows or for each.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether the edge weights are ones or distances.
    metric : str, default="minkowski"
        Any metric of `pairwise_distances`.
    p : float, default=2
        The order of ``metric="minkowski"``, from 1 to infinity.
    metric_params : dict, default=None
        May hold ``"p"``, which overrides `p`.
    include_self : bool or "auto", default=False
        Whether each row is its own neighbor. ``"auto"`` is true for ``"connectivity"``.
    n_jobs : int, default=None
        The number of CPU threads; by default, the cores that the process may use.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where the data is.

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)
        Row ``i`` has the neighbors of row ``i``, in row order.

    See Also
    --------
    kneighbors_graph : The graph of a fixed number of neighbors.

    Examples
    --------
    >>> import kdpck
    >>> kdpck.radius_neighbors_graph([[0], [1], [5]], 2).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 0., 0.]])
    """
    has_self = _check_include_self(include_self, mode)
    model = _get_fitted_model(X, n_jobs, backend, metric=metric, p=p, metric_params=metric_params)
    return model.radius_neighbors_graph(model.training_rows_ if has_self else None, radius, mode)


def _check_include_self(include_self: Any, mode: str) -> bool:
    check_choice("mode", mode, GRAPH_MODES)
    if isinstance(include_self, str):
        check_choice("include_self", include_self, ["auto"])
        return mode == "connectivity"
    return check_bool("include_self", include_self)


def _get_fitted_model(X: Any, n_jobs: int | None, backend: str, **metric_options: Any) -> Any:
    if not isinstance(X, NeighborsBase):
        return NearestNeighbors(n_jobs=n_jobs, backend=backend, **metric_options).fit(X)
    X._check_fitted()
    for name, value in metric_options.items():
        if getattr(X, name) != value:
            raise ValueError(
                f"{name}={value!r} differs from {name}={getattr(X, name)!r} of the estimator X. "
                "Pass the same value."
            )
    return X
