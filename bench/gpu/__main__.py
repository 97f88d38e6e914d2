"""Run the GPU tests and benchmarks, the most valuable first, and write each result at once.

Exits with an error if a job of kdpck's failed, timed out or missed its target.
"""

import argparse
import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path
from typing import Any

from .cases import CPU, DEFAULT, PORTABLE, Case, list_cases
from .jobs import ROOT, Worker, run_tests, uses_backend_fixture
from .measure import describe_machine, measure_implementation

Record = dict[str, Any]
JOB_TIMEOUT_SECONDS = 90
TEST_TIME_FRACTION = 0.3
"""The part of ``--seconds`` that each of the two rounds of tests may take."""
REHEARSAL_SCALE = 2e-4
PRIMARY_CASE_COUNT = 6
FUSED_TEST_PATHS = ["triton", "torch_gpu"]
PORTABLE_TEST_PATHS = ["gpu", "torch_gpu_portable"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/gpu"), help="default: build/gpu")
    parser.add_argument("--seconds", type=float, default=560, help="for everything; default: 560")
    parser.add_argument("--tests", nargs="*", type=Path, help="files; default: all; may be none")
    parser.add_argument("--only", default="", help="time only the cases whose name contains this")
    parser.add_argument("--fashion", type=Path, help="the directory of Fashion-MNIST's .gz files")
    parser.add_argument("--rehearse", action="store_true", help="run small, on NumPy and torch")
    return parser.parse_args()


def run_test_round(
    options: argparse.Namespace, paths: list[str], deadline: float, write: Callable[[Record], None]
) -> None:
    pattern = "tests/test_metrics.py" if options.rehearse else "tests/**/test_*.py"
    files = options.tests
    if files is None:
        files = [
            file
            for file in sorted(ROOT.glob(pattern))
            if uses_backend_fixture(file) and file.parent.name != "dask"
        ]
    files = sorted(files, key=lambda file: file.name != "test_fused.py")  # It compiles the most.
    deadline = min(deadline, time.monotonic() + TEST_TIME_FRACTION * options.seconds)
    with (
        ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool,
        open(options.out / "tests.log", "a", buffering=1, encoding="utf-8") as log,
    ):
        jobs = {pool.submit(run_tests, deadline, file.resolve(), paths): file for file in files}
        for job in as_completed(jobs):
            outcome, output = job.result()
            record = {"case": jobs[job].name, "implementation": " ".join(paths)}
            log.write("=== {case} on {implementation}\n".format(**record) + output + "\n")
            write(record | outcome)


def find_missed_targets(case: Case, records: dict[str, Record], timed: bool) -> Iterator[str]:
    """Yield each wrong result of kdpck and, if `timed`, each missed target."""
    metrics = {name: x[case.metric] for name, x in records.items() if name.startswith(DEFAULT)}
    expected = 0 if "wrong" in case.metric else metrics.get(CPU, metrics.get(DEFAULT))
    for name, actual in metrics.items():
        if expected is not None and not math.isclose(actual, expected, rel_tol=case.tolerance):
            yield f"the {case.metric} is {actual} for {name}, not {expected}"
    if not timed or DEFAULT not in records:
        return
    seconds, busy_fraction = records[DEFAULT]["seconds"], records[DEFAULT].get("busy fraction", 1)
    if case.max_seconds and seconds > case.max_seconds:
        yield f"{seconds:.3g} s, not {case.max_seconds} s"
    if busy_fraction < case.min_busy_fraction:
        yield f"the GPU is busy {busy_fraction:.0%} of the time, not {case.min_busy_fraction:.0%}"
    if case.baseline and case.baseline[0] in records:
        baseline, speedup = case.baseline
        if (ratio := records[baseline]["seconds"] / seconds) < speedup:
            yield f"{ratio:.2g}× {baseline}, not {speedup}×"


def split_jobs(cases: dict[str, Case]) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Return the (case, implementation) pairs that the main targets need, and the others."""
    primary, secondary, optional = [], [], []
    for index, (case_name, case) in enumerate(cases.items()):
        for name in case.implementations:
            if name == DEFAULT or (case.baseline and name.startswith(case.baseline[0])):
                (primary if index < PRIMARY_CASE_COUNT else secondary).append((case_name, name))
            else:
                optional.append((case_name, name))
    return primary, secondary + sorted(optional, key=lambda job: job[1] in (CPU, PORTABLE))


def run_jobs(options: argparse.Namespace, deadline: float, write: Callable[[Record], None]) -> None:
    data = REHEARSAL_SCALE if options.rehearse else 1.0, options.fashion
    cases = {name: case for name, case in list_cases(*data).items() if options.only in name}
    records: dict[str, dict[str, Record]] = {name: {} for name in cases}
    test_paths = (
        (["fused"], ["torch"]) if options.rehearse else (FUSED_TEST_PATHS, PORTABLE_TEST_PATHS)
    )
    with closing(Worker()) as worker:
        for paths, jobs in zip(test_paths, split_jobs(cases), strict=True):
            run_test_round(options, paths, deadline, write)
            for case_name, name in jobs:
                job_deadline = min(deadline, time.monotonic() + JOB_TIMEOUT_SECONDS)
                job = measure_implementation, case_name, name, *data, options.rehearse
                record = worker.run(job_deadline, *job)
                is_peer = {} if name.startswith(DEFAULT) else {"is peer": True}
                write({"case": case_name, "implementation": name} | record | is_peer)
                if record["status"] == "ok":
                    records[case_name][name] = record
    for case_name, case in cases.items():
        for target in find_missed_targets(case, records[case_name], not options.rehearse):
            write({"case": case_name, "status": "missed", "target": target})


def main() -> None:
    options, start, failures = parse_arguments(), time.monotonic(), []
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "tests.log").unlink(missing_ok=True)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX would take 75% of the GPU.
    with open(options.out / "results.jsonl", "w", buffering=1, encoding="utf-8") as results:

        def write_record(record: Record) -> None:
            results.write(json.dumps(record, ensure_ascii=False) + "\n")
            rounded = {k: f"{x:.4g}" if isinstance(x, float) else x for k, x in record.items()}
            print(*(f"{name}: {x}" for name, x in rounded.items()), sep=" | ", flush=True)
            if record["status"] != "ok" and not record.get("is peer"):
                failures.append(record)

        with closing(Worker()) as worker:
            machine = worker.run(start + JOB_TIMEOUT_SECONDS, describe_machine, options.rehearse)
        write_record({"case": "machine"} | machine)
        if not failures:
            run_jobs(options, start + options.seconds, write_record)
    if failures:
        sys.exit(f"{len(failures)} failed, timed out or missed a target; see {results.name}.")
    print(f"Nothing failed; see {results.name}.")


if __name__ == "__main__":
    main()
