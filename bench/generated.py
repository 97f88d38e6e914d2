"""Labelled sets drawn from a seed, as many as are wanted. Label 0 is noise."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.datasets import make_circles, make_moons

from .data import Labelled

Drawn = tuple[np.ndarray, np.ndarray]


def blobs(
    rng: np.random.Generator,
    n: int,
    d: int,
    gap: float = 7,
    sizes: float = 1,
    widths: float = 1,
    stretch: float = 1,
    tails: float = np.inf,
) -> Drawn:
    """Return two to ten blobs, of which the closest two are `gap` widths apart.

    `sizes`, `widths` and `stretch` bound the ratios of the blobs' sizes, of their
    widths and of each one's axes. `tails` is the degrees of freedom of Student's t.
    """
    K = rng.integers(2, min(10, max(3, n // 60)) + 1)
    shares, width = sizes ** rng.random(K), widths ** rng.random(K)
    y = rng.choice(K, n, p=shares / shares.sum())
    X = rng.normal(size=(n, d))
    if tails < np.inf:
        X /= np.sqrt(rng.chisquare(tails, (n, 1)) / tails)
    for blob in range(K):
        turn = np.linalg.qr(rng.normal(size=(d, d)))[0]
        X[y == blob] = X[y == blob] * width[blob] / stretch ** np.linspace(0, 1, d) @ turn
    i, j = np.triu_indices(K, 1)

    def closest(centers: np.ndarray) -> float:
        return np.min(2 * pdist(centers) / (width[i] + width[j]))

    centers = max(rng.random((30, K, d)), key=closest)
    return X + centers[y] * gap / closest(centers), y + 1


def noisy_blobs(rng: np.random.Generator, n: int, d: int) -> Drawn:
    X, y = blobs(rng, n - n // 10, d, gap=9)
    margin = np.ptp(X, axis=0) / 4
    noise = rng.uniform(X.min(axis=0) - margin, X.max(axis=0) + margin, (n // 10, d))
    return np.r_[X, noise], np.r_[y, np.zeros(len(noise), int)]


def curves(rng: np.random.Generator, n: int, d: int) -> Drawn:
    """Return two moons or two circles in a plane, blurred in all `d` columns."""
    moons = rng.random() < 0.5
    plane, y = make_moons(n, shuffle=False) if moons else make_circles(n, shuffle=False, factor=0.5)
    X = rng.normal(size=(n, d)) * rng.uniform(0.03, 0.08)
    X[:, :2] += plane
    return X, y + 1


def boxes(rng: np.random.Generator, n: int, d: int) -> Drawn:
    """Return two to five evenly filled boxes of unequal length, in a row."""
    lengths = rng.uniform(0.5, 2, rng.integers(2, 6))
    y = rng.choice(len(lengths), n, p=lengths / lengths.sum())
    X = rng.random((n, d))
    X[:, 0] = X[:, 0] * lengths[y] + (np.cumsum(lengths + 0.5) - lengths)[y]
    return X, y + 1


def one_cluster(rng: np.random.Generator, n: int, d: int) -> Drawn:
    draw = [rng.uniform, rng.normal, rng.exponential][rng.integers(3)]
    return draw(size=(n, d)), np.ones(n, int)


FAMILIES = {
    "Round blobs": blobs,
    "Overlapping blobs": partial(blobs, gap=4.5),
    "Unequal sizes": partial(blobs, sizes=20),
    "Unequal widths": partial(blobs, widths=8),
    "Stretched blobs": partial(blobs, gap=5, stretch=6),
    "Heavy tails": partial(blobs, gap=9, tails=3),
    "Blobs in 10% noise": noisy_blobs,
    "Moons and circles": curves,
    "Boxes": boxes,
    "One cluster": one_cluster,
}


def generated_sets(seed: int) -> Iterator[Labelled]:
    """Yield each family at 100 to 100,000 rows, in 1 to 50 columns."""
    rng = np.random.default_rng(seed)
    for name, draw in FAMILIES.items():
        for d in 1, 2, 3, 10, 50:
            for n in 100, 500, 2000, 10_000, 100_000:
                if n * d <= 500_000 and (draw, d) != (curves, 1):
                    yield name, *draw(rng, n, d)
