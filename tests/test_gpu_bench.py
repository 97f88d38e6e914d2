"""Dry runs of ``python -m bench.gpu`` on the CPU, since GPU time is too scarce for debugging."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest

import kdpck
from bench.gpu.__main__ import REHEARSAL_SCALE, find_missed_targets, split_jobs
from bench.gpu.cases import CPU, DEFAULT, PORTABLE, list_cases
from bench.gpu.jobs import ROOT, Worker, run_tests
from bench.gpu.profiling import Event, summarize_events

pytestmark = [pytest.mark.only_on("torch"), pytest.mark.usefixtures("backend")]

CASES = list_cases(REHEARSAL_SCALE)
KNN, _, LLOYD, FIT = list(CASES.values())[:4]


def test_rehearsal_measures_every_case(tmp_path):
    command = [sys.executable, "-m", "bench.gpu", "--rehearse", "--out", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    machine, *lines = map(json.loads, (tmp_path / "results.jsonl").read_bytes().splitlines())
    assert machine["numpy"] == np.__version__
    assert "rehearsal" in machine["gpu"]
    records = {(line["case"], line["implementation"]): line for line in lines}
    for path in "fused", "torch":
        assert records["test_metrics.py", path]["passed"] > 0
    for case_name, case in CASES.items():
        for name in (name for name in case.implementations if name.startswith(("kdpck", "torch"))):
            assert records[case_name, name]["seconds"] > 0
    assert records[next(iter(CASES)), PORTABLE]["launches"] > 0


def test_jobs_with_targets_run_first():
    primary, secondary = split_jobs(CASES)
    assert [name for _, name in primary[:4]] == [DEFAULT, DEFAULT, "flashlib", "flashlib float16"]
    assert len({*primary, *secondary}) == sum(len(x.implementations) for x in CASES.values())
    is_slow = [  # A baseline has a target, so it runs early however slow it is.
        name in (CPU, PORTABLE) and name not in (CASES[case_name].baseline or ())
        for case_name, name in secondary
    ]
    assert any(is_slow)
    assert is_slow == sorted(is_slow)


def test_profile_counts_overlapping_kernels_once():
    events = [Event("a", 0, 3 * 10**6), Event("b", 10**6, 10**6), Event("a", 2 * 10**6, 2 * 10**6)]
    summary = summarize_events([Event("Memcpy DtoH (Pageable)", 9 * 10**6, 10**6), *events], 0.01)
    assert summary["busy fraction"] == pytest.approx(0.5)
    assert (summary["launches"], summary["host reads"]) == (3, 1)
    assert summary["slowest kernels"][0] == "a: 5 ms in 2"


def test_crash_or_timeout_fails_only_its_own_job():
    def get_status(timeout, *job):
        return worker.run(time.monotonic() + timeout, *job)["status"]

    with closing(Worker()) as worker:
        assert get_status(60, os._exit, 1) == "failed"
        assert get_status(60, int, "x") == "failed"
        assert get_status(60, __import__, "no_such_peer") == "not installed"
        assert get_status(0.2, time.sleep, 600) == "timeout"
        assert get_status(60, dict) == "ok"


def test_tests_that_cannot_run_count_as_failed(tmp_path):
    assert run_tests(time.monotonic() + 60, tmp_path / "no.py", ["fused"])[0]["status"] == "failed"


def test_wrong_neighbors_are_counted():
    indices = kdpck.knn(KNN.load(), 17)[1]
    assert KNN.compute_metric(indices[:, :16]) == 0
    indices[:50, 15] = indices[:50, 16]
    assert KNN.compute_metric(indices[:, :16]) == 0.25


@pytest.mark.parametrize(
    ("case", "results", "message"),
    [
        (KNN, {DEFAULT: (0.09, 0), "torch": (9, 0.5)}, None),
        (KNN, {DEFAULT: (0.2, 0)}, "not 0.1 s"),
        (KNN, {DEFAULT: (0.09, 0.01)}, "wrong neighbor"),
        (LLOYD, {DEFAULT: (2, 7), "flash-kmeans": (1, 7)}, "0.5× flash-kmeans"),
        (LLOYD, {DEFAULT: (2, 7)}, None),
        (LLOYD, {DEFAULT: (1, 7), CPU: (9, 8), "flash-kmeans": (2, 7)}, "not 8"),
        (FIT, {DEFAULT: (1, 7), "flash-kmeans": (2, 9)}, "busy 50%"),
    ],
)
def test_missed_targets_are_named(case, results, message):
    records = {
        name: {"seconds": seconds, case.metric: metric, "busy fraction": 0.5}
        for name, (seconds, metric) in results.items()
    }
    missed = find_missed_targets(case, records, True)
    assert [message in line for line in missed] == [True] * bool(message)
