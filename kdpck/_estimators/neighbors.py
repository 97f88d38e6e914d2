"""Neighbor search as scikit-learn estimators."""

from typing import Any, Self

from scipy.sparse import csr_matrix
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from .._validation.parameters import (
    check_choice,
    check_positive_int,
)
from .neighbors_base import GRAPH_MODES, KNeighborsMixin, RadiusNeighborsMixin


class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin):
    """Exact neighbor search, with the parameters of scikit-learn's.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default for `kneighbors`.
    radius : float, default=1.0
        The default for `radius_neighbors`.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Has no effect: the algorithm is chosen from the data, and each one is exact.
    leaf_size : int, default=30
        Has no effect.
    metric : str, default="minkowski"
        Any metric of `pairwise_distances`. With ``"precomputed"``, `X` holds distances to the
        training rows: a dense matrix, which is not copied, or a sparse neighbor graph.
    p : float, default=2
        The order of ``metric="minkowski"``, from 1 to infinity.
    metric_params : dict, default=None
        May hold ``"p"``, which overrides `p`.
    n_jobs : int, default=None
        The number of CPU threads; by default, the cores that the process may use.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where the data is.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    training_rows_ : array of shape (n_samples, n_features)
        A copy of `X`.
    effective_metric_ : str
        The metric in use: for example ``"manhattan"`` with ``p=1``.
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : array of str
        The column names, if `X` was a data frame with string labels.

    See Also
    --------
    knn : The same search as a function, without a copy of the data.
    KNeighborsTransformer : The neighbor graph as a pipeline step.

    Examples
    --------
    >>> import kdpck
    >>> model = kdpck.NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]])
    >>> model.kneighbors([[4]])
    (array([[1., 3.]]), array([[2, 1]]))
    """

    __module__ = "kdpck"

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
        verbose: bool | int = False,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, backend, verbose)
        self.n_neighbors = n_neighbors
        self.radius = radius

    def fit(self, X: Any, y: object = None) -> Self:
        """Index a copy of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter is invalid, or the input is empty or contains NaN or infinity.
        """
        return self._fit(X)


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KNeighborsMixin):
    """Transform rows into a sparse neighbor graph, for ``metric="precomputed"``.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the edge weights are distances or ones. As in scikit-learn, a training row
        is its own neighbor, and ``"distance"`` lists one more neighbor to make up for it.
    n_neighbors : int, default=5
        The number of neighbors of each row.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Has no effect: the algorithm is chosen from the data, and each one is exact.
    leaf_size : int, default=30
        Has no effect.
    metric : str, default="minkowski"
        Any metric of `pairwise_distances`. With ``"precomputed"``, `X` holds distances to the
        training rows: a dense matrix, which is not copied, or a sparse neighbor graph.
    p : float, default=2
        The order of ``metric="minkowski"``, from 1 to infinity.
    metric_params : dict, default=None
        May hold ``"p"``, which overrides `p`.
    n_jobs : int, default=None
        The number of CPU threads; by default, the cores that the process may use.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where the data is.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    training_rows_ : array of shape (n_samples, n_features)
        A copy of `X`.
    effective_metric_ : str
        The metric in use: for example ``"manhattan"`` with ``p=1``.
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : array of str
        The column names, if `X` was a data frame with string labels.

    See Also
    --------
    NearestNeighbors : Neighbors and graphs without the transformer interface.

    Examples
    --------
    >>> import kdpck
    >>> kdpck.KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [5]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """

    __module__ = "kdpck"

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
        verbose: bool | int = False,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, backend, verbose)
        self.n_neighbors = n_neighbors
        self.mode = mode

    def fit(self, X: Any, y: object = None) -> Self:
        """Index a copy of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter is invalid, or the input is empty or contains NaN or infinity.
        """
        check_choice("mode", self.mode, GRAPH_MODES)
        return self._fit(X)

    def transform(self, X: Any) -> csr_matrix:
        """Return the graph from the rows of `X` to their nearest training rows.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_)
            Row ``i`` has the neighbors of query ``i``, the nearest first.
        """
        return self.kneighbors_graph(X, self._n_edges, self.mode)

    def fit_transform(self, X: Any, y: object = None) -> csr_matrix:
        """Fit, and return the graph among the rows of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : None, default=None
            Ignored.

        Returns
        -------
        CSR matrix of shape (n_samples, n_samples)
            Each row lists itself first.
        """
        return self.fit(X)._make_graph_with_self(self._n_edges, self.mode)

    @property
    def _n_edges(self) -> int:
        return check_positive_int("n_neighbors", self.n_neighbors) + (self.mode == "distance")

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_
