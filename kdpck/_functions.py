"""The public functions on arrays."""

import math
from typing import Any

import numpy as np

from ._backend import Array, open_context, to_host
from ._data.distance_table import is_precomputed
from ._execution.precomputed import check_precomputed_pairs, query_precomputed_knn
from ._execution.select import get_executor
from ._kernels import get_kernels
from ._preprocessing.metrics import resolve_knn_metric, resolve_metric, warn_if_order_is_ignored
from ._preprocessing.preprocessor import Preprocessor, check_sparse_options
from ._protocols import ExecutionOptions
from ._search import compute_distance_matrix
from ._validation.arrays import as_numbers
from ._validation.dataframes import get_column_labels
from ._validation.features import check_matching_points
from ._validation.parameters import check_bool, check_positive_int


def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    p: float = 2,
    n_jobs: int | None = None,
    ensure_all_finite: bool | str = True,
    backend: str = "auto",
    **metric_params: Any,
) -> Array:
    """Compute the distance from every row of `X` to every row of `Y`.

    Parameters
    ----------
    X : array-like of shape (n_samples_X, n_features)
        The first rows.
    Y : array-like of shape (n_samples_Y, n_features), default=None
        The second rows; by default, `X`.
    metric : str, default="euclidean"
        ``"euclidean"``, ``"sqeuclidean"``, ``"manhattan"``, ``"chebyshev"``, ``"minkowski"``,
        ``"cosine"`` or ``"haversine"``, or scikit-learn's alias for one. With ``"precomputed"``,
        `X` is validated and returned.
    p : float, default=2
        The order of ``"minkowski"``, from 1 to infinity.
    n_jobs : int, default=None
        The number of CPU threads; by default, the cores that the process may use.
    ensure_all_finite : bool or "allow-nan", default=True
        Accepted for compatibility with scikit-learn. NaN and infinity always raise an error.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where `X` is.
    metric_params : keyword arguments
        Scikit-learn's other metric parameters, such as ``w`` and ``squared``. Each raises an
        error that names the alternative.

    Returns
    -------
    array of shape (n_samples_X, n_samples_Y)
        The relative error is under 1e-10 in float64. In float32 it is about 1e-7, and
        under 3e-6 up to 2,000 columns. Equal rows are at distance 0.

    Raises
    ------
    ValueError
        If the input contains NaN or infinity, or the columns of `X` and `Y` differ.
    MemoryError
        If the result would not fit in memory.

    See Also
    --------
    knn : Only the nearest rows, without the whole matrix.

    Examples
    --------
    >>> import kdpck
    >>> kdpck.pairwise_distances([[0, 0], [3, 4]], [[0, 4]])
    array([[4.],
           [3.]])
    """
    resolved = resolve_metric(metric, p, metric_params or None)
    warn_if_order_is_ignored(metric, p)
    with open_context(X, backend, n_jobs) as context:
        if is_precomputed(resolved):
            return check_precomputed_pairs(context, X, Y)
        preprocessor = Preprocessor.from_metric(resolved)
        check_sparse_options(resolved, False, X, Y)
        matrices, converter, dtype = preprocessor.unify(
            context, check_matching_points(context, X, Y, "Y")
        )
        distances = compute_distance_matrix(context, matrices[0], matrices[-1], converter, dtype)
        return context.output_device.transfer(distances)


def knn(
    X: Any,
    k: int,
    *,
    queries: Any = None,
    metric: str = "euclidean",
    p: float = 2,
    backend: str = "auto",
) -> tuple[Array, Array]:
    """Find the exact `k` nearest rows of `X`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows to search.
    k : int
        The number of neighbors.
    queries : array-like of shape (n_queries, n_features), default=None
        By default each row of `X`, whose neighbors include its duplicates but not itself.
    metric : str, default="euclidean"
        A metric of `pairwise_distances`, or ``"inner_product"`` for the largest inner products.
        With ``"precomputed"``, `X` and `queries` hold distances to the rows of `X`, as dense
        matrices or sparse neighbor graphs.
    p : float, default=2
        The order of ``"minkowski"``, from 1 to infinity.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where `X` is.

    Returns
    -------
    distances : array of shape (n_queries, k)
        Ascending along each row. With ``"inner_product"``, the products, descending.
    indices : int64 array of shape (n_queries, k)
        Rows of `X`. Equal distances are ordered by row index.

    Raises
    ------
    ValueError
        If `k` exceeds the available rows, the input contains NaN or infinity, or the columns
        of `X` and `queries` differ.

    See Also
    --------
    NearestNeighbors : Keeps its index for repeated queries.

    Examples
    --------
    >>> import kdpck
    >>> distances, indices = kdpck.knn([[0], [1], [5]], 1)
    >>> distances.ravel(), indices.ravel()
    (array([1., 1., 4.]), array([1, 0, 1]))
    """
    warn_if_order_is_ignored(metric, p)
    executor = get_executor(ExecutionOptions(backend), X, queries)
    if is_precomputed(metric):
        return query_precomputed_knn(executor, X, queries, k)
    return executor.query_knn(X, queries, k, resolve_knn_metric(metric, p))


