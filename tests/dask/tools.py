import warnings
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
from distributed import Client

from kdpck._backend.indexing import cdiv


def start_local_client(**options):
    return Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **options,
    )


@contextmanager
def use_local_scheduler(scheduler="sync"):
    with dask.config.set(scheduler=scheduler), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Running on a single-machine scheduler")
        yield


def make_sorted_blobs(rng, n, d, n_clusters=6, dtype="f8"):
    """Return rows sorted by cluster, which is the hardest order to sample."""
    centers = rng.uniform(-12, 12, (n_clusters, d))
    return (centers[np.arange(n) * n_clusters // n] + rng.normal(size=(n, d))).astype(dtype)


def make_uneven_chunks(X):
    """Return a Dask array with row chunks of very different sizes, one empty, and column chunks."""
    n = len(X)
    row_counts = (n // 2, 0, 1, n // 8, n - n // 2 - n // 8 - 1)
    return da.from_array(X, chunks=(row_counts, *[2] * (X.ndim - 1)))


def make_unknown_chunks(X, n_chunks=3):
    """Return a Dask array with unknown chunk sizes."""
    array = da.from_array(X, chunks=(cdiv(len(X), n_chunks), *X.shape[1:]))
    return array[da.ones(len(X), chunks=array.chunks[:1], dtype=bool)]


def make_unreadable_array(shape):
    """Return a Dask array that fails the test if a chunk of it is computed."""

    def fail(chunk):
        raise AssertionError("A chunk was read.")

    return da.zeros(shape, chunks=(5, -1)).map_blocks(fail, meta=np.empty((0, 0)))
