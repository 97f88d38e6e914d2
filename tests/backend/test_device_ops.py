"""Operations whose implementation differs between NumPy and other array libraries."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdpck
from kdpck._backend import open_context, to_host
from kdpck._backend.indexing import take
from kdpck._backend.segments import bincount, scatter_min, sum_by_group
from kdpck._backend.sorting import argsort_approximate
from kdpck._backend.top_k import argsmallest
from kdpck._kmeans.lloyd import find_farthest_samples
from kdpck._search import Index, Points, index
from kdpck._search.radius_pairs import iter_radius_pairs

from .. import reference
from ..conftest import force_algorithm, override_tuning


@pytest.mark.parametrize("n_values", [2, 50, 10**9])
@pytest.mark.parametrize(("n", "k"), [(17, 2), (130, 16), (1009, 3), (5003, 23), (4096, 8)])
def test_argsmallest_matches_stable_argsort(backend, rng, n, k, n_values):
    values = rng.integers(n_values, size=(7, n)).astype("f8")
    values[0], values[1, :-1] = -np.arange(n), np.inf
    actual = backend.to_numpy(argsmallest(backend.to_device(values), k))
    assert_array_equal(actual, np.argsort(values, axis=1, stable=True)[:, :k])


@pytest.mark.parametrize("shape", [(1, 1000), (8, 32), (255, 64)])
def test_argsort_approximate_handles_ties_signs_and_outliers(backend, rng, shape):
    values = rng.integers(-20, 20, size=shape) / 8
    values[:, 3], values[-1, -2:] = -1e30, np.inf
    actual = backend.to_numpy(argsort_approximate(backend.to_device(values)))
    assert_array_equal(actual, np.argsort(values, axis=1, stable=True))


def compute_group_sums(backend, groups, values, n_groups, task_bytes):
    values = backend.to_device(values)
    with open_context(values, "auto") as context:
        context = replace(context, task_bytes=task_bytes)
        return backend.to_numpy(
            sum_by_group(context, backend.to_device(groups), n_groups, 2, partial(take, values))
        )


@pytest.mark.parametrize("max_one_hot_values", [0, 2**22], ids=["segments", "one-hot"])
@pytest.mark.parametrize("m", [0, 1, 8, 27, 1000, 20011])
@pytest.mark.parametrize("group_choices", [[0], [6], [1, 1, 1, 1, 1, 2, 5]])
def test_group_sums_are_accurate_and_independent_of_budget(
    backend, rng, monkeypatch, m, group_choices, max_one_hot_values
):
    override_tuning(monkeypatch, max_one_hot_values=max_one_hot_values)
    groups = rng.choice(group_choices, m)
    values = rng.random((m, 2)) * np.where(groups == 1, 1e30, 1)[:, None]
    actual = compute_group_sums(backend, groups, values, 7, 2**28)
    expected = [[math.fsum(column) for column in values[groups == g].T] for g in range(7)]
    assert_allclose(actual, expected, rtol=1e-13)
    assert_array_equal(compute_group_sums(backend, groups, values, 7, 2**17), actual)


@pytest.mark.parametrize("m", [0, 1, 300])
def test_bincount_and_scatter_min(backend, rng, m):
    keys, values = rng.choice([0, 2, 2, 5], m), rng.integers(-9, 9, m) / 4
    assert_array_equal(
        backend.to_numpy(bincount(backend.to_device(keys), 7)), np.bincount(keys, None, 7)
    )
    sums = bincount(backend.to_device(keys), 7, backend.to_device(values))
    assert_array_equal(backend.to_numpy(sums), np.bincount(keys, values, 7))
    minima = backend.to_device(np.arange(-4.0, 3))
    scatter_min(minima, backend.to_device(keys), backend.to_device(values))
    assert backend.to_numpy(minima).tolist() == [
        values[keys == i].min(initial=i - 4) for i in range(7)
    ]


@pytest.mark.only_on("strict", "torch", "gpu")
@pytest.mark.parametrize("shape", ["square", "chain"])
def test_basin_merging_matches_on_device_and_host(backend, rng, monkeypatch, shape):
    rows = np.arange(1800)
    chain = (rows + rows // 3 * 2 + (rows // 3) ** 2 * 1e-3)[:, None]
    X, model = chain if shape == "chain" else rng.random((600, 2)), kdpck.KDPC(4, n_neighbors=4)
    peaks, merged_into = model.fit(X).peak_indices_, model.merged_into_
    assert len(peaks) > 150
    override_tuning(monkeypatch, max_host_clusters=len(peaks) * 3 // 4)
    model.fit(backend.to_device(X))
    assert_array_equal(backend.to_numpy(model.peak_indices_), peaks)
    assert_array_equal(backend.to_numpy(model.merged_into_), merged_into)


def test_empty_clusters_relocate_to_distinct_rows(backend):
    sq_distances = backend.to_device(np.r_[0, np.full(200, 9.0), 2, 5, 5, 0])
    with open_context(sq_distances, "auto") as context:
        assert backend.to_numpy(find_farthest_samples(context, sq_distances, 2)).tolist() == [
            1,
            202,
        ]
        assert backend.to_numpy(find_farthest_samples(context, sq_distances, 5)).tolist() == [
            1,
            202,
            201,
        ]


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("working_memory", [0.05, 0.5, 256])
def test_radius_pairs_are_unique_and_in_row_order(backend, rng, working_memory):
    X, queries = (rng.integers(12, size=(n, 3)).astype("f4") for n in (700, 150))
    radii = rng.choice([0, 1, 3, 100], 150).astype("f8")
    points, query_points = (
        Points(backend.to_device(X), 12.0),
        Points(backend.to_device(queries), 12.0),
    )
    with (
        kdpck.config_context(working_memory=working_memory),
        open_context(points.values, "auto") as context,
    ):
        tiles = iter_radius_pairs(
            context, Index(points), query_points, backend.to_device(radii), lambda *tile: tile
        )
        i, j, actual = (np.concatenate(list(map(to_host, x))) for x in zip(*tiles, strict=True))
    expected = np.sum((queries[:, None] - X) ** 2, axis=2)
    by_query = np.argsort(i, stable=True)
    assert_array_equal((i[by_query], j[by_query]), np.nonzero(expected <= radii[:, None] ** 2))
    assert_array_equal(actual, expected[i, j])


@pytest.mark.only_on("strict", "torch", "gpu")
@pytest.mark.parametrize("with_queries", [False, True])
def test_retry_with_longer_lists_avoids_tree(backend, rng, monkeypatch, with_queries):
    monkeypatch.setattr(index, "build_tree", None)
    X = rng.normal(size=(400, 12)).astype("f4")
    X[100:140] = X[100]
    queries = X[90:150] if with_queries else None
    Q = backend.to_device(queries) if with_queries else None
    with force_algorithm("products"):
        actual = kdpck.knn(backend.to_device(X), 3, queries=Q)
    assert_array_equal(backend.to_numpy(actual[1]), reference.knn(X, 3, queries)[1])
