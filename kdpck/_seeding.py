"""The public function that selects initial K-means centers."""

from typing import Any

from ._backend import Array, open_context
from ._backend.indexing import take
from ._backend.sparse import to_dense
from ._data.scaling import unify_points
from ._kmeans.init_plusplus import select_plusplus_rows
from ._validation.arrays import check_points
from ._validation.parameters import check_positive_int, make_sklearn_random_state
from ._validation.weights import check_weights


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
    n_jobs: int | None = None,
    backend: str = "auto",
) -> tuple[Array, Array]:
    """Select initial centers among the rows of `X`, by greedy k-means++.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows to select from.
    n_clusters : int
        The number of centers.
    sample_weight : array-like of shape (n_samples,), default=None
        The non-negative weight of each row.
    x_squared_norms : array-like of shape (n_samples,), default=None
        Has no effect: distances come from differences, which do not cancel.
    random_state : int, RandomState, Generator or None, default=None
        A seed selects the rows that it does in scikit-learn, unless rounding decides a draw.
    n_local_trials : int, default=None
        The rows drawn for each center, of which the one that lowers the squared error most is
        kept. By default ``2 + int(log(n_clusters))``; 1 is the classic k-means++.
    n_jobs : int, default=None
        The number of CPU threads; by default, the cores that the process may use.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where `X` is.

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
        The selected rows. They repeat if `X` has too few distinct rows of non-zero weight.
    indices : int64 array of shape (n_clusters,)
        Their indices in `X`.

    Raises
    ------
    ValueError
        If `n_clusters` exceeds the number of rows, a weight is invalid, or `X` contains NaN
        or infinity.
    TypeError
        If `X` is a Dask collection.

    See Also
    --------
    KMeans : Accepts `centers` as its `init`.

    Examples
    --------
    >>> import kdpck
    >>> centers, indices = kdpck.kmeans_plusplus([[0], [1], [10], [11]], 2, random_state=0)
    >>> centers.ravel(), indices
    (array([10.,  1.]), array([2, 1]))
    """
    if n_local_trials is not None:
        n_local_trials = check_positive_int("n_local_trials", n_local_trials)
    rng = make_sklearn_random_state(random_state)
    with open_context(X, backend, n_jobs) as context:
        points = check_points(context, X)
        n = points.values.shape[0]
        n_clusters = check_positive_int("n_clusters", n_clusters, n, f"rows of X (n_samples={n})")
        weights, _ = check_weights(context, sample_weight, n)
        (scaled,), _ = unify_points(points)
        selected = select_plusplus_rows(
            context, scaled.values, weights, n_clusters, rng, n_local_trials
        )
        indices, transfer = context.device.transfer(selected), context.output_device.transfer
        return transfer(to_dense(take(points.values, indices))), transfer(indices)
