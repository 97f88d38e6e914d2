"""The headline speeds: neighbours, Lloyd's iteration and whole fits."""

from argparse import Namespace
from functools import partial
from statistics import geometric_mean

import numpy as np
import pydpc

import kdpck

from . import peers
from .checks import NeighborCheck, squared_error
from .data import fashion_mnist, mixture
from .race import (
    Report,
    Result,
    format_duration,
    format_shape,
    measure_seconds,
    run_benchmark,
    select_fast_baselines,
)


def _ceiling() -> float:
    """Return the operations per second of NumPy's float32 matrix product."""
    A = np.ones((3072, 3072), np.float32)
    return 2 * len(A) ** 3 / min(measure_seconds(lambda: A @ A) for _ in range(5))


def _share(ceiling: float, X: np.ndarray, n_others: int, result: Result) -> dict[str, str]:
    """Give a plain product's time at the ceiling, over ours. Above 100% takes skipping."""
    share = 2 * X.size * n_others / result.seconds / ceiling
    return {"Share of ceiling": f"{share:.0%}" if X.shape[1] >= 32 else "–"}


def _knn_row(report: Report, name: str, X: np.ndarray, ceiling: float) -> dict[str, str]:
    rivals = select_fast_baselines(peers.all_points_knn(16, X.shape[1]), X)
    results = run_benchmark(
        {"kdpck": lambda X: kdpck.knn(X, 16)[1]} | rivals, X, NeighborCheck(X, 16)
    )
    row = report.compare_to_baseline(f"{name}, {format_shape(X)}", results, 2)
    report.check_target(f"{row['Work']}: wrong neighbours", results["kdpck"].check == 0)
    wrong = " / ".join(f"{results[who].check:.0%}" for who in ("kdpck", row["Peer"]))
    return row | {"Wrong rows, ours / its": wrong} | _share(ceiling, X, len(X), results["kdpck"])


def knn(report: Report, options: Namespace) -> None:
    shapes = [
        (10**6, 2),
        (10**6, 3),
        (200_000, 8),
        (100_000, 32),
        (50_000, 128),
        (20_000, 784),
    ]
    print(f"Ceiling: {(ceiling := _ceiling()) / 1e9:.0f} GFLOP/s")
    rows = [
        _knn_row(report, "Mixture", mixture(n, d, 50, options.seed), ceiling) for n, d in shapes
    ]
    # Nothing can be pruned in these, so they show the speed of the products alone.
    dense = [("One Gaussian", mixture(n, d, 1, options.seed)) for n, d in shapes[3:]]
    dense.append(("Fashion-MNIST", fashion_mnist(options.fashion)[0][:20_000]))
    rows += [_knn_row(report, name, X, ceiling) for name, X in dense]
    report.table("All-points neighbours, k = 16", rows)


def _mixtures(seed: int) -> list[tuple[str, np.ndarray, int]]:
    """In many dimensions the clusters are made to touch, or any start would do."""
    shapes = [(10**6, 2, 100, 30), (500_000, 32, 64, 2), (100_000, 128, 256, 1)]
    return [("Mixture", mixture(n, d, K, seed, spread), K) for n, d, K, spread in shapes]


def lloyd(report: Report, options: Namespace) -> None:
    rows, ceiling = [], _ceiling()
    for name, X, K in _mixtures(options.seed):
        # These rows come from one end of a column, so that 20 steps do not converge.
        start = X[np.argsort(X[:, 0])[: 50 * K : 50]]
        model = kdpck.KMeans(K, init=start, max_iter=20, tol=0)
        ours = {"kdpck": lambda X, model=model: model.fit(X).cluster_centers_}
        rivals = select_fast_baselines(peers.kmeans(K, options.seed, start, 20), X)
        results = run_benchmark(ours | rivals, X, partial(squared_error, X))
        row = report.compare_to_baseline(f"{name}, {format_shape(X)}, K = {K}", results, 2)
        error = results["kdpck"].check / results[row["Peer"]].check
        report.check_target(f"{row['Work']}: twenty steps", model.n_iter_ == 20)
        share = _share(ceiling, X, 20 * K, results["kdpck"])
        rows.append(row | {"SSE, ours / its": f"{error:.3f}"} | share)
    report.table("Twenty of Lloyd's iterations from the same centres", rows)


def fit(report: Report, options: Namespace) -> None:
    images = fashion_mnist(options.fashion)[0]
    rows, others, ratios = [], [], []
    for name, X, K in [
        *_mixtures(options.seed),
        *(("Fashion-MNIST", images, K) for K in (10, 100)),
    ]:
        work = f"{name}, {format_shape(X)}, K = {K}"
        ours = {"kdpck": lambda X, K=K: kdpck.KDPCKMeans(K).fit(X).cluster_centers_}
        rivals = peers.kmeans(K, options.seed)
        stops_early = {"faiss": rivals.pop("faiss")}
        rivals = select_fast_baselines(rivals, X, keep=["scikit-learn"])
        results = run_benchmark(ours | rivals | stops_early, X, partial(squared_error, X), rounds=1)
        mine, fastest = (
            results["kdpck"],
            min(rivals, key=lambda peer: results[peer].seconds),
        )
        errors = {peer: mine.check / result.check for peer, result in results.items()}
        rows.append(
            report.compare_to_baseline(work, results, 2, fastest)
            | {"SSE, ours / its": f"{errors[fastest]:.3f}"}
        )
        ratios.append(results[fastest].seconds / mine.seconds)
        report.check_target(f"{work}: SSE", max(errors[fastest], errors["scikit-learn"]) <= 1.01)
        others.append({"Work": work})
        for peer, wanted in (
            ("scikit-learn", 2),
            ("faiss", float(errors["faiss"] > 1 / 1.01)),
        ):
            ratio = report.compare_to_baseline(work, results, wanted, peer)["Ratio"]
            others[-1][peer] = f"{format_duration(results[peer].seconds)}, {ratio}"
            others[-1][f"SSE, ours / {peer}'s"] = f"{errors[peer]:.3f}"
    report.check_target("whole fits: geometric mean of 3×", geometric_mean(ratios) >= 3)
    report.table("A whole `KDPCKMeans` fit, beside the fastest peer that converges", rows)
    report.table("The same fits, beside scikit-learn's and faiss's defaults", others)


def peaks(report: Report, options: Namespace) -> None:
    rows = []
    for n, d, wanted in (10**6, 2, 1 / 2), (50_000, 128, 1 / 0.6):
        X = mixture(n, d, 50, options.seed)
        rivals = select_fast_baselines(peers.all_points_knn(16, d), X)
        results = run_benchmark({"kdpck": kdpck.KDPC(50).fit} | rivals, X, lambda _: 0)
        rows.append(
            report.compare_to_baseline(
                f"`KDPC` beside a search alone, {format_shape(X)}", results, wanted
            )
        )
    for n, wanted in (10_000, 20), (1000, 1):
        X = mixture(n, 2, 20, options.seed).astype(np.float64)
        fits = {
            "kdpck": kdpck.DensityPeaks(20).fit,
            "pydpc": partial(pydpc.Cluster, autoplot=False),
        }
        results = run_benchmark(fits, X, lambda _: 0, rounds=1)
        report.check_target("`DensityPeaks`: memory", results["kdpck"].peak_mb < 300)
        rows.append(
            report.compare_to_baseline(f"`DensityPeaks`, {format_shape(X)}", results, wanted)
        )
    report.table("Density peaks", rows)
