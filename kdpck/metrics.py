"""Scores of a clustering: against reference labels, or from the distances of its rows."""

from typing import Any, NamedTuple

import numpy as np

from ._backend import Array, ExecutionContext, get_namespace, open_context, to_host
from ._backend.segments import sum_by_key
from ._data.distance_table import is_precomputed
from ._data.points import Points
from ._kmeans.silhouette import compute_precomputed_silhouettes, compute_silhouettes
from ._preprocessing.metrics import resolve_metric, warn_if_order_is_ignored
from ._preprocessing.preprocessor import Preprocessor
from ._validation.arrays import check_points
from ._validation.distances import check_square_distances
from ._validation.parameters import (
    check_non_negative,
    check_positive_int,
    make_sklearn_random_state,
)
from ._validation.sparse import is_sparse
from ._validation.targets import as_labels, encode_labels

__all__ = ["PairScores", "pair_scores", "silhouette_samples", "silhouette_score"]


class PairScores(NamedTuple):
    """Five scores from 0 to 1, all counted over pairs of samples.

    Attributes
    ----------
    precision : float
        The fraction of the pairs within predicted clusters that are within true clusters.
    recall : float
        The fraction of the pairs within true clusters that are within predicted clusters.
    f_measure : float
        The harmonic mean of `precision` and `recall`, with weight ``beta**2`` on `recall`.
    jaccard : float
        The pairs that both clusterings join, over the pairs that either joins.
    rand_index : float
        The fraction of all pairs on which the two clusterings agree.

    See Also
    --------
    pair_scores : Compute these scores.

    Examples
    --------
    >>> from kdpck.metrics import pair_scores
    >>> pair_scores([0, 0, 1, 1], ["a", "a", "b", "b"])
    PairScores(precision=1.0, recall=1.0, f_measure=1.0, jaccard=1.0, rand_index=1.0)
    """

    precision: float
    recall: float
    f_measure: float
    jaccard: float
    rand_index: float


def pair_scores(
    labels_true: Any, labels_pred: Any, *, beta: float = 1.0, backend: str = "auto"
) -> PairScores:
    """Score a clustering by the pairs of samples that it puts in the same cluster.

    Every distinct label is a cluster, -1 included. A score with a denominator of 0 is 1.

    Parameters
    ----------
    labels_true : array-like of shape (n_samples,)
        The reference labels, of any type.
    labels_pred : array-like of shape (n_samples,)
        The labels to score, of any type.
    beta : float, default=1.0
        The weight of recall in `f_measure`. Must be non-negative.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is the device of `labels_pred`.

    Returns
    -------
    PairScores
        The precision, recall, F-measure, Jaccard index and Rand index.

    Raises
    ------
    ValueError
        If the labels are empty, are not one-dimensional, differ in length or have missing
        values, or if `beta` or `backend` is invalid.
    TypeError
        If the labels are a Dask collection.
    BackendUnavailableError
        If ``backend="gpu"`` and no GPU can be used.

    See Also
    --------
    sklearn.metrics.adjusted_rand_score : The Rand index, adjusted for chance.
    sklearn.metrics.cluster.pair_confusion_matrix : The pair counts behind these scores.

    Examples
    --------
    >>> from kdpck.metrics import pair_scores
    >>> scores = pair_scores([0, 0, 1, 1], [0, 0, 1, 2])
    >>> scores.precision, scores.recall
    (1.0, 0.5)
    """
    recall_weight = check_non_negative("beta", beta) ** 2
    with open_context(labels_pred, backend) as context:
        true, true_min, _ = _encode_as_integers(context, labels_true, "labels_true")
        pred, pred_min, n_codes = _encode_as_integers(context, labels_pred, "labels_pred")
        if true.shape != pred.shape:
            raise ValueError(
                f"labels_true has {true.shape[0]} rows, but labels_pred has {pred.shape[0]}."
            )

        def count_label_pairs(tile: slice) -> list[Array]:
            a, b = (context.xp.astype(x[tile], context.xp.int64) for x in (true, pred))
            codes = (a - true_min) * n_codes + b - pred_min
            return [to_host(x) for x in context.xp.unique_counts(codes)]

        tables = context.map(count_label_pairs, context.make_tiles(true.shape[0], 32))
        codes, counts = map(np.concatenate, zip(*tables, strict=True))
    groupings = codes, codes // n_codes, codes % n_codes, 0 * codes
    n_both, n_true, n_pred, n_pairs = (_count_pairs(groups, counts) for groups in groupings)
    return PairScores(
        _divide_or_one(n_both, n_pred),
        _divide_or_one(n_both, n_true),
        _divide_or_one((1 + recall_weight) * n_both, recall_weight * n_true + n_pred),
        _divide_or_one(n_both, n_true + n_pred - n_both),
        _divide_or_one(n_pairs - n_true - n_pred + 2 * n_both, n_pairs),
    )


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    p: float = 2,
    n_jobs: int | None = None,
    backend: str = "auto",
) -> float:
    """Compute the mean silhouette coefficient, from -1 to 1; higher is better.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features) or (n_samples, n_samples)
        The rows, or their dense matrix of distances with ``metric="precomputed"``.
    labels : array-like of shape (n_samples,)
        The cluster of each row, of any type. Every distinct label is a cluster, -1 included.
    metric : str, default="euclidean"
        Any metric of `kdpck.pairwise_distances`, or ``"precomputed"``.
    sample_size : int, default=None
        The number of random rows to score among themselves; by default all rows.
    random_state : int, RandomState, Generator or None, default=None
        Draws those rows. A seed draws the same rows as in scikit-learn.
    p : float, default=2
        The order of ``metric="minkowski"``.
    n_jobs : int, default=None
        The number of CPU threads; by default, the cores that the process may use.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where `X` is.

    Returns
    -------
    float
        The mean of `silhouette_samples`.

    Raises
    ------
    ValueError
        If the number of clusters is not from 2 to ``n_samples - 1``, `X` contains NaN or
        infinity, or a precomputed `X` is not square, is negative or has a non-zero diagonal.
    TypeError
        If `X` or `labels` is a Dask collection.

    See Also
    --------
    silhouette_samples : The coefficient of each row.

    Examples
    --------
    >>> from kdpck.metrics import silhouette_score
    >>> round(silhouette_score([[0], [1], [9], [10]], ["a", "a", "b", "b"]), 3)
    0.889
    """
    with open_context(X, backend, n_jobs) as context:
        values, _ = _compute_silhouettes(context, X, labels, metric, p, sample_size, random_state)
        return float(context.xp.mean(values))


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float = 2,
    n_jobs: int | None = None,
    backend: str = "auto",
) -> Array:
    """Compute each row's silhouette coefficient, ``(b - a) / max(a, b)``.

    ``a`` is the row's mean distance to the other rows of its cluster, and ``b`` its lowest mean
    distance to another cluster. Every pair counts, and the matrix of distances is never stored.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features) or (n_samples, n_samples)
        The rows, or their dense matrix of distances with ``metric="precomputed"``.
    labels : array-like of shape (n_samples,)
        The cluster of each row, of any type. Every distinct label is a cluster, -1 included.
    metric : str, default="euclidean"
        Any metric of `kdpck.pairwise_distances`, or ``"precomputed"``.
    p : float, default=2
        The order of ``metric="minkowski"``.
    n_jobs : int, default=None
        The number of CPU threads; by default, the cores that the process may use.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where `X` is.

    Returns
    -------
    array of shape (n_samples,)
        From -1 to 1. A row that is alone in its cluster has 0.

    Raises
    ------
    ValueError
        If the number of clusters is not from 2 to ``n_samples - 1``, `X` contains NaN or
        infinity, or a precomputed `X` is not square, is negative or has a non-zero diagonal.
    TypeError
        If `X` or `labels` is a Dask collection.

    See Also
    --------
    silhouette_score : Their mean.

    Examples
    --------
    >>> from kdpck.metrics import silhouette_samples
    >>> silhouette_samples([[0], [1], [5]], [0, 0, 1])
    array([0.8 , 0.75, 0.  ])
    """
    with open_context(X, backend, n_jobs) as context:
        values, dtype = _compute_silhouettes(context, X, labels, metric, p, None, None)
        return context.output_device.transfer(context.xp.astype(values, dtype, copy=False))


