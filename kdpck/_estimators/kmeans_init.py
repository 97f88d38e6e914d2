"""The `init` and `n_init` parameters that `KMeans` and `MiniBatchKMeans` share."""

from typing import Any

import numpy as np

from .._backend import Array, ExecutionContext
from .._backend.sparse import to_dense
from .._data.dataset import ChunkedDataset, InMemoryDataset
from .._kmeans.init_parallel import init_parallel
from .._kmeans.init_plusplus import init_plusplus, init_random
from .._validation.arrays import check_points
from .._validation.features import check_column_order
from .._validation.parameters import check_choice, check_positive_int_or_auto
from .._validation.sparse import export_sparse
from .kmeans_base import PreparedInput

INIT_METHODS = {"k-means++": init_plusplus, "k-means||": init_parallel, "random": init_random}
MAX_PLUSPLUS_K = 256
"""k-means++ makes one pass for each center, so k-means‖ replaces it above this count."""
MAX_INIT_VALUE = 2.0**480
"""Squared distances to a float64 center with a larger value could overflow."""


def check_n_init(init: Any, n_init: Any, n_random_inits: int, *other_inits: str) -> int:
    """Check `init` and `n_init`, and return the number of initializations."""
    n_init = check_positive_int_or_auto("n_init", n_init)
    if isinstance(init, str):
        init = check_choice("init", init, [*other_inits, *INIT_METHODS])
        return n_init or (n_random_inits if init == "random" else 1)
    return (n_init or n_random_inits) if callable(init) else 1


def init_centers(
    context: ExecutionContext,
    prepared: PreparedInput,
    X: Any,
    init: Any,
    n_clusters: int,
    rng: np.random.RandomState,
) -> tuple[ChunkedDataset, Array]:
    """Return the dataset, with a `max_abs` that covers the initial centers, and those."""
    xp, dataset = context.xp, prepared.dataset
    if isinstance(init, str):
        is_batched = init == "k-means++" and n_clusters > MAX_PLUSPLUS_K
        initialize = init_parallel if is_batched else INIT_METHODS[init]
        return dataset, initialize(context, dataset, n_clusters, rng)
    if callable(init):
        if isinstance(dataset, InMemoryDataset):
            X = export_sparse(context.output_device.transfer(check_points(context, X).values))
        init = init(X, n_clusters, random_state=rng)
    features, dtype = prepared.schema.attributes, dataset.meta.values.dtype
    check_column_order(features.get("column_labels_", ()), init, "init")
    centers = check_points(context, init, "init")
    centers = centers._replace(values=to_dense(centers.values))
    shape, expected_shape = (
        tuple(centers.values.shape),
        (n_clusters, features["n_features_in_"]),
    )
    if shape != expected_shape:
        raise ValueError(
            f"init must have shape (n_clusters, n_features) = {expected_shape}; got {shape}."
        )
    values, max_abs, _ = prepared.preprocessor.transform(context, centers, dtype)
    scale = prepared.converter.scale
    if max_abs * scale > (float(xp.finfo(dtype).max) if dtype == xp.float32 else MAX_INIT_VALUE):
        raise ValueError(f"init contains {max_abs:.3g}, which is too far from the rows of X.")
    dataset = dataset.with_max_abs(max(dataset.meta.max_abs, max_abs * scale))
    return dataset, xp.astype(values * scale, dtype)
