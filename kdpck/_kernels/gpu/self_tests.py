"""Compare each Triton kernel with its portable definition, run in NumPy, on a small input.

``check_<primitive>`` tests a primitive. Its parameters are the values for which Triton compiles
a separate kernel. Inputs contain ties and duplicates, and their sizes are not multiples of a tile.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._backend import Array, ExecutionContext
from ..._backend.device import HOST
from ..._backend.transfer import transfer_all
from ..portable import PortableKernels
from ..structures import (
    GROUP_SHIFT,
    INVALID_INDEX,
    LEAF_SIZE,
    AssignmentState,
    CandidateLists,
    DistanceEpilogue,
    Float32Transform,
    KDTree,
    NeighborFilter,
)
from . import GpuKernels

_WORKING_BYTES = 2**26
_SCALE = 2.0**26


class KernelMismatchError(Exception):
    """A fused kernel's result contradicts its portable definition."""


class SelfTest:
    """The two implementations under comparison, and a source of test inputs."""

    def __init__(self, context: ExecutionContext) -> None:
        context = replace(context, task_bytes=_WORKING_BYTES)
        self.fused, self.portable = GpuKernels(context), PortableKernels(context.on_host)
        self.rng = np.random.default_rng(0)

    def make_rows(self, n: int, d: int, dtype: str = "float64") -> Array:
        """Return Gaussian rows, rows on a lattice, and duplicates."""
        X = self.rng.normal(size=(n, d))
        X[::2] = X[::2].round()
        X[1::7] = X[0]
        return X.astype(dtype)

    def run_fused(self, primitive: str, *arguments: Any) -> tuple[Any, Any]:
        """Run on copies of `arguments`. Returns the result and those copies, on the host."""
        arguments = transfer_all(self.fused.context.device, arguments)
        return transfer_all(HOST, (getattr(self.fused, primitive)(*arguments), arguments))

    def compare(self, primitive: str, *arguments: Any, tolerance: float = 0.0) -> None:
        actual = self.run_fused(primitive, *arguments)[0]
        assert_close(actual, getattr(self.portable, primitive)(*arguments), tolerance)


def require(condition: Any, failure: str) -> None:
    if not np.all(condition):
        raise KernelMismatchError(failure)


def assert_close(actual: Any, expected: Any, tolerance: float = 0.0) -> None:
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, tolerance)
        return
    require(np.shape(actual) == expected.shape, "a result has the wrong shape")
    matches = np.isclose(actual, expected, tolerance, tolerance)
    require(matches, f"{np.sum(~matches)} of {expected.size} values differ from the portable ones")


def _make_transform(X: Array) -> Float32Transform:
    return Float32Transform(np.full(X.shape[1], _SCALE / 8, X.dtype), _SCALE)


def check_compute_sq_distances(test: SelfTest, n: int, d: int, *dtypes: str) -> None:
    test.compare("compute_sq_distances", *(test.make_rows(n, d, dtype) for dtype in dtypes))


def check_compute_distances(test: SelfTest, take_sqrt: bool, n: int, d: int, *dtypes: str) -> None:
    A, B = (test.make_rows(n, d, dtype) for dtype in dtypes[:2])
    B[:-1] += 0.5  # Only the last tiles then hold a zero distance, which is recomputed in float64.
    B[-1] = A[-2]
    inputs, expected = (A, B, DistanceEpilogue(take_sqrt, 0.5, 8.0)), np.zeros((n, n), dtypes[2])
    actual = test.run_fused("compute_distances", *inputs, expected)[1][-1]
    test.portable.compute_distances(*inputs, expected)
    assert_close(actual, expected, 1e-5 if expected.dtype == np.float32 else 1e-10)


def check_compute_paired_sq_distances(test: SelfTest, d: int, *dtypes: str) -> None:
    A, B = (test.make_rows(37, d, dtype) for dtype in dtypes)
    a_indices, b_indices = test.rng.integers(37, size=(2, 133))
    test.compare("compute_paired_sq_distances", A, a_indices, B, b_indices)


def check_select_top_k(test: SelfTest, dtype: str, k: int, largest: bool) -> None:
    values = test.make_rows(35, 2 * k + 5, dtype)
    test.compare("select_top_k", values, k, largest)
    values[-1, -1] = np.nan
    require(test.run_fused("select_top_k", values, k, largest)[0] is None, "NaN was not detected")


def check_sort_nodes(test: SelfTest, d: int, dtype: str) -> None:
    X, expected = test.make_rows(150, d, dtype) / 1000, np.minimum(np.arange(192), 149)
    X[:, -1] = np.arange(150) * 7 % 23  # The widest column in any sample of rows.
    actual = test.run_fused("sort_nodes", X, expected, 64, slice(0, 192))[1][1]
    test.portable.sort_nodes(X, expected, 64, slice(0, 192))
    assert_close(actual, expected)


def check_query_tree_knn(
    test: SelfTest, d: int, dtype: str, k: int, has_skip: bool, has_ranks: bool
) -> None:
    X, indices = test.make_rows(8 * LEAF_SIZE - 5, d, dtype), np.arange(37)
    tree = _build_tree(X, test.rng.permutation(len(X)) if has_ranks else None)
    allowed = NeighborFilter(indices if has_skip else None, 3 * indices if has_ranks else None)
    test.compare("query_tree_knn", tree, np.ascontiguousarray(X[indices].T), k, allowed)


