"""`MiniBatchKMeans`, the silhouette and `kmeans_plusplus`, beside scikit-learn's."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
from sklearn import cluster, metrics

import kdpck

from .checks import squared_error
from .data import mixture
from .race import Report, Result, format_shape, measure_peak_memory, run_benchmark, time_call
from .scaling import WORKING_MEMORY_MB

BATCH_SIZES = None, 256, 2000, 10_000
"""None stands for `fit`."""


def _iter_stream_cases(seed: int) -> Iterator[tuple[str, np.ndarray, int]]:
    yield "Mixture", mixture(2000, 4, 5, seed), 5
    yield "Mixture", mixture(200_000, 2, 100, seed, 30), 100
    yield "Mixture", mixture(200_000, 32, 64, seed, 2), 64
    yield "Mixture", mixture(50_000, 256, 30, seed, 0.5), 30
    yield "Log-normal", np.random.default_rng(seed).lognormal(size=(100_000, 6)), 20


def _fit_stream(
    module: Any, n_clusters: int, batch_size: int | None, seed: int, X: np.ndarray
) -> np.ndarray:
    model = module.MiniBatchKMeans(n_clusters, random_state=seed)
    if batch_size is None:
        return model.fit(X).cluster_centers_
    for start in range(0, len(X), batch_size):
        model.partial_fit(X[start : start + batch_size])
    return model.cluster_centers_


def streams(report: Report, options: Namespace) -> None:
    rows, ratios = [], []
    for name, X, n_clusters in _iter_stream_cases(options.seed):
        full_sse = squared_error(X, kdpck.KDPCKMeans(n_clusters).fit(X).cluster_centers_)
        for batch_size in (size for size in BATCH_SIZES if (size or 0) < len(X)):
            calls = {
                label: partial(_fit_stream, module, n_clusters, batch_size, options.seed)
                for label, module in [("kdpck", kdpck), ("scikit-learn", cluster)]
            }
            results = run_benchmark(calls, X, partial(squared_error, X), rounds=1)
            method = f"batches of {batch_size:,}" if batch_size else "`fit`"
            case_name = f"{name}, {format_shape(X)}, K = {n_clusters}, {method}"
            sse, peer_sse = (result.check / full_sse for result in results.values())
            report.check_target(f"{case_name}: SSE {sse:.3f}", sse <= min(1.02, peer_sse + 1e-4))
            row = report.compare_to_baseline(case_name, results, 1)
            rows.append(row | {"SSE over `KDPCKMeans`, ours / its": f"{sse:.3f} / {peer_sse:.3f}"})
            ratios.append(results["scikit-learn"].seconds / results["kdpck"].seconds)
    report.table("`MiniBatchKMeans` on shuffled rows", rows)
    _check_mean_ratio(report, "`MiniBatchKMeans`", ratios)


def _check_mean_ratio(report: Report, name: str, ratios: list[float]) -> None:
    print(f"Geometric mean: {(mean := geometric_mean(ratios)):.2f}×")
    report.check_target(f"{name}: geometric mean of {mean:.2f}×, not 2×", mean >= 2)


def silhouette(report: Report, options: Namespace) -> None:
    rows, ratios = [], []
    for n, d, n_clusters, dtype, metric, min_ratio in [
        (150, 4, 3, "float64", "euclidean", 1),
        (2000, 8, 10, "float64", "euclidean", 1),
        (5000, 16, 10, "float64", "manhattan", 1),
        (8000, 2, 2000, "float64", "euclidean", 1),
        (5000, 384, 20, "float32", "cosine", 1),
        (5000, 512, 10, "float64", "euclidean", 1),
        (25_000, 32, 20, "float32", "euclidean", 3),
    ]:
        X = mixture(n, d, n_clusters, options.seed, 2).astype(dtype)
        labels = kdpck.KMeans(n_clusters, max_iter=3, random_state=0).fit_predict(X)
        calls = {
            label: partial(module.silhouette_score, labels=labels, metric=metric)
            for label, module in [("kdpck", kdpck.metrics), ("scikit-learn", metrics)]
        }
        ours, peer = (results := run_benchmark(calls, X, float, rounds=1)).values()
        case_name = f"{format_shape(X)}, {dtype}, {metric}, K = {n_clusters:,}"
        report.check_target(f"{case_name}: score", abs(ours.check - peer.check) <= 1e-5)
        report.check_target(f"{case_name}: memory", ours.peak_mb <= WORKING_MEMORY_MB)
        rows.append(report.compare_to_baseline(case_name, results, min_ratio))
        ratios.append(peer.seconds / ours.seconds)
    # scikit-learn would take minutes on four times the last case's rows, so its time is scaled.
    X = mixture(4 * n, d, n_clusters, options.seed, 2)
    call = partial(kdpck.metrics.silhouette_score, X, kdpck.KMeans(n_clusters).fit_predict(X))
    peak_mb, (seconds, score) = measure_peak_memory(partial(time_call, call))
    results = {
        "kdpck": Result(seconds, peak_mb, score),
        "scikit-learn, scaled by 16": peer._replace(seconds=16 * peer.seconds),
    }
    rows.append(report.compare_to_baseline(f"{format_shape(X)}, float32, euclidean", results, 3))
    report.check_target(f"{format_shape(X)}: memory", peak_mb <= WORKING_MEMORY_MB)
    report.table("`silhouette_score`", rows)
    _check_mean_ratio(report, "`silhouette_score`", ratios)


def plusplus(report: Report, options: Namespace) -> None:
    rows, ratios = [], []
    for n, d, n_clusters in (
        (150, 4, 3),
        (2000, 8, 20),
        (200_000, 2, 100),
        (100_000, 32, 64),
        (20_000, 512, 20),
    ):
        X = mixture(n, d, n_clusters, options.seed)
        calls = {
            label: partial(module.kmeans_plusplus, n_clusters=n_clusters, random_state=options.seed)
            for label, module in [("kdpck", kdpck), ("scikit-learn", cluster)]
        }
        results = run_benchmark(calls, X, lambda result: len(result[1]))
        rows.append(report.compare_to_baseline(f"{format_shape(X)}, K = {n_clusters}", results, 1))
        ratios.append(results["scikit-learn"].seconds / results["kdpck"].seconds)
    report.table("`kmeans_plusplus`", rows)
    _check_mean_ratio(report, "`kmeans_plusplus`", ratios)
