"""K-means with many centers: speed and SSE beside faiss and SuperKMeans, and growth with K."""

import json
import subprocess
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import faiss
import numpy as np

from kdpck import KDPCKMeans

from . import peers
from .data import fashion_mnist, mixture
from .race import Report, duration, shape

MAX_FASHION_SSE_PER_ROW = 950_000


def make_embeddings(n_samples: int, n_features: int, seed: int) -> np.ndarray:
    """Return unit rows around 1,000 topics of unequal size, with variances that fall as 1 / j."""
    rng = np.random.default_rng(seed)
    topics = rng.standard_normal((1000, n_features), np.float32)
    sizes = rng.lognormal(size=len(topics))
    X = rng.standard_normal((n_samples, n_features), np.float32)
    X += topics[rng.choice(len(topics), n_samples, p=sizes / sizes.sum())]
    rotation = np.linalg.qr(rng.standard_normal((n_features, n_features)))[0]
    X = X @ (rotation / np.sqrt(np.arange(1, n_features + 1))[:, None]).astype(np.float32)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return X


def _load_cases(options: Namespace) -> Iterator[tuple[str, np.ndarray, int]]:
    yield "Fashion-MNIST", fashion_mnist(options.fashion)[0][:60_000], 1000
    yield "Embedding-like", make_embeddings(200_000, 384, options.seed), 4096


def _compute_sse_per_row(X: np.ndarray, centers: np.ndarray) -> float:
    labels = faiss.knn(X, centers, 1)[1][:, 0]
    return float(np.square(X - centers[labels]).sum(dtype=np.float64)) / len(X)


def _time_fit(X: np.ndarray, n_clusters: int, **parameters: int) -> tuple[float, float]:
    """Return the seconds and the SSE per row of one fit."""
    start = time.perf_counter()
    model = KDPCKMeans(n_clusters, **parameters).fit(X)
    return time.perf_counter() - start, model.inertia_ / len(X)


def _load_kernels(X: np.ndarray) -> None:
    KDPCKMeans(600, max_iter=2).fit(X[:12_000])


def codebooks(report: Report, options: Namespace) -> None:
    rows = []
    for name, X, n_clusters in _load_cases(options):
        case = f"{name}, {shape(X)}, K = {n_clusters:,}"
        _load_kernels(X)
        seconds, sse = _time_fit(X, n_clusters)
        start = time.perf_counter()
        centers = peers.kmeans(n_clusters, options.seed)["faiss"](X)
        peer_seconds, peer_sse = time.perf_counter() - start, _compute_sse_per_row(X, centers)
        report.target(f"{case}: 4× faiss", peer_seconds >= 4 * seconds)
        report.target(f"{case}: SSE below faiss's", sse < peer_sse)
        if name == "Fashion-MNIST":
            report.target(f"{case}: SSE per row", sse <= MAX_FASHION_SSE_PER_ROW)
        rows.append(
            {"Data": case, "kdpck": duration(seconds), "faiss": duration(peer_seconds)}
            | {"Speed-up": f"{peer_seconds / seconds:.1f}×"}
            | {"SSE per row": f"{sse:.6g}", "faiss's": f"{peer_sse:.6g}"}
        )
    report.table("A default fit with many centers, beside faiss on all rows", rows)


def _run_superkmeans(
    python: Path, X: np.ndarray, n_clusters: int, hierarchical: bool
) -> tuple[float, float]:
    """Return the seconds and the SSE per row of SuperKMeans in the interpreter `python`."""
    script = Path(__file__).with_name("run_superkmeans.py")
    with TemporaryDirectory() as directory:
        rows_path, centers_path = Path(directory, "X.npy"), Path(directory, "centers.npy")
        np.save(rows_path, X)
        settings = json.dumps({"n_clusters": n_clusters, "hierarchical": hierarchical})
        command = [python, "-I", script, rows_path, centers_path, settings]
        seconds = float(subprocess.check_output(command, text=True).split()[-1])
        return seconds, _compute_sse_per_row(X, np.load(centers_path))


def superkmeans(report: Report, options: Namespace) -> None:
    rows = []
    for name, X, n_clusters in _load_cases(options):
        _load_kernels(X)
        fits = {}
        for hierarchical in False, True:
            mode = "hierarchical" if hierarchical else "flat"
            case = f"{name}, {shape(X)}, K = {n_clusters:,}, {mode}"
            peer_seconds, peer_sse = _run_superkmeans(
                options.superkmeans_python, X, n_clusters, hierarchical
            )
            for max_iter in 1, 2, 4, 8, 300:
                if max_iter not in fits:
                    fits[max_iter] = min(
                        _time_fit(X, n_clusters, max_iter=max_iter) for _ in range(2)
                    )
                seconds, sse = fits[max_iter]
                if sse <= peer_sse:
                    break
            is_met = sse <= peer_sse and peer_seconds >= 2 * seconds
            report.target(f"{case}: 2× SuperKMeans at its SSE", is_met)
            rows.append(
                {"Data": case, "max_iter": max_iter, "kdpck": duration(seconds)}
                | {"SuperKMeans": duration(peer_seconds)}
                | {"Speed-up": f"{peer_seconds / seconds:.2g}×"}
                | {"SSE per row": f"{sse:.6g}", "SuperKMeans's": f"{peer_sse:.6g}"}
            )
    report.table("A fit stopped by `max_iter` at the SSE of SuperKMeans on all rows", rows)


def center_scaling(report: Report, options: Namespace) -> None:
    cases = [
        ("Fashion-MNIST", fashion_mnist(options.fashion)[0][:60_000], 100),
        ("Embedding-like", make_embeddings(100_000, 384, options.seed), 400),
        ("Mixture", mixture(10**6, 2, 100, options.seed, 30), 1000),
        ("Mixture", mixture(300_000, 16, 100, options.seed), 200),
    ]
    rows = []
    for name, X, n_clusters in cases:
        case = f"{name}, {shape(X)}, K = {n_clusters:,}"
        _load_kernels(X)
        few, many = (_time_fit(X, factor * n_clusters)[0] for factor in (1, 10))
        report.target(f"{case}: ten times the centers", many <= 12 * few)
        rows.append(
            {"Data": case, "Time": duration(few), "At 10× K": duration(many)}
            | {"Growth": f"{many / few:.1f}×"}
        )
    report.table("Ten times the centers", rows)
