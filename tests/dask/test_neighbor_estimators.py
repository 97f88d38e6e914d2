import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdpck


def test_outlier_factors_equal_those_in_memory(rng):
    X = rng.random((90, 3))
    chunked, expected = da.from_array(X, 45), kdpck.LocalOutlierFactor(novelty=True).fit(X)
    model = kdpck.LocalOutlierFactor(novelty=True).fit(chunked)
    assert_allclose(model.negative_outlier_factor_, expected.negative_outlier_factor_)
    assert_allclose(model.score_samples(chunked).compute(), expected.score_samples(X))


def test_radius_classifier_takes_dask_queries_only(rng):
    X, y = rng.random((90, 3)), rng.integers(3, size=90)
    chunked, model = da.from_array(X, 45), kdpck.RadiusNeighborsClassifier(0.3).fit(X, y)
    assert_array_equal(model.predict(chunked).compute(), model.predict(X))
    with pytest.raises(TypeError, match="Dask collection"):
        model.fit(chunked, y)
    with pytest.raises(TypeError, match="radius must be one number"):
        model.radius_neighbors(chunked, np.ones(90))
