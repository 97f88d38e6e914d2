"""K-means on batches of rows."""

from typing import Any, Self

import numpy as np

from .._backend import Array, ExecutionContext
from .._data.dataset import InMemoryDataset
from .._data.points import Points
from .._data.scaling import unify_datasets
from .._execution.centers import CenterQuery
from .._kmeans.lloyd import StoppingCriteria, compute_mean_variance, lloyd
from .._kmeans.sampling import WeightedSample, sample_or_load
from .._kmeans.stream import (
    MIN_PASS_GAIN,
    Update,
    choose_sample_size,
    fit_stream,
    start_stream,
    update_stream,
)
from .._kmeans.stream_centers import seed_from_peaks
from .._kmeans.stream_state import Batch, StreamState
from .._preprocessing.metrics import resolve_centroid_metric
from .._preprocessing.preprocessor import Preprocessor
from .._protocols import Executor
from .._validation.parameters import (
    check_bool,
    check_non_negative,
    check_positive_int,
    make_random_state,
    warn_too_few_distinct_rows,
)
from .kmeans_base import KMeansBase, PreparedInput
from .kmeans_init import check_n_init, init_centers


class MiniBatchKMeans(KMeansBase):
    """K-means for streams, with the parameters of scikit-learn's.

    `partial_fit` moves each center to the mean of all rows that it was ever assigned. The model
    also stores a weighted sample of those rows, of bounded size, on which it optimizes the
    centers while the stream is short and whenever the mean squared error rises. So neither a
    small first batch nor sorted rows decide the result.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centers.
    init : {"peaks", "k-means++", "k-means||", "random"}, array-like or callable, default="peaks"
        ``"peaks"`` merges and splits the clusters of the density peaks of a sample. The other
        values are those of `KMeans`.
    max_iter : int, default=100
        The limit on the passes of `fit` over all rows, and over its sample. The passes end
        earlier once one changes the squared error by less than 0.2%.
    batch_size : int, default=1024
        Has no effect: `fit` optimizes on a sample, and then updates from all rows at once.
    verbose : bool or int, default=0
        Whether to show progress bars.
    compute_labels : bool, default=True
        Whether to store `labels_`.
    random_state : int, RandomState, Generator or None, default=None
        Draws the samples and the initial centers. It is read by the first batch only.
    tol : float, default=0.0
        `fit` also stops when the squared shifts of the centers sum to at most `tol` times the
        mean weighted variance of the columns.
    max_no_improvement : int or None, default=10
        Has no effect: every pass of `fit` lowers the squared error.
    init_size : int, default=None
        The size of the sample, if that exceeds the default: 64 rows for each cluster, and at
        least 2,048. The model stores up to twice as many rows.
    n_init : int or "auto", default="auto"
        The number of initializations, which are compared on the sample. ``"auto"`` is 3 for
        ``"random"`` or a callable, and 1 otherwise. An array is always tried once.
    reassignment_ratio : float, default=0.01
        With 0, the centers are only ever running means. Any positive value also optimizes
        them on the stored sample, which can give a cluster's index to other rows.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
        As in `KMeans`.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        Where to compute; ``"auto"`` is where the data is.
    n_jobs : int, default=None
        The number of CPU threads; by default, the cores that the process may use.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The centers, in the units of `X`.
    labels_ : int64 array of shape (n_samples,)
        The nearest center to each row of the last batch; only with ``compute_labels=True``.
    inertia_ : float
        The weighted sum of squared distances from those rows to their centers.
    n_iter_ : int
        The number of passes over the last batch.
    n_steps_ : int
        The number of updates: the passes of `fit`, and the calls of `partial_fit`.
    n_clusters_ : int
        The number of centers.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : array of str
        The column names, if `X` was a data frame with string labels.

    See Also
    --------
    KDPCKMeans : A more thorough fit, for rows that can be read repeatedly.

    Examples
    --------
    >>> import kdpck
    >>> model = kdpck.MiniBatchKMeans(2, random_state=0)
    >>> for batch in [[0], [1]], [[10], [12]], [[2], [11]]:
    ...     model = model.partial_fit(batch)
    >>> sorted(model.cluster_centers_.tolist())
    [[1.0], [11.0]]
    """

    __module__ = "kdpck"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "peaks",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: bool | int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        backend: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.backend = backend
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, and discard earlier batches. `partial_fit` can follow.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to cluster.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each row.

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
        return self._fit_first_batch(X, sample_weight, is_partial=False)

    def partial_fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Update the centers with one batch of rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The batch. The first needs at least `n_clusters` rows of non-zero weight.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each row, in the same unit for all batches.

        Returns
        -------
        self
            The updated estimator.

        Raises
        ------
        ValueError
            For the input that `fit` refuses, or if the columns, `n_clusters` or `metric` differ
            from those of the first batch. The estimator is then unchanged.
        """
        if "_stream_" not in self.__dict__:
            return self._fit_first_batch(X, sample_weight, is_partial=True)
        can_reassign, state = self._check_update_parameters(), StreamState(**self._stream_)
        executor = self._get_executor(X)
        with executor.open_context(X) as context:
            prepared = self._prepare_next_batch(executor, context, X, sample_weight, state)
            update = update_stream(context, state, _make_batch(prepared), can_reassign)
            self._store_update(executor, context, X, prepared, update, 1, self.n_steps_)
        return self

    def _check_update_parameters(self) -> bool:
        """Check the parameters that every batch reads. Returns whether centers are reassigned."""
        check_bool("compute_labels", self.compute_labels)
        return check_non_negative("reassignment_ratio", self.reassignment_ratio) > 0

    def _fit_first_batch(self, X: Any, sample_weight: Any, is_partial: bool) -> Self:
        n_clusters = check_positive_int("n_clusters", self.n_clusters)
        max_iter = check_positive_int("max_iter", self.max_iter)
        tol, can_reassign = check_non_negative("tol", self.tol), self._check_update_parameters()
        check_positive_int("batch_size", self.batch_size)
        if self.max_no_improvement is not None:
            check_non_negative("max_no_improvement", self.max_no_improvement)
        size = choose_sample_size(n_clusters)
        if self.init_size is not None:
            size = max(size, check_positive_int("init_size", self.init_size))
        n_init, rng = (
            check_n_init(self.init, self.n_init, 3, "peaks"),
            make_random_state(self.random_state),
        )
        executor = self._get_executor(X)
        with executor.open_context(X) as context:
            prepared = self._prepare_input(executor, context, X, sample_weight, n_clusters)
            sample = sample_or_load(context, prepared.dataset, size, rng)[0]
            starts = [
                self._make_start(context, prepared, sample, X, 0 if is_partial else max_iter, rng)
                for _ in range(n_init)
            ]
            states = [start_stream(context, x, sample, y, size, rng) for x, y in starts]
            best = int(np.argmin([state.reference_error for state in states]))
            batch, max_iter = starts[best][0], 1 if is_partial else max_iter
            shift = tol * compute_mean_variance(context, batch.dataset) if tol else 0.0
            stop = StoppingCriteria(max_iter, gain=MIN_PASS_GAIN, shift=shift)
            start = states[best]
            if isinstance(self.init, str) and self.init != "peaks":
                start = start._replace(reference_error=0.0)  # Drawn centers are optimized at once.
            update, n_iter = fit_stream(context, start, batch, can_reassign, stop)
            if not is_partial:
                warn_too_few_distinct_rows(
                    int(np.count_nonzero(update.state.cluster_weight)), n_clusters
                )
            self._store_update(executor, context, X, prepared, update, n_iter, 0)
        return self

    def _make_start(
        self,
        context: ExecutionContext,
        prepared: PreparedInput,
        sample: WeightedSample,
        X: Any,
        max_iter: int,
        rng: np.random.RandomState,
    ) -> tuple[Batch, Array]:
        """Return the first batch, with a `max_abs` that covers the initial centers, and those."""
        batch, n_clusters = _make_batch(prepared), int(self.n_clusters)
        if isinstance(self.init, str):
            if self.init == "peaks":
                context = context.without_progress
                return batch, seed_from_peaks(context, sample, n_clusters, rng)
            prepared = prepared._replace(dataset=sample.dataset)
        dataset, centers = init_centers(context, prepared, X, self.init, n_clusters, rng)
        if max_iter:
            rows = sample.dataset.with_max_abs(dataset.meta.max_abs)
            stop = StoppingCriteria(max_iter, gain=MIN_PASS_GAIN)
            centers = lloyd(context, rows, centers, stop).centers
        return batch._replace(dataset=batch.dataset.with_max_abs(dataset.meta.max_abs)), centers

    def _prepare_next_batch(
        self,
        executor: Executor,
        context: ExecutionContext,
        X: Any,
        sample_weight: Any,
        state: StreamState,
    ) -> PreparedInput:
        schema, preprocessor = self._get_schema(), Preprocessor.from_attributes(self.__dict__)
        metric = resolve_centroid_metric(self.metric)
        if self.n_clusters != self.n_clusters_ or metric != preprocessor.metric:
            raise ValueError(
                f"n_clusters={self.n_clusters} and metric={self.metric!r} differ from the "
                f"{self.n_clusters_} and {self.effective_metric_!r} of earlier batches. "
                "Restore them, or call fit to start again."
            )
        dataset, weight_scale = executor.load_dataset(context, X, sample_weight, schema.check)
        dataset = preprocessor.transform_dataset(context, dataset.persist(context))
        # A float32 batch is promoted if the centers are float64.
        first_center = context.device.transfer(self.cluster_centers_[:1, :])
        earlier = InMemoryDataset.from_points(Points(first_center, state.max_abs))
        (dataset, _), converter = unify_datasets(context, dataset, earlier)
        dataset = preprocessor.adjust_weights(context, dataset)
        return PreparedInput(dataset, weight_scale, preprocessor, converter, schema)

    def _store_update(
        self,
        executor: Executor,
        context: ExecutionContext,
        X: Any,
        prepared: PreparedInput,
        update: Update,
        n_iter: int,
        n_earlier_steps: int,
    ) -> None:
        dataset, weight_scale, preprocessor, converter, schema = prepared
        centers = preprocessor.inverse_transform(context, update.centers / converter.scale)
        attributes = schema.attributes | preprocessor.to_attributes()
        if self.compute_labels:
            # Transformed centers are rounded when they are stored, and `predict` must agree.
            labels = update.labels if preprocessor.is_identity else None
            if labels is None:
                query = CenterQuery(centers, preprocessor, schema)
                labels = executor.map_rows(query, X, dataset.chunk_sizes)
            attributes["labels_"] = labels
        attributes |= {
            "cluster_centers_": centers,
            "inertia_": converter.from_sse(update.sse) * weight_scale,
            "n_iter_": n_iter,
            "n_steps_": n_earlier_steps + n_iter,
            "n_clusters_": centers.shape[0],
            "_stream_": update.state._asdict(),
        }
        self._store(context, attributes)


def _make_batch(prepared: PreparedInput) -> Batch:
    return Batch(prepared.dataset, prepared.converter.scale, prepared.weight_scale)
