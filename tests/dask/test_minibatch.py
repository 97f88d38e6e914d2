import dask.array as da
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdpck

from ..kmeans.test_minibatch_kmeans import make_grid_blobs

pytestmark = pytest.mark.usefixtures("client")


def test_dask_batches_give_the_model_of_numpy_batches(rng):
    X, _ = make_grid_blobs(rng, 4000)
    weights, expected, actual = (
        rng.uniform(size=4000),
        *(kdpck.MiniBatchKMeans(10, random_state=0) for _ in range(2)),
    )
    for method, batch in ("fit", X), ("partial_fit", X / 9 + 500):
        getattr(expected, method)(batch, sample_weight=weights)
        getattr(actual, method)(da.from_array(batch, chunks=(1500, 2)), sample_weight=weights)
        assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-9)
        assert_array_equal(actual.labels_.compute(), expected.labels_)
        assert actual.inertia_ == pytest.approx(expected.inertia_)
