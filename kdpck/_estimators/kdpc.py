"""Clusters of any shape, from the density peaks of the rows' nearest neighbors."""

from typing import Any, Self

import numpy as np

from .._backend import ExecutionContext
from .._peaks.attributes import Attributes, add_zero_weight_rows
from .._peaks.kdpc_cut import cut_hierarchy, fit_hierarchy, list_edges, score_cluster_counts
from .._peaks.linkage import build_linkage_matrix
from .._peaks.selection import CenterSelection
from .._validation.parameters import check_choice, check_n_neighbors, check_positive_int
from .migration import upgrade_kdpc
from .peaks_base import DensityPeaksBase


class KDPC(DensityPeaksBase):
    """Density-peak clustering from nearest neighbors, for clusters of any shape.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        ``"auto"`` uses the thresholds if one is given, and otherwise the best-scoring cut.
    n_neighbors : int or "auto", default="auto"
        Neighbors from which density is estimated. ``"auto"`` is twice the base-2 logarithm
        of the number of distinct rows, up to 28; 1.3 times that of all rows for ``"paper"``.
    min_cluster_size : int or "auto", default="auto"
        The fewest rows, or the least total `sample_weight`, in a cluster, including its
        outliers. ``"auto"`` counts no cluster smaller than six distinct rows of median
        weight, and does not restrict an integer `n_clusters`. Not available with ``"paper"``.
    min_density : float, default=None
        The centers are the rows whose ρ is above this, and whose δ is above `min_delta`.
    min_delta : float, default=None
        The threshold on δ. Either threshold can be given alone.
    variant : {"robust", "paper"}, default="robust"
        ``"robust"`` merges small basins across their strongest borders. ``"paper"``
        follows the published steps.
    noise_labels : bool, default=False
        Whether to label the outliers -1.
    normalize : bool, default=False
        Whether to scale each column to [0, 1] first; distances are then in those units.
    metric : str, default="euclidean"
        Any metric of `pairwise_distances`. `min_delta`, `delta_` and `cutoff_` are in its units.
        ``"cosine"`` and ``"haversine"`` cluster the rows as unit vectors. With ``"precomputed"``,
        `X` holds distances to the training rows: a dense matrix, which is not copied, or a sparse
        graph of about 30 neighbors for each row.
    p : float, default=2
        The order of ``metric="minkowski"``, from 1 to infinity.
    metric_params : dict, default=None
        May hold ``"p"``, which overrides `p`.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where the data is.
    n_jobs : int, default=None
        The number of CPU threads; by default, the cores that the process may use.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    labels_ : int64 array of shape (n,)
        The cluster of each row.
    n_clusters_ : int
        The number of clusters.
    center_indices_ : int64 array of shape (n_clusters_,)
        The row at the peak of each cluster.
    density_, delta_ : float64 arrays of shape (n,)
        ρ, and the distance δ to the nearest denser row.
    parent_ : int64 array of shape (n,)
        That row; -1 for the densest, whose δ is its distance to the farthest row.
    outlier_scores_ : float64 array of shape (n,)
        `score_samples` of the training rows.
    offset_ : float
        -1, the score below which a row is an outlier.
    outlier_mask_ : bool array of shape (n,)
        ``outlier_scores_ < offset_``.
    cutoff_ : float
        The distance d_c.
    peak_indices_ : int64 array of shape (p,)
        All peaks, in the order in which they become centers as `n_clusters` grows.
    merged_into_ : int64 array of shape (p,)
        The row whose label each peak takes while it is not a center.
    voters_ : int64 array of shape (n, v) or None
        The neighbors that vote on each row's label. Only ``"robust"`` votes, and only
        on data of more than about three intrinsic dimensions.
    auto_n_clusters_ : int
        What ``n_clusters="auto"`` chooses without thresholds.
    variant_ : str
        The `variant` that built the hierarchy.
    training_rows_ : array of shape (n_positive, d)
        A copy of the rows of `X` that have positive weight, for `predict`.
    training_indices_ : int64 array of shape (n_positive,) or None
        Their indices in `X`; None if no weight is zero.

    See Also
    --------
    DensityPeaks : The classic method, with a kernel density over all pairs.
    KDPCKMeans : K-means started from density peaks.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from kdpck import KDPC
    >>> X, _ = make_moons(1000, noise=0.08, random_state=0)
    >>> KDPC().fit(X).n_clusters_
    2
    """

    __module__ = "kdpck"

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        n_neighbors: int | str = "auto",
        min_cluster_size: int | str = "auto",
        min_density: float | None = None,
        min_delta: float | None = None,
        variant: str = "robust",
        noise_labels: bool = False,
        normalize: bool = False,
        metric: str = "euclidean",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_neighbors = n_neighbors
        self.min_cluster_size = min_cluster_size
        self.min_density = min_density
        self.min_delta = min_delta
        self.variant = variant
        self.noise_labels = noise_labels
        self.normalize = normalize
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.backend = backend
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The training rows.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n,), default=None
            An integer weight equals that many repeats of the row. Rows of weight zero get
            labels, and have no other effect. Weights may be fractional, except with
            ``variant="paper"``.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter or weight is invalid, `X` is empty or contains NaN or infinity, or no
            cut satisfies the parameters.
        """
        variant = check_choice("variant", self.variant, ["robust", "paper"])
        selection = CenterSelection(self.n_clusters, self.min_density, self.min_delta).check()
        min_size = selection.check_min_cluster_size(self.min_cluster_size, variant)
        executor = self._get_executor(X)
        with executor.open_context(X) as context:
            training_set = self._prepare_training_set(
                executor, context, X, sample_weight, selection
            )
            fitted, index, converter, weights, excluded_neighbors = training_set
            k = check_n_neighbors(self.n_neighbors, index.n_rows)
            fitted |= fit_hierarchy(context, index, converter, weights, k, variant)
            fitted = add_zero_weight_rows(
                context, fitted | {"variant_": variant}, excluded_neighbors
            )
            cut = cut_hierarchy(context, fitted, selection, min_size, self.noise_labels)
            self._store(context, fitted | cut)
        return self

    def recut(
        self,
        n_clusters: int | str = "auto",
        *,
        min_cluster_size: int | str | None = None,
        min_density: float | None = None,
        min_delta: float | None = None,
        center_indices: Any = None,
    ) -> Self:
        """Whether to label the rows anew, in place and without a search, and set these parameters.

        Parameters
        ----------
        n_clusters : int or "auto", default="auto"
            The number of clusters, as in the constructor.
        min_cluster_size : int or "auto", default=None
            By default the current value is kept; thresholds and `center_indices` reset it.
        min_density : float, default=None
            The centers are the rows whose ρ is above this, and whose δ is above `min_delta`.
        min_delta : float, default=None
            The threshold on δ. Either threshold can be given alone.
        center_indices : array-like of int, default=None
            Any distinct training rows; row ``center_indices[i]`` gets label ``i``. The weakest
            border between each two is cut. `n_clusters` is set to their number.

        Returns
        -------
        self
            The estimator, with the new labels.

        Raises
        ------
        ValueError
            If an argument is invalid, the centers are selected in more than one way, or no cut
            satisfies the arguments. The estimator is then unchanged.
        TypeError
            If `center_indices` does not hold integers.
        """
        with self._open_training_context() as context:
            selection = CenterSelection(n_clusters, min_density, min_delta, center_indices).check()
            if min_cluster_size is None:
                has_centers = selection.list_explicit_parameters()
                min_cluster_size = "auto" if has_centers else self.min_cluster_size
            min_size = selection.check_min_cluster_size(min_cluster_size, self.variant_)
            fitted = self.__dict__ if min_size is None else self._get_scored_attributes(context)
            cut = cut_hierarchy(context, fitted, selection, min_size, self.noise_labels)
            parameters = selection.to_parameters(cut["n_clusters_"])
            self._update(
                context, fitted | cut | parameters | {"min_cluster_size": min_cluster_size}
            )
        return self

    def rank_cluster_counts(self, n_counts: int = 5) -> list[tuple[int, float]]:
        """Return the best numbers of clusters with their scores, best first.

        With ``variant="robust"``, the first is `auto_n_clusters_`. One cluster scores 0, so a
        positive score is evidence of structure; scores of different data sets are not comparable.
        With ``variant="paper"``, the score is the drop in log ρ·δ after the last center, and
        `auto_n_clusters_` is the number of peaks whatever its score.

        Parameters
        ----------
        n_counts : int, default=5
            The most pairs to return.

        Returns
        -------
        list of (int, float)
            Pairs of a value for ``recut(n_clusters)`` and its score.

        Examples
        --------
        >>> from sklearn.datasets import make_moons
        >>> from kdpck import KDPC
        >>> model = KDPC().fit(make_moons(1000, noise=0.08, random_state=0)[0])
        >>> model.rank_cluster_counts(3)[0][0]
        2
        """
        n_counts = check_positive_int("n_counts", n_counts)
        with self._open_training_context() as context:
            scores = score_cluster_counts(self._get_scored_attributes(context))
        return [(int(i) + 1, float(scores[i])) for i in np.argsort(-scores, stable=True)[:n_counts]]

    def get_linkage_matrix(self) -> np.ndarray:
        """Return the hierarchy of the peaks in the format of `scipy.cluster.hierarchy.linkage`.

        Leaf ``i`` is the row ``peak_indices_[i]``. Undoing the last K - 1 merges gives the
        peaks' labels for ``n_clusters=K``, except where the vote of `voters_` relabels a peak.
        Heights grow with the separation of the two sides, and have no unit; with
        ``variant="paper"`` they are ρ·δ.

        Returns
        -------
        float64 NumPy array of shape (len(peak_indices_) - 1, 4)
            For each merge, its two sides, its height and its number of leaves.

        Examples
        --------
        >>> from scipy.cluster.hierarchy import fcluster
        >>> from sklearn.datasets import make_moons
        >>> from kdpck import KDPC
        >>> model = KDPC().fit(make_moons(1000, noise=0.08, random_state=0)[0])
        >>> int(fcluster(model.get_linkage_matrix(), 3, "maxclust").max())
        3
        """
        with self._open_training_context() as context:
            return build_linkage_matrix(
                *list_edges(context, self.__dict__, self._min_cluster_size_)
            )

    def _get_scored_attributes(self, context: ExecutionContext) -> Attributes:
        """Return the attributes, with a rebuilt hierarchy if they came without border scores."""
        if self._merge_table_ is not None or self.variant_ == "paper":
            return self.__dict__
        index, converter = self._get_training_index(context)
        k = check_n_neighbors(self.n_neighbors, index.n_rows)
        return self.__dict__ | fit_hierarchy(context, index, converter, None, k, "robust")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state["format"] == 1:
            upgrade_kdpc(self)
