"""Each Numba and Triton kernel against its portable definition, or against its contract."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdpck
from kdpck._backend import open_context
from kdpck._backend.device import HOST
from kdpck._backend.transfer import transfer_all
from kdpck._kernels import AssignmentState, CandidateLists, Float32Transform, NeighborFilter
from kdpck._kernels.portable import PortableKernels
from kdpck._kernels.structures import ROW_BITS, TRIAL_SEGMENT_SIZE, DistanceEpilogue
from kdpck._search import Points
from kdpck._search.kdtree import add_ranks, argsort_spatial, build_tree

from .. import reference
from ..search.test_knn import KINDS, assert_exact

TRITON_PATHS = "interpreter", "triton", "torch_gpu"
pytestmark = pytest.mark.only_on("fused", *TRITON_PATHS)
numba_only, triton_only = pytest.mark.only_on("fused"), pytest.mark.only_on(*TRITON_PATHS)


@pytest.fixture
def context(backend):
    with open_context(backend.to_device([0.0]), "auto") as opened:
        yield opened


def get_fused_kernels(context):
    """Return the fused kernels without Triton's self-tests, and so without their fallback."""
    if context.xp is np:
        return import_module("kdpck._kernels.cpu").CpuKernels(context)
    return import_module("kdpck._kernels.gpu").GpuKernels(context)


@pytest.fixture
def fused(context):
    return get_fused_kernels(context)


@pytest.fixture
def portable(context):
    return PortableKernels(context)


def run_primitive(kernels, name, *arguments):
    """Transfer the host arrays among `arguments` to the device, and the result to the host."""
    arguments = transfer_all(kernels.context.device, arguments)
    return transfer_all(HOST, getattr(kernels, name)(*arguments))


@pytest.fixture
def run_both(fused, portable):
    """Return a function that gives the fused and the portable result of a primitive."""
    return lambda *arguments: [run_primitive(kernels, *arguments) for kernels in (fused, portable)]


def make_transform(X):
    return Points(X, float(np.abs(X).max())).make_transform(X)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("m", "n", "d"), [(1, 1, 1), (17, 129, 3), (16, 128, 37)])
def test_sq_distances_are_bit_identical(backend, run_both, rng, m, n, d, dtype):
    A = rng.normal(size=(m, d)).astype(dtype)
    B = backend.to_device(rng.normal(size=(d, 2 * n)).astype(dtype)).T[::2]
    assert_array_equal(*run_both("compute_sq_distances", A, B), strict=True)
    i, j = backend.to_device(rng.integers([m, n], size=(m + n, 2))).T
    assert_array_equal(*run_both("compute_paired_sq_distances", A, i, B, j), strict=True)


@numba_only
@pytest.mark.parametrize(
    ("n_centers", "d", "dtype"), [(1, 2, "f8"), (6, 21, "f4"), (3, 67, "f8"), (6, 53, "f4")]
)
@pytest.mark.parametrize("scale", [1, 2.0**-74, 2.0**70])
def test_evaluate_trial_centers(run_both, fused, rng, n_centers, d, dtype, scale):
    X = (scale * rng.normal(size=(3 * TRIAL_SEGMENT_SIZE, d))).astype(dtype)
    caps, weights = 4 * d * scale**2 * rng.random(len(X)), rng.random(len(X))
    # These caps differ from the first center's squared distances by less than float32 resolves.
    caps[::2] = np.sum((X[::2].astype(float) - X[0]) ** 2, axis=1) * (1 + 1e-10)
    out = np.empty((n_centers, len(X)))
    sums = run_both("evaluate_trial_centers", X[:n_centers], X, caps, weights, out)
    assert_allclose(*sums, rtol=1e-13, strict=True)
    fused.evaluate_trial_centers(X[:n_centers], X, caps, weights, out)
    expected = np.sum((X[:n_centers, None].astype(float) - X) ** 2, axis=2)
    assert_allclose(out, np.minimum(expected, caps), rtol=1e-14)


