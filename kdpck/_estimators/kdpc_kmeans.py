"""K-means from density peaks."""

from typing import Any, Self

from .._kmeans.cluster_count import estimate_n_clusters
from .._kmeans.init_paper import init_from_paper
from .._kmeans.init_peaks import init_from_peaks
from .._kmeans.lloyd import StoppingCriteria, lloyd
from .._peaks.attributes import describe_peaks
from .._validation.parameters import (
    check_bool,
    check_choice,
    check_n_neighbors,
    check_non_negative,
    check_positive_int,
    check_positive_int_or_auto,
    make_random_state,
)
from .kmeans_base import KMeansBase


class KDPCKMeans(KMeansBase):
    """K-means, started from the density peaks of the rows' nearest neighbors.

    One fit replaces restarts, except that scattered background noise receives no center,
    even where that would lower `inertia_`.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        ``"auto"`` is the count that `KDPC` finds. Beyond 24,000 rows, ``"robust"`` takes
        it from a sample of 16,000. The result is stored in `n_clusters_`.
    n_neighbors : int or "auto", default="auto"
        The number of neighbors in the density estimate. ``"auto"`` is about 1.3 times the
        base-2 logarithm of the number of rows in `sample_indices_`.
    variant : {"robust", "paper"}, default="robust"
        ``"robust"`` seeds from a sample, and keeps small and sparse clusters.
        ``"paper"`` follows the published steps, on all rows.
    normalize : bool, default=False
        Whether to scale each column to [0, 1] first. `cluster_centers_` stays in the units
        of `X`; every distance is in normalized units.
    trim_outliers : bool, default=False
        Whether to keep rows that are far from every cluster out of the center updates. They
        still get labels, and count in `inertia_`. A far row with more than `n_neighbors`
        copies, or a compact far group for which a center is free, is a cluster.
    max_iter : int, default=300
        The limit on Lloyd iterations, and on the seeding's rounds of splits and merges.
    tol : float, default=0.0001
        Stop when the squared error changes by no more than `tol` times itself. With
        ``"robust"``, every center must also be near the mean of its rows.
    random_state : int, RandomState, Generator or None, default=0
        Draws the sample, and the directions in which the seeding splits clusters.
    metric : {"euclidean", "sqeuclidean", "cosine", "haversine"}, default="euclidean"
        With ``"cosine"``, centers have unit length, `inertia_` sums cosine distances,
        and a zero row gets a label but has no weight.
        With ``"haversine"``, centers are float64 latitudes and longitudes in radians, and
        `inertia_` sums the squared chords of the unit sphere.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where the data is.
    n_jobs : int, default=None
        The number of CPU threads; by default, the cores that the process may use.
    verbose : bool or int, default=False
        Whether to show progress bars.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The centers, in the units of `X`.
    labels_ : int64 array of shape (n_samples,)
        The index of each row's nearest center.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centers.
    sample_indices_ : int64 array of shape (n_sampled,)
        The rows of the decision graph, which the next four attributes describe.
    density_ : float64 array of shape (n_sampled,)
        The density of each sampled row.
    delta_ : float64 array of shape (n_sampled,)
        The distance to the nearest denser sampled row.
    parent_ : int64 array of shape (n_sampled,)
        That denser row, as a row of `X`; -1 for the densest.
    outlier_mask_ : bool array of shape (n_sampled,)
        Whether each sampled row is an outlier.
    center_indices_ : int64 array of shape (n_clusters,)
        The density peak of each initial cluster, as a row of `X`.
    cutoff_ : float
        The distance d_c.
    data_min_, data_max_ : float64 arrays of shape (n_features,)
        The range of each column; only with ``normalize=True``.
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
    KMeans : K-means with scikit-learn's parameters and initializations.
    KDPC : Density-peak clustering, for clusters of any shape.

    Examples
    --------
    >>> import kdpck
    >>> model = kdpck.KDPCKMeans(2).fit([[0], [1], [2], [10], [11], [12]])
    >>> sorted(model.cluster_centers_.tolist())
    [[1.0], [11.0]]
    >>> model.inertia_
    4.0
    """

    __module__ = "kdpck"

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        n_neighbors: int | str = "auto",
        variant: str = "robust",
        normalize: bool = False,
        trim_outliers: bool = False,
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = 0,
        metric: str = "euclidean",
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_neighbors = n_neighbors
        self.variant = variant
        self.normalize = normalize
        self.trim_outliers = trim_outliers
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.metric = metric
        self.backend = backend
        self.n_jobs = n_jobs
        self.verbose = verbose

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
        n_clusters = check_positive_int_or_auto("n_clusters", self.n_clusters)
        variant = check_choice("variant", self.variant, ["robust", "paper"])
        trim = check_bool("trim_outliers", self.trim_outliers)
        max_iter, tol = (
            check_positive_int("max_iter", self.max_iter),
            check_non_negative("tol", self.tol),
        )
        stop = StoppingCriteria(max_iter, gain=tol, check_means=variant == "robust")
        rng = make_random_state(self.random_state)
        executor = self._get_executor(X)
        with executor.open_context(X) as context:
            prepared = self._prepare_input(
                executor, context, X, sample_weight, n_clusters or 1, self.normalize
            )
            dataset = prepared.dataset
            k = check_n_neighbors(self.n_neighbors, dataset.n_rows)
            if variant == "paper":
                index = executor.index_dataset(context, dataset)
                seeds = init_from_paper(context, dataset, index, n_clusters, k, trim)
            else:
                n_clusters = n_clusters or estimate_n_clusters(context, dataset, k, rng)
                seeds = init_from_peaks(context, dataset, n_clusters, k, trim, max_iter, rng)
            result = lloyd(context, dataset, seeds.centers, stop, seeds.radii)
            attributes = self._describe_result(executor, context, X, prepared, result)
            attributes |= describe_peaks(seeds.peaks, prepared.converter, variant)
            self._store(context, attributes | {"sample_indices_": seeds.sample_indices})
        return self
