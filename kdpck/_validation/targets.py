"""Validate the targets of supervised estimators, on the host."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from .._backend import Array, open_context, to_host
from .arrays import as_array, check_points, is_missing


def check_targets(y: Any, n_samples: int) -> Array:
    """Return `y` as a host array of shape (n_samples,) or (n_samples, outputs)."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    targets = to_host(as_labels(y, "y"))
    check_target_shape(targets.shape, n_samples)
    return targets


def check_target_shape(shape: tuple[int, ...], n_samples: int) -> None:
    if len(shape) not in (1, 2) or shape[0] != n_samples or 0 in shape:
        raise ValueError(
            f"y must have a row for each of the {n_samples} rows of X; got shape {shape}."
        )


def check_regression_targets(y: Any, n_samples: int) -> Array:
    """Like `check_targets`, for targets that must be finite floats."""
    values = check_targets(y, n_samples)
    with open_context(None, "cpu") as host:
        table = y if values.ndim == 2 else values[:, None]
        return check_points(host, table, "y").values.reshape(values.shape)


def as_labels(values: Any, name: str) -> Array:
    """Return labels as an array, without converting numbers to text."""
    labels = as_array(values, name)
    if not isinstance(labels, np.ndarray):
        return labels
    if labels.dtype.kind in "SUf" and isinstance(values, list | tuple):
        return _keep_if_lossless(labels, np.array(values, object))
    if labels.dtype == object:
        kinds = set(map(type, labels.flat))
        if all(issubclass(kind, int | float | np.number | np.bool) for kind in kinds):
            return _keep_if_lossless(np.array(labels.tolist()), labels)
    return labels if labels.dtype.isnative else labels.astype(labels.dtype.newbyteorder("="))


def _keep_if_lossless(converted: Array, objects: Array) -> Array:
    """Return `objects` if NumPy has converted a number to text, or rounded a long integer."""
    return converted if (objects == converted).all() else objects


def encode_classes(targets: Array) -> tuple[list[Array], Array]:
    """Return the sorted classes of each output, and each row's class index."""
    if targets.ndim == 2 and targets.shape[1] == 1:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected; pass y.ravel().",
            DataConversionWarning,
            stacklevel=3,
        )
    columns = targets.reshape(len(targets), -1).T
    classes, encoded = zip(*(encode_labels(column, "y") for column in columns), strict=True)
    for labels in classes:
        if labels.dtype.kind == "c" or (labels.dtype.kind == "f" and (labels % 1).any()):
            raise ValueError("Unknown label type: y is continuous. Use KNeighborsRegressor.")
    return list(classes), np.stack(encoded, axis=1)


def encode_labels(labels: Array, name: str, ordered: bool = True) -> tuple[Array, Array]:
    """Return the distinct labels, sorted if `ordered`, and each row's index in them."""
    remedy = "Drop such rows, or impute them."
    if labels.dtype.kind not in "OT":
        if labels.dtype.kind in "fmM" and not np.isfinite(labels).all():
            raise ValueError(f"{name} contains a missing value (NaN) or infinity. {remedy}")
        if labels.dtype.kind in "iu" and len(labels) and 0 <= labels.min() <= labels.max() < 2**16:
            small = labels.astype(np.int64, copy=False)  # Counting is faster than sorting.
            present = np.bincount(small) > 0
            classes = np.flatnonzero(present).astype(labels.dtype)
            return classes, small.copy() if present.all() else (present.cumsum() - 1).take(small)
        classes = np.unique(labels)
        return classes, np.searchsorted(classes, labels)
    # Hashing Python objects is many times faster than sorting them.
    distinct = dict.fromkeys(labels.tolist())
    if any(map(is_missing, distinct)):
        raise ValueError(f"{name} contains a missing value. {remedy}")
    try:
        class_indices = {
            label: index for index, label in enumerate(sorted(distinct) if ordered else distinct)
        }
    except TypeError as error:
        raise TypeError(f"{name} mixes labels that have no order: {error}.") from None
    encoded = np.fromiter(map(class_indices.__getitem__, labels.tolist()), np.int64, len(labels))
    return np.fromiter(class_indices, object, len(class_indices)), encoded
