"""Benchmark every feature against its fastest baseline."""

from argparse import Namespace
from statistics import geometric_mean

from .cases import GROUPS, Draw
from .race import Report, run_benchmark, select_fast_baselines


def wide(report: Report, options: Namespace) -> None:
    summary, all_ratios = [], []
    for group_index, (title, cases) in enumerate(GROUPS.items()):
        rows, ratios = [], []
        for case in cases(Draw(1000 * options.seed + group_index)):
            baselines = select_fast_baselines(case.peers, case.X, min_rows=case.least)
            results = run_benchmark({"kdpck": case.ours} | baselines, case.X, case.check)
            rows.append(report.compare_to_baseline(case.work, results, 1))
            result, baseline = results["kdpck"], results[rows[-1]["Peer"]]
            report.check_target(
                f"{case.work}: a worse result", result.check <= 1.05 * baseline.check
            )
            ratios.append(baseline.seconds / result.seconds)
        report.table(title, rows)
        summary.append(_summarize_ratios(title, ratios))
        all_ratios += ratios
    report.check_target("every feature: geometric mean of 2×", geometric_mean(all_ratios) >= 2)
    report.table(
        "Every feature, over its fastest peer", [*summary, _summarize_ratios("All", all_ratios)]
    )


def _summarize_ratios(title: str, ratios: list[float]) -> dict[str, object]:
    return {
        "Group": title,
        "Cases": len(ratios),
        "Geometric mean": f"{geometric_mean(ratios):.1f}×",
        "Worst": f"{min(ratios):.2g}×",
        "Slower": sum(ratio < 1 for ratio in ratios),
    }
