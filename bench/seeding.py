"""How good one `KDPCKMeans` fit is."""

from argparse import Namespace
from statistics import geometric_mean

import numpy as np
from sklearn.cluster import KMeans

from kdpck import KDPCKMeans

from .checks import ari
from .data import all_labelled, mixture, noise_suite
from .race import Report

MODELS = {
    "`KDPCKMeans`": KDPCKMeans,
    "with `trim_outliers=True`": lambda K: KDPCKMeans(K, trim_outliers=True),
    'with `variant="paper"`': lambda K: KDPCKMeans(K, variant="paper"),
    "scikit-learn, one run": lambda K: KMeans(K, random_state=1),
    "scikit-learn, ten runs": lambda K: KMeans(K, n_init=10, random_state=0),
}
LIMITS = {"sipu/unbalance": 1.01, "sipu/birch1": 0.98, "sipu/birch2": 0.98}


def seeding(report: Report, options: Namespace) -> None:
    sets = list(all_labelled(options.data))
    noisy = [s for i in range(5) for s in noise_suite(options.data, options.seed + i)]
    errors = {
        who: {name: make(int(y.max())).fit(X).inertia_ for name, X, y in sets}
        for who, make in MODELS.items()
    }
    rows = []
    for who, make in MODELS.items():
        ratios = {
            name: e / errors["scikit-learn, ten runs"][name] for name, e in errors[who].items()
        }
        mean, worst = geometric_mean(ratios.values()), max(ratios.values())
        noise = np.mean([ari(y, make(int(y.max())).fit_predict(X)) for _, X, y in noisy])
        rows.append(
            {"Method": who, "Geometric mean": f"{mean:.3f}", "Worst": f"{worst:.3f}"}
            | {name.split("/")[1]: f"{ratios[name]:.3f}" for name in LIMITS}
            | {"Noise suite, ARI": f"{noise:.3f}"}
        )
        if make is KDPCKMeans:
            report.check_target("SSE over ten restarts", mean <= 1.003 and worst <= 1.10)
            report.check_target("SSE on named sets", all(ratios[n] <= LIMITS[n] for n in LIMITS))
            report.check_target("noise suite", noise >= 0.90)
        elif "trim" in who:
            report.check_target("noise suite, trimmed", noise >= 0.97)
    report.table(f"SSE over the best of ten scikit-learn runs, on {len(sets)} sets", rows)
    _far_cluster(report, options.seed)


def _far_cluster(report: Report, seed: int) -> None:
    rows = []
    for d, K in (2, 10), (2, 100), (16, 30):
        found = 0
        for trial in range(10):
            X = mixture(10**6, d, K, seed + trial)
            X[-500:] = 100 + X[-500:] / 100
            labels = KDPCKMeans(K + 1, random_state=trial).fit_predict(X)
            found += np.array_equal(np.flatnonzero(labels == labels[-1]), np.arange(999_500, 10**6))
        report.check_target(f"far cluster, {d} columns, K = {K + 1}", found == 10)
        rows.append({"Columns": d, "K": K + 1, "Gets its own centre": f"{found} of 10"})
    report.table("A tight, far cluster of 500 rows in a million", rows)
