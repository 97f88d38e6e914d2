"""Time implementations in turn, in one process, and check their results."""

import ctypes
import gc
import re
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from kdpck import config_context

Implementations = dict[str, Callable[[Any], Any]]


class Result(NamedTuple):
    seconds: float
    peak_mb: float
    check: float


def _read_status_mb(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1024 / 1e6


def measure_peak_memory(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the peak increase in resident memory during `call`, in MB, and its output."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _read_status_mb("VmRSS")
    output = call()
    return _read_status_mb("VmHWM") - before, output


def time_call(call: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    """Return the seconds that one call takes, and its output."""
    start = time.perf_counter()
    output = call(*args)
    return time.perf_counter() - start, output


def measure_seconds(call: Callable[[], Any]) -> float:
    """Return the minimum duration of `call`, repeated until the calls total 50 ms."""
    time.sleep(0.1)  # The previous implementation's threads spin before they sleep.
    times: list[float] = []
    while sum(times) < 0.05:
        times.append(time_call(call)[0])
    return min(times)


def select_fast_baselines(
    baselines: Implementations, X: Any, keep: Collection[str] = (), min_rows: int = 1000
) -> Implementations:
    """Drop the baselines, except `keep`, over 2.5× slower than the fastest on prefixes of `X`."""
    for n_rows in (len(X) // 32, len(X) // 6):
        if n_rows >= min_rows and len(baselines) > 1:
            times = {
                name: measure_seconds(lambda f=f, n=n_rows: f(X[:n]))
                for name, f in baselines.items()
            }
            limit = 2.5 * min(times.values())
            baselines = {
                name: f for name, f in baselines.items() if times[name] <= limit or name in keep
            }
    return baselines


def run_benchmark(
    implementations: Implementations, X: Any, check: Callable[[Any], float], rounds: int = 2
) -> dict[str, Result]:
    """Return each implementation's best time, peak memory, and `check` of its output."""
    with config_context(kernels="fused"):  # Loads kdpck's kernels, which is timed elsewhere.
        next(iter(implementations.values()))(X)
    results = {}
    for name, call in implementations.items():
        peak_mb, (elapsed, output) = measure_peak_memory(partial(time_call, call, X))
        results[name] = Result(elapsed, peak_mb, check(output))
        del output
    subject, *baselines = implementations
    for _ in range(rounds):
        # A long benchmark has one round, and a baseline over 1.5× the fastest is not repeated.
        if (fastest := min(results[name].seconds for name in baselines)) > 3:
            break
        limit = max(0.02, 1.5 * fastest)
        for name in [subject, *(other for other in baselines if results[other].seconds <= limit)]:
            best = min(
                results[name].seconds, measure_seconds(lambda name=name: implementations[name](X))
            )
            results[name] = results[name]._replace(seconds=best)
    return results


class Report:
    """Prints Markdown tables, and records which targets were missed."""

    def __init__(self) -> None:
        self.missed: list[str] = []
        self.ratios: dict[str, list[float]] = {}

    def table(self, title: str, rows: list[dict[str, Any]]) -> None:
        body = tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)
        print(f"\n### {title}\n\n{body}\n", flush=True)
        if rows and {"Peer", "Ratio"} <= rows[0].keys():
            self.ratios[title] = [float(row["Ratio"].rstrip("×")) for row in rows]

    def check_target(self, description: str, is_met: bool) -> None:
        if not is_met:
            self.missed.append(description)

    def compare_to_baseline(
        self,
        case_name: str,
        results: dict[str, Result],
        min_ratio: float,
        peer: str | None = None,
    ) -> dict[str, Any]:
        """Return a row that compares kdpck with `peer`, by default the fastest."""
        result = results["kdpck"]
        peer = peer or min(results.keys() - {"kdpck"}, key=lambda name: results[name].seconds)
        baseline = results[peer]
        ratio = baseline.seconds / result.seconds
        self.check_target(
            f"{case_name}: {ratio:.2f}× {peer}, not {min_ratio:g}×", ratio >= min_ratio
        )
        return {
            "Work": case_name,
            "kdpck": format_duration(result.seconds),
            "Peer": peer,
            "Its time": format_duration(baseline.seconds),
            "Ratio": f"{ratio:.1f}×" if ratio >= 1 else f"{ratio:.2g}×",
            "MB, ours / its": f"{result.peak_mb:.0f} / {baseline.peak_mb:.0f}",
        }


def format_duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def format_shape(X: Any) -> str:
    return f"{X.shape[0]:,} × {X.shape[1]}"
