"""The Numba kernels of the seeding's local search, which must equal their portable definitions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kdpck
from kdpck._backend import open_context
from kdpck._kernels import AssignmentState
from kdpck._kernels.cpu import CpuKernels, local_search
from kdpck._kernels.portable import PortableKernels
from kdpck._search import Points

from .. import reference

pytestmark = pytest.mark.only_on("fused")


@pytest.fixture(params=[1, 3], ids=["one_task", "several_tasks"])
def compare(request, monkeypatch):
    """Return a function that asserts equal results of a primitive, and returns them."""
    monkeypatch.setattr(local_search, "MIN_TASK_WORK", 1)

    def compare_results(name, *arguments):
        actual, expected = (
            getattr(kernels(context), name)(*arguments) for kernels in (CpuKernels, PortableKernels)
        )
        pairs = (
            zip(actual, expected, strict=True) if type(actual) is tuple else [(actual, expected)]
        )
        for pair in pairs:
            assert_array_equal(*pair, strict=True)
        return actual

    with open_context(np.zeros(1), "cpu", request.param) as context:
        yield compare_results


@pytest.mark.parametrize("is_lattice", [False, True])
@pytest.mark.parametrize(("d", "dtype"), [(1, "f8"), (7, "f4"), (21, "f8")])
def test_primitives_are_bit_identical(compare, rng, d, dtype, is_lattice):
    X, weights = rng.normal(size=(301, d)).astype(dtype), rng.lognormal(0, 3, 301)
    if is_lattice:  # Costs and weights tie.
        X, weights = X.round(), np.ones(301)
    labels, first_rows = compare("compact_labels", 2 * rng.integers(9, size=301), 20)
    assert_array_equal(first_rows, np.unique(labels, return_index=True)[1])
    labels[labels == 3], labels[0] = 2, 9  # Cluster 3 is empty, and cluster 9 has one row.
    centers, weight, sse = compare("compute_cluster_statistics", X, weights, labels, X[:10])
    neighbors = (np.arange(10)[:, None] + [0, 3, 1, 7, 4]) % 10
    for parity in 0, 1:
        arguments = X, weights, parity, labels, centers, weight, neighbors
        moved = np.flatnonzero(compare("select_hartigan_labels", *arguments) != labels)
        assert set(moved % 2) == {parity}
    for n_steps in 1, 40:
        compare("run_hartigan_steps", X, weights, n_steps, labels, centers, weight, sse, neighbors)
    compare("find_center_neighbors", centers.round(), 4)
    for count in 1, 4, 10:
        targets = compare("find_merge_targets", centers, weight, neighbors, count)
        assert 1 <= np.count_nonzero(targets != np.arange(10)) <= count
        assert_array_equal(targets[targets], targets)
        split = compare("bisect_clusters", X, weights, labels, centers, sse, rng.random(count))
        parents = np.sort(np.argsort(-sse, stable=True)[:count])
        assert split.max() >= 10
        assert_array_equal(np.append(np.arange(10), parents)[split], labels)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("drift", [0.0, 1.0])
def test_update_groups_resolves_ties_and_lists_moves(rng, dtype, drift):
    X, centers = (rng.integers(4, size=(n, 3)).astype(dtype) for n in (203, 9))
    state = AssignmentState(rng.integers(9, size=203), rng.uniform(0.5, 1.5, 203))
    nearest = reference.compute_sq_distances(X, centers).argmin(axis=1)
    expected, moves = np.where(state.bound_gaps <= drift, nearest, state.groups), []
    with open_context(X, "cpu", 1) as context:
        for kernels in CpuKernels(context), PortableKernels(context):
            prepared = kernels.prepare_centers(Points(X, 3.0).make_transform(centers), centers)
            result = kernels.update_groups(X, state, np.full(9, drift), prepared, None, 5)
            assert_array_equal(result[0].groups, expected)
            moves.append(result[1])
    assert len(moves[0]) == 2 * np.count_nonzero(expected != state.groups)
    assert_array_equal(*moves, strict=True)


@pytest.mark.parametrize("model", [kdpck.KMeans(7, random_state=0), kdpck.KDPCKMeans(7)], ids=str)
@pytest.mark.parametrize(("d", "dtype"), [(3, "f8"), (70, "f4")])
def test_fits_are_bit_identical(rng, model, d, dtype):
    X, results = reference.blobs(rng, 400, d, 3, dtype=dtype)[0], []
    for kernels in "fused", "portable":
        with kdpck.config_context(kernels=kernels):
            model.fit(X)
        results.append([model.cluster_centers_, model.labels_, model.inertia_, model.n_iter_])
    for actual, expected in zip(*results, strict=True):
        assert_array_equal(actual, expected)
