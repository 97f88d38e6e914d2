"""The reference experiments: the paper's sets and scores, and kNN on Wisconsin."""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from sklearn import cluster, neighbors
from sklearn.model_selection import ShuffleSplit
from sklearn.preprocessing import minmax_scale

import kdpck

from .data import labelled
from .race import Report, duration, shape

RUNS = 40
SETS = {
    "Iris": "other/iris",
    "Segment": "uci/statlog",
    "Wine": "uci/wine",
    "Pageblocks": "uci/pageblocks",
    "Flame": "sipu/flame",
    "Zigzag": "graves/zigzag",
    "Jain": "sipu/jain",
    "Atom": "fcps/atom",
    "Aggregation": "sipu/aggregation",
    "D31": "sipu/d31",
}
MODELS = {
    "KDPCKMeans, paper": lambda K, run: kdpck.KDPCKMeans(K, variant="paper"),
    "KDPCKMeans": lambda K, run: kdpck.KDPCKMeans(K, random_state=run),
    "KDPC, paper": lambda K, run: kdpck.KDPC(K, variant="paper"),
    "KDPC": lambda K, run: kdpck.KDPC(K),
    "DensityPeaks": lambda K, run: kdpck.DensityPeaks(K),
    "K-means": lambda K, run: cluster.KMeans(K, random_state=run),
}
SCORES = ["Precision", "Recall", "F1", "Jaccard", "Rand"]


def experiments(report: Report, options: Namespace) -> None:
    figure, grid = plt.subplots(len(SETS), len(MODELS), figsize=(11, 15), layout="constrained")
    rows, summary = [], []
    for (name, path), axes in zip(SETS.items(), grid, strict=True):
        _, X, y = labelled(options.data, path, scale=False)
        X, f1 = minmax_scale(X), {}
        for (who, make), ax in zip(MODELS.items(), axes, strict=True):
            _scatter(ax, make(int(y.max()), options.seed).fit(X), X)  # Also loads the kernels.
            *scores, taken = np.mean([_run(make, X, y, options.seed + i) for i in range(RUNS)], 0)
            cells = {score: f"{x:.3f}" for score, x in zip(SCORES, scores, strict=True)}
            rows.append({"Data": name, "Method": who} | cells | {"Time": duration(taken)})
            f1[who] = cells["F1"]
        axes[0].set_ylabel(name)
        best = {who: f"**{x}**" for who, x in f1.items() if x == max(f1.values())}
        summary.append({"Data": f"{name}, {shape(X)}, K = {y.max()}"} | f1 | best)
    for who, ax in zip(MODELS, grid[0], strict=True):
        ax.set_title(who)
    options.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.out / "experiments.png", dpi=80)
    report.table(f"F1, as the mean of {RUNS} runs", summary)
    report.table("All scores and times", rows)
    print("Scatter plots:", options.out / "experiments.png")
    _wisconsin(report, options.data / "breast-cancer-wisconsin.data", options.seed)


def _run(make: Any, X: np.ndarray, y: np.ndarray, seed: int) -> list[float]:
    """Return the five scores and the time of one fit, on shuffled rows."""
    order = np.random.default_rng(seed).permutation(len(X))
    model, X = make(int(y.max()), seed), X[order]
    start = time.perf_counter()
    labels = model.fit_predict(X)
    taken = time.perf_counter() - start
    return [*kdpck.metrics.pair_scores(y[order], labels), taken]


def _scatter(ax: Any, model: Any, X: np.ndarray) -> None:
    kdpck.plot.clusters(model, X, ax=ax)
    ax.get_legend().remove()
    for text in ax.texts:
        text.set_visible(False)
    for points in ax.collections:
        points.set_sizes(points.get_sizes() / 3)
    ax.set(xticks=[], yticks=[], xlabel="", ylabel="")


def _wisconsin(report: Report, path: Path, seed: int, k: int = 7) -> None:
    table = np.genfromtxt(path, delimiter=",")
    table = table[~np.isnan(table).any(axis=1)]
    X, y = table[:, 1:-1], table[:, -1].astype(int)
    found = []
    for train, test in ShuffleSplit(RUNS, test_size=0.2, random_state=seed).split(X):
        ours, theirs = (
            module.KNeighborsClassifier(k).fit(X[train], y[train]).predict(X[test])
            for module in (kdpck, neighbors)
        )
        found.append([y[test], ours, theirs, _tie_decides(X[train], y[train], X[test], k)])
    truth, ours, theirs, tied = np.concatenate(found, axis=1)
    differ, tied = ours != theirs, tied.astype(bool)
    report.target("Wisconsin: error", np.mean(ours != truth) <= 0.035)
    report.target("Wisconsin: scikit-learn's predictions", not differ[~tied].any())
    row = {
        "Mean error": f"{np.mean(ours != truth):.2%}",
        "scikit-learn's": f"{np.mean(theirs != truth):.2%}",
        "Predictions": f"{len(truth):,}",
        "A tie decides": tied.sum(),
        "Differ at a tie": differ[tied].sum(),
        "Differ elsewhere": differ[~tied].sum(),
    }
    report.table(f"Wisconsin, {shape(X)}, k = {k}, {RUNS} splits", [row])


def _tie_decides(X: np.ndarray, y: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    """Mark the queries whose vote depends on which rows at the k-th distance are taken."""
    squares = ((queries[:, None] - X) ** 2).sum(axis=2)
    last = np.sort(squares, axis=1)[:, k - 1 : k]
    wins = []
    for label in np.unique(y):
        nearer, level = squares < last, (squares == last) & (y == label)
        most = (nearer & (y == label)).sum(1) + np.minimum(level.sum(1), k - nearer.sum(1))
        wins.append(2 * most > k)
    return np.all(wins, axis=0)
