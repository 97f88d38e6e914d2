"""On a GPU each array call is a launch, and each host read a synchronization.

CPU tensors run the same calls, which torch can count.
"""

from collections import Counter

import numpy as np
import pytest

import kdpck
from kdpck._backend import open_context
from kdpck._data.dataset import InMemoryDataset
from kdpck._kmeans.lloyd import relocate_empty_clusters
from kdpck._kmeans.state import LloydState
from kdpck._search import Index, Points
from kdpck._search.radius_pairs import iter_radius_pairs

pytestmark = pytest.mark.only_on("torch")

HOST_READS = {"__bool__", "__float__", "__index__", "__int__", "cpu", "item", "nonzero", "tolist"}
SMALL, LARGE = 1024, 4096
EXTRA_TREE_LEVELS = 2
"""How much deeper the tree of the large data is."""


def count_calls(call):
    """Return the calls and the host reads in `call`, and the longest row that it sorts."""
    import torch

    counts = Counter()

    class CallCounter(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            name = function.__name__
            is_masked = name.endswith("etitem__") and getattr(args[1], "dtype", None) == torch.bool
            counts["calls"] += name != "__get__"
            counts["reads"] += name in HOST_READS or is_masked
            if name in ("argsort", "sort") and args[0].ndim == 2:
                counts["max_sort_length"] = max(counts["max_sort_length"], args[0].shape[1])
            return function(*args, **(kwargs or {}))

    with CallCounter():
        call()
    return counts


@pytest.fixture
def count_by_size(backend, rng):
    """Count the call that `make_call` returns, on small and on large data in one tile."""

    def iter_counts(make_call, d, sizes=(SMALL, LARGE)):
        for n in sizes:
            points = Points(backend.to_device(rng.random((n, d), "f4")), 1.0)
            with (
                kdpck.config_context(working_memory=4096),
                open_context(points.values, "auto") as context,
            ):
                counts = count_calls(make_call(context, points))
            assert counts["calls"]
            yield counts

    return lambda *args: list(iter_counts(*args))


def test_counter_detects_every_kind_of_read(backend):
    x = backend.to_device([1.0, 2.0])
    assert (
        count_calls(lambda: (float(x[0]), bool(x[0]), x[x > 1], x.nonzero(), x.cpu()))["reads"] == 5
    )


def test_top_k_reads_once_and_sorts_short_rows(count_by_size):
    def make_call(context, points):
        return lambda: kdpck.top_k(points.values.T, 8)

    small, large = count_by_size(make_call, 5, (5000, 200_000))
    assert large["calls"] <= small["calls"]
    assert large["reads"] == 1  # The check for NaN.
    assert large["max_sort_length"] < 500


@pytest.mark.parametrize("d", [3, 64])
def test_product_search_calls_are_constant(count_by_size, monkeypatch, d):
    monkeypatch.setattr(Index, "prefers_tree", lambda *_: False)
    small, large = count_by_size(
        lambda context, points: lambda: Index(points).search(context, 2), d
    )
    assert small["calls"] == large["calls"] < 250 + 2 * d
    assert small["reads"] == large["reads"] == 2  # One for the index, and one for the search.


def test_tree_build_calls_grow_with_depth(count_by_size):
    small, large = count_by_size(lambda context, points: lambda: Index(points).get_tree(context), 3)
    assert large["calls"] <= small["calls"] + 50 * EXTRA_TREE_LEVELS
    assert large["reads"] == 0


def test_tree_search_reads_once_per_beam_width(count_by_size):
    def make_call(context, points):
        index = Index(points)
        index.get_tree(context)
        return lambda: index.search(context, 8)

    small, large = count_by_size(make_call, 2)
    assert large["reads"] <= 3
    assert (
        large["calls"] / large["reads"] <= small["calls"] / small["reads"] + 90 * EXTRA_TREE_LEVELS
    )


@pytest.mark.usefixtures("route")
def test_radius_search_calls_grow_with_depth(count_by_size):
    def make_call(context, points):
        index, n = Index(points), points.values.shape[0]
        index.get_tree(context)
        radii = context.full(n, 0.05, context.xp.float64)
        return lambda: list(iter_radius_pairs(context, index, points, radii, lambda *_: None))

    small, large = count_by_size(make_call, 3)
    assert large["calls"] <= small["calls"] + 40 * EXTRA_TREE_LEVELS
    assert large["reads"] <= small["reads"] + EXTRA_TREE_LEVELS // 2 <= 6


@pytest.mark.parametrize("d", [3, 64])
def test_distance_matrix_calls_are_constant(count_by_size, d):
    small, large = count_by_size(
        lambda _, points: lambda: kdpck.pairwise_distances(points.values), d
    )
    assert small == large


@pytest.mark.parametrize("n_centers", [4, 200])
@pytest.mark.parametrize("d", [3, 64])
def test_lloyd_iteration_calls_are_constant(count_by_size, d, n_centers):
    def make_call(context, points):
        points.values[-1] = -0.5  # Equidistant from the first two centers.
        points.values[-2], points.values[-2, 0] = -0.5, -0.7  # A row that changes its center.
        centers = points.values[:n_centers].clone()
        centers[:2] = -0.5
        state = LloydState(context, InMemoryDataset.from_points(points), centers, None)
        new_centers = centers + 0.001
        new_centers[0, 0], new_centers[1, 0] = -0.25, -0.75
        new_centers[:2, 1:] = -0.5
        return lambda: state.move_to(new_centers)

    small, large = count_by_size(make_call, d, (4000, 80_000))
    assert small == large
    assert large["reads"] <= 7


def test_empty_cluster_relocation_reads_are_constant(backend, rng):
    X = backend.to_device(rng.random((500, 3)))

    def count_reads(n_empty):
        with open_context(X, "auto") as context:
            state = LloydState(
                context,
                InMemoryDataset.from_points(Points(X, 1.0)),
                X[np.zeros(1 + n_empty, int)],
                None,
            )
            return count_calls(lambda: relocate_empty_clusters(state))["reads"]

    assert count_reads(2) == count_reads(100)
