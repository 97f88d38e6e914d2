"""How good `KDPC`'s clusters are, with one set of defaults."""

from argparse import Namespace
from collections import defaultdict

import numpy as np
from genieclust import Genie
from sklearn import datasets
from sklearn.cluster import KMeans

from kdpck import KDPC, KDPCKMeans

from .baselines import run_baseline
from .checks import ari
from .data import fashion_mnist, load_shape_suite, mixture
from .generated import generated_sets
from .race import Report, peak_memory, shape

GIVEN, AUTO = "`KDPC`, K given", "`KDPC`, K not given"
MODELS = {
    GIVEN: KDPC,
    '`variant="paper"`, K given': lambda K: KDPC(K, variant="paper"),
    "Genie, K given": Genie,
    "K-means, ten runs": lambda K: KMeans(K, n_init=10, random_state=0),
    AUTO: lambda K: KDPC(),
    '`variant="paper"`, K not given': lambda K: KDPC(variant="paper"),
}
BASELINES = ["HDBSCAN", "fast_hdbscan", "PLSCAN"]
"""EVoC raises on fewer than four columns, so it runs only in the `embeddings` suite."""
SEPARABLE = ["sipu/flame", "sipu/jain", "fcps/atom", "graves/zigzag", "sipu/aggregation"]
COUNTABLE = ["sipu/d31", "sipu/r15", "sipu/s1", "sipu/a3"]


def shapes(report: Report, options: Namespace) -> None:
    sets = load_shape_suite(options.data)
    scores, counts = defaultdict(dict), defaultdict(dict)
    for name, X, y in sets:
        counts["True K"][name] = K = int(y.max())
        labelings = {who: make(K).fit_predict(X) for who, make in MODELS.items()}
        labelings |= {who: run_baseline(who, X) for who in BASELINES}
        for who, labels in labelings.items():
            scores[who][name], counts[who][name] = ari(y, labels), labels.max() + 1

    def mean(who: str, battery: str = "") -> float:
        return np.mean([x for name, x in scores[who].items() if name.startswith(battery)])

    batteries = sorted({name.split("/")[0] for name, _, _ in sets})
    rows = [
        {"Method": who, "All": f"{mean(who):.3f}"} | {b: f"{mean(who, b):.2f}" for b in batteries}
        for who in scores
    ]
    report.table(f"Mean ARI on {len(sets)} sets, and by battery", rows)
    report.target("shape suite, K given", mean(GIVEN) >= 0.83)
    report.target("shape suite, K not given", mean(AUTO) >= 0.80)

    def by_set(table: dict, who: list[str], names: list[str], form: str) -> list[dict[str, str]]:
        return [{"Method": w} | {name: f"{table[w][name]:{form}}" for name in names} for w in who]

    given = list(MODELS)[:4]
    report.table("ARI on five shapes", by_set(scores, given, SEPARABLE, ".3f"))
    report.table(
        "Clusters found", by_set(counts, ["True K", AUTO, "HDBSCAN", "PLSCAN"], COUNTABLE, "d")
    )
    for name in SEPARABLE:
        report.target(f"{name}: ARI", scores[GIVEN][name] >= 0.95)
    for name in COUNTABLE:
        report.target(f"{name}: the true K", counts[AUTO][name] == counts["True K"][name])
    lead = {name: x - scores["Genie, K given"][name] for name, x in scores[GIVEN].items()}
    losses = by_set(scores, [GIVEN, "Genie, K given"], sorted(lead, key=lead.get)[:5], ".2f")
    report.table("The five largest losses to Genie", losses)
    right = sum(counts[AUTO][name] == K for name, K in counts["True K"].items())
    print(f"KDPC finds the true K on {right} of {len(sets)} sets.")


def images(report: Report, options: Namespace) -> None:
    sets = {
        "Digits": datasets.load_digits(return_X_y=True),
        "Fashion-MNIST": fashion_mnist(options.fashion),
    }
    rows = []
    for name, (X, y) in sets.items():
        model = KDPC().fit(X)
        alone = f"{ari(y + 1, model.labels_):.3f} ({model.n_clusters_} clusters)"
        ours = ari(y + 1, model.recut(10).labels_)
        theirs = [ari(y + 1, KMeans(10, random_state=i).fit_predict(X)) for i in range(5)]
        report.target(f"{name}: ARI above K-means's", ours > max(theirs))
        rows.append(
            {"Data": f"{name}, {shape(X)}", GIVEN: f"{ours:.3f}", AUTO: alone}
            | {"K-means, five runs": f"{min(theirs):.3f} to {max(theirs):.3f}"}
        )
    report.table("ARI on images, from their raw pixels", rows)


def generated(report: Report, options: Namespace) -> None:
    scores = defaultdict(list)
    for name, X, y in generated_sets(options.seed):
        K, model = len(np.unique(y[y > 0])), KDPC().fit(X)
        row = {AUTO: ari(y, model.labels_), "Finds the true K": model.n_clusters_ == K}
        row |= {
            GIVEN: ari(y, model.recut(K).labels_),
            "Genie": ari(y, Genie(K).fit_predict(np.c_[X, 0 * y])),  # It needs two columns.
            "`KDPCKMeans`": ari(y, KDPCKMeans(K).fit_predict(X)),
            "K-means, one run": ari(y, KMeans(K, random_state=0).fit_predict(X)),
        }
        scores[name].append(row)
    scores["All"] = [row for rows in scores.values() for row in rows]
    means = [
        {"Family": name} | {who: f"{np.mean([row[who] for row in rows]):.2f}" for who in rows[0]}
        for name, rows in scores.items()
    ]
    report.table(f"Mean ARI on {len(scores['All'])} generated sets", means)


def kdpc_memory(report: Report, options: Namespace) -> None:
    X, rows = mixture(10**6, 2, 100, options.seed, 30).astype(np.float64), []
    for variant in "robust", "paper":
        model = KDPC(variant=variant).fit(X[:20_000])  # Loads the kernels.
        peak = peak_memory(lambda model=model: model.fit(X))[0]
        report.target(f"KDPC, {variant}: under 1 GB", peak < 1000)
        rows.append({"Variant": variant, "Peak MB": f"{peak:.0f}"})
    report.table(f"Memory that a `KDPC` fit adds, on {shape(X)} float64", rows)
