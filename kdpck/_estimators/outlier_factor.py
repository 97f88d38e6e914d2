"""Outlier and novelty detection by the local outlier factor."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from .._backend import Array, to_host
from .._backend.device import has_float32_dtype
from .._execution.select import compute_results
from .._protocols import Executor, FittedIndex
from .._search.knn import Neighbors
from .._search.outlier_factor import OutlierScorer, ReachabilityModel, label_outliers, round_scores
from .._search.predict import make_neighbor_reducer
from .._validation.parameters import check_bool, check_k, check_positive_int
from .._validation.warn import warn_caller
from .neighbors_base import KNeighborsMixin

AUTO_OFFSET = -1.5


def _check_novelty_enabled(model: Any) -> bool:
    if not model.novelty:
        raise AttributeError(
            "New rows can be scored only with novelty=True. For the training rows, use "
            "fit_predict and negative_outlier_factor_."
        )
    return True


def _check_novelty_disabled(model: Any) -> bool:
    if model.novelty:
        raise AttributeError(
            "fit_predict labels the training rows, which needs novelty=False. With novelty=True, "
            "call fit, and then predict on new rows."
        )
    return True


class LocalOutlierFactor(OutlierMixin, KNeighborsMixin):
    """Score each row by how much sparser its neighborhood is than those of its neighbors.

    Parameters
    ----------
    n_neighbors : int, default=20
        The number of neighbors, up to all other rows. `fit` warns if a row has this many
        duplicates, since its density is then unbounded.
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
    contamination : float or "auto", default="auto"
        The fraction of the training rows to label as outliers, above 0 and up to 0.5.
        ``"auto"`` labels those whose outlier factor is above 1.5.
    novelty : bool, default=False
        If true, `predict`, `decision_function` and `score_samples` score new rows. If false,
        `fit_predict` labels the training rows.
    n_jobs : int, default=None
        The number of CPU threads; by default, the cores that the process may use.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where the data is.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    negative_outlier_factor_ : array of shape (n_samples,)
        The score of each training row: about -1 for an inlier, and lower for an outlier.
    offset_ : float
        The score below which a row is an outlier.
    n_neighbors_ : int
        The number of neighbors in use.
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
    KDPC : Scores outliers relative to their cluster, and merges duplicate rows.

    Examples
    --------
    >>> import kdpck
    >>> kdpck.LocalOutlierFactor(2).fit_predict([[0], [1], [2], [3], [20]])
    array([ 1,  1,  1,  1, -1])
    """

    __module__ = "kdpck"

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        backend: str = "auto",
        verbose: bool | int = False,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, backend, verbose)
        self.n_neighbors, self.contamination, self.novelty = n_neighbors, contamination, novelty

    def fit(self, X: Any, y: object = None) -> Self:
        """Index a copy of `X`, and score its rows.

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
            If a parameter is invalid, or `X` has under two rows or contains NaN or infinity.
        """
        check_positive_int("n_neighbors", self.n_neighbors)
        check_bool("novelty", self.novelty)
        fraction: Any = self.contamination
        if not (0 < float(fraction) <= 0.5 if isinstance(fraction, Real) else fraction == "auto"):
            raise ValueError(
                f"contamination must be 'auto', or above 0 and at most 0.5; got {fraction!r}."
            )
        return self._fit(X)

    def _fit_attributes(
        self, executor: Executor, index: FittedIndex, y: Any, n_samples: int
    ) -> dict[str, Any]:
        k = check_k(max(1, min(self.n_neighbors, n_samples - 1)), n_samples, True, "n_neighbors")
        if self.n_neighbors > n_samples:
            warn_caller(
                f"n_neighbors={self.n_neighbors} is more than n_samples={n_samples}, "
                f"so the {k} other rows are the neighbors of each row."
            )
        neighbors = index.query(executor, None, k, make_neighbor_reducer(k, True, use_float64=True))
        with executor.open_context(index.training_rows) as context:
            graph = Neighbors(*map(context.device.transfer, compute_results(*neighbors)))
            model = ReachabilityModel.fit(context, graph)
            scores = model.score_training_rows(context, graph)
            scores = round_scores(context, scores, has_float32_dtype(index.training_rows))
            n_collapsed, group_size = model.count_collapsed_rows(context, graph)
        if n_collapsed:
            warn_caller(
                f"Duplicate values make these outlier factors meaningless: {n_collapsed:,} rows "
                f"equal all their n_neighbors={k} neighbors, so their density is unbounded and "
                f"every row near them is an outlier. Drop the duplicates, set n_neighbors to at "
                f"least {group_size:,}, or use KDPC's outlier_scores_, which merges duplicates."
            )
        offset = AUTO_OFFSET
        if not isinstance(self.contamination, str):
            offset = float(np.percentile(to_host(scores), 100 * self.contamination))
        return {
            "negative_outlier_factor_": scores,
            "offset_": offset,
            "n_neighbors_": k,
            "_k_distances_": model.k_distances,
            "_densities_": model.densities,
            "_epsilon_": model.epsilon,
        }

    @available_if(_check_novelty_disabled)
    def fit_predict(self, X: Any, y: object = None) -> Array:
        """Fit, and label the training rows. Available with ``novelty=False``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : None, default=None
            Ignored.

        Returns
        -------
        int64 array of shape (n_samples,)
            -1 for the outliers, and 1 for the other rows.
        """
        return label_outliers(self.fit(X).negative_outlier_factor_ < self.offset_)

    @available_if(_check_novelty_enabled)
    def predict(self, X: Any = None) -> Array:
        """Label new rows. Available with ``novelty=True``.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), default=None
            Rows that were not in the training data. With None, the training rows.

        Returns
        -------
        int64 array of shape (n_queries,)
            -1 for the outliers, and 1 for the other rows.
        """
        self._check_fitted()
        if X is None:
            return label_outliers(self.negative_outlier_factor_ < self.offset_)
        return self._score_queries(X, self.offset_, return_labels=True)

    @available_if(_check_novelty_enabled)
    def decision_function(self, X: Any) -> Array:
        """Return `score_samples` minus `offset_`. Available with ``novelty=True``.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            Rows that were not in the training data.

        Returns
        -------
        array of shape (n_queries,)
            Negative for the outliers.
        """
        self._check_fitted()
        return self._score_queries(X, self.offset_, return_labels=False)

    @available_if(_check_novelty_enabled)
    def score_samples(self, X: Any) -> Array:
        """Return the negated outlier factor of new rows. Available with ``novelty=True``.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            Rows that were not in the training data.

        Returns
        -------
        array of shape (n_queries,)
            About -1 for an inlier, and lower for an outlier.
        """
        self._check_fitted()
        return self._score_queries(X, 0.0, return_labels=False)

    def _score_queries(self, X: Any, offset: float, return_labels: bool) -> Array:
        is_float32 = has_float32_dtype(self.negative_outlier_factor_)
        scorer = OutlierScorer(self._epsilon_, offset, is_float32, return_labels)
        reducer = scorer.make_reducer(self._k_distances_, self._densities_)
        return self._query(X, self.n_neighbors_, reducer)
