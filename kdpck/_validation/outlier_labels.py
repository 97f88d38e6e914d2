"""Validate the label that a radius classifier gives to a query without neighbors."""

from typing import Any

import numpy as np

from .._backend import Array


def check_outlier_labels(value: Any, classes: list[Array], class_indices: Array) -> Any:
    """Return a list with the outlier label of each output, or None."""
    if value is None:
        return None
    if isinstance(value, str) and value == "most_frequent":
        return [x[np.bincount(class_indices[:, c]).argmax()] for c, x in enumerate(classes)]
    labels = list(value) if _is_sequence(value) else [value] * len(classes)
    if len(labels) != len(classes):
        raise ValueError(
            f"outlier_label must be one label, or one for each of the {len(classes)} outputs "
            f"of y; got {len(labels)}."
        )
    for output_classes, label in zip(classes, labels, strict=True):
        append_outlier_label(output_classes, label)
    return labels


def append_outlier_label(classes: Array, label: Any) -> tuple[Array, int]:
    """Return `classes`, followed by `label` unless it is among them, and its index."""
    if _is_sequence(label):
        raise TypeError(f"outlier_label must be a scalar for each output; got {label!r}.")
    if label in (values := classes.tolist()):
        return classes, values.index(label)
    kinds = classes.dtype.kind + np.asarray(label).dtype.kind
    if not (kinds[0] in ("O", kinds[1]) or kinds in ("iu", "ui", "fi", "fu", "TU")):
        raise TypeError(
            f"outlier_label={label!r} does not have the dtype of the classes in y, "
            f"{classes.dtype}. Pass a label of that kind, or convert y."
        )
    labels = np.append(classes, label)
    narrowed = labels.astype(classes.dtype) if kinds[0] in "iuf" else labels
    return narrowed if np.array_equal(narrowed, labels, kinds[0] == "f") else labels, len(classes)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or np.ndim(value) > 0
