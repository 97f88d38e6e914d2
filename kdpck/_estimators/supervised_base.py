"""The targets and scores that the k-nearest and the radius estimators share."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from .._backend import Array, get_namespace, open_context, to_host
from .._execution.select import compute_results
from .._protocols import Executor, FittedIndex
from .._search.predict import Weights
from .._validation.parameters import check_choice
from .._validation.targets import check_regression_targets, check_targets
from .._validation.weights import check_weights
from .neighbors_base import NeighborsBase


class NeighborsClassifierMixin(ClassifierMixin, MultiOutputMixin, NeighborsBase):
    """Stores the class of each training row."""

    def fit(self, X: Any, y: Any) -> Self:
        """Index a copy of `X`, and store its class labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter is invalid, or the input is empty or contains NaN or infinity.
        """
        check_weights_option(self.weights)
        return self._fit(X, y)

    def _fit_attributes(
        self, executor: Executor, index: FittedIndex, y: Any, n_samples: int
    ) -> dict[str, Any]:
        executor = self._get_executor(y) if executor.is_lazy else executor
        classes, class_indices = executor.load_classes(y, n_samples)
        is_2d = len(classes) > 1
        return {
            "classes_": classes if is_2d else classes[0],
            "targets_": class_indices,
            "outputs_2d_": is_2d,
        }

    def _list_classes(self) -> list[Array]:
        """Return the classes of each output, on the host."""
        return list(self.classes_) if self.outputs_2d_ else [to_host(self.classes_)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.
        y : array-like of shape (n_queries,) or (n_queries, n_outputs)
            Their true targets.
        sample_weight : array-like of shape (n_queries,), default=None
            The weight of each query.

        Returns
        -------
        float
            The weighted fraction of queries whose class is predicted correctly.
        """
        return _compute_score(accuracy_score, check_targets, self.predict(X), y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class NeighborsRegressorMixin(RegressorMixin, MultiOutputMixin, NeighborsBase):
    """Stores the targets of each training row."""

    def fit(self, X: Any, y: Any) -> Self:
        """Index a copy of `X`, and store its targets.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter is invalid, or the input is empty or contains NaN or infinity.
        """
        check_weights_option(self.weights)
        return self._fit(X, y)

    def _fit_attributes(
        self, executor: Executor, index: FittedIndex, y: Any, n_samples: int
    ) -> dict[str, Any]:
        executor = self._get_executor(y) if executor.is_lazy else executor
        targets, ndim = executor.load_targets(y, n_samples)
        return {"targets_": targets, "outputs_2d_": ndim == 2}

    def _make_output_spec(self) -> Array:
        """Return the result of `predict` for zero queries."""
        targets = self.targets_
        dtype = np.float32 if targets.dtype == get_namespace(targets).float32 else np.float64
        return np.empty((0, targets.shape[1]) if self.outputs_2d_ else 0, dtype)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination of `predict`.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.
        y : array-like of shape (n_queries,) or (n_queries, n_outputs)
            Their true targets.
        sample_weight : array-like of shape (n_queries,), default=None
            The weight of each query.

        Returns
        -------
        float
            R², averaged over the outputs.
        """
        return _compute_score(r2_score, check_regression_targets, self.predict(X), y, sample_weight)


def check_weights_option(weights: Weights) -> Weights:
    if weights is None or callable(weights):
        return weights
    return check_choice("weights", weights, ["uniform", "distance"])


def _compute_score(metric: Any, check_y: Any, y_pred: Any, y: Any, sample_weight: Any) -> float:
    y_pred, y, sample_weight = compute_results(y_pred, y, sample_weight)
    y_true = check_y(y, y_pred.shape[0])
    with open_context(None, "cpu") as context:
        weights, _ = check_weights(context, sample_weight, len(y_true))
    return float(metric(y_true, to_host(y_pred), sample_weight=weights))
