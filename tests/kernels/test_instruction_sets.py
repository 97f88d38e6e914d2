"""The Numba kernels as they compile without AVX, whichever CPU runs the tests."""

import os
import subprocess
import sys

import numpy as np
from numpy.testing import assert_array_equal

from .. import reference

SEARCH = """
import numpy as np, kdpck
from kdpck._kernels import cpu
assert not cpu.simd.HAS_AVX2 and not cpu.simd.HAS_AVX512
cpu.CpuKernels.min_quantized_features = 24
with kdpck.config_context(kernels="fused"):
    X = np.load("X.npy")
    np.save("indices.npy", kdpck.knn(X, 5)[1])
    np.save("labels.npy", kdpck.KMeans(100, init=X[:100]).fit(X[:100]).predict(X))
assert cpu.center_products.assign_int16.signatures
"""


def test_search_and_generic_int16_products_are_exact(rng, tmp_path):
    X = rng.normal(size=(2100, 25)).astype("f4")  # Large enough for int16 products.
    np.save(tmp_path / "X.npy", X)
    environment = os.environ | {"NUMBA_ENABLE_AVX": "0"}
    subprocess.run([sys.executable, "-c", SEARCH], cwd=tmp_path, env=environment, check=True)
    sq_distances = reference.compute_sq_distances(X[:100], X)
    assert_array_equal(np.load(tmp_path / "labels.npy"), sq_distances.argmin(axis=0))
    np.fill_diagonal(sq_distances, np.inf)
    expected = sq_distances.argsort(stable=True)[:, :5]
    assert_array_equal(np.load(tmp_path / "indices.npy")[:100], expected)
