"""Generated and public data for the benchmarks."""

import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.preprocessing import minmax_scale

Labelled = tuple[str, np.ndarray, np.ndarray]

NOISE_SUITE = [
    *(f"sipu/{name}" for name in ["s1", "s2", "a1", "a3", "d31", "r15", "unbalance"]),
    *["fcps/hepta", "fcps/tetra", "wut/mk1"],
]


def mixture(n: int, d: int, n_clusters: int, seed: int, spread: float = 10) -> np.ndarray:
    """Return float32 unit Gaussians around centres uniform in ±`spread`, shuffled."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d), dtype=np.float32)
    centres = rng.uniform(-spread, spread, (n_clusters, d)).astype(np.float32)
    X += centres[rng.integers(n_clusters, size=n)]
    return X


def fashion_mnist(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the 70,000 × 784 images as float32, and their classes."""

    def read(kind: str, offset: int) -> np.ndarray:
        files = [folder / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
        data = b"".join(gzip.decompress(file.read_bytes())[offset:] for file in files)
        return np.frombuffer(data, np.uint8)

    images = read("images-idx3", 16).reshape(-1, 784)
    return images.astype(np.float32), read("labels-idx1", 8)


def labelled(folder: Path, name: str, scale: bool = True) -> Labelled:
    """Return a set of Gagolewski's suite. Label 0 is noise."""
    X = np.loadtxt(folder / f"{name}.data.gz", ndmin=2)
    if scale and (name.startswith("uci/") or name == "other/iris"):
        X = minmax_scale(X)
    return name, X, np.loadtxt(folder / f"{name}.labels0.gz", dtype=int)


def all_labelled(folder: Path) -> Iterator[Labelled]:
    for path in sorted(folder.glob("*/*.data.gz")):
        yield labelled(folder, f"{path.parent.name}/{path.name.split('.')[0]}")


def noise_suite(folder: Path, seed: int) -> Iterator[Labelled]:
    """Yield ten sets with 5% more rows, uniform over three times the width of each."""
    rng = np.random.default_rng(seed)
    for name in NOISE_SUITE:
        _, X, y = labelled(folder, name)
        low, high, extra = X.min(axis=0), X.max(axis=0), round(0.05 * len(X))
        noise = rng.uniform(2 * low - high, 2 * high - low, (extra, X.shape[1]))
        yield name, np.r_[X, noise], np.r_[y, np.zeros(extra, int)]


def load_shape_suite(directory: Path) -> list[Labelled]:
    """Return the labelled sets of at most 20,000 rows."""
    return [dataset for dataset in all_labelled(directory) if len(dataset[1]) <= 20_000]


def load_embeddings(directory: Path, name: str) -> Labelled:
    """Return sentence embeddings as float32, with labels from 1."""
    with np.load(directory / "embeddings" / f"{name}.npz") as arrays:
        return name, arrays["X"].astype(np.float32), arrays["y"] - arrays["y"].min() + 1