@pytest.mark.parametrize(("m", "d", "take_sqrt"), [(3, 2, False), (257, 5, True)])
def test_distances_fill_a_submatrix(backend, fused, rng, m, d, take_sqrt):
    X, out = rng.normal(size=(m, d)) * 2.0**200, backend.to_device(np.zeros((m, m + 2), "f4"))
    factor = 2.0 ** (-200 if take_sqrt else -400)
    epilogue = DistanceEpilogue(take_sqrt, factor, 2.0**203)
    run_primitive(fused, "compute_distances", X, X, epilogue, out[:, 1:-1])
    expected = reference.compute_sq_distances(X, X) ** (0.5 if take_sqrt else 1) * factor
    assert_array_equal(backend.to_numpy(out), np.pad(expected.astype("f4"), [(0, 0), (1, 1)]))


@pytest.mark.parametrize("scale", [1, 2.0**-70, 2.0**70])
@pytest.mark.parametrize(("d", "take_sqrt"), [(2, False), (70, True)])
def test_float32_distances_avoid_underflow_and_overflow(backend, fused, rng, d, take_sqrt, scale):
    scale = scale if take_sqrt else scale**0.75
    X = (rng.normal(size=(140, d)) * scale).astype("f4")
    out, epilogue = (
        backend.to_device(np.zeros((40, 140), "f4")),
        DistanceEpilogue(take_sqrt, 0.5, 8 * scale),
    )
    run_primitive(fused, "compute_distances", X[:40], X, epilogue, out)
    expected = reference.compute_sq_distances(X[:40], X) ** (0.5 if take_sqrt else 1) / 2
    assert_allclose(backend.to_numpy(out), expected.astype("f4"), rtol=1e-6)


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(("m", "n", "k", "dtype"), [(35, 9, 9, "f8"), (3, 350, 3, "f4")])
def test_select_top_k(run_both, fused, rng, m, n, k, dtype, largest):
    values = rng.integers(-9, 9, size=(m, n)).astype(dtype)
    values[0], values[1, ::2] = np.inf, -np.inf
    assert_array_equal(*run_both("select_top_k", values, k, largest), strict=True)
    values[-1, -1] = np.nan
    assert run_primitive(fused, "select_top_k", values, k, largest) is None


@numba_only
@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(("k", "dtype"), [(1, "f4"), (17, "f8"), (150, "f4")])
def test_select_top_k_on_finite_values_needs_no_fallback(
    fused, portable, rng, monkeypatch, k, dtype, largest
):
    values = rng.integers(-99, 99, size=(5, 1003)).astype(dtype)
    expected = portable.select_top_k(values, k, largest)
    monkeypatch.delattr("kdpck._kernels.portable.top_k.select_top_k")
    assert_array_equal(fused.select_top_k(values, k, largest), expected, strict=True)


@pytest.mark.parametrize("n", [17, 128, 601])
def test_nodes_are_sorted_along_the_widest_column(backend, context, rng, n):
    X = np.c_[rng.random(n) / 1000, np.zeros(n), rng.permutation(n) - 50.0]
    for values, expected in (X, X[:, 2].argsort()), (0 * X, np.arange(n)):
        order = argsort_spatial(context, backend.to_device(values))
        assert_array_equal(backend.to_numpy(order), expected)


@pytest.mark.only_on("fused")
@pytest.mark.parametrize("kind", KINDS)
def test_fused_spatial_order_equals_portable(backend, context, rng, kind):
    X = KINDS[kind](rng, 601, 3).astype("f4")
    expected = argsort_spatial(replace(context, kernels="portable"), X)
    assert_array_equal(argsort_spatial(replace(context, kernels="fused"), X), expected)


