"""K-means away from the headline shapes: small fits, and Lloyd's iteration by width and K."""

from argparse import Namespace
from functools import partial
from itertools import product

import numpy as np
from sklearn.cluster import KMeans

import kdpck

from . import peers
from .cases import KINDS, Draw
from .checks import squared_error
from .data import mixture
from .race import Report, format_shape, run_benchmark


def small_fits(report: Report, options: Namespace) -> None:
    rows, draw = [], Draw(options.seed)
    for kind, (model, n_init, target) in product(
        KINDS, [(kdpck.KDPCKMeans, 10, 3), (kdpck.KMeans, 1, 1)]
    ):
        X = draw(kind, 1200, 7)
        models = {
            "kdpck": model(8, random_state=0),
            "scikit-learn": KMeans(8, n_init=n_init, random_state=0),
        }
        fits = {name: lambda X, m=m: m.fit(X).cluster_centers_ for name, m in models.items()}
        results = run_benchmark(fits, X, partial(squared_error, X))
        work = f"`{model.__name__}` beside n_init={n_init}, {kind}, {format_shape(X)}"
        error = results["kdpck"].check / results["scikit-learn"].check
        rows.append(
            report.compare_to_baseline(work, results, target) | {"SSE, ours / its": f"{error:.3f}"}
        )
    report.table("Small fits, K = 8", rows)


def lloyd_shapes(report: Report, options: Namespace) -> None:
    rows = []
    for (n, d, spread), K, is_clustered in product(
        [(100_000, 24, 2), (25_000, 200, 0.5)], [10, 64, 256], [True, False]
    ):
        X = mixture(n, d, K if is_clustered else 1, options.seed, spread)
        start = X[np.argsort(X[:, 0])[: 50 * K : 50]]
        model = kdpck.KMeans(K, init=start, max_iter=20, tol=0)
        ours = {"kdpck": lambda X, model=model: model.fit(X).cluster_centers_}
        baselines = peers.kmeans(K, options.seed, start, 20)
        results = run_benchmark(ours | baselines, X, lambda _: 0, rounds=1)
        work = f"{'Mixture' if is_clustered else 'One Gaussian'}, {format_shape(X)}, K = {K}"
        rows.append(report.compare_to_baseline(work, results, 2) | {"Iterations": model.n_iter_})
    report.table("Up to twenty of Lloyd's iterations from the same centres", rows)
