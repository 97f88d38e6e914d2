"""Plot every speed ratio that a run measured."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def draw_ratios(ratios: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(8, 1 + 0.4 * len(ratios)), layout="constrained")
    ax = figure.subplots()
    for row, values in enumerate(ratios.values()):
        colors = np.where(np.array(values) < 1, "tab:red", "tab:blue")
        heights = row + np.resize([0, 0.15, -0.15], len(values))
        ax.scatter(values, heights, c=colors, s=18, alpha=0.7, linewidths=0)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.axvline(2, color="grey", linewidth=0.8, linestyle="--")
    ax.set_xscale("log")
    ticks = [0.01, 0.1, 1, 2, 10, 100]
    ax.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    labels = [textwrap.fill(title.replace("`", ""), 40) for title in ratios]
    ax.set_yticks(range(len(ratios)), labels, fontsize=8)
    ax.invert_yaxis()
    ax.set_xlabel("The fastest peer's time over kdpck's; a dot is one case")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
