"""Run benchmark suites. Exits with an error if any target is missed."""

import argparse
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_info

import kdpck

from .chart import draw_ratios
from .race import Report

SUITES = {
    "knn": "speed",
    "lloyd": "speed",
    "fit": "speed",
    "peaks": "speed",
    "wide": "wide",
    "search_cliffs": "search",
    "fashion_search": "search",
    "fitted_search": "search",
    "neighbor_estimators": "neighbor_estimators",
    "metrics": "metrics",
    "haversine": "metrics",
    "sparse": "sparse",
    "sparse_memory": "sparse",
    "scaling": "scaling",
    "threads": "scaling",
    "startup": "startup",
    "memory_cap": "large",
    "dask_fit": "large",
    "dask_ml": "large",
    "dask_blocks": "large",
    "dask_search": "large",
    "small_fits": "kmeans",
    "lloyd_shapes": "kmeans",
    "seeding": "seeding",
    "hard_inputs": "hard_inputs",
    "breathing": "breathing",
    "codebooks": "codebooks",
    "superkmeans": "codebooks",
    "center_scaling": "codebooks",
    "streams": "streams",
    "silhouette": "streams",
    "plusplus": "streams",
    "shapes": "quality",
    "embeddings": "unattended",
    "altered": "unattended",
    "structureless": "unattended",
    "scenes": "unattended",
    "outliers": "unattended",
    "clustering_time": "unattended",
    "images": "quality",
    "generated": "quality",
    "kdpc_memory": "quality",
    "agreement": "agreement",
    "experiments": "experiments",
}
NEED_DATA = {
    "seeding",
    "breathing",
    "shapes",
    "embeddings",
    "altered",
    "outliers",
    "agreement",
    "experiments",
}
PACKAGES = (
    "kdpck numpy numba scikit-learn faiss-cpu aoclda quitefastmst pynanoflann genieclust pydpc"
    " bkmeans evoc fast-plscan fast_hdbscan dask dask-ml"
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, help="default: all")
    parser.add_argument("--seed", type=int, default=0, help="draws the generated data")
    parser.add_argument("--data", type=Path, help="directory of the labelled sets")
    parser.add_argument(
        "--fashion",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        help="directory of Fashion-MNIST (default: Debian's dataset-fashion-mnist)",
    )
    parser.add_argument(
        "--out", type=Path, default=Path("build"), help="output directory for figures"
    )
    parser.add_argument(
        "--superkmeans-python", type=Path, help="an interpreter with superkmeans installed"
    )
    options = parser.parse_args()
    names = options.suites or [s for s in SUITES if options.data or s not in NEED_DATA]
    if "superkmeans" in names and not options.superkmeans_python:
        if options.suites:
            parser.error("the suite superkmeans needs --superkmeans-python")
        names.remove("superkmeans")
    if not options.data and NEED_DATA.intersection(names):
        parser.error(f"these suites need --data: {', '.join(sorted(NEED_DATA))}")
    suites = [getattr(import_module(f"bench.{SUITES[name]}"), name) for name in names]

    print(", ".join(f"{name} {version(name)}" for name in PACKAGES.split()))
    print(
        "BLAS kernels:",
        {pool.get("architecture") for pool in threadpool_info()} - {None},
    )
    print("Left out:", [name for name in SUITES if name not in names])
    with kdpck.config_context(kernels="fused"):  # Only the suite startup times Numba's loading.
        kdpck.knn([[0.0], [1.0]], 1)
    report = Report()
    for suite in suites:
        suite(report, options)
    if report.ratios:
        draw_ratios(report.ratios, options.out / "speed.png")
    if report.missed:
        sys.exit("\n".join(["Targets missed:", *report.missed]))
    print("Every target was met.")


if __name__ == "__main__":
    main()
