"""`KDPC` without a cluster count: on embeddings, altered rows and structureless data."""

from argparse import Namespace
from collections import defaultdict

import numpy as np
from sklearn.datasets import load_digits

from kdpck import KDPC

from .checks import ari
from .data import fashion_mnist, load_embeddings, load_shape_suite, mixture
from .race import Report, race, shape
from .scenes import generate_scenes

MAX_SWEPT_CLUSTERS = 150
NULL_DRAW_COUNTS = {300: 12, 1000: 8, 10_000: 2, 100_000: 1, 1_000_000: 1}
"""Draws of each distribution and column count, by row count."""
NULL_COLUMN_COUNTS = 1, 2, 3, 5, 10, 50


def embeddings(report: Report, options: Namespace) -> None:
    from .baselines import run_baseline

    digits, digit_labels = load_digits(return_X_y=True)
    images, image_labels = fashion_mnist(options.fashion)
    datasets = [
        (*load_embeddings(options.data, "banking77"), "cosine"),
        (*load_embeddings(options.data, "stackoverflow"), "cosine"),
        ("digits", digits, digit_labels + 1, "euclidean"),
        ("Fashion-MNIST", images[:10_000], image_labels[:10_000] + 1, "euclidean"),
    ]
    scores, counts = defaultdict(dict), {}
    for name, X, y, metric in datasets:
        model = KDPC(metric=metric).fit(X)
        counts[name] = f"{model.n_clusters_} of {y.max()}"
        scores["`KDPC`"][name] = score = ari(y, model.labels_)
        cuts = [ari(y, model.recut(count).labels_) for count in range(1, MAX_SWEPT_CLUSTERS + 1)]
        scores["`KDPC`, K given"][name] = cuts[y.max() - 1]
        scores["`KDPC`, best cut"][name] = max(cuts)
        report.target(f"{name}: 0.8 of the best cut", score >= 0.8 * max(cuts))
        for baseline in "EVoC", "PLSCAN", "fast_hdbscan":
            scores[baseline][name] = ari(y, run_baseline(baseline, X))
    means = {method: np.mean(list(row.values())) for method, row in scores.items()}
    report.target("embeddings: mean ARI", means["`KDPC`"] >= 0.58)
    rows = [
        {"Method": method, "Mean": f"{means[method]:.3f}"}
        | {name: f"{score:.3f}" for name, score in row.items()}
        for method, row in scores.items()
    ]
    report.table("ARI in many dimensions", [*rows, {"Method": "`KDPC`'s count"} | counts])


def outliers(report: Report, options: Namespace) -> None:
    rng, rows = np.random.default_rng(options.seed), []
    cases = [("Gaussian, 100,000 × 2", rng.normal(size=(100_000, 2)), 0, "euclidean", 0.01)]
    for name in "banking77", "stackoverflow":
        cases.append((name, load_embeddings(options.data, name)[1], 50, "cosine", 0.05))
    for name, X, added_count, metric, max_fraction in cases:
        added, queries = rng.normal(size=(2, added_count, X.shape[1]))
        model = KDPC(metric=metric, noise_labels=True).fit(np.r_[X, added])
        original, added = np.split(model.outlier_mask_, [len(X)])
        report.target(f"{name}: false outliers", original.mean() <= max_fraction)
        rows.append({"Data": name, "Original rows": f"{original.mean():.1%}"})
        if added_count:
            report.target(f"{name}: added outliers", added.mean() >= 0.9)
            rows[-1]["Random vectors in `fit`"] = f"{added.mean():.0%}"
            rows[-1]["New random vectors"] = f"{np.mean(model.predict(queries) < 0):.0%}"
    report.table("Rows labelled as noise", rows)


