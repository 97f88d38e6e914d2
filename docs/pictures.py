"""Draw the manual's pictures from generated data: ``python docs/pictures.py``."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from sklearn.datasets import make_blobs, make_circles, make_moons

import kdpck

FOLDER = Path(__file__).parent / "pictures"


def save(figure, name):
    """Write a PNG of few colours, which keeps it small."""
    figure.canvas.draw()
    image = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
    image.quantize(128, Image.Quantize.FASTOCTREE).save(FOLDER / f"{name}.png", optimize=True)


def choosing():
    rng = np.random.default_rng(0)
    blobs = make_blobs(900, centers=[[0, 0], [5, 0], [0, 5], [5, 5]], random_state=0)[0]
    unequal = make_blobs(
        [1000, 150, 100],
        centers=[[0, 0], [4, 0], [1, 9]],
        cluster_std=[0.9, 0.2, 1.6],
        random_state=0,
    )[0]
    sets = [
        ("Blobs in noise", np.r_[blobs, rng.uniform(-25, 30, (50, 2))], 4),
        ("Unequal blobs", unequal, 3),
        ("Moons", make_moons(900, noise=0.08, random_state=0)[0], 2),
        ("Circles", make_circles(900, noise=0.05, factor=0.5, random_state=0)[0], 2),
    ]
    figure, grid = plt.subplots(4, 4, figsize=(8.4, 7.6), dpi=100, layout="constrained")
    for (name, X, K), axes in zip(sets, grid, strict=True):
        models = {
            "KMeans(K)": kdpck.KMeans(K, random_state=0),
            "KDPCKMeans(K)": kdpck.KDPCKMeans(K),
            "DensityPeaks(K)": kdpck.DensityPeaks(K),
            "KDPC()": kdpck.KDPC(),
        }
        for (title, model), ax in zip(models.items(), axes, strict=True):
            kdpck.plot.clusters(model.fit(X), X, ax=ax).get_legend().remove()
            for text in ax.texts:
                text.set_visible(False)
            ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
            ax.set_title(title if X is sets[0][1] else "")
        axes[0].set_ylabel(name, fontsize="large")
    save(figure, "choosing")


def plots():
    X = make_blobs(1500, centers=5, cluster_std=0.8, random_state=3)[0]
    model = kdpck.KDPC().fit(X)
    figure, axes = plt.subplots(2, 2, figsize=(8.4, 7), dpi=100, layout="constrained")
    kdpck.plot.clusters(model, X, ax=axes[0, 0])
    kdpck.plot.decision_graph(model, ax=axes[0, 1])
    kdpck.plot.dendrogram(model, ax=axes[1, 0])
    kdpck.plot.sorted_gamma(model, ax=axes[1, 1])
    save(figure, "plots")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    choosing()
    plots()
