"""The stages of the default K-means seeding, each against a naive computation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdpck
from kdpck._backend import open_context
from kdpck._data.dataset import InMemoryDataset
from kdpck._kmeans.local_search import build_clustering, reassign_rows
from kdpck._kmeans.projection import reduce_dimensions
from kdpck._kmeans.sample_index import assign_labels
from kdpck._kmeans.sampling import draw_sample, extend_by_error, load_all_rows
from kdpck._kmeans.split_merge import merge_clusters, split_clusters
from kdpck._search import Points

from .. import reference
from ..backend.test_launches import count_calls


@pytest.fixture
def context(backend):
    with open_context(backend.to_device([[0.0]]), "auto") as context:
        yield context


def make_dataset(backend, X, weights=None):
    points = Points(backend.to_device(X), float(np.abs(X).max()))
    return InMemoryDataset.from_points(
        points, None if weights is None else backend.to_device(weights)
    )


def make_clustering(backend, context, X, labels, weights=None):
    sample = load_all_rows(context, make_dataset(backend, np.asarray(X, float), weights))
    return sample, build_clustering(context, sample, backend.to_device(labels), max(labels) + 1)


def test_draw_includes_heavy_rows_once_and_samples_the_rest(backend, context):
    weights = np.ones(5000)
    weights[[10, 4000]], weights[:10] = [1e9, 1e30], 0
    dataset = make_dataset(backend, np.zeros((5000, 1)), weights)
    sample = draw_sample(context, dataset, 200, np.random.RandomState(0)).sample
    indices, estimates = backend.to_numpy(sample.row_indices), backend.to_numpy(sample.weights)
    is_heavy = weights[indices] > 1
    assert_array_equal(estimates[is_heavy], [1e9, 1e30])
    assert estimates[~is_heavy].sum() == pytest.approx(4988)
    assert len(indices) > 190
    assert indices.min() >= 10


def test_extended_sample_estimates_weight_and_sse(backend, context, rng):
    X, weights = rng.standard_t(1.5, (20_000, 1)), rng.exponential(size=20_000)
    dataset, random_state = make_dataset(backend, X, weights), np.random.RandomState(0)
    draw = draw_sample(context, dataset, 2000, random_state)
    sample = extend_by_error(context, dataset, draw, backend.to_device([[0.0]]), random_state)
    indices, estimates = backend.to_numpy(sample.row_indices), backend.to_numpy(sample.weights)
    assert len(set(indices)) == len(indices)
    assert estimates.sum() == pytest.approx(weights.sum(), rel=0.02)
    assert estimates @ X[indices, 0] ** 2 == pytest.approx(weights @ X[:, 0] ** 2, rel=0.02)


def test_reassignment_escapes_a_fixed_point_of_lloyd(backend, context):
    """Row 1 is nearest to its own mean, yet moving it lowers the SSE from 2 to 0.72."""
    sample, clustering = make_clustering(backend, context, [[0], [2], [3.2]], [0, 0, 1])
    result = reassign_rows(context, sample, clustering, 4)
    assert_array_equal(backend.to_numpy(result.labels), [0, 1, 1])
    assert_allclose(backend.to_numpy(result.sse), [0, 0.72], atol=1e-12)


def test_single_merge_is_the_cheapest_by_ward_cost(backend, context, rng):
    X, weights = rng.normal(size=(12, 4)), rng.lognormal(0, 2, 12)
    sample, clustering = make_clustering(backend, context, X, list(range(12)), weights)
    actual = backend.to_numpy(merge_clusters(context, sample, clustering, 11).centers)
    assert_allclose(np.sort(actual, axis=0), np.sort(reference.ward(X, weights, 11), axis=0))


def test_split_isolates_a_far_row_without_cancellation(backend, context, rng):
    X = np.r_[rng.normal(size=(99, 2)), [[1e30, 0]]]
    sample, clustering = make_clustering(backend, context, X, [0] * 100)
    result = split_clusters(context, sample, clustering, 2, np.random.RandomState(0))
    assert_allclose(backend.to_numpy(result.centers), [X[:99].mean(axis=0), X[99]])


@pytest.mark.parametrize(("rank", "expected_width"), [(20, 64), (150, 150)])
def test_projection_is_used_only_if_it_preserves_neighbors(
    backend, context, rng, rank, expected_width
):
    X = rng.normal(size=(1200, rank)) @ np.linalg.qr(rng.normal(size=(150, 150)))[0][:rank]
    reduced = reduce_dimensions(context, make_dataset(backend, X.astype("f4")).meta, 10)
    actual, expected = (
        reference.compute_sq_distances(x[:1], x)[0] for x in (backend.to_numpy(reduced.values), X)
    )
    assert reduced.values.shape == (1200, expected_width)
    assert_allclose(actual / actual.max(), expected / expected.max(), atol=1e-3)


@pytest.mark.only_on("torch")
@pytest.mark.parametrize("make_model", [kdpck.KMeans, kdpck.KDPCKMeans])
def test_array_calls_grow_slowly_with_n_clusters(backend, rng, make_model):
    X = backend.to_device(rng.random((3000, 4), "f4"))
    with kdpck.config_context(working_memory=4096):
        few, many = (
            count_calls(lambda K=K: make_model(K, max_iter=2, random_state=0).fit(X))
            for K in (260, 1040)
        )
    assert many["calls"] < 1.75 * few["calls"]  # Merging takes a few more rounds.
    assert many["reads"] < 150


def test_heavy_clusters_do_not_merge_through_a_light_one(backend, context):
    """Each of rows 0 to 2 could absorb row 3 almost for free, but only one of them can."""
    X = [[9, 0], [-9, 0], [0, 9], [0, 1], [50, 0], [51, 0], [70, 0], [72, 0]]
    weights = [1, 1, 1, 1e-6, 1, 1, 1, 1]
    sample, clustering = make_clustering(backend, context, X, list(range(8)), weights)
    result = merge_clusters(context, sample, clustering, 6)
    assert backend.to_numpy(result.sse).sum() == pytest.approx(0.5, abs=1e-3)


def test_assignment_to_many_centers_breaks_ties_by_index(backend, context, rng):
    X, centers = (rng.integers(60, size=(n, 2)).astype(float) for n in (300, 2100))
    actual = assign_labels(context, make_dataset(backend, X).meta, backend.to_device(centers))
    assert_array_equal(
        backend.to_numpy(actual), reference.compute_sq_distances(X, centers).argmin(axis=1)
    )
