"""Each layout of the search by products is exact, and hard inputs cost it little more work."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kdpck
from kdpck._backend import open_context
from kdpck._kernels.cpu.simd import HAS_AVX2
from kdpck._search import Index, Points, assign_to_centers, product_costs, product_search
from kdpck._search.layout import Layout

from .. import reference
from ..conftest import force_algorithm, override_tuning
from .test_knn import KINDS, assert_exact
from .work_counter import count_pairs, sum_pairs

needs_prefilter = pytest.mark.skipif(not HAS_AVX2, reason="The prefilter needs AVX2.")


def replace_cells(X, mask, value):
    X[mask] = value
    return X


def make_clusters(rng, n, d, count, spread):
    return rng.normal(size=(n, d)) + rng.uniform(-spread, spread, (count, d))[np.arange(n) % count]


HARD_INPUTS = {
    "one huge cell": lambda rng, n, d: replace_cells(rng.normal(size=(n, d)), (5, 3), 1e30),
    "sentinel rows": lambda rng, n, d: replace_cells(rng.normal(size=(n, d)), np.s_[::400], -9999),
    "sentinel cells": lambda rng, n, d: replace_cells(
        rng.normal(size=(n, d)), rng.random((n, d)) < 0.02 / d, -999_999
    ),
    "sentinel column": lambda rng, n, d: replace_cells(
        rng.normal(size=(n, d)), np.s_[::3, 2], 1e30
    ),
    "two far clusters": lambda rng, n, d: make_clusters(rng, n, d, 2, 1e4),
    "sparse binary": lambda rng, n, d: rng.random((n, d)) < 3 / d,
    "scaled one-hot": lambda rng, n, d: np.eye(8 * d)[rng.integers(8 * d, size=n)] / 10,
}


@pytest.fixture
def layouts(monkeypatch):
    """Use every layout on small data, and return a list that receives those that are searched."""
    thresholds = dict.fromkeys(["min_layout_queries", "min_basis_queries"], 0)
    override_tuning(monkeypatch, min_cell_search_rows=0, exact_integer_products=True, **thresholds)
    monkeypatch.setattr(product_costs, "prefers_prefilter", lambda *_: True)
    searched, search_layout = [], product_search._search_layout

    def record_layout(context, query, layout, *arguments):
        searched.append(layout)
        return search_layout(context, query, layout, *arguments)

    monkeypatch.setattr(product_search, "_search_layout", record_layout)
    with force_algorithm("products"):
        yield searched


@pytest.mark.only_on("fused")
@pytest.mark.parametrize("make_rows", [*KINDS.values(), *HARD_INPUTS.values()])
@pytest.mark.parametrize(("d", "dtype"), [(13, "f8"), (135, "f4")])
def test_layouts_match_naive_search(backend, rng, layouts, make_rows, d, dtype):
    X = make_rows(rng, 203, d).astype(dtype)
    assert_exact(backend, X, 5)
    assert_exact(backend, X[:-41], 9, X[-41:])
    assert bool(layouts[0].rows.encoded) == HAS_AVX2


@pytest.mark.only_on("fused", "portable", "strict", "torch")
@pytest.mark.parametrize("spread", [12, 1e4])
def test_cells_preserve_neighbors(backend, rng, layouts, spread):
    X = make_clusters(rng, 400, 20, 4, spread).astype("f4")
    X[:3] = (X[3:6] + X[4:7]) / 2  # On the border of two cells.
    assert_exact(backend, X, 4)
    assert len(layouts[0].cells.order.slices) >= 4
    assert_exact(backend, X, 4, np.r_[X[:20] + 0.5, (X[20:40] + X[21:41]) / 2])
    ranks, limits = rng.permutation(400), rng.integers(1, 400, size=400)
    with open_context(backend.to_device(X), "auto") as context:
        index = Index(Points(backend.to_device(X), float(np.abs(X).max())))
        actual = index.find_nearest_ranked(context, *map(backend.to_device, (limits, ranks)))
    sq_distances = np.where(ranks < limits[:, None], reference.compute_sq_distances(X, X), np.inf)
    assert_array_equal(backend.to_numpy(actual.indices)[:, 0], sq_distances.argmin(axis=1))


@pytest.mark.only_on("fused", "portable")
@pytest.mark.parametrize("unit", [1, 0.1])
def test_integer_ties_are_in_row_order_across_tiles(backend, rng, layouts, unit):
    X = (rng.random((300, 24)) < 0.1) * unit
    with kdpck.config_context(working_memory=0.05):
        assert_exact(backend, X, 6)
        assert_exact(backend, X, 6, X[:70])
        assert [layout.transform.exact for layout in layouts] == [True, True]
        assert_exact(backend, X, 6, X[:70] / 3)


@needs_prefilter
def test_largest_exact_integers_do_not_overflow(rng, layouts):
    X = np.zeros((200, 140), "f4")
    X[:, [0, 1, 4, 5]] = rng.choice([-90, -89, 89, 90], (200, 4))
    assert_array_equal(kdpck.knn(X, 20)[1], reference.knn(X, 20)[1])
    assert [layout.transform.exact for layout in layouts] == [True]


@needs_prefilter
def test_principal_components_preserve_neighbors(rng, layouts):
    X = (rng.normal(size=(4200, 400)) / np.arange(1, 401)).astype("f4")
    X[7] = 3 * rng.normal(size=400)
    indices = kdpck.knn(X, 5)[1]
    assert layouts[0].basis.shape[0] < 200
    assert_array_equal(indices[:40], reference.knn(X, 6, X[:40])[1][:, 1:])


PAIR_COSTS = {"prefilter": 1, "select_candidates": 3, "assign_labels": 3}
"""Approximate relative costs. Any other pair is compared by its differences, at a cost of 25."""


@pytest.mark.only_on("fused")
@pytest.mark.parametrize("kind", [*HARD_INPUTS, "sentinel queries"])
def test_hard_inputs_cost_at_most_three_times_the_usual_work(backend, rng, monkeypatch, kind):
    monkeypatch.setattr(Index, "prefers_tree", lambda *_: False)
    pair_counts = count_pairs(monkeypatch)

    def measure_work(X, queries):
        pair_counts.clear()
        kdpck.knn(X[:-300], 10, queries=queries)
        return sum(count * PAIR_COSTS.get(name, 25) for name, count in pair_counts)

    X = HARD_INPUTS.get(kind, KINDS["normal"])(rng, 5300, 64).astype("f4")
    usual = rng.normal(size=X.shape).astype("f4")
    if kind == "sentinel queries":
        X[-300::10, 1] = 1e30
    else:
        assert measure_work(X, None) < 3 * measure_work(usual, None)
    assert measure_work(X, X[-300:]) < 3 * measure_work(usual, usual[-300:])


@pytest.mark.parametrize("huge", [1e30, -3e38])
def test_huge_cell_leaves_few_rows_to_float64_assignment(backend, rng, monkeypatch, huge):
    X = rng.normal(size=(600, 20)).astype("f4")
    X[5, 3], pair_counts = huge, count_pairs(monkeypatch)
    with open_context(backend.to_device(X), "auto") as context:
        points = Points(backend.to_device(X), abs(huge))
        labels = assign_to_centers(context, points, points.values[:30, :])
    expected = reference.compute_sq_distances(X, X[:30]).argmin(axis=1)
    assert_array_equal(backend.to_numpy(labels), expected)
    assert sum_pairs(pair_counts, ["compute_sq_distances"]) < 30 * 30


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_distant_clusters_leave_few_rows_to_float64_assignment(backend, rng, monkeypatch, dtype):
    X, pair_counts = make_clusters(rng, 900, 64, 3, 1e5).astype(dtype), count_pairs(monkeypatch)
    X[61] = X[1]  # The nearest center of some rows is tied.
    with open_context(backend.to_device(X), "auto") as context:
        points = Points(backend.to_device(X), float(np.abs(X).max()))
        gaps = context.full(len(X), 0.0, context.xp.float64)
        labels = assign_to_centers(context, points, points.values[:90, :], gaps)
    distances = np.sqrt(reference.compute_sq_distances(X, X[:90]))
    assert_array_equal(backend.to_numpy(labels), distances.argmin(axis=1))
    assert np.all(backend.to_numpy(gaps) <= np.diff(np.sort(distances)[:, :2])[:, 0])
    assert sum_pairs(pair_counts, ["compute_sq_distances"]) < 90 * len(X) / 5


@pytest.mark.only_on("fused", "portable")
def test_distant_clusters_of_uneven_density_get_cells(backend, rng, layouts):
    X = (rng.normal(size=(600, 3)) * rng.lognormal(0, 0.5, (600, 1))) @ rng.normal(size=(3, 20))
    X[::5, 2] = -999_999
    assert_exact(backend, X, 12)
    assert sorted(cell.stop - cell.start for cell in layouts[0].cells.order.slices) == [120, 480]


@needs_prefilter
def test_alternating_neighbor_counts_reuse_encoded_rows(rng, layouts, monkeypatch):
    X, encoded, add_encoding = make_clusters(rng, 400, 20, 4, 12), [], Layout.add_encoding

    def record_encoding(layout, *arguments):
        encoded.append(layout.cells is not None)
        return add_encoding(layout, *arguments)

    monkeypatch.setattr(Layout, "add_encoding", record_encoding)
    with kdpck.config_context(kernels="fused"):
        model = kdpck.NearestNeighbors().fit(X)
        for k in 3, 120, 3, 120:
            assert_array_equal(model.kneighbors(X[:9], k)[1], reference.knn(X, k, X[:9])[1])
    assert encoded == [True, False]


@pytest.mark.only_on("fused")
def test_clusters_of_many_features_are_searched_one_by_one(backend, rng, monkeypatch):
    X, pair_counts = make_clusters(rng, 6000, 200, 12, 8).astype("f4"), count_pairs(monkeypatch)
    indices = kdpck.knn(X, 5)[1]
    assert_array_equal(indices[:20], reference.knn(X, 6, X[:20])[1][:, 1:])
    assert not sum_pairs(pair_counts, ["query_tree_knn"])
    assert sum_pairs(pair_counts) < len(X) ** 2 / 6


@pytest.mark.only_on("fused")
def test_small_search_of_many_features_drops_duplicates(backend, rng, monkeypatch):
    X, pair_counts = rng.normal(size=(1500, 200)).astype("f4"), count_pairs(monkeypatch)
    X[::2] = 0
    indices = kdpck.knn(X, 5, queries=X)[1]
    assert_array_equal(indices[:20], reference.knn(X, 5, X[:20])[1])
    assert sum_pairs(pair_counts) < 0.75 * len(X) ** 2


@needs_prefilter
@pytest.mark.only_on("fused")
def test_scattered_sentinels_leave_few_queries_to_float32(backend, rng, monkeypatch):
    X = replace_cells(rng.normal(size=(12_000, 64)), rng.random((12_000, 64)) < 0.01, -9999)
    X, pair_counts = X.astype("f4"), count_pairs(monkeypatch)
    indices = kdpck.knn(X, 10)[1]
    assert_array_equal(indices[:20], reference.knn(X, 11, X[:20])[1][:, 1:])
    assert sum_pairs(pair_counts, ["select_candidates"]) < len(X) ** 2 / 4


def test_small_search_retries_distant_clusters_in_cells(backend, rng, monkeypatch):
    X, retry = make_clusters(rng, 400, 20, 2, 1e5).astype("f4"), Mock(wraps=product_search._retry)
    monkeypatch.setattr(product_search, "_retry", retry)
    with force_algorithm("products"):
        assert_exact(backend, X, 4)
    assert retry.call_args.args[2].indices.shape == (0,)
