"""Classification and regression by the nearest training rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .._backend import Array, ExecutionContext
from .._search.predict import ClassVote, NeighborReducer, TargetMean, Weights
from .._validation.arrays import check_points
from .neighbors_base import KNeighborsMixin
from .supervised_base import NeighborsClassifierMixin, NeighborsRegressorMixin, check_weights_option


class KNeighborsClassifier(NeighborsClassifierMixin, KNeighborsMixin):
    """Predict the most frequent class among the nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbors.
    weights : {"uniform", "distance"} or callable, default="uniform"
        ``"distance"`` weights a neighbor by the inverse of its distance. A callable maps an
        array of distances to an array of weights.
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
    classes_ : array, or list of one for each output
        The sorted classes. A tied vote goes to the first.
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
    KNeighborsRegressor : The same for continuous targets.

    Examples
    --------
    >>> import kdpck
    >>> model = kdpck.KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5], [8]]).tolist()
    ['a', 'b']
    """

    __module__ = "kdpck"

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | Callable[[Array], Array] | None = "uniform",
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
        self.n_neighbors = n_neighbors
        self.weights = weights

    def _make_vote(self) -> ClassVote:
        return ClassVote(self._list_classes(), _check_neighbor_weights(self.weights))

    def predict(self, X: Any) -> Array:
        """Return the class of each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or None
            The queries. With None, each training row is predicted from the others.

        Returns
        -------
        array of shape (n_queries,) or (n_queries, n_outputs)
            The class with the largest total weight among the neighbors.
        """
        k, vote = self._check_k(X), self._make_vote()
        reducer = NeighborReducer(vote.predict_classes, vote.get_class_spec, (self.targets_,))
        return self._query(X, k, reducer)

    def predict_proba(self, X: Any) -> Any:
        """Return the class probabilities of each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or None
            The queries. With None, each training row is predicted from the others.

        Returns
        -------
        array of shape (n_queries, n_classes), or list of one for each output
            Each class's fraction of the total weight of the neighbors.
        """
        k, vote = self._check_k(X), self._make_vote()
        functions = vote.predict_probabilities, vote.get_probability_spec
        return self._query(X, k, NeighborReducer(*functions, (self.targets_,)))


class KNeighborsRegressor(NeighborsRegressorMixin, KNeighborsMixin):
    """Predict the mean target of the nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbors.
    weights : {"uniform", "distance"} or callable, default="uniform"
        ``"distance"`` weights a neighbor by the inverse of its distance. A callable maps an
        array of distances to an array of weights.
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
    KNeighborsClassifier : The same for class labels.

    Examples
    --------
    >>> import kdpck
    >>> kdpck.KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.2]])
    array([15.])
    """

    __module__ = "kdpck"

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | Callable[[Array], Array] | None = "uniform",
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
        self.n_neighbors = n_neighbors
        self.weights = weights

    def predict(self, X: Any) -> Array:
        """Return the target of each query.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features) or None
            The queries. With None, each training row is predicted from the others.

        Returns
        -------
        array of shape (n_queries,) or (n_queries, n_outputs)
            The weighted mean of the neighbors' targets.
        """
        k, targets = self._check_k(X), self.targets_
        mean = TargetMean(self._make_output_spec(), _check_neighbor_weights(self.weights))
        return self._query(X, k, NeighborReducer(mean.predict, mean.get_output_spec, (targets,)))


def _check_neighbor_weights(weights: Any) -> Weights:
    if callable(weights):
        return partial(_call_weight_function, weights)
    return check_weights_option(weights)


def _call_weight_function(function: Any, context: ExecutionContext, distances: Array) -> Array:
    result = function(context.output_device.transfer(distances))
    weights = check_points(context, result, "weights").values
    if weights.shape != distances.shape or context.xp.any(context.xp.sum(weights, axis=1) == 0):
        raise ValueError(
            f"weights must return an array shaped like the distances, {tuple(distances.shape)}, "
            "in which no row sums to zero."
        )
    return weights
