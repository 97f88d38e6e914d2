from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kdpck
from kdpck._backend import open_context, parallel
from kdpck._backend.sorting import argsort_floats

from ..conftest import override_tuning


@pytest.mark.parametrize("n_jobs", [1, 5])
def test_argsort_floats_is_stable_for_near_ties_signs_and_zeros(monkeypatch, rng, n_jobs):
    monkeypatch.setattr(parallel, "MIN_PARALLEL_SORT_SIZE", 500)
    near_ties = 1 + rng.integers(9000, size=3000) * 2.0**-52
    special = np.repeat([0.0, -0.0, np.inf, -np.inf, 5e-324, -5e-324], 9)
    values = rng.permutation(np.r_[near_ties, -near_ties, rng.normal(size=999), special])
    with open_context(values, "cpu", n_jobs) as context:
        for x in values, abs(values), np.round(values), values.astype(np.float32):
            actual = argsort_floats(x, partial(parallel.sort_values, context))
            assert_array_equal(actual, np.argsort(x, stable=True))


@pytest.mark.only_on("fused", "strict")
def test_tiles_and_threads_do_not_change_kdpc(backend, monkeypatch, rng):
    X = backend.to_device(rng.normal(size=(400, 2)))
    expected = kdpck.KDPC(n_jobs=1).fit(X)
    monkeypatch.setattr(parallel, "MIN_PARALLEL_SORT_SIZE", 50)
    override_tuning(monkeypatch, max_tile_bytes=2**12 if backend.name == "fused" else 2**15)
    actual = kdpck.KDPC(n_jobs=3).fit(X)
    assert actual.cutoff_ == expected.cutoff_
    for name in "labels_", "density_", "parent_", "outlier_scores_", "_merge_table_":
        assert_array_equal(*(backend.to_numpy(getattr(x, name)) for x in (actual, expected)))
