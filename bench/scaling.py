"""Measure scaling to ten times the rows, and from one thread to two."""

import math
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import kdpck

from .data import mixture
from .race import Report, format_duration, format_shape, measure_peak_memory, measure_seconds

WORKING_MEMORY_MB = 269


class ScalingCase(NamedTuple):
    name: str
    call: Callable[[np.ndarray, int | None], Any]
    mixture_parameters: tuple[int, int, int, float]
    """Rows, columns, clusters and spread of the mixture."""
    row_bytes: int
    """The bytes for each row of the output, or of the neighbor graph."""
    max_growth: float = 15
    """The limit on the time at ten times the rows, as a multiple."""


def _fit_model(model: Any, n_clusters: int, X: np.ndarray, n_jobs: int | None) -> Any:
    return model(n_clusters, n_jobs=n_jobs).fit(X)


def _search_neighbors(X: np.ndarray, n_jobs: int | None) -> Any:
    return kdpck.NearestNeighbors(n_neighbors=16, n_jobs=n_jobs).fit(X).kneighbors()


def _make_kmeans_case(n: int, d: int, n_clusters: int, spread: float) -> ScalingCase:
    return ScalingCase(
        f"`KDPCKMeans`, K = {n_clusters}",
        partial(_fit_model, kdpck.KDPCKMeans, n_clusters),
        (n, d, n_clusters, spread),
        8,
    )


CASES = [
    _make_kmeans_case(10**6, 2, 100, 30),
    _make_kmeans_case(500_000, 32, 64, 2),
    _make_kmeans_case(100_000, 128, 256, 1),
    ScalingCase("`kneighbors`, k = 16", _search_neighbors, (10**6, 3, 50, 10), 16 * 12),
    ScalingCase("`kneighbors`, k = 16", _search_neighbors, (20_000, 128, 1, 0), 16 * 12, math.inf),
    ScalingCase(
        "`KDPC`", partial(_fit_model, kdpck.KDPC, 50), (10**6, 2, 50, 10), 28 * 16 + 40, 13
    ),
]


def scaling(report: Report, options: Namespace) -> None:
    rows = []
    for name, call, (n, d, n_clusters, spread), row_bytes, max_growth in CASES:
        X_large = mixture(10 * n, d, n_clusters, options.seed, spread)
        case_name, run_small = (
            f"{name}, {format_shape(X_large[:n])}",
            partial(call, X_large[:n], None),
        )
        run_small()
        peak_mb = [
            measure_peak_memory(run_small)[0],
            measure_peak_memory(partial(call, X_large, None))[0],
        ]
        times = [
            min(measure_seconds(run_small) for _ in range(2)),
            measure_seconds(partial(call, X_large, None)),
        ]
        # One float64 copy, the output, the tiles, and sixteen numbers for each row.
        limit_mb = len(X_large) * (8 * d + row_bytes + 128) / 1e6 + WORKING_MEMORY_MB
        report.check_target(
            f"{case_name}: time at ten times the rows", times[1] <= max_growth * times[0]
        )
        report.check_target(f"{case_name}: memory at ten times the rows", peak_mb[1] <= limit_mb)
        rows.append(
            {
                "Work": case_name,
                "Time": format_duration(times[0]),
                "At 10× the rows": f"{format_duration(times[1])} ({times[1] / times[0]:.1f}×)",
                "Peak MB": f"{peak_mb[0]:.0f}",
                "At 10×": f"{peak_mb[1]:.0f} ({peak_mb[1] / peak_mb[0]:.1f}×)",
            }
        )
    report.table("Ten times the rows", rows)


def _run_sorts(n_threads: int) -> None:
    """Run independent sorts, to measure the best speedup that a second thread can give."""
    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(lambda x: np.sort(x)[0], [np.random.default_rng(0).random(10**5)] * 400))


def threads(report: Report, options: Namespace) -> None:
    rows = []
    for name, call, (n, d, n_clusters, spread), *_ in CASES:
        X = mixture(2 * n, d, n_clusters, options.seed, spread)
        call(X[:n], None)
        calls = [
            partial(func, n_jobs) for func in (partial(call, X), _run_sorts) for n_jobs in (1, 2)
        ]
        times = [list(map(measure_seconds, calls)) for _ in range(3)]
        serial_seconds, parallel_seconds, sorts_serial, sorts_parallel = np.min(times, axis=0)
        report.check_target(
            f"{name}, {format_shape(X)}: two threads", serial_seconds / parallel_seconds >= 1.7
        )
        rows.append(
            {
                "Work": f"{name}, {format_shape(X)}",
                "One thread": format_duration(serial_seconds),
                "Two": format_duration(parallel_seconds),
                "Gain": f"{serial_seconds / parallel_seconds:.2f}×",
                "The machine's own gain": f"{sorts_serial / sorts_parallel:.2f}×",
            }
        )
    report.table("Two threads over one", rows)