def _compute_silhouettes(
    context: ExecutionContext,
    X: Any,
    labels: Any,
    metric: Any,
    p: Any,
    sample_size: Any,
    random_state: Any,
) -> tuple[Array, Any]:
    """Validate and sample the input. Returns float64 coefficients, and the dtype of `X`."""
    resolved = resolve_metric(metric, p)
    warn_if_order_is_ignored(metric, p)
    if not (has_distances := is_precomputed(resolved)):
        points = check_points(context, X)
    elif is_sparse(X):
        raise TypeError("A precomputed X must hold every distance: pass a dense matrix.")
    else:
        distances = check_square_distances(context, X)
        points = Points(distances.matrix, distances.max_distance)
    labels = to_host(as_labels(labels, "labels"))
    n, dtype = points.values.shape[0], points.values.dtype
    if labels.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"labels must have one label for each of the {n} rows of X; got shape {labels.shape}."
        )
    if sample_size is not None:
        sample_size = check_positive_int("sample_size", sample_size)
        indices = make_sklearn_random_state(random_state).permutation(n)[:sample_size]
        labels, indices = labels[indices], context.device.transfer(indices)
        points = points.take(indices)
        if has_distances:
            points = points._replace(values=context.xp.take(points.values, indices, axis=1))
    classes, codes = encode_labels(labels.reshape(-1), "labels", ordered=False)
    if not 1 < len(classes) < len(codes):
        raise ValueError(
            f"Number of labels is {len(classes)}, but a silhouette needs from 2 to "
            f"n_samples - 1 = {len(codes) - 1} clusters."
        )
    if has_distances:
        return compute_precomputed_silhouettes(context, points.values, codes), dtype
    (points,), converter, _ = Preprocessor(resolved).unify(context, [points])
    return compute_silhouettes(context, points, converter, codes), dtype


def _encode_as_integers(context: ExecutionContext, y: Any, name: str) -> tuple[Array, int, int]:
    """Return the labels `y` as small integers, their minimum, and the size of their range."""
    y = as_labels(y, name)
    if y.ndim != 1 or not y.shape[0]:
        raise ValueError(f"{name} must be one label for each row; got shape {tuple(y.shape)}.")
    xp = get_namespace(y)
    if (xp is not np or y.dtype.kind in "iu") and xp.isdtype(y.dtype, "integral"):
        low, high = int(xp.min(y)), int(xp.max(y))
        if -(2**30) < low <= high < 2**30:
            return context.device.transfer(y), low, high - low + 1
    classes, codes = encode_labels(to_host(y), name, ordered=False)
    return context.device.transfer(codes), 0, len(classes)


def _count_pairs(groups: Array, counts: Array) -> int:
    """Count the pairs within groups, where ``counts[i]`` samples belong to ``groups[i]``."""
    sizes = sum_by_key(groups, counts)[1]
    return int(np.sum(sizes * (sizes - 1) // 2))


def _divide_or_one(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else 1.0
