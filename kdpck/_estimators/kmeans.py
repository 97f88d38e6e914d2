"""K-means from the usual starts."""

from typing import Any, Self

from .._kmeans.lloyd import StoppingCriteria, compute_mean_variance, lloyd
from .._validation.parameters import (
    check_bool,
    check_choice,
    check_non_negative,
    check_positive_int,
    make_random_state,
)
from .kmeans_base import KMeansBase
from .kmeans_init import check_n_init, init_centers

REMOVABLE_SSE_PER_TOL = 10
"""`StoppingCriteria.removable_sse` over `tol`, for data whose variance a far row inflates."""


class KMeans(KMeansBase):
    """K-means, with the parameters of scikit-learn's.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centers.
    init : {"k-means++", "k-means||", "random"}, array-like or callable, default="k-means++"
        ``"k-means||"`` draws candidates in five batches and merges them; it also replaces
        ``"k-means++"`` when `n_clusters` exceeds 256. On large data both run on a sample,
        extended by rows drawn by their squared error. An array has the shape (n_clusters,
        n_features). A callable is called as ``init(X, n_clusters, random_state=rng)``.
    n_init : int or "auto", default="auto"
        The number of initializations. ``"auto"`` is 10 for ``"random"`` or a callable, and 1
        otherwise. An array is always tried once.
    max_iter : int, default=300
        The limit on Lloyd iterations for each initialization.
    tol : float, default=0.0001
        Stop when the squared shifts of the centers sum to at most `tol` times the
        mean weighted variance of the columns, and every center is near the mean of its rows.
    verbose : bool or int, default=0
        Whether to show progress bars.
    random_state : int, RandomState, Generator or None, default=None
        A seed gives the same initial centers on every backend, but not scikit-learn's.
    copy_x : bool, default=True
        Has no effect: `X` is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Both name the same result, which is always computed with bounds.
    metric : {"euclidean", "sqeuclidean", "cosine", "haversine"}, default="euclidean"
        With ``"cosine"``, centers have unit length, `inertia_` sums cosine distances,
        and a zero row gets a label but has no weight.
        With ``"haversine"``, centers are float64 latitudes and longitudes in radians, and
        `inertia_` sums the squared chords of the unit sphere.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where the data is.
    n_jobs : int, default=None
        The number of CPU threads; by default, the cores that the process may use.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The centers, in the units of `X`.
    labels_ : int64 array of shape (n_samples,)
        The index of each row's nearest center.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centers.
    n_iter_ : int
        The number of Lloyd iterations.
    n_clusters_ : int
        The number of centers.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : array of str
        The column names, if `X` was a data frame with string labels.

    See Also
    --------
    KDPCKMeans : K-means from density peaks, which needs no restarts.

    Examples
    --------
    >>> import kdpck
    >>> model = kdpck.KMeans(2, init=[[0], [9]]).fit([[0], [2], [10], [12]])
    >>> model.cluster_centers_.tolist()
    [[1.0], [11.0]]
    >>> model.predict([[3], [8]])
    array([0, 1])
    """

    __module__ = "kdpck"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: bool | int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        backend: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.backend = backend
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to cluster.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each row. Rows of weight zero get labels, but do not
            affect the centers or `inertia_`, except by changing which rows a seed draws.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter or a weight is invalid, `X` is empty or contains NaN or infinity,
            or `n_clusters` exceeds the number of rows of non-zero weight.
        """
        max_iter, tol = (
            check_positive_int("max_iter", self.max_iter),
            check_non_negative("tol", self.tol),
        )
        n_clusters = check_positive_int("n_clusters", self.n_clusters)
        n_init, rng = check_n_init(self.init, self.n_init, 10), make_random_state(self.random_state)
        check_bool("copy_x", self.copy_x)
        check_choice("algorithm", self.algorithm, ["lloyd", "elkan"])
        executor = self._get_executor(X)
        with executor.open_context(X) as context:
            prepared = self._prepare_input(executor, context, X, sample_weight, n_clusters)
            shift = tol and tol * compute_mean_variance(context, prepared.dataset)
            stop = StoppingCriteria(
                max_iter, shift=shift, removable_sse=REMOVABLE_SSE_PER_TOL * tol
            )
            starts = (
                init_centers(context, prepared, X, self.init, n_clusters, rng)
                for _ in range(n_init)
            )
            results = (lloyd(context, dataset, centers, stop) for dataset, centers in starts)
            best = min(results, key=lambda result: result.inertia)
            self._store(context, self._describe_result(executor, context, X, prepared, best))
        return self
