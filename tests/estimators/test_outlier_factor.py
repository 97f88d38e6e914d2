import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

import kdpck

from .. import reference


def compute_reference_scores(X, k, queries=None):
    k_distances = reference.knn(X, k)[0][:, -1]

    def compute_densities(distances, indices):
        return 1 / (np.maximum(distances, k_distances[indices]).mean(axis=1) + 1e-10)

    distances, indices = reference.knn(X, k, queries)
    densities = compute_densities(*reference.knn(X, k))
    return -densities[indices].mean(axis=1) / compute_densities(distances, indices)


@pytest.mark.parametrize("contamination", ["auto", 0.1])
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_scores_and_labels_match_scikit_learn(backend, rng, contamination, dtype, rtol):
    X, queries = (rng.standard_t(3, size=(n, 3)).astype(dtype) for n in (150, 40))
    model, expected = (
        module.LocalOutlierFactor(10, contamination=contamination) for module in (kdpck, neighbors)
    )
    labels = model.fit_predict(backend.to_device(X))
    assert_array_equal(backend.to_numpy(labels), expected.fit_predict(X))
    scores = backend.to_numpy(model.negative_outlier_factor_)
    assert_allclose(scores, expected.negative_outlier_factor_, rtol, strict=True)
    assert model.offset_ == pytest.approx(expected.offset_, rel=rtol)
    model.novelty = expected.novelty = True
    for method in "score_samples", "decision_function", "predict":
        actual = backend.to_numpy(getattr(model, method)(backend.to_device(queries)))
        assert_allclose(actual, getattr(expected, method)(queries), rtol, atol=10 * rtol)


def test_ties_offsets_and_duplicates_match_reference(backend, route, rng):
    X, queries = (rng.integers(8, size=(n, 2)) + 1e9 for n in (150, 30))
    model = kdpck.LocalOutlierFactor(12, novelty=True).fit(backend.to_device(X))
    scores = model.negative_outlier_factor_, model.score_samples(backend.to_device(queries))
    assert_allclose(backend.to_numpy(scores[0]), compute_reference_scores(X, 12))
    assert_allclose(backend.to_numpy(scores[1]), compute_reference_scores(X, 12, queries))


@pytest.mark.parametrize("scale", [1e-14, 1e-200, 1e200])
def test_scores_do_not_depend_on_units(rng, scale):
    X = rng.normal(size=(80, 2))
    scores = kdpck.LocalOutlierFactor(5).fit(X * scale).negative_outlier_factor_
    assert_allclose(scores, compute_reference_scores(X, 5), rtol=1e-4)


@pytest.mark.parametrize("novelty", [False, True])
def test_duplicates_give_a_warning_with_a_sufficient_n_neighbors(backend, rng, novelty):
    X = backend.to_device(np.r_[rng.normal(size=(100, 2)), np.zeros((30, 2)), np.ones((25, 2))])
    with pytest.warns(UserWarning, match="Duplicate values.*55 rows.*at least 30,"):
        kdpck.LocalOutlierFactor(novelty=novelty).fit(X)
    scores = kdpck.LocalOutlierFactor(30, novelty=novelty).fit(X).negative_outlier_factor_
    assert backend.to_numpy(scores).min() > -100


def test_n_neighbors_is_reduced_to_the_other_rows():
    with pytest.warns(UserWarning, match="n_neighbors=20 is more than n_samples=3"):
        assert kdpck.LocalOutlierFactor().fit([[0], [1], [3]]).n_neighbors_ == 2


@pytest.mark.parametrize("novelty", [False, True])
def test_novelty_selects_the_methods(novelty):
    model = kdpck.LocalOutlierFactor(novelty=novelty)
    methods = "predict", "score_samples", "decision_function", "fit_predict"
    assert [hasattr(model, name) for name in methods] == [novelty] * 3 + [not novelty]


@pytest.mark.parametrize("contamination", [0, 0.6, "all", None])
def test_invalid_contamination_is_rejected(contamination):
    with pytest.raises(ValueError, match="contamination"):
        kdpck.LocalOutlierFactor(1, contamination=contamination).fit([[0], [1]])
