"""Benchmarks of out-of-core input, and of a local Dask cluster of two one-thread workers."""

import os
import resource
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np
from distributed import Client, wait

import kdpck
from kdpck._backend.indexing import cdiv
from kdpck._dask.dataset import DaskDataset

from .data import mixture
from .race import Report, format_duration, format_shape, measure_peak_memory, time_call

N_CLUSTERS, N_FEATURES, CHUNK_ROWS = 100, 16, 500_000
FIT_CHUNK_ROWS = 10_000_000 // 8
MEMORY_LIMIT = 1280 * 2**20
BASELINE_MAX_ITER = 5
"""dask-ml's `max_iter`. Its measured time is a lower bound on its time to converge."""


def start_cluster(memory_limit: int = 8 * 2**30) -> Client:
    return Client(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def make_chunk(chunk_index: int, seed: int, spread: float, n_rows: int = CHUNK_ROWS) -> np.ndarray:
    """Return chunk `chunk_index` of the Gaussian mixture that `seed` defines."""
    centers = np.random.default_rng(seed).uniform(-spread, spread, (N_CLUSTERS, N_FEATURES))
    rng = np.random.default_rng([seed, chunk_index + 1])
    noise = rng.standard_normal((n_rows, N_FEATURES), np.float32)
    return noise + centers.astype(np.float32)[rng.integers(N_CLUSTERS, size=n_rows)]


def make_dask_array(load_chunk: partial, n_chunks: int, n_rows: int = CHUNK_ROWS) -> da.Array:
    chunks = (dask.delayed(load_chunk)(i) for i in range(n_chunks))
    return da.concatenate([da.from_delayed(x, (n_rows, N_FEATURES), np.float32) for x in chunks])


def persist_and_wait(X: da.Array) -> da.Array:
    wait(X := X.persist())
    return X


def measure_min_seconds(call: partial, rounds: int = 1) -> float:
    return min(time_call(call)[0] for _ in range(rounds))


def dask_fit(report: Report, options: Namespace) -> None:
    rows = []
    with start_cluster():
        for name, spread in ("apart", 10), ("overlapping", 1.5):
            load_chunk = partial(
                make_chunk, seed=options.seed, spread=spread, n_rows=FIT_CHUNK_ROWS
            )
            X = np.concatenate([load_chunk(i) for i in range(8)])
            X_lazy = persist_and_wait(make_dask_array(load_chunk, 8, FIT_CHUNK_ROWS))
            for estimator in kdpck.KDPCKMeans, kdpck.KMeans:
                model = estimator(N_CLUSTERS, max_iter=20, random_state=options.seed)
                model.fit(X[::100]).fit(X_lazy[::100])  # Loads the kernels.
                case_name = f"`{estimator.__name__}`, clusters {name}"
                local_seconds, sse = measure_min_seconds(partial(model.fit, X)), model.inertia_
                dask_seconds = measure_min_seconds(partial(model.fit, X_lazy))
                ratio = dask_seconds / local_seconds
                report.check_target(f"{case_name}: {ratio:.2f}× the time", ratio <= 1.5)
                report.check_target(f"{case_name}: SSE", abs(model.inertia_ / sse - 1) <= 0.01)
                rows.append(
                    {
                        "Work": case_name,
                        "Iterations": model.n_iter_,
                        "In memory": format_duration(local_seconds),
                        "Dask": f"{format_duration(dask_seconds)} ({ratio:.2f}×)",
                        "SSE": f"{model.inertia_:.6g} ({model.inertia_ / sse:.6f}×)",
                    }
                )
    report.table(
        f"Two workers, {format_shape(X)} in eight chunks, K = {N_CLUSTERS}, up to 20 iterations",
        rows,
    )


def dask_ml(report: Report, options: Namespace) -> None:
    from dask_ml.cluster import KMeans

    model = kdpck.KDPCKMeans(N_CLUSTERS)
    baseline = KMeans(N_CLUSTERS, max_iter=BASELINE_MAX_ITER, random_state=options.seed)
    with start_cluster():
        load_chunk = partial(make_chunk, seed=options.seed, spread=10, n_rows=FIT_CHUNK_ROWS)
        X_lazy = persist_and_wait(make_dask_array(load_chunk, 8, FIT_CHUNK_ROWS))
        times = (
            measure_min_seconds(partial(model.fit, X_lazy), 2),
            measure_min_seconds(partial(baseline.fit, X_lazy)),
        )
        # dask-ml's inertia_ is not that of its final centers, so kdpck scores both.
        sse_values = [model.inertia_]
        model.cluster_centers_ = baseline.cluster_centers_
        sse_values.append(-model.score(X_lazy))
    report.check_target(f"{times[1] / times[0]:.1f}× dask-ml, not 3×", times[1] >= 3 * times[0])
    report.check_target("SSE against dask-ml", sse_values[0] <= sse_values[1])
    names = "`KDPCKMeans`", f"dask-ml `KMeans(max_iter={BASELINE_MAX_ITER})`"
    report.table(
        f"Against dask-ml, {format_shape(X_lazy)}, K = {N_CLUSTERS}",
        [
            {"Model": name, "Time": format_duration(seconds), "SSE": f"{sse:.6g}"}
            for name, seconds, sse in zip(names, times, sse_values, strict=True)
        ],
    )


@contextmanager
def record_call_times(owner: type, *names: str) -> Iterator[list[float]]:
    """Record the duration, in seconds, of each call of the methods `names` of `owner`."""
    times: list[float] = []

    def add_timer(method):
        def call_timed(*args, **kwargs):
            start = time.perf_counter()
            result = method(*args, **kwargs)
            times.append(time.perf_counter() - start)
            return result

        return call_timed

    with patch.multiple(owner, **{name: add_timer(getattr(owner, name)) for name in names}):
        yield times


def dask_blocks(report: Report, options: Namespace) -> None:
    rows, model = [], kdpck.KDPCKMeans(N_CLUSTERS)
    with start_cluster():
        for n_chunks in 10, 100:
            load_chunk = partial(make_chunk, seed=options.seed, spread=10)
            X_lazy = persist_and_wait(make_dask_array(load_chunk, n_chunks))
            model.fit(X_lazy[: 4 * CHUNK_ROWS])
            with (
                record_call_times(DaskDataset, "map", "map_reduce", "persist") as pass_times,
                record_call_times(Client, "gather") as wait_times,
            ):
                peak_mb, (seconds, _) = measure_peak_memory(partial(time_call, model.fit, X_lazy))
            graph_seconds = sum(pass_times) - sum(wait_times)
            memory_fraction = peak_mb * 1e6 / X_lazy.nbytes
            graph_fraction = graph_seconds / seconds
            report.check_target(f"{n_chunks} chunks: graph building", graph_fraction <= 0.1)
            report.check_target(f"{n_chunks} chunks: client memory", memory_fraction <= 0.1)
            rows.append(
                {
                    "Chunks": n_chunks,
                    "Data": f"{X_lazy.nbytes / 1e6:,.0f} MB",
                    "Fit": format_duration(seconds),
                    "Building graphs": f"{format_duration(graph_seconds)} ({graph_fraction:.1%})",
                    "Client and scheduler grow by": f"{peak_mb:.0f} MB ({memory_fraction:.1%})",
                }
            )
    report.table("Ten times the chunks", rows)


def dask_search(report: Report, options: Namespace) -> None:
    def find_neighbors(X):
        result = kdpck.knn(X, 16)
        if isinstance(X, da.Array):
            wait(result := dask.persist(*result))
        return result[1]

    def fit_labels(X):
        return kdpck.KDPC().fit(X).labels_

    rows = []
    with start_cluster() as client:
        for name, call, n, d in [
            ("`knn`, k = 16", find_neighbors, 4_000_000, 3),
            ("`knn`, k = 16", find_neighbors, 80_000, 32),
            ("`KDPC`", fit_labels, 2_000_000, 3),
        ]:
            X = mixture(n, d, 50, options.seed)
            futures = client.scatter(np.split(X, 8))
            X_lazy = persist_and_wait(
                da.concatenate([da.from_delayed(x, (n // 8, d), X.dtype) for x in futures])
            )
            call(X[::16]), call(X_lazy[::16])
            local_seconds, expected = time_call(call, X)
            peak_mb, (dask_seconds, actual) = measure_peak_memory(partial(time_call, call, X_lazy))
            ratio = dask_seconds / local_seconds
            report.check_target(
                f"{name}: the same result", np.array_equal(expected, np.asarray(actual))
            )
            rows.append(
                {
                    "Work": f"{name}, {format_shape(X)}",
                    "In memory": format_duration(local_seconds),
                    "Dask": f"{format_duration(dask_seconds)} ({ratio:.1f}×)",
                    "Client, bytes a row": f"{peak_mb * 1e6 / n:.0f}",
                }
            )
    report.table("Search on two workers, in eight chunks", rows)


def _fit_with_memory_limit(path: Path) -> tuple[float, float]:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    model = kdpck.KDPCKMeans(N_CLUSTERS)
    seconds, _ = time_call(model.fit, np.memmap(path, np.float32, "r").reshape(-1, N_FEATURES))
    return seconds, model.inertia_


def _read_chunk(chunk_index: int, path: Path) -> np.ndarray:
    count = CHUNK_ROWS * N_FEATURES
    values = np.fromfile(path, np.float32, count, offset=4 * count * chunk_index)
    return values.reshape(-1, N_FEATURES)


def _read_peak_bytes() -> tuple[int, int]:
    status = Path("/proc/self/status").read_text()
    return os.getpid(), int(status.split("VmHWM:")[1].split()[0]) * 1024


def memory_cap(report: Report, options: Namespace) -> None:
    n_chunks = cdiv(4 * MEMORY_LIMIT, CHUNK_ROWS * N_FEATURES * 4)
    model = kdpck.KDPCKMeans(N_CLUSTERS)
    model.fit(first_chunk := make_chunk(0, options.seed, 10))  # Compiles the kernels, if necessary.
    with tempfile.TemporaryDirectory() as directory:
        with (path := Path(directory, "rows")).open("wb") as file:
            for i in range(n_chunks):
                (first_chunk + np.float32(i / 1000)).tofile(file)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            memmap_seconds, sse = process.submit(_fit_with_memory_limit, path).result()
        with start_cluster(MEMORY_LIMIT // 2) as client:
            initial_pids = {pid for pid, _ in client.run(_read_peak_bytes).values()}
            X_lazy = make_dask_array(partial(_read_chunk, path=path), n_chunks)
            dask_seconds, _ = time_call(model.fit, X_lazy)
            peak_bytes_by_pid = dict(client.run(_read_peak_bytes).values())
    report.check_target("no worker exceeded its limit", peak_bytes_by_pid.keys() == initial_pids)
    report.check_target("the same SSE from both", abs(model.inertia_ / sse - 1) <= 0.01)
    limit_mib, peak_mib = MEMORY_LIMIT >> 20, max(peak_bytes_by_pid.values()) >> 20
    data_shape = f"{n_chunks * CHUNK_ROWS:,} × {N_FEATURES}"
    report.table(
        f"{data_shape}, K = {N_CLUSTERS}: a file of four times {limit_mib} MiB",
        [
            {
                "Input": "Memory map",
                "Cap": "`RLIMIT_DATA`",
                "Time": format_duration(memmap_seconds),
            },
            {
                "Input": "Dask",
                "Cap": f"2 × {limit_mib // 2} MiB, of which one used {peak_mib}",
                "Time": format_duration(dask_seconds),
            },
        ],
    )
