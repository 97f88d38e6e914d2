"""Plots of fitted models. They require matplotlib, which the extra ``plot`` installs."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ._backend import Array, open_context, to_host
from ._backend.csr import CsrMatrix
from ._backend.indexing import cdiv, take
from ._backend.sparse import to_dense
from ._data.distance_table import is_precomputed
from ._peaks.parents import find_roots
from ._preprocessing.haversine import Haversine
from ._preprocessing.metrics import get_fitted_metric
from ._validation.arrays import check_points
from ._validation.dataframes import get_column_labels
from ._validation.features import check_column_order
from ._validation.parameters import check_positive_int
from ._validation.sparse import export_sparse

__all__ = ["clusters", "decision_graph", "dendrogram", "sorted_gamma"]

_GRID_SIZE = 320
"""Beyond 5,000 points, one is drawn for each cell of a square grid of this size."""
_MAX_NUMBERED_CENTERS = 100
_GREY = "0.6"
_CENTER_STYLE = {"marker": "*", "s": 130, "edgecolors": "black", "linewidths": 0.8, "zorder": 3}


def decision_graph(model: Any, *, ax: Any = None) -> Any:
    """Plot each row's distance δ to a denser row against its density ρ.

    Parameters
    ----------
    model : KDPC, DensityPeaks or KDPCKMeans
        A fitted estimator.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `model` has no decision graph.

    See Also
    --------
    sorted_gamma : The product of both axes, in descending order.

    Examples
    --------
    >>> import kdpck
    >>> from sklearn.datasets import make_blobs
    >>> ax = kdpck.plot.decision_graph(kdpck.KDPC().fit(make_blobs(300)[0]))
    """
    points, rows, center_positions, center_labels = _get_decision_graph(model)
    labels, is_outlier = to_host(model.labels_)[rows], _get_outlier_mask(model)[rows]
    ax = _draw_scatter(
        ax, model, points, labels, is_outlier, points[center_positions], center_labels
    )
    ax.set(xlabel="density ρ", ylabel="distance δ to a denser row")
    return ax


def sorted_gamma(model: Any, *, max_rank: int | None = None, ax: Any = None) -> Any:
    """Plot γ = ρ·δ in descending order on a logarithmic axis, with the centers marked.

    A step after the first K values suggests K clusters.

    Parameters
    ----------
    model : KDPC, DensityPeaks or KDPCKMeans
        A fitted estimator.
    max_rank : int, default=None
        How many values to show. By default 30, or twice the number of clusters if that is more.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `model` has no decision graph.

    See Also
    --------
    decision_graph : ρ and δ on separate axes.

    Examples
    --------
    >>> import kdpck
    >>> from sklearn.datasets import make_blobs
    >>> ax = kdpck.plot.sorted_gamma(kdpck.DensityPeaks().fit(make_blobs(300)[0]))
    """
    points, _, center_positions, center_labels = _get_decision_graph(model)
    if max_rank is None:
        max_rank = max(30, 2 * model.n_clusters_)
    gamma = points[:, 0] * points[:, 1]
    order = np.argsort(-gamma, stable=True)[: check_positive_int("max_rank", max_rank)]
    order = order[gamma[order] > 0]
    ranked, ax = np.c_[np.arange(1, len(order) + 1), gamma[order]], _get_axes(ax)
    ax.plot(*ranked.T, color=_GREY, marker=".", linewidth=0.8)
    _, shown, centers = np.intersect1d(order, center_positions, return_indices=True)
    _mark_centers(ax, ranked[shown], center_labels[centers])
    ax.set(xlabel="rank", ylabel="γ = ρ·δ", yscale="log" if len(order) else "linear")
    ax.locator_params(axis="x", integer=True)
    _add_legend(ax)
    return ax


def dendrogram(model: Any, *, max_leaves: int | None = None, ax: Any = None) -> Any:
    """Plot the top of the hierarchy of peaks, with the current clusters in their colors.

    Each leaf is a cluster of the cut with `max_leaves` clusters. Its label is the number of its
    rows before any vote, after the current label of its peak. A dashed line marks the current cut.

    Parameters
    ----------
    model : KDPC
        A fitted estimator.
    max_leaves : int, default=None
        The number of leaves. By default twice the number of clusters, within 20 and 60.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `model` is not a `KDPC`.

    See Also
    --------
    kdpck.KDPC.get_linkage_matrix : The whole hierarchy, in SciPy's format.

    Examples
    --------
    >>> import kdpck
    >>> from sklearn.datasets import make_blobs
    >>> ax = kdpck.plot.dendrogram(kdpck.KDPC().fit(make_blobs(300)[0]))
    """
    from matplotlib.collections import LineCollection

    _check_model(model)
    if not hasattr(model, "get_linkage_matrix"):
        raise TypeError(f"{type(model).__name__} has no hierarchy of peaks; use KDPC.")
    if max_leaves is None:
        max_leaves = min(max(20, 2 * model.n_clusters_), 60)
    linkage, peaks = model.get_linkage_matrix(), to_host(model.peak_indices_)
    leaf_count = min(check_positive_int("max_leaves", max_leaves), len(peaks))
    # The first K peaks are the densest of the K clusters that undoing K - 1 merges leaves.
    parents = np.array(to_host(model.parent_))
    parents[peaks] = to_host(model.merged_into_)
    is_leaf = np.isin(np.arange(len(parents)), peaks[:leaf_count])
    row_counts = np.bincount(find_roots(parents, is_leaf), minlength=len(parents))[
        peaks[:leaf_count]
    ]
    labels = to_host(model.labels_)[peaks[:leaf_count]]
    leaves, segments, segment_labels = _lay_out_tree(linkage, labels)
    colors = _get_colors(segment_labels)
    colors[segment_labels < 0] = 0.35, 0.35, 0.35, 1
    ax = _get_axes(ax)
    ax.add_collection(LineCollection(list(segments), colors=colors, linewidths=1.5))
    heights, count = linkage[::-1, 2], model.n_clusters_
    is_horizontal = np.array_equal(peaks[:count], to_host(model.center_indices_))
    if is_horizontal and 1 < count < leaf_count:
        ax.axhline(heights[count - 2 : count].mean(), color=_GREY, linestyle="--", linewidth=1)
    names = [f"{labels[leaf]}: {row_counts[leaf]:,}" for leaf in leaves]
    ax.set_xticks(range(leaf_count), names, rotation=90, fontsize=min(10, 360 / leaf_count))
    ax.set(xlim=(-1, leaf_count), ylim=(0, 1.05 * heights[0] if leaf_count > 1 else 1))
    ax.set(xlabel="cluster: rows", ylabel="γ = ρ·δ" if model.variant_ == "paper" else "separation")
    return ax


def _lay_out_tree(linkage: Array, labels: Array) -> tuple[list[int], Array, Array]:
    """Lay out the top of a `linkage` whose leaves stand for the first peaks, with `labels`.

    Returns the leaves from left to right, polylines, and the label of each; -1 where it is mixed.
    """
    peak_count, leaf_count = len(linkage) + 1, len(labels)
    children = linkage[:, :2].astype(np.int64).tolist()
    first_peak = list(range(peak_count))
    for left, right in children:
        first_peak.append(min(first_peak[left], first_peak[right]))
    first_shown = 2 * peak_count - leaf_count
    leaves, stack, nodes = list[int](), [2 * peak_count - 2], {}
    while stack:
        if (node := stack.pop()) >= first_shown:
            stack += sorted(children[node - peak_count], key=first_peak.__getitem__, reverse=True)
        else:
            nodes[node] = float(len(leaves)), 0.0, labels[first_peak[node]]
            leaves.append(first_peak[node])
    segments, segment_labels = [], []
    for node in range(first_shown, 2 * peak_count - 1):
        left, right = (nodes[child] for child in children[node - peak_count])
        x, height = (left[0] + right[0]) / 2, linkage[node - peak_count, 2]
        nodes[node] = x, height, left[2] if left[2] == right[2] else -1
        for child_x, child_height, label in left, right:
            segments.append([(child_x, child_height), (child_x, height), (x, height)])
            segment_labels.append(label)
    return leaves, np.array(segments), np.array(segment_labels, np.int64)


def _check_model(model: Any) -> None:
    if not hasattr(model, "fit"):
        raise TypeError(f"model must be a fitted estimator; got {type(model).__name__}.")
    check_is_fitted(model)


def _get_decision_graph(model: Any) -> tuple[Array, Array, Array, Array]:
    """Return the (ρ, δ) points, their rows, and the positions and labels of centers among them."""
    _check_model(model)
    if not hasattr(model, "delta_"):
        raise TypeError(f"{type(model).__name__} has no decision graph; use KDPC or DensityPeaks.")
    points = np.c_[to_host(model.density_), to_host(model.delta_)]
    rows = to_host(getattr(model, "sample_indices_", np.arange(len(points))))
    centers = to_host(model.center_indices_)
    positions: Array = np.searchsorted(rows, centers) % len(rows)
    labels = np.flatnonzero(rows[positions] == centers)
    return points, rows, positions[labels], labels


def clusters(model: Any, X: Any, *, ax: Any = None) -> Any:
    """Plot the training rows by cluster, with the centres and outliers marked.

    More than two columns are shown along their first two principal components, and
    one column against the row number. With ``metric="haversine"``, longitude is horizontal.
    For `KDPCKMeans`, outliers are marked only with
    ``trim_outliers=True``.

    Parameters
    ----------
    model : KDPC, DensityPeaks, KDPCKMeans or KMeans
        A fitted estimator.
    X : array-like of shape (n_samples, n_features)
        The rows that `model` was fitted on. With ``metric="precomputed"``, any coordinates
        of those rows.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `model` has no ``labels_``.
    ValueError
        If `X` differs from the training data in shape or column order.

    See Also
    --------
    decision_graph : The densities and distances that select the centers.

    Examples
    --------
    >>> import kdpck
    >>> from sklearn.datasets import make_blobs
    >>> X = make_blobs(300)[0]
    >>> ax = kdpck.plot.clusters(kdpck.KDPCKMeans(3).fit(X), X)
    """
    _check_model(model)
    if not hasattr(model, "labels_"):
        raise TypeError(f"{type(model).__name__} is not a clustering.")
    with open_context(X, "cpu") as context:
        rows, labels = check_points(context, X).values, to_host(model.labels_)
    check_column_order(getattr(model, "column_labels_", ()), X)
    metric = get_fitted_metric(vars(model))
    # A model of precomputed distances has no columns, so any embedding of its rows can be drawn.
    n_columns = rows.shape[1] if is_precomputed(metric) else model.n_features_in_
    if rows.shape != (expected_shape := (len(labels), n_columns)):
        raise ValueError(
            f"X must be the training rows, of shape {expected_shape}; got {rows.shape}."
        )
    if hasattr(model, "cluster_centers_"):
        centers = to_host(model.cluster_centers_)
    else:
        centers = to_dense(take(rows, to_host(model.center_indices_)))
    names = get_column_labels(X) or ["column 0", "column 1"]
    if isinstance(metric, Haversine):
        names = list(get_column_labels(X) or ["latitude", "longitude"])[::-1]
        rows, centers = rows[:, ::-1], centers[:, ::-1]
    elif rows.shape[1] == 1:
        names = [names[0], "row"]
        centers = np.c_[centers, np.full(len(centers), len(rows) / 2)]
        rows = np.c_[rows, np.arange(len(rows))]
    elif rows.shape[1] > 2:
        names = ["principal component 1", "principal component 2"]
        rows, centers = _project_onto_principal_plane(model, rows, centers)
    is_outlier = _get_outlier_mask(model) & getattr(model, "trim_outliers", True)
    ax = _draw_scatter(ax, model, rows, labels, is_outlier, centers, np.arange(len(centers)))
    ax.set(xlabel=names[0], ylabel=names[1])
    return ax


def _project_onto_principal_plane(model: Any, rows: Array, centers: Array) -> tuple[Array, Array]:
    """Project onto the plane in which a sample varies most, as the model saw it."""
    if isinstance(rows, CsrMatrix):
        from sklearn.decomposition import PCA  # Slow to import.

        pca = PCA(2, svd_solver="arpack", random_state=0)
        return pca.fit_transform(export_sparse(rows)), pca.transform(centers)
    sample = rows[:: cdiv(len(rows), 5000)].astype(np.float64)
    mean, unit = sample.mean(axis=0), np.ones(rows.shape[1])
    if hasattr(model, "data_min_"):
        unit = to_host(model.data_max_) - to_host(model.data_min_)
        unit[unit == 0] = 1
    sample = (sample - mean) / unit
    sample /= np.abs(sample).max() or 1  # So that its squares neither overflow nor vanish.
    axes = np.linalg.eigh(sample.T @ sample)[1][:, :-3:-1] / unit[:, None]
    # Centring comes first, since the product would round away gaps beside a large offset.
    parts = np.array_split(rows, rows.size // 2**20 + 1)
    return np.concatenate([(part - mean) @ axes for part in parts]), (centers - mean) @ axes


def _get_outlier_mask(model: Any) -> Array:
    outliers = np.zeros(model.labels_.shape[0], bool)
    mask = getattr(model, "halo_", getattr(model, "outlier_mask_", None))
    if mask is not None:
        rows = to_host(model.sample_indices_) if hasattr(model, "sample_indices_") else slice(None)
        outliers[rows] = to_host(mask)
    return outliers


def _select_visible_points(points: Array) -> Array:
    """Return one row for each occupied cell, which thins dense regions and keeps outliers."""
    if len(points) <= 5000:
        return np.arange(len(points))
    x, y = (
        ((column - column.min()) / (np.ptp(column) or 1) * (_GRID_SIZE - 1)).astype(np.int64)
        for column in points.T
    )
    shown = np.full(_GRID_SIZE**2, -1)
    shown[x * _GRID_SIZE + y] = np.arange(len(points))
    return np.sort(shown[shown >= 0])


def _draw_scatter(
    ax: Any,
    model: Any,
    points: Array,
    labels: Array,
    outliers: Array,
    centers: Array,
    numbers: Array,
) -> Any:
    ax = _get_axes(ax)
    shown = _select_visible_points(points)
    size = np.clip(8000 / len(shown), 2, 16)
    style = {"s": size, "linewidths": 0, "rasterized": len(shown) > 5000}
    inside, outside = shown[~outliers[shown]], shown[outliers[shown]]
    ax.scatter(*points[inside].T, c=_get_colors(labels[inside]), **style)
    if len(outside):
        name = "halo" if hasattr(model, "halo_") else "outliers"
        style |= {"linewidths": 0.6, "marker": "x", "label": name, "zorder": 0.9}
        ax.scatter(*points[outside].T, color=_GREY, **style)
    _mark_centers(ax, centers, numbers)
    _add_legend(ax)
    return ax


def _get_axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def _get_colors(labels: Array) -> Array:
    from matplotlib import colormaps

    # The saturated colors come first, and grey is reserved for the outliers.
    palette = colormaps["tab20"]([i for i in [*range(0, 20, 2), *range(1, 20, 2)] if i // 2 != 7])
    return palette[labels % len(palette)]


def _mark_centers(ax: Any, points: Array, labels: Array) -> None:
    ax.scatter(*points.T, c=_get_colors(labels), label="centres", **_CENTER_STYLE)
    if len(labels) <= _MAX_NUMBERED_CENTERS:
        style = {"textcoords": "offset points", "fontsize": 9, "zorder": 4}
        box = {"boxstyle": "round,pad=0.1", "facecolor": "white", "linewidth": 0, "alpha": 0.8}
        for point, label in zip(points, labels, strict=True):
            ax.annotate(str(label), tuple(point), (6, 4), bbox=box, **style)


def _add_legend(ax: Any) -> None:
    # Above the frame, the legend hides no point.
    legend = ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    for handle in legend.legend_handles[:-1]:
        handle.set_sizes([24])
