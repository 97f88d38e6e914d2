"""The classic density-peak method."""

from typing import Any, Self

from .._data.distance_table import is_precomputed
from .._peaks.attributes import add_zero_weight_rows
from .._peaks.classic_cut import cut_decision_graph, fit_decision_graph
from .._peaks.graph_index import GraphIndex
from .._peaks.selection import CenterSelection
from .._validation.arrays import reject_dask
from .._validation.parameters import check_choice, check_non_negative
from .._validation.sparse import reject_sparse
from .migration import upgrade_density_peaks
from .peaks_base import DensityPeaksBase


class DensityPeaks(DensityPeaksBase):
    """Density-peak clustering, as Rodriguez and Laio published it in 2014.

    Time is quadratic in the number of rows, and memory is linear.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        The centers are that many rows of largest ρ·δ. ``"auto"`` uses the thresholds
        if one is given, and otherwise the row of largest ρ·δ in each cluster that `KDPC` finds.
    kernel : {"gaussian", "cutoff"}, default="gaussian"
        ρ sums ``exp(-(distance / cutoff)²)`` over the other rows, or counts those
        closer than `cutoff`.
    cutoff : float or "auto", default="auto"
        ``"auto"`` gives a row 2% of the others as neighbors, on average. Where copies
        alone would make up that share, each distinct row counts once.
    min_density : float, default=None
        The centers are the rows whose ρ is above this, and whose δ is above `min_delta`.
    min_delta : float, default=None
        The threshold on δ. Either threshold can be given alone.
    noise_labels : bool, default=False
        Whether to label the halo and the other outliers -1.
    normalize : bool, default=False
        Whether to scale each column to [0, 1] first; distances are then in those units.
    metric : str, default="euclidean"
        Any metric of `pairwise_distances`. `cutoff`, `min_delta` and `delta_` are in its units.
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
    halo_ : bool array of shape (n,)
        Rows less dense than their cluster's densest border with another. In many dimensions
        these are most rows.
    outlier_scores_ : float64 array of shape (n,)
        `score_samples` of the training rows.
    offset_ : float
        -1, the score below which a row is an outlier.
    outlier_mask_ : bool array of shape (n,)
        ``outlier_scores_ < offset_``: the halo, and the rows far sparser than their cluster.
    cutoff_ : float
        The distance d_c.
    auto_n_clusters_ : int
        What ``n_clusters="auto"`` chooses without thresholds.
    training_rows_ : array of shape (n_positive, d)
        A copy of the rows of `X` that have positive weight, for `predict`.
    training_indices_ : int64 array of shape (n_positive,) or None
        Their indices in `X`; None if no weight is zero.

    See Also
    --------
    KDPC : Density peaks from nearest neighbors, for large data and clusters of any shape.
    kdpck.plot.decision_graph : The plot from which to read `min_density` and `min_delta`.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from kdpck import DensityPeaks
    >>> X, _ = make_blobs(800, centers=5, cluster_std=0.8, random_state=3)
    >>> model = DensityPeaks().fit(X)
    >>> model.n_clusters_
    5
    >>> model.recut(3).n_clusters_
    3
    """

    __module__ = "kdpck"

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        kernel: str = "gaussian",
        cutoff: float | str = "auto",
        min_density: float | None = None,
        min_delta: float | None = None,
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
        self.kernel = kernel
        self.cutoff = cutoff
        self.min_density = min_density
        self.min_delta = min_delta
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
            labels, and have no other effect. Weights may be fractional.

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
        kernel = check_choice("kernel", self.kernel, ["gaussian", "cutoff"])
        if isinstance(self.cutoff, str):
            check_choice("cutoff", self.cutoff, ["auto"])
        cutoff = None if isinstance(self.cutoff, str) else check_non_negative("cutoff", self.cutoff)
        selection = CenterSelection(self.n_clusters, self.min_density, self.min_delta).check()
        reject_dask(X, "X")
        if not is_precomputed(self.metric):
            reject_sparse(X, "DensityPeaks", "Use KDPC")
        executor = self._get_executor(X)
        with executor.open_context(X) as context:
            training_set = self._prepare_training_set(
                executor, context, X, sample_weight, selection
            )
            fitted, index, converter, weights, excluded_neighbors = training_set
            is_automatic = not (
                selection.list_explicit_parameters() or selection.get_count(index.n_rows)
            )
            if isinstance(index, GraphIndex) and is_automatic:  # KDPC's hierarchy gives the count.
                index.check_options(None, "robust")
            attributes, kdpc_labels = fit_decision_graph(
                context, index, converter, weights, kernel, cutoff
            )
            fitted = add_zero_weight_rows(context, fitted | attributes, excluded_neighbors)
            cut = cut_decision_graph(
                context, fitted, index, converter, selection, self.noise_labels, kdpc_labels
            )
            self._store(context, fitted | cut)
        return self

    def recut(
        self,
        n_clusters: int | str = "auto",
        *,
        min_density: float | None = None,
        min_delta: float | None = None,
        center_indices: Any = None,
    ) -> Self:
        """Select the centers anew from the decision graph, in place, and set these parameters.

        Parameters
        ----------
        n_clusters : int or "auto", default="auto"
            The number of clusters, as in the constructor.
        min_density : float, default=None
            The centers are the rows whose ρ is above this, and whose δ is above `min_delta`.
        min_delta : float, default=None
            The threshold on δ. Either threshold can be given alone.
        center_indices : array-like of int, default=None
            Any distinct training rows; row ``center_indices[i]`` gets label ``i``. The densest
            row takes the label of its nearest center. `n_clusters` is set to their number.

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
            index = self._get_training_index(context)
            cut = cut_decision_graph(context, self.__dict__, *index, selection, self.noise_labels)
            self._update(context, cut | selection.to_parameters(cut["n_clusters_"]))
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state["format"] == 1:
            upgrade_density_peaks(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = is_precomputed(self.metric)
        return tags
