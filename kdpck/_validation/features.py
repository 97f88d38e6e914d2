"""Record the columns seen in `fit`, and check that later input has the same ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from .._backend import ExecutionContext
from .._data.points import Points
from .arrays import check_points
from .dataframes import get_column_labels

_ATTRIBUTES = "n_features_in_", "feature_names_in_", "column_labels_"


def describe_features(X: Any, n_features: int) -> dict[str, Any]:
    """Return the fitted attributes that describe the columns of validated training data."""
    record = BaseEstimator()
    if (labels := get_column_labels(X)) is not None:
        validate_data(record, X, skip_check_array=True)
        # scikit-learn keeps only string labels, but numbered columns can be reordered too.
        record.column_labels_ = [str(label) for label in labels]
    return vars(record) | {"n_features_in_": n_features}


class FeatureSchema(NamedTuple):
    """The result of `describe_features`, and the estimator's name for error messages."""

    estimator_name: str
    attributes: dict[str, Any]

    @staticmethod
    def from_attributes(estimator_name: str, attributes: dict[str, Any]) -> "FeatureSchema":
        return FeatureSchema(
            estimator_name, {x: attributes[x] for x in _ATTRIBUTES if x in attributes}
        )

    def check(self, context: ExecutionContext, X: Any) -> Points:
        """Validate input to a fitted estimator."""
        # Labels come first: a frame with the wrong columns may well contain text or NaN.
        if (labels := get_column_labels(X)) is not None:
            expected_labels = self.attributes.get("column_labels_", ())
            check_column_order(expected_labels, X)
            self._validate_with_sklearn(X)
            for index, (actual, expected) in enumerate(zip(labels, expected_labels, strict=False)):
                is_named = not (str(actual).isdecimal() or expected.isdecimal())
                if is_named and str(actual) != expected:
                    raise ValueError(_describe_mismatch(expected, index, str(actual)))
        points = check_points(context, X)
        has_other_width = points.values.shape[1] != self.attributes["n_features_in_"]
        if labels is None and (has_other_width or "feature_names_in_" in self.attributes):
            self._validate_with_sklearn(points.values)
        return points

    def _validate_with_sklearn(self, X: Any) -> None:
        estimator = type(self.estimator_name, (BaseEstimator,), self.attributes)()
        validate_data(estimator, X, reset=False, skip_check_array=True)


def check_column_order(expected_labels: Sequence[str], X: Any, name: str = "X") -> None:
    """Raise if `X` has the columns seen in `fit`, but in another order."""
    labels = [str(label) for label in get_column_labels(X) or ()]
    if labels != list(expected_labels) and sorted(labels) == sorted(expected_labels):
        index = next(i for i, label in enumerate(labels) if label != expected_labels[i])
        # scikit-learn's estimator checks look for the first two lines.
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            "Feature names must be in the same order as they were in fit.\n"
            f"{_describe_mismatch(expected_labels[index], index, labels[index])} "
            f"Reorder the columns of {name}."
        )


def _describe_mismatch(expected: str, index: int, actual: str) -> str:
    return f"Expected column {expected!r} at index {index}, as in fit; got {actual!r}."


def check_matching_points(
    context: ExecutionContext, X: Any, other: Any, other_name: str
) -> list[Points]:
    """Validate `X` and, unless it is None, a second matrix with the same columns."""
    matrices = [check_points(context, X)]
    if other is None:
        return matrices
    matrices.append(check_points(context, other, other_name))
    expected, actual = (points.values.shape[1] for points in matrices)
    if expected != actual:
        raise ValueError(f"{other_name} has {actual} columns, but X has {expected}.")
    labels, other_labels = get_column_labels(X), get_column_labels(other)
    if labels and other_labels and labels != other_labels:
        raise ValueError(
            f"{other_name} has the columns {other_labels}, but X has {labels}. "
            "Give them the same names, in the same order."
        )
    return matrices
