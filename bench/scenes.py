"""Generated planar data sets that mix cluster shapes, sizes and densities. Label 0 is noise."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from .data import Labelled

LabelledArrays = tuple[np.ndarray, np.ndarray]


def rotate_randomly(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    return X @ np.linalg.qr(rng.normal(size=(2, 2)))[0]


def make_arc(rng: np.random.Generator, angles: np.ndarray, radii: np.ndarray, width: float):
    """Return points at the polar coordinates, with Gaussian noise of deviation `width`."""
    curve = np.c_[radii * np.cos(angles), radii * np.sin(angles)]
    return curve + width * rng.normal(size=curve.shape)


def make_shape(rng: np.random.Generator, row_count: int) -> np.ndarray:
    """Return an ellipse, disk, rectangle, arc or wave with a radius of about 1."""
    position, width = rng.random(row_count), 0.003 * 30 ** rng.random()
    match rng.integers(6):
        case 0 | 1:
            X = rng.normal(size=(row_count, 2)) * [0.4, 0.4 / 6 ** (rng.random() ** 2)]
        case 2:
            X = make_arc(rng, 2 * np.pi * position, np.sqrt(rng.random(row_count)), 0)
        case 3:
            X = rng.uniform(-1, 1, (row_count, 2)) * [1, 1 / 10 ** rng.random()]
        case 4:
            X = make_arc(rng, rng.uniform(2, 2 * np.pi) * position, np.ones(row_count), width)
        case _:
            wave = np.c_[3 * position - 1.5, 0.3 * np.sin(rng.uniform(1, 10) * position)]
            X = wave + width * rng.normal(size=wave.shape)
    return rotate_randomly(rng, X)


def stack_clusters(clusters: list[np.ndarray]) -> LabelledArrays:
    labels = np.repeat(np.arange(1, len(clusters) + 1), [len(X) for X in clusters])
    return np.concatenate(clusters), labels


def make_mixed_shapes(rng: np.random.Generator) -> LabelledArrays:
    """Return 2 to 9 shapes, each moved inward until a gap of a few row spacings remains."""
    base_count, clusters = 60 * 15 ** rng.random(), []
    for _ in range(rng.integers(2, 10)):
        X = make_shape(rng, int(base_count * 3 ** rng.random())) * 2.5 ** rng.random()
        if clusters:
            tree, direction = KDTree(np.concatenate(clusters)), rotate_randomly(rng, np.eye(2))[0]
            spacing = max(np.median(KDTree(Y).query(Y, 6)[0][:, -1]) for Y in [X, *clusters])
            gap, X = spacing * 1.2 * 8 ** rng.random(), X + 40 * direction
            for _ in range(40):
                X = X - direction * 0.7 * (tree.query(X)[0].min() - gap)
        clusters.append(X)
    return stack_clusters(clusters)


def make_shapes_in_noise(rng: np.random.Generator) -> LabelledArrays:
    X, y = make_mixed_shapes(rng)
    noise = rng.uniform(X.min(axis=0), X.max(axis=0), (int(len(X) * rng.uniform(0.03, 0.2)), 2))
    return np.r_[X, noise], np.r_[y, np.zeros(len(noise), int)]


def make_rings(rng: np.random.Generator) -> LabelledArrays:
    """Return concentric rings, evenly or randomly sampled, sometimes around a blob."""
    count, width, is_even = int(120 * 6 ** rng.random()), 0.01 * 12 ** rng.random(), rng.integers(2)
    clusters = [0.2 * rng.normal(size=(count, 2))] if rng.integers(2) else []
    for radius in np.arange(rng.integers(2, 4)) + 1.5:
        position = np.arange(count) / count if is_even else rng.random(count)
        clusters.append(make_arc(rng, 2 * np.pi * position, np.full(count, radius), width))
    return stack_clusters(clusters)


def make_spirals(rng: np.random.Generator) -> LabelledArrays:
    count, arm_count = int(150 * 6 ** rng.random()), rng.integers(2, 4)
    length, width, is_even = rng.uniform(4, 10), 0.01 * 25 ** rng.random(), rng.integers(2)
    clusters = []
    for arm in range(arm_count):
        radii = 2 + length * (np.arange(count) / count if is_even else rng.random(count))
        clusters.append(make_arc(rng, radii + 2 * np.pi * arm / arm_count, radii, width))
    return stack_clusters(clusters)


def make_touching_blobs(rng: np.random.Generator) -> LabelledArrays:
    """Return Gaussians on a grid, 3.5 to 6 deviations apart, of equal or unequal size."""
    side, step, size_ratio = rng.integers(2, 5), rng.uniform(3.5, 6), rng.choice([1, 8])
    count = 50 * 6 ** rng.random()
    return stack_clusters(
        [
            rng.normal(size=(int(count * size_ratio ** rng.random()), 2)) + step * np.array(cell)
            for cell in np.ndindex(side, rng.integers(1, side + 1))
        ]
    )


def make_scattered_blobs(rng: np.random.Generator) -> LabelledArrays:
    """Return 3 to 20 ellipses at random positions, so that some touch and some are isolated."""
    count, centers = rng.integers(3, 21), [np.zeros(2)]
    box, base_count = np.sqrt(count) * rng.uniform(4, 9), 25 * 8 ** rng.random()
    while len(centers) < count:
        center = rng.uniform(-box, box, 2)
        if np.linalg.norm(center - centers, axis=1).min() > 4.5:
            centers.append(center)
    sizes = (base_count * 4 ** rng.random(count)).astype(int)
    blobs = [rng.normal(size=(size, 2)) * rng.uniform(0.4, 1.2, 2) for size in sizes]
    return stack_clusters(
        [rotate_randomly(rng, X) + center for X, center in zip(blobs, centers, strict=True)]
    )


SCENES = {
    "Mixed shapes": make_mixed_shapes,
    "Shapes in noise": make_shapes_in_noise,
    "Rings": make_rings,
    "Spirals": make_spirals,
    "Touching blobs": make_touching_blobs,
    "Scattered blobs": make_scattered_blobs,
}


def generate_scenes(seed: int, draw_count: int = 20) -> Iterator[Labelled]:
    """Yield `draw_count` data sets of each family in `SCENES`, with shuffled rows."""
    rng = np.random.default_rng(seed)
    for name, make_scene in SCENES.items():
        for _ in range(draw_count):
            X, y = make_scene(rng)
            order = rng.permutation(len(X))
            yield name, X[order], y[order]
