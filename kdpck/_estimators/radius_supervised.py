"""Classification and regression by the training rows within a radius."""

from typing import Any

from .._backend import Array
from .._execution.radius_function import RadiusFunction
from .._protocols import Executor, FittedIndex
from .._search.radius_predict import RadiusMean, RadiusVote, RadiusWeights
from .._validation.arrays import reject_dask
from .._validation.outlier_labels import append_outlier_label, check_outlier_labels
from .._validation.parameters import check_non_negative
from .neighbors_base import RadiusNeighborsMixin
from .supervised_base import NeighborsClassifierMixin, NeighborsRegressorMixin, check_weights_option


class RadiusPredictionMixin(RadiusNeighborsMixin):
    """Reduces the neighbors of each query, among training rows that are in memory."""

    def _fit(self, X: Any, y: Any = None) -> Any:
        reject_dask(X, "X")
        return super()._fit(X, y)

    def _reduce_neighbors(self, X: Any, reducer: RadiusVote | RadiusMean) -> Any:
        radius = check_non_negative("radius", self.radius, allow_infinity=True)
        index, executor = self._open_index(X)
        return RadiusFunction(index, radius, reducer).run(executor, X)


class RadiusNeighborsClassifier(NeighborsClassifierMixin, RadiusPredictionMixin):
    """Predict the most frequent class among the training rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
        The largest distance to a neighbor.
    weights : {"uniform", "distance"} or callable, default="uniform"
        ``"distance"`` weights a neighbor by the inverse of its distance. A callable maps an
        object array of each query's distances to their weights, so it holds all pairs at once.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Has no effect: the algorithm is chosen from the data, and each one is exact.
    leaf_size : int, default=30
        Has no effect.
    p : float, default=2
        The order of ``metric="minkowski"``, from 1 to infinity.
    metric : str, default="minkowski"
        Any metric of `pairwise_distances`. With ``"precomputed"``, `X` holds distances to the
        training rows: a dense matrix, which is not copied, or a sparse neighbor graph.
    outlier_label : label, list of one for each output, or "most_frequent", default=None
        The prediction for a query without neighbors. With None, such a query is an error.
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
    classes_ : array, or list of one for each output
        The sorted classes. A tied vote goes to the first.
    outlier_label_ : list or None
        The outlier label of each output.
    targets_ : int64 array of shape (n_samples, n_outputs)
        Each training row's index in `classes_`.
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
    KNeighborsClassifier : A vote among a fixed number of neighbors.
    RadiusNeighborsRegressor : The same for continuous targets.

    Examples
    --------
    >>> import kdpck
    >>> model = kdpck.RadiusNeighborsClassifier(1.5, outlier_label="none")
    >>> model.fit([[0], [1], [9]], ["a", "a", "b"]).predict([[0.5], [5], [8]]).tolist()
    ['a', 'none', 'b']
    """

    __module__ = "kdpck"

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: RadiusWeights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
        verbose: bool | int = False,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, backend, verbose)
        self.radius, self.weights = radius, weights
        self.outlier_label = outlier_label

    def _fit_attributes(
        self, executor: Executor, index: FittedIndex, y: Any, n_samples: int
    ) -> dict[str, Any]:
        attributes = super()._fit_attributes(executor, index, y, n_samples)
        classes = attributes["classes_"] if attributes["outputs_2d_"] else [attributes["classes_"]]
        labels = check_outlier_labels(self.outlier_label, classes, attributes["targets_"])
        return attributes | {"outlier_label_": labels}

    def _vote(self, X: Any, return_probabilities: bool) -> Any:
        self._check_fitted()
        labels, outlier_indices = self._list_classes(), None
        class_counts, weights = list(map(len, labels)), check_weights_option(self.weights)
        if self.outlier_label_ is not None:
            pairs = list(map(append_outlier_label, labels, self.outlier_label_))
            labels, outlier_indices = [x for x, _ in pairs], [index for _, index in pairs]
        vote = RadiusVote(
            labels, class_counts, outlier_indices, self.targets_, weights, return_probabilities
        )
        return self._reduce_neighbors(X, vote)

    def predict(self, X: Any) -> Array:
        """Return the class of each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or None
            The queries. With None, each training row is predicted from the others.

        Returns
        -------
        array of shape (n_queries,) or (n_queries, n_outputs)
            The class with the largest total weight among the neighbors, or the outlier label.

        Raises
        ------
        ValueError
            If a query has no neighbors, and `outlier_label` is None.
        """
        return self._vote(X, return_probabilities=False)

    def predict_proba(self, X: Any) -> Any:
        """Return the class probabilities of each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or None
            The queries. With None, each training row is predicted from the others.

        Returns
        -------
        array of shape (n_queries, n_classes), or list of one for each output
            Each class's fraction of the total weight of the neighbors. Without neighbors,
            the outlier label has probability 1 if it is a class; otherwise all are 0.

        Raises
        ------
        ValueError
            If a query has no neighbors, and `outlier_label` is None.
        """
        return self._vote(X, return_probabilities=True)


class RadiusNeighborsRegressor(NeighborsRegressorMixin, RadiusPredictionMixin):
    """Predict the mean target of the training rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
        The largest distance to a neighbor.
    weights : {"uniform", "distance"} or callable, default="uniform"
        ``"distance"`` weights a neighbor by the inverse of its distance. A callable maps an
        object array of each query's distances to their weights, so it holds all pairs at once.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Has no effect: the algorithm is chosen from the data, and each one is exact.
    leaf_size : int, default=30
        Has no effect.
    p : float, default=2
        The order of ``metric="minkowski"``, from 1 to infinity.
    metric : str, default="minkowski"
        Any metric of `pairwise_distances`. With ``"precomputed"``, `X` holds distances to the
        training rows: a dense matrix, which is not copied, or a sparse neighbor graph.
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
    targets_ : array of shape (n_samples, n_outputs)
        A copy of `y`.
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
    KNeighborsRegressor : The mean over a fixed number of neighbors.
    RadiusNeighborsClassifier : The same for class labels.

    Examples
    --------
    >>> import kdpck
    >>> kdpck.RadiusNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.2]])
    array([15.])
    """

    __module__ = "kdpck"

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: RadiusWeights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
        verbose: bool | int = False,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, backend, verbose)
        self.radius, self.weights = radius, weights

    def predict(self, X: Any) -> Array:
        """Return the target of each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or None
            The queries. With None, each training row is predicted from the others.

        Returns
        -------
        array of shape (n_queries,) or (n_queries, n_outputs)
            The weighted mean of the neighbors' targets. A query without neighbors gets NaN,
            with a warning.
        """
        self._check_fitted()
        weights = check_weights_option(self.weights)
        return self._reduce_neighbors(
            X, RadiusMean(self._make_output_spec(), self.targets_, weights)
        )