def round_to_cluster_width(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Round to a tenth of the median, over the clusters, of the columns' RMS deviation."""
    width = np.median([np.sqrt(X[y == label].var(axis=0).mean()) for label in np.unique(y[y > 0])])
    return np.round(X / (width / 10)) * (width / 10)


def altered(report: Report, options: Namespace) -> None:
    rng, scores = np.random.default_rng(options.seed), defaultdict(list)
    for _, X, y in load_shape_suite(options.data):
        indices = np.arange(len(X))
        selections = {
            "Unaltered": indices,
            "Shuffled": rng.permutation(indices),
            "All rows repeated r times, r from 2 to 30": indices.repeat(rng.integers(2, 31)),
            "Each row repeated 2 to 30 times": indices.repeat(rng.integers(2, 31, len(X))),
            "Resampled with replacement": rng.integers(len(X), size=len(X)),
        }
        variants = {name: (X[rows], y[rows]) for name, rows in selections.items()}
        variants["Rounded to a tenth of the clusters' deviation"] = round_to_cluster_width(X, y), y
        for name, (rows, labels) in variants.items():
            model = KDPC().fit(rows)
            automatic = ari(labels, model.labels_)
            scores[name].append((automatic, ari(labels, model.recut(int(y.max())).labels_)))
    means = {name: np.mean(pairs, axis=0) for name, pairs in scores.items()}
    for name, mean in means.items():
        report.target(f"{name}: within 0.02", bool(np.all(mean >= means["Unaltered"] - 0.02)))
    rows = [
        {"Rows": name, "K not given": f"{mean[0]:.3f}", "K given": f"{mean[1]:.3f}"}
        for name, mean in means.items()
    ]
    report.table("Mean ARI on the altered shape suite", rows)


def structureless(report: Report, options: Namespace) -> None:
    rng, results = np.random.default_rng(options.seed), defaultdict(list)
    for row_count, draw_count in NULL_DRAW_COUNTS.items():
        # An exact search in many intrinsic dimensions is quadratic.
        max_columns = 50 if row_count <= 10_000 else 10 if row_count <= 100_000 else 2
        for column_count in (count for count in NULL_COLUMN_COUNTS if count <= max_columns):
            for draw in [rng.uniform, rng.normal, rng.exponential] * draw_count:
                X = draw(size=(row_count, column_count))
                results[row_count, column_count].append(KDPC().fit(X).n_clusters_ == 1)
    rows = defaultdict(dict)
    for (row_count, column_count), is_single in results.items():
        rows[row_count] |= {"Rows": f"{row_count:,}"}
        rows[row_count][f"d = {column_count}"] = f"{sum(is_single)} of {len(is_single)}"
    fraction = np.concatenate(list(results.values())).mean()
    report.target("structureless data: one cluster", fraction >= 0.98)
    report.table(f"Draws that give one cluster: {fraction:.1%}", list(rows.values()))


def scenes(report: Report, options: Namespace) -> None:
    from .baselines import run_baseline

    scores = defaultdict(list)
    for family, X, y in generate_scenes(options.seed):
        model = KDPC().fit(X)
        row = {"`KDPC`": ari(y, model.labels_)}
        row["`KDPC`, K given"] = ari(y, model.recut(int(y.max())).labels_)
        scores[family].append(
            row | {b: ari(y, run_baseline(b, X)) for b in ("fast_hdbscan", "PLSCAN")}
        )
    scores["All"] = [row for rows in scores.values() for row in rows]
    means = [
        {"Family": family} | {key: f"{np.mean([row[key] for row in rows]):.2f}" for key in rows[0]}
        for family, rows in scores.items()
    ]
    report.table(f"Mean ARI on {len(scores['All'])} planar scenes", means)


def clustering_time(report: Report, options: Namespace) -> None:
    from evoc import EVoC
    from fast_plscan import PLSCAN

    cases = [
        (mixture(10**6, 2, 100, options.seed, 30), "PLSCAN", PLSCAN(), 3.4),
        (mixture(10**5, 384, 100, options.seed, 1), "EVoC", EVoC(), 1.0),
    ]
    rows = []
    for X, name, baseline, min_ratio in cases:
        baseline.fit(X[:5000])  # Compiles its kernels.
        results = race({"kdpck": KDPC().fit, name: baseline.fit}, X, lambda _: 0)
        rows.append(report.versus(f"`KDPC`, {shape(X)}", results, min_ratio))
    report.table("Clustering without K", rows)