@pytest.mark.parametrize(
    ("kind", "n", "d", "k", "filter_field"),
    [
        ("normal", 203, 3, 5, "skip"),
        ("normal", 130, 2, 2, "below"),
        ("lattice", 97, 2, 3, "skip"),
        ("duplicates", 70, 1, 1, "below"),
        ("sentinel", 33, 6, 1, None),
        ("decimals", 5, 2, 7, "skip"),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_query_tree_knn(backend, run_both, context, rng, kind, n, d, k, filter_field, dtype):
    tree = build_tree(context, backend.to_device(KINDS[kind](rng, n, d).astype(dtype)))
    columns = tree.float32_arrays[0] if dtype == "f4" and context.xp is not np else tree.columns
    query_slice, allowed = slice(0, n, -(-n // 40)), NeighborFilter()
    if filter_field == "skip":
        allowed = NeighborFilter(skip=tree.ids[query_slice])
    if filter_field == "below":
        tree = add_ranks(context, tree, backend.to_device(rng.permutation(n)))
        allowed = NeighborFilter(below=backend.to_device(np.arange(n) // 3)[query_slice])
    actual, expected = run_both("query_tree_knn", tree, columns[:, query_slice], k, allowed)
    assert_array_equal(actual[0], expected[0], strict=True)
    assert_array_equal(actual[1], expected[1], strict=True)


@numba_only
@pytest.mark.parametrize("task_bytes", [2**10, 2**24])
@pytest.mark.parametrize("kind", ["normal", "lattice", "duplicates"])
def test_query_tree_radius(context, rng, kind, task_bytes):
    """The portable form returns whole leaves, and the kernel exactly the pairs in range."""
    X, context = KINDS[kind](rng, 203, 3).astype("f8"), replace(context, task_bytes=task_bytes)
    sq_radii = np.r_[rng.integers(3, size=42), np.inf]
    i, j = np.nonzero(reference.compute_sq_distances(X[:43], X) <= sq_radii[:, None])
    arguments = build_tree(context, X), X[:43], sq_radii
    batches = list(get_fused_kernels(context).query_tree_radius(*arguments))
    actual = np.sort(np.concatenate(batches))
    assert_array_equal(actual, i << ROW_BITS | j)
    assert sum(len(np.unique(batch >> ROW_BITS)) for batch in batches) == len(sq_radii)
    superset = np.concatenate([*PortableKernels(context).query_tree_radius(*arguments)])
    assert np.isin(actual, superset).all()


def make_lists(backend, m, length, start=0):
    arrays = np.full((m, length), np.inf, "f4"), np.zeros((m, length), "i8")
    return CandidateLists(*map(backend.to_device, arrays), start)


def assert_valid_candidates(lists, sq_distances, first_id=0):
    """Check what ranking assumes. `sq_distances` is infinite for the rows that are filtered out."""
    for bounds, ids, exact in zip(*transfer_all(HOST, lists[:2]), sq_distances, strict=True):
        listed = ids[bounds < np.inf] - first_id
        assert len(set(listed)) == len(listed) == min(len(ids), np.isfinite(exact).sum())
        assert np.isfinite(exact[listed]).all()
        assert (bounds[:-1] <= bounds[1:]).all()
        assert (bounds[: len(listed)] <= exact[listed]).all()
        assert (bounds[-1] <= np.delete(exact, listed)).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "dtype", "length"), [(3, "f8", 40), (70, "f4", 9)])
def test_candidates_hold_lower_bounds(backend, fused, rng, kind, d, dtype, length):
    X = KINDS[kind](rng, 170, d).astype(dtype)
    transform, A, B = make_transform(X), X[:35], X[35:]
    lists, reverse_lists = make_lists(backend, 35, length), make_lists(backend, 135, length, 35)
    run_primitive(fused, "select_candidates", transform, A, lists, B, 35, reverse_lists)
    sq_distances = reference.compute_sq_distances(A, B) * transform.scale**2
    assert_valid_candidates(lists, sq_distances, 35)
    assert_valid_candidates(reverse_lists, sq_distances.T)


@pytest.mark.parametrize("error", ["rounding", "truncation"])
def test_candidate_bounds_hold_for_worst_case_errors(backend, fused, rng, error):
    if error == "rounding":  # In float16, queries round down and rows up, by nearly half an ulp.
        A, B = 1024.49 + np.arange(16.0)[:, None], 1024.51 + 8 * np.arange(32.0)[:, None]
    else:  # Nothing is rounded, and every term of a product is truncated in the same direction.
        A = B = rng.integers(1024, 2048, size=(16, 128))
    A, B, lists = A.astype("f4"), B.astype("f4"), make_lists(backend, 16, 32)
    run_primitive(fused, "select_candidates", Float32Transform(0 * A[0], 1.0), A, lists, B, 0)
    assert_valid_candidates(lists, reference.compute_sq_distances(A, B))


def test_candidates_respect_ranks_across_calls_and_tiles(backend, context, rng):
    X, queries = rng.normal(size=(300, 130)), rng.normal(size=(131, 130))
    transform, lists, ranks = make_transform(X), make_lists(backend, 131, 4), rng.permutation(300)
    fused, limits = get_fused_kernels(replace(context, task_bytes=2**10)), np.arange(131)
    for tile in slice(0, 201), slice(201, 300):
        arguments = transform, queries, lists, X[tile], tile.start, None, (limits, ranks[tile])
        run_primitive(fused, "select_candidates", *arguments)
    sq_distances = reference.compute_sq_distances(queries, X) * transform.scale**2
    assert_valid_candidates(lists, np.where(ranks < limits[:, None], sq_distances, np.inf))


def test_candidates_include_insertions_in_the_same_lane(backend, context, rng):
    """The last rows are in a scan of several tiles, and all enter the list."""
    X = rng.normal(size=(1500, 3)) + 50
    X[-1::-64][:4] = np.arange(4)[:, None] % 2 * 10 + np.arange(4)[:, None] // 2 * 30
    transform, queries, lists = make_transform(X), np.zeros((128, 3)), make_lists(backend, 128, 2)
    unsplit = get_fused_kernels(replace(context, task_bytes=2**10))
    run_primitive(unsplit, "select_candidates", transform, queries, lists, X, 0)
    assert_valid_candidates(lists, reference.compute_sq_distances(queries, X) * transform.scale**2)


def test_candidate_bounds_are_close_to_the_portable_ones(backend, fused, portable, rng):
    """With so few queries, Triton also splits the rows between programs."""
    X = reference.blobs(rng, 900, 128, 8, dtype="f4")[0]
    transform, bounds = make_transform(X), []
    sq_distances = reference.compute_sq_distances(X[:20], X[20:]) * transform.scale**2
    for kernels in fused, portable:
        lists = make_lists(backend, 20, 4)
        run_primitive(kernels, "select_candidates", transform, X[:20], lists, X[20:], 0)
        assert_valid_candidates(lists, sq_distances)
        bounds.append(backend.to_numpy(lists.bounds))
    assert_allclose(*bounds, rtol=0.01)


def assign_labels(kernels, X, indices, centers):
    arguments = transfer_all(kernels.context.device, (make_transform(X), centers))
    return run_primitive(kernels, "assign_labels", X, indices, kernels.prepare_centers(*arguments))


def assert_valid_assignment(X, centers, labels, bound_gaps):
    sq_distances = reference.compute_sq_distances(X, centers)
    assert_array_equal(labels, sq_distances.argmin(axis=1))
    distances = np.sqrt(np.sort(sq_distances, axis=1))
    assert (bound_gaps <= distances[:, 1] - distances[:, 0]).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "dtype", "n"), [(2, "f8", 150), (40, "f4", 7), (130, "f4", 65)])
def test_labels_are_exact_and_bound_gaps_hold(fused, rng, kind, d, dtype, n):
    X, indices = KINDS[kind](rng, 70 + n, d).astype(dtype), rng.permutation(75)[:67]
    assert_valid_assignment(X[indices], X[70:], *assign_labels(fused, X, indices, X[70:]))


@triton_only
def test_close_centers_are_certified_without_float64(fused, rng):
    """Their bound gaps are far smaller than the error of a float16 product."""
    X = reference.blobs(rng, 64, 128, 4, dtype="f4")[0]
    centers = (np.repeat(X[:12], 4, axis=0) + rng.normal(size=(48, 128)) / 30).astype("f4")
    labels, bound_gaps = assign_labels(fused, X, np.arange(64), centers)
    assert (bound_gaps > 0).mean() > 0.85
    assert_valid_assignment(X, centers, labels, bound_gaps)


@numba_only
@pytest.mark.parametrize(("d", "dtype", "n_centers"), [(3, "f8", 5), (45, "f4", 19)])
def test_assign_approximate(run_both, rng, d, dtype, n_centers):
    X, centers = (rng.normal(size=(n, d)).astype(dtype) for n in (90, n_centers))
    transform, indices = make_transform(np.r_[X, centers]), rng.permutation(90)[:67]
    arguments = transform, X, indices, centers
    actual, expected = run_both("assign_approximate", *arguments)
    assert_array_equal(actual[0], expected[0], strict=True)
    assert_allclose(actual[1], expected[1], atol=1e-2, strict=True)


@numba_only
def test_assign_projected(fused, portable, rng):
    """Pruning differs, so the bound on the second center is compared with the exact distance."""
    X = (rng.normal(size=(111, 45)) * 0.9 ** np.arange(45)).astype("f4")
    transform, indices, centers = make_transform(X), rng.permutation(90)[:67], X[90:]
    results = []
    for kernels in fused, portable:
        prepared = kernels.prepare_centers(transform, centers, np.eye(16, 45, dtype="f4"))
        results.append(kernels.assign_projected(transform, X, indices, prepared.packed))
    actual, expected = results
    assert_array_equal(actual[0], expected[0], strict=True)
    assert_allclose(actual[1:3], expected[1:3], rtol=1e-5)
    sq_distances = reference.compute_sq_distances(X[indices], centers) * transform.scale**2
    assert (actual[2] <= actual[3]).all()
    assert (actual[3] <= np.sort(sq_distances)[:, 1] * (1 + 1e-5)).all()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_bounds_reassignments_and_moves(backend, fused, portable, rng, is_weighted):
    X, anchors, drift = rng.normal(size=(2100, 3)), rng.normal(size=(6, 3)), np.arange(6) / 2
    state = AssignmentState(rng.integers(6, size=2100), rng.integers(4, size=2100) / 1)
    assigned = AssignmentState(rng.integers(5, size=2100), rng.random(2100))
    weights, results = rng.random(2100) if is_weighted else None, []
    for kernels in fused, portable:
        updated, stale = run_primitive(kernels, "update_bounds", state, drift)
        updated = transfer_all(kernels.context.device, updated)
        subset = AssignmentState(*(x[stale] for x in assigned))
        moves = run_primitive(kernels, "apply_reassignments", updated, stale, subset, 0)
        change = run_primitive(kernels, "sum_moves", X, weights, moves, anchors)
        results.append([np.sort(stale), np.sort(moves), *map(backend.to_numpy, updated), change])
    for actual, expected in zip(results[0][:-1], results[1][:-1], strict=True):
        assert_array_equal(actual, expected, strict=True)
    assert_allclose(results[0][-1], results[1][-1], rtol=1e-11, atol=1e-11, strict=True)


@pytest.mark.parametrize(
    ("m", "d", "dtype"), [(0, 2, "f4"), (1, 1, "f8"), (128, 3, "f4"), (2600, 130, "f8")]
)
def test_accumulate_cluster_sums(run_both, fused, rng, m, d, dtype):
    X, anchors = rng.normal(size=(70, d)).astype(dtype), rng.normal(size=(5, d))
    indices, groups, weights = rng.integers(70, size=m), rng.choice([0, 1, 1, 3], m), rng.random(m)
    arguments = "accumulate_cluster_sums", X, indices, groups, weights - 0.2, anchors
    actual, expected = run_both(*arguments)
    assert_allclose(actual, expected, rtol=1e-11, atol=1e-11, strict=True)
    assert_array_equal(run_primitive(fused, *arguments), actual)


@pytest.mark.parametrize(("n_groups", "d"), [(3, 1), (6, 130)])
def test_compute_means_and_sse(run_both, rng, n_groups, d):
    sums, anchors = rng.random((n_groups, 2 + d)), rng.normal(size=(n_groups, d))
    sums[1], centers = 0, rng.normal(size=(3, d)).astype("f4")
    actual, expected = run_both("compute_means_and_sse", sums, anchors, centers)
    assert_array_equal(actual[0], expected[0], strict=True)
    assert_allclose(actual[1], expected[1], rtol=1e-12, strict=True)
    assert_array_equal(actual[0][1], centers[1], strict=True)


@triton_only
@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 2.0**-110), ("f4", 2.0**120), ("f8", 1e100)])
def test_neighbors_are_exact_at_extreme_scales(backend, rng, dtype, scale):
    assert_exact(backend, (KINDS["decimals"](rng, 45, 4) * scale).astype(dtype), 3)


@triton_only
@pytest.mark.usefixtures("route")
def test_lists_too_long_for_registers(backend, rng):
    assert_exact(backend, rng.normal(size=(200, 3)), 170, rng.normal(size=(3, 3)))


@triton_only
@pytest.mark.parametrize(
    "model",
    [
        kdpck.KMeans(3, n_init=1, random_state=0),
        kdpck.KDPCKMeans(3, trim_outliers=True),
        kdpck.KDPC(n_neighbors=4),
    ],
    ids=lambda model: type(model).__name__,
)
def test_labels_match_the_cpu(backend, rng, model):
    X = reference.blobs(rng, 60, 2, 3, dtype="f4")[0]
    actual = backend.to_numpy(model.fit_predict(backend.to_device(X)))
    assert len(set(actual)) > 1
    assert_array_equal(actual, model.fit_predict(X))
