"""The SSE and the time of one `KDPCKMeans` fit on real data, beside breathing k-means."""

import time
from argparse import Namespace
from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

import numpy as np
from bkmeans import BKMeans
from sklearn.datasets import load_digits, load_sample_image

from kdpck import KDPCKMeans

from .checks import squared_error
from .data import fashion_mnist, labelled
from .race import Report, duration, shape


def _load_cases(options: Namespace) -> Iterator[tuple[str, np.ndarray, int]]:
    yield "Digits", load_digits().data, 100
    yield "Fashion-MNIST", fashion_mnist(options.fashion)[0][-10_000:], 50
    for name, n_clusters in ("banking77", 77), ("stackoverflow", 200):
        embeddings = np.load(options.data / "embeddings" / f"{name}.npz")["X"]
        yield name, embeddings.astype(np.float32), n_clusters
    for name, n_clusters in ("china", 64), ("flower", 256):
        pixels = load_sample_image(f"{name}.jpg")[::2, ::2].reshape(-1, 3)
        yield f"Pixels of {name}.jpg", pixels.astype(np.float32), n_clusters
    for name, n_clusters in ("pageblocks", 128), ("statlog", 64), ("yeast", 50):
        yield *labelled(options.data, f"uci/{name}")[:2], n_clusters


def _measure_fit(model: Any, X: np.ndarray) -> tuple[float, float]:
    """Return the seconds and the SSE of one fit."""
    time.sleep(0.1)  # The previous fit's threads spin for a while.
    start = time.perf_counter()
    model.fit(X)
    return time.perf_counter() - start, squared_error(X, model.cluster_centers_)


def breathing(report: Report, options: Namespace) -> None:
    rows, sse_ratios, speedups = [], [], []
    for name, X, n_clusters in _load_cases(options):
        model = KDPCKMeans(n_clusters, random_state=options.seed).fit(X)  # Loads the kernels.
        seconds, sse = _measure_fit(model, X)
        peer = BKMeans(n_clusters=n_clusters, random_state=options.seed)
        peer_seconds, peer_sse = _measure_fit(peer, X)
        sse_ratios.append(sse / peer_sse)
        speedups.append(peer_seconds / seconds)
        rows.append(
            {"Data": f"{name}, {shape(X)}", "K": n_clusters, "kdpck": duration(seconds)}
            | {"bkmeans": duration(peer_seconds), "Speed-up": f"{speedups[-1]:.1f}×"}
            | {"SSE ratio": f"{sse_ratios[-1]:.4f}"}
        )
    mean_ratio, mean_speedup = geometric_mean(sse_ratios), geometric_mean(speedups)
    rows.append(
        {"Data": "Geometric mean", "Speed-up": f"{mean_speedup:.1f}×"}
        | {"SSE ratio": f"{mean_ratio:.4f}"}
    )
    report.target("SSE below bkmeans's, as a geometric mean", mean_ratio < 1)
    report.target("SSE never 1% above bkmeans's", max(sse_ratios) <= 1.01)
    report.target("5× bkmeans, as a geometric mean", mean_speedup >= 5)
    report.table("One fit beside breathing k-means", rows)