def _build_tree(X: Array, ranks: Array | None) -> KDTree:
    """Split on the first column alone. The padded row count must be a power of two."""
    order, padding = np.argsort(X[:, 0], stable=True), (0, -len(X) % LEAF_SIZE)
    points = X[np.pad(order, padding, "edge")].astype(np.float64)

    def reduce_nodes(function: Any, values: Array) -> Array:
        level_sizes = [1, *(2**level for level in range((len(values) // LEAF_SIZE).bit_length()))]
        levels = (values.reshape(size, -1, *values.shape[1:]) for size in level_sizes)
        return np.concatenate([function(level, axis=1) for level in levels])

    ids = np.pad(order, padding, constant_values=INVALID_INDEX)
    boxes = reduce_nodes(np.min, points), reduce_nodes(np.max, points)
    tree = KDTree(np.ascontiguousarray(points.T), ids, *boxes, reduce_nodes(np.min, ids))
    if ranks is not None:
        ranks = np.pad(ranks[order], padding, constant_values=INVALID_INDEX)
        tree = tree._replace(ranks=ranks, min_rank=reduce_nodes(np.min, ranks))
    return tree.add_float32_arrays() if X.dtype == np.float32 else tree


def check_select_candidates(
    test: SelfTest, d: int, dtype: str, length: int, has_ranks: bool
) -> None:
    """The bounds differ from the portable ones, so this checks what the ranking assumes."""
    X, rank_filter = test.make_rows(length + 135, d, dtype), None
    sq_distances = test.portable.compute_sq_distances(X[:35], X) * _SCALE**2
    if has_ranks:
        rank_filter = limits, ranks = 5 * np.arange(35), test.rng.permutation(len(X))
        sq_distances = np.where(ranks < limits[:, None], sq_distances, np.inf)
    lists = CandidateLists(np.full((35, length), np.inf, np.float32), np.full((35, length), -1), 0)
    arguments = _make_transform(X), X[:35], lists, X, 0, None, rank_filter
    lists = test.run_fused("select_candidates", *arguments)[1][2]
    for bounds, ids, exact in zip(lists.bounds, lists.ids, sq_distances, strict=True):
        listed = ids[bounds < np.inf]
        valid = np.intersect1d(listed, np.flatnonzero(exact < np.inf))
        require(len(valid) == len(listed), "a candidate is repeated or not allowed")
        require(bounds[: len(listed)] <= exact[listed], "a lower bound exceeds its distance")
        require(bounds[-1] <= np.delete(exact, listed), "a nearer row is not a candidate")


def check_assign_labels(test: SelfTest, d: int, dtype: str, center_dtype: str) -> None:
    X, centers = test.make_rows(37, d, dtype), test.make_rows(69, d, center_dtype)
    prepared = test.run_fused("prepare_centers", _make_transform(X), centers)[0]
    indices = test.rng.permutation(len(X))
    labels, bound_gaps = test.run_fused("assign_labels", X, indices, prepared)[0]
    sq_distances = test.portable.compute_sq_distances(X[indices], centers)
    assert_close(labels, sq_distances.argmin(axis=1))
    distances = np.sqrt(np.sort(sq_distances, axis=1))
    require(bound_gaps <= distances[:, 1] - distances[:, 0], "a bound gap exceeds the exact gap")


def check_update_bounds(test: SelfTest) -> None:
    state = AssignmentState(test.rng.integers(5, size=1031), test.rng.integers(4, size=1031) / 2)
    updated, stale = test.run_fused("update_bounds", state, np.arange(5) / 2)[0]
    assert_close((updated, np.sort(stale)), test.portable.update_bounds(state, np.arange(5) / 2))


def check_apply_reassignments(test: SelfTest) -> None:
    state, assigned = (
        AssignmentState(test.rng.integers(4, size=n), test.rng.random(n)) for n in (1067, 1031)
    )
    inputs = test.rng.permutation(1067)[:1031], assigned, 2**20
    moves, (actual_state, *_) = test.run_fused("apply_reassignments", state, *inputs)
    expected_moves = test.portable.apply_reassignments(state, *inputs)
    assert_close((np.sort(moves), actual_state), (np.sort(expected_moves), state))


def check_accumulate_cluster_sums(test: SelfTest, d: int, dtype: str) -> None:
    X, anchors, weights = test.make_rows(37, d, dtype), test.make_rows(5, d), test.rng.random(67)
    indices, groups = test.rng.integers(37, size=67), test.rng.integers(4, size=67)
    test.compare("accumulate_cluster_sums", X, indices, groups, weights, anchors, tolerance=1e-10)


def check_sum_moves(test: SelfTest, d: int, dtype: str, is_weighted: bool) -> None:
    X, anchors = test.make_rows(37, d, dtype), test.make_rows(5, d)
    moves = test.rng.integers(4, size=67) << GROUP_SHIFT | test.rng.permutation(2 * 37)[:67]
    weights = test.rng.random(37) if is_weighted else None
    test.compare("sum_moves", X, weights, moves, anchors, tolerance=1e-10)


def check_compute_group_statistics(test: SelfTest, d: int, dtype: str) -> None:
    anchors, centers = test.make_rows(6, d), test.make_rows(6, d, dtype)
    sums = test.rng.random((6, 2 + d))
    sums[1] = 0
    test.compare("compute_group_statistics", sums, anchors, centers, tolerance=1e-9)
