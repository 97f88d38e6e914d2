"""A process defers Numba, and no result depends on when it stops."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import kdpck
from kdpck._backend import jit_deferral
from kdpck._backend.jit_deferral import JIT_DEFERRAL, JitDeferral

SCRIPT = """
import math, sys, numpy as np, kdpck
from kdpck._backend import jit_deferral
jit_deferral.MAX_CALL_SECONDS, jit_deferral.MAX_TOTAL_SECONDS = 1e6, math.inf
X = np.random.default_rng(0).normal(size=(200, 5))
for model in kdpck.KDPCKMeans(3), kdpck.KDPC(), kdpck.DensityPeaks(), kdpck.KNeighborsClassifier():
    model.fit(X, X[:, 0] > 0).predict(X[:30])
assert "numba" not in sys.modules
kdpck.knn(np.arange(jit_deferral.MAX_DEFERRED_ROWS + 1.0)[:, None], 1)
assert "numba" in sys.modules
"""


def test_only_large_input_imports_numba():
    assert subprocess.run([sys.executable, "-c", SCRIPT], check=False).returncode == 0


def test_only_calls_longer_than_the_fixed_cost_end_the_deferral(monkeypatch):
    deferral, now = JitDeferral(), 100.0
    monkeypatch.setattr(jit_deferral.time, "perf_counter", lambda: now)

    def run_call(seconds):
        nonlocal now
        deadline = deferral.get_deadline(None)
        now += seconds
        deferral.record_call(deadline)

    for _ in range(20_000):
        run_call(0.9 * jit_deferral.FIXED_CALL_SECONDS)
    run_call(0.6 * jit_deferral.MAX_TOTAL_SECONDS)
    assert deferral.get_deadline(None) == now + jit_deferral.MAX_CALL_SECONDS
    run_call(0.6 * jit_deferral.MAX_TOTAL_SECONDS)
    assert deferral.get_deadline(None) == 0


def make_low_rank_rows(rng):
    """Return rows for which K-means prunes by projected bounds."""
    return (rng.normal(size=(2500, 6)) @ rng.normal(size=(6, 300))).astype("f4")


@pytest.mark.parametrize(
    ("model", "make_rows"),
    [
        (kdpck.KDPCKMeans(7, random_state=0), lambda rng: rng.normal(size=(700, 3)).round(1)),
        (kdpck.KMeans(300, init="random", max_iter=3, random_state=0), make_low_rank_rows),
        (kdpck.KDPC(), lambda rng: rng.normal(size=(600, 40)).astype("f4")),
        (kdpck.DensityPeaks(), lambda rng: rng.normal(size=(300, 40))),
    ],
    ids=["KDPCKMeans", "KMeans", "KDPC", "DensityPeaks"],
)
def test_switch_at_any_step_gives_the_same_model(rng, monkeypatch, model, make_rows):
    X, model = make_rows(rng), clone(model).set_params(n_jobs=1)
    expected = vars(clone(model).fit(X))
    monkeypatch.setattr(JIT_DEFERRAL, "is_active", True)

    def count_deferred_steps(deadline):
        """Fit on a clock that advances by 1 in each request for kernels."""
        clock = itertools.count()
        monkeypatch.setattr("kdpck._kernels.perf_counter", clock.__next__)
        monkeypatch.setattr(JIT_DEFERRAL, "get_deadline", lambda _: deadline)
        monkeypatch.setattr(JIT_DEFERRAL, "record_call", lambda _: None)
        for name, actual in vars(clone(model).fit(X)).items():
            if isinstance(actual, np.ndarray | float):
                assert_array_equal(actual, expected[name], f"{name}, switch at step {deadline}")
        return next(clock)

    n_steps = count_deferred_steps(math.inf)
    assert n_steps > 1
    for step in np.unique(np.linspace(1, n_steps - 1, 6).round()):
        count_deferred_steps(step)
