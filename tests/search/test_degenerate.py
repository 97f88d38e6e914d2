"""Inputs that can cause quadratic work: duplicates, ties, chains and lattices.

Work is counted, never timed.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdpck
from kdpck._backend import open_context
from kdpck._peaks import borders, merging
from kdpck._search import Index, Points, index, kdtree, product_search

from .. import reference
from ..conftest import force_algorithm
from .test_knn import assert_exact
from .work_counter import count_pairs, sum_pairs


def make_lattice(side):
    return np.indices((side, side)).reshape(2, -1).T * 1.0


def spy(monkeypatch, owner, name, measure):
    """Return a list that gets `measure(*arguments)` for each call of a function."""
    measurements, function = [], getattr(owner, name)

    def wrapper(*arguments):
        measurements.append(measure(*arguments))
        return function(*arguments)

    monkeypatch.setattr(owner, name, wrapper)
    return measurements


SHAPES = {
    "sorted": lambda rng, n: np.sort(rng.normal(size=(n, 2)), axis=0),
    "equal": lambda rng, n: np.ones((n, 2)),
    "chain": lambda rng, n: np.arange(n)[:, None] ** 2.0,
    "lattice": lambda rng, n: make_lattice(int(n**0.5)),
    "two lattices": lambda rng, n: np.r_[(half := make_lattice(int((n / 2) ** 0.5))), -6 - half],
    "half zeros": lambda rng, n: rng.normal(size=(n, 2)) * (rng.random((n, 1)) < 0.5),
}


def assert_subquadratic(pair_counts, n_samples):
    assert 0 < sum_pairs(pair_counts) < n_samples**2 / 25, "quadratic work"


@pytest.mark.parametrize("algorithm", ["brute force", "products", "tree"])
def test_work_counter_detects_quadratic_search(rng, monkeypatch, algorithm):
    X, pair_counts = rng.normal(size=(4000, 2)), count_pairs(monkeypatch)
    kdpck.knn(X, 5)
    assert_subquadratic(pair_counts, len(X))
    # A tree over unsorted rows prunes almost nothing.
    monkeypatch.setattr(kdtree, "argsort_spatial", lambda context, X: context.arange(len(X)))
    pair_counts.clear()
    with force_algorithm(algorithm):
        kdpck.knn(X, 5)
    assert sum_pairs(pair_counts) > len(X) ** 2 / 4
    with pytest.raises(AssertionError, match="quadratic work"):
        assert_subquadratic(pair_counts, len(X))


@pytest.mark.filterwarnings("ignore:X has only 1 distinct")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("variant", ["robust", "paper"])
def test_kdpc_work_is_subquadratic(rng, monkeypatch, shape, variant):
    X = SHAPES[shape](rng, 40_000)
    pair_counts = count_pairs(monkeypatch)
    model = kdpck.KDPC(2, variant=variant).fit(X)
    assert (model.labels_ >= 0).all()
    assert_subquadratic(pair_counts, len(X))


def test_monotonic_border_chain_merges_in_few_rounds(monkeypatch):
    rows = np.arange(40_000)
    X = (rows + rows // 8 * 2 + (rows // 8) ** 2 * 1e-4)[:, None]
    rounds = spy(
        monkeypatch, merging, "_select_strongest_borders", lambda *arguments: arguments[-1]
    )
    labels = kdpck.KDPC(5).fit_predict(X)
    assert np.count_nonzero(np.diff(labels)) == 4
    assert rounds[0] > 4000
    assert sum(rounds) < 100 * rounds[0]


@pytest.mark.parametrize("few", [0, 30])
@pytest.mark.parametrize("d", [1, 2, 5])
def test_searched_borders_equal_enumerated_borders(backend, rng, d, few, monkeypatch):
    monkeypatch.setattr(
        borders.Borders, "_find_large_clusters", lambda self: np.bincount(self.labels) > few
    )
    X = rng.integers(40, size=(500, d)) / 4
    labels = reference.compute_sq_distances(X, X[:12]).argmin(axis=1)
    density, reach = rng.integers(1, 200, size=500) / 10, rng.uniform(0.3, d, 12)
    near = np.sqrt(reference.compute_sq_distances(X, X)) < np.minimum.outer(
        reach[labels], reach[labels]
    )
    i, j = np.nonzero(near & (labels[:, None] != labels))
    expected = np.full(12, -np.inf)
    np.maximum.at(expected, labels[i], (density[i] + density[j]) / 2)
    with open_context(backend.to_device(X), "auto") as context:
        found = borders.Borders(context, Points(backend.to_device(X), 10.0), labels, density, reach)
        assert_array_equal(borders.compute_border_density(found), expected)
        links = np.c_[borders.find_linked_clusters(found)]
    assert set(map(frozenset, links)) == set(map(frozenset, np.c_[labels[i], labels[j]]))


HIGH_DIMENSIONAL_TIES = {
    "all equal": lambda rng, n, d: np.ones((n, d)),
    "half zeros": lambda rng, n, d: rng.normal(size=(n, d)) * (rng.random((n, 1)) < 0.5),
    "eight duplicates": lambda rng, n, d: np.repeat(rng.normal(size=(n // 8, d)), 8, axis=0),
    "binary": lambda rng, n, d: rng.random((n, d)) < 0.5,
    "one-hot": lambda rng, n, d: np.eye(d)[rng.integers(d, size=n)],
}


@pytest.mark.parametrize("kind", HIGH_DIMENSIONAL_TIES)
def test_high_dimensional_ties_do_not_fall_back_to_tree(rng, monkeypatch, kind):
    """With many features the tree visits every row, at many times the cost of a product."""
    X = HIGH_DIMENSIONAL_TIES[kind](rng, 8000, 40).astype("f4")
    monkeypatch.setattr(Index, "prefers_tree", lambda *_: False)
    fallback_counts = spy(monkeypatch, index, "search_tree", lambda *arguments: len(arguments[-1]))
    distances, indices = kdpck.knn(X, 10)
    assert sum(fallback_counts) < 80
    sq_distances = reference.compute_sq_distances(X[::80], X)
    sq_distances[np.arange(100), np.arange(0, 8000, 80)] = np.inf
    assert_array_equal(indices[::80], np.argsort(sq_distances, axis=1, stable=True)[:, :10])
    assert_allclose(distances[::80] ** 2, np.sort(sq_distances)[:, :10], rtol=1e-6)


@pytest.mark.usefixtures("route")
def test_deduplication_preserves_neighbors(backend, rng, monkeypatch):
    monkeypatch.setattr(Index, "_dispatch_search", Index._search_deduplicated)
    X = rng.integers(3, size=(20, 6))[rng.zipf(1.3, 300) % 20] / 10
    assert_exact(backend, X, 4)
    assert_exact(backend, X, 9, X[:40] + 0.1)
    ranks, limits = rng.permutation(300), rng.integers(1, 300, size=300)
    with open_context(backend.to_device(X), "auto") as context:
        actual = Index(Points(backend.to_device(X), 1.0)).find_nearest_ranked(
            context, *map(backend.to_device, (limits, ranks))
        )
    expected = np.where(
        ranks < limits[:, None], reference.compute_sq_distances(X, X), np.inf
    ).argmin(axis=1)
    assert_array_equal(backend.to_numpy(actual.indices)[:, 0], expected)


def test_products_exclude_duplicates(rng, monkeypatch):
    monkeypatch.setattr(Index, "prefers_tree", lambda *_: False)
    row_counts = spy(
        monkeypatch,
        product_search,
        "make_candidate_lists",
        lambda _, layout, *rest: len(layout.rows.values),
    )
    kdpck.knn(rng.normal(size=(10, 40))[rng.integers(10, size=20_000)], 3)
    assert max(row_counts) == 40


def test_k_equal_to_n_samples_uses_brute_force(rng, monkeypatch):
    """Inserting each into a sorted list would take minutes."""
    X = rng.permutation(300_000)[:, None] * 1.0
    for name in "search_tree", "ProductIndex":
        monkeypatch.delattr(index, name)
    assert_array_equal(kdpck.knn(X, len(X), queries=[[-1]])[1][0], np.argsort(X[:, 0]))


def test_large_k_self_search(backend, rng):
    assert_exact(backend, rng.integers(4, size=(200, 3)) * 1.0, 150)


@pytest.mark.parametrize("kernel", ["gaussian", "cutoff"])
def test_duplicates_do_not_distort_other_densities(backend, rng, kernel):
    X, labels = reference.grid_blobs(rng, 2, 60, step=20)
    X, labels = np.r_[X, np.full((100, 2), -30.0)], np.r_[labels, [4] * 100]
    order = rng.permutation(len(X))
    model = kdpck.DensityPeaks(5, kernel=kernel).fit(backend.to_device(X[order]))
    assert kdpck.metrics.pair_scores(labels[order], model.labels_).jaccard == 1
    assert len(set(backend.to_numpy(model.density_)[labels[order] == 4])) == 1


def test_density_peaks_work_is_linear_on_equal_rows(monkeypatch):
    pair_counts = count_pairs(monkeypatch)
    assert (kdpck.DensityPeaks().fit(np.ones((20_000, 2))).density_ == 19_999).all()
    assert sum_pairs(pair_counts, ["compute_sq_distances"]) < 20_000
    assert sum_pairs(pair_counts) < 50 * 20_000
