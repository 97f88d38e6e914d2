"""Compare `DensityPeaks` with pydpc, each with its own automatic cutoff."""

from argparse import Namespace

import numpy as np
import pydpc
from sklearn.metrics import adjusted_rand_score

from kdpck import DensityPeaks

from .data import all_labelled
from .race import Report


def agreement(report: Report, options: Namespace) -> None:
    datasets = [entry for entry in all_labelled(options.data) if len(entry[1]) <= 5000]
    differences = {name: _find_differences(X, int(y.max())) for name, X, y in datasets}
    rows = []
    for quantity in differences[datasets[0][0]]:
        differing = [name for name in differences if differences[name][quantity]]
        rows.append(
            {
                "Result": quantity,
                "The same on": f"{len(datasets) - len(differing)} of {len(datasets)} sets",
                "Exceptions, if few": ", ".join(differing) if len(differing) < 5 else "",
            }
        )
        if quantity in ("cutoff", "ρ", "δ and parents, away from ties"):
            report.check_target(f"pydpc's {quantity}", not differing)
    for name, differs in differences.items():
        is_explained = differs["δ and parents"] or not (differs["labels"] or differs["halo"])
        report.check_target(f"pydpc's labels on {name}", is_explained)
    report.table("`DensityPeaks` against pydpc", rows)


def _find_differences(X: np.ndarray, n_clusters: int) -> dict[str, bool]:
    model, baseline = DensityPeaks(n_clusters).fit(X), pydpc.Cluster(X, autoplot=False)
    # pydpc selects centers only by thresholds, so both get the thresholds of kdpck's centers.
    centers = model.center_indices_
    thresholds = [0.999 * x[centers].min() for x in (model.density_, model.delta_)]
    model.recut(min_density=thresholds[0], min_delta=thresholds[1])
    baseline.assign(*thresholds)

    # Between equal densities, rounding and the sort decide which counts as denser.
    order = np.argsort(-baseline.density)
    equals_next = np.isclose(
        baseline.density[order[1:]], baseline.density[order[:-1]], 1e-12, 1e-300
    )
    is_tied = np.isin(np.arange(len(X)), [order[1:][equals_next], order[:-1][equals_next]])
    # The densest row's δ is only a convention, and pydpc has another.
    delta_differs = ~np.isclose(model.delta_, baseline.delta, 1e-12, 0) & (model.parent_ >= 0)
    # Another parent at the same δ is a tie in distance.
    return {
        "cutoff": not np.isclose(model.cutoff_, baseline.kernel_size, 1e-12, 0),
        "ρ": not np.allclose(model.density_, baseline.density, 1e-9, 1e-300),
        "δ and parents, away from ties": delta_differs[~is_tied].any(),
        "δ and parents": delta_differs.any() or (model.parent_ != baseline.neighbour).any(),
        "labels": adjusted_rand_score(model.labels_, baseline.membership) < 1,
        "halo": not np.array_equal(np.flatnonzero(model.halo_), np.sort(baseline.halo_idx)),
    }