def local_density(X: Any, n_neighbors: int | str, *, backend: str = "auto") -> Array:
    """Compute the density ρ of the published method.

    A row's density is the sum of ``exp(-(distance / d_c)²)`` over its neighbors. ``d_c`` is
    the mean, plus the standard deviation, of the rows' distances to their last neighbor.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows.
    n_neighbors : int or "auto"
        The number of neighbors; ``"auto"`` is about ``1.3 * log2(n_samples)``.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where `X` is.

    Returns
    -------
    array of shape (n_samples,)
        The density of each row.

    Raises
    ------
    ValueError
        If `n_neighbors` is not below the row count, or `X` contains NaN or infinity.

    See Also
    --------
    KDPC : Clusters from density peaks.

    Examples
    --------
    >>> import kdpck
    >>> kdpck.local_density([[0], [1], [2], [9]], 2).round(2)
    array([1.88, 1.95, 1.88, 0.52])
    """
    return get_executor(ExecutionOptions(backend), X).compute_density(X, n_neighbors)


def top_k(
    values: Any, k: int, *, largest: bool = False, backend: str = "auto"
) -> tuple[Array, Array]:
    """Find the `k` smallest or largest values along the last axis.

    Parameters
    ----------
    values : array-like of shape (..., n)
        The values to select from. Infinity is allowed.
    k : int
        The number of values to select.
    largest : bool, default=False
        Whether to select the largest values.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where `values` is.

    Returns
    -------
    values : array of shape (..., k)
        Sorted from the most extreme, in the floating-point or integer dtype of the input.
    indices : int64 array of shape (..., k)
        Equal values are in their original order.

    Raises
    ------
    ValueError
        If `values` contains NaN, or its last axis is shorter than `k`.

    See Also
    --------
    knn : Selects the smallest distances without computing all of them.

    Examples
    --------
    >>> import kdpck
    >>> kdpck.top_k([3, 1, 2, 1], 2)
    (array([1, 1]), array([1, 3]))
    """
    largest = check_bool("largest", largest)
    with open_context(values, backend) as context:
        array = as_numbers(values, "values")
        if array.ndim == 0:
            raise ValueError("values must have at least one dimension; got a scalar.")
        xp, (*outer_shape, n) = context.xp, array.shape
        k = check_positive_int("k", k, n, "values along the last axis")
        matrix = xp.reshape(context.device.transfer(array), (math.prod(outer_shape), n))
        indices, kernels = context.empty((matrix.shape[0], k), xp.int64), get_kernels(context)

        def select_tile(row_slice: slice) -> None:
            tile = matrix[row_slice, :]
            if (tile_indices := kernels.select_top_k(tile, k, largest)) is None:
                column = int(np.argmax(np.isnan(to_host(tile)).any(axis=0)))
                label = (get_column_labels(values) or range(n))[column]
                raise ValueError(
                    f"Column {label!r} of values contains a missing value (NaN), which top_k "
                    "cannot order. Drop it, or impute it."
                )
            indices[row_slice, :] = tile_indices

        context.run(select_tile, context.make_tiles(matrix.shape[0], 4 * n + 24 * k))
        results = xp.take_along_axis(matrix, indices, axis=1), indices
        shaped = [context.output_device.transfer(xp.reshape(x, (*outer_shape, k))) for x in results]
        return shaped[0], shaped[1]
