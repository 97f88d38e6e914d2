import numpy as np
import pytest
from numpy.testing import assert_allclose

import kdpck
from kdpck._dask import partition

from .test_search import assert_same, assert_same_csr
from .tools import make_uneven_chunks, use_local_scheduler


@pytest.mark.parametrize("metric", ["manhattan", "minkowski", "haversine", "inner_product"])
def test_other_metrics_match_in_memory_results(rng, monkeypatch, metric):
    monkeypatch.setattr(partition, "MAX_PARTITION_ROWS", 100)
    X, options = rng.integers(40, size=(300, 2)) / 32, {"metric": metric, "p": 3}
    lazy = make_uneven_chunks(X)
    with use_local_scheduler(), kdpck.config_context(kernels="portable"):
        assert_same(kdpck.knn(lazy, 7, **options), kdpck.knn(X, 7, **options))
        if metric == "inner_product":
            return
        graphs = (
            kdpck.radius_neighbors_graph(x, 0.125, mode="distance", **options) for x in (lazy, X)
        )
        assert_same_csr(*graphs)
        actual, expected = (kdpck.KDPC(3, **options).fit(x) for x in (lazy, X))
        assert_allclose(np.asarray(actual.delta_), expected.delta_)
        assert_same(actual.predict(X), expected.labels_)
