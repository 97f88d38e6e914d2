"""The GPU peers. Each imports its library when called, since any may be missing.

A search returns the `k` nearest rows of `X` to each query. Lloyd's iteration returns
its centres and the number of iterations.
"""

from functools import cache
from typing import Any

from kdpck._backend import get_namespace


def torch_knn(X: Any, queries: Any, k: int) -> Any:
    import torch

    blocks = queries.split(max(1, 2**30 // len(X)))
    return torch.cat([torch.cdist(block, X).topk(k, largest=False).indices for block in blocks])


def flashlib_knn(X: Any, queries: Any, k: int) -> Any:
    from flashlib import flash_knn

    return flash_knn(queries, X, k)[1]


def jztree_knn(X: Any, k: int) -> Any:
    """Search all rows, each of which is its own first neighbor."""
    import jax.dlpack
    from jztree.knn import knn

    return get_namespace(X).from_dlpack(
        knn.jit(jax.dlpack.from_dlpack(X), k=k)[1].block_until_ready()
    )


def cuml_knn(X: Any, queries: Any, k: int, algorithm: str = "brute") -> Any:
    from cuml.neighbors import NearestNeighbors

    model = NearestNeighbors(n_neighbors=k, algorithm=algorithm, output_type="cupy")
    return model.fit(X).kneighbors(queries)[1]


@cache
def _faiss_resources() -> Any:
    from faiss import StandardGpuResources  # faiss-cpu lacks it.

    return StandardGpuResources()


def faiss_knn(X: Any, queries: Any, k: int) -> Any:
    resources = _faiss_resources()
    import faiss.contrib.torch_utils  # Lets faiss take tensors.

    return faiss.knn_gpu(resources, queries, X, k)[1]


def flash_kmeans_lloyd(X: Any, start: Any, n_iter: int) -> tuple[Any, int]:
    from flash_kmeans import batch_kmeans_Euclid

    _, centers, done = batch_kmeans_Euclid(X[None], len(start), n_iter, 0.0, start[None].clone())
    return centers[0], done


def flashlib_lloyd(X: Any, start: Any, n_iter: int) -> tuple[Any, int]:
    from flashlib import flash_kmeans

    return flash_kmeans(X, len(start), max_iters=n_iter, init_centroids=start.clone())[1:]


def cuml_lloyd(X: Any, start: Any, n_iter: int) -> tuple[Any, int]:
    from cuml.cluster import KMeans

    # cuML refuses a tolerance of zero.
    model = KMeans(n_clusters=len(start), init=start, n_init=1, max_iter=n_iter, tol=1e-30).fit(X)
    return model.cluster_centers_, model.n_iter_


def faiss_lloyd(X: Any, start: Any, n_iter: int) -> tuple[Any, int]:
    """Takes host arrays, as faiss's K-means does, so its time includes transfers."""
    _faiss_resources()
    from faiss import Kmeans

    model = Kmeans(X.shape[1], len(start), niter=n_iter, gpu=1, max_points_per_centroid=len(X))
    model.train(X, init_centroids=start)
    return model.centroids, n_iter
