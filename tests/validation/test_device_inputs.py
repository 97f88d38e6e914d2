"""Inputs and settings of particular devices: cuDF frames, no float64, and reduced precision."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdpck
from kdpck._backend import Device, to_host
from kdpck._backend import device as device_module
from kdpck._backend.products import compute_inner_products

from .. import reference


def test_nan_is_detected_on_every_backend(backend):
    X = backend.to_device([[0, 1], [2, np.nan], [4, 5]])
    with pytest.raises(ValueError, match=r"Column 1 .*NaN"):
        kdpck.KDPCKMeans(2).fit(X)
    with pytest.raises(ValueError, match="NaN"):
        kdpck.top_k(X, 1)


@pytest.fixture
def cudf(backend, monkeypatch):
    """Return a constructor of frames with cuDF's interface, whose device is that of `backend`."""

    class Mixin:
        def to_cupy(self):
            dtypes = list(self.dtypes) if self.ndim == 2 else [self.dtype]
            assert all(isinstance(dtype, np.dtype) for dtype in dtypes), "cuDF rejects it"
            return backend.to_device(self.to_numpy())

        def __array__(self, *_, **__):
            raise TypeError("Implicit conversion to a host NumPy array is not allowed.")

    class Series(Mixin, pd.Series):
        _constructor = property(type)

        def to_pandas(self):
            return pd.Series(self.array, name=self.name)

    class DataFrame(Mixin, pd.DataFrame):
        _constructor = property(type)
        _constructor_sliced = Series
        host_copy_count = 0

        def to_pandas(self):
            DataFrame.host_copy_count += 1
            return pd.DataFrame({name: column.array for name, column in self.items()})

    monkeypatch.setattr(
        device_module, "get_gpu_device", lambda: Device.from_array(backend.to_device([0.0]))
    )
    return DataFrame


@pytest.mark.only_on("strict", "torch", "gpu", "triton")
class TestCudf:
    @pytest.mark.parametrize("dtypes", [("f4", "f4"), ("f4", "i8"), ("Float32", "Int8")])
    def test_numeric_frame_stays_on_device(self, backend, cudf, rng, dtypes):
        columns = {"a": rng.normal(size=50), "b": rng.integers(9, size=50)}
        frame = pd.DataFrame(columns).astype(dict(zip("ab", dtypes, strict=True)))
        for actual, expected in zip(kdpck.knn(cudf(frame), 3), kdpck.knn(frame, 3), strict=True):
            assert_array_equal(backend.to_numpy(actual), expected, strict=True)
        assert cudf.host_copy_count == 0

    def test_estimators_accept_feature_names_weights_and_targets(self, backend, cudf, rng):
        X, y = reference.blobs(rng, 60, 2, 3)
        frame = pd.DataFrame(
            {"a": X[:, 0], "b": X[:, 1], "w": pd.array(y + 1, "Int64"), "y": y.astype(str)}
        )
        device_frame, features = cudf(frame), ["a", "b"]
        model = kdpck.KDPCKMeans(3).fit(device_frame[features], sample_weight=device_frame["w"])
        expected = kdpck.KDPCKMeans(3).fit(frame[features], sample_weight=frame["w"])
        assert_allclose(backend.to_numpy(model.cluster_centers_), expected.cluster_centers_)
        assert_array_equal(
            backend.to_numpy(model.predict(device_frame[features])), expected.labels_
        )
        with pytest.raises(ValueError, match="same order"):
            model.predict(device_frame[features[::-1]])
        classifier = kdpck.KNeighborsClassifier(1).fit(device_frame[features], device_frame["y"])
        assert_array_equal(classifier.predict(device_frame[features]), frame["y"])

    @pytest.mark.parametrize(
        ("values", "cause"),
        [
            (pd.array([1, None, 3], "Int64"), "missing value"),
            (["1", "x", "3"], "text"),
            (2**60 + np.arange(3), "more digits"),
        ],
    )
    def test_invalid_column_is_named(self, cudf, values, cause):
        with pytest.raises(ValueError, match=f"Column 'b' .*{cause}"):
            kdpck.knn(cudf({"a": [1.0, 2.0, 3.0], "b": values}), 1)


@pytest.mark.only_on("strict")
class TestDeviceWithoutFloat64:
    """array-api-strict's ``no_float64`` device rejects float64, as Apple's MPS does."""

    @pytest.fixture
    def dataset(self, backend, rng):
        X, y = reference.blobs(rng, 90, 2, 3, dtype="f4")
        return X, backend.xp.asarray(X, device=backend.xp.Device("no_float64")), y

    @pytest.mark.parametrize("model", [kdpck.KDPCKMeans(3), kdpck.KDPC(), kdpck.DensityPeaks()])
    def test_fit_returns_labels_on_device(self, dataset, model):
        X, X_device, _ = dataset
        expected = model.fit_predict(X)
        assert model.fit(X_device).labels_.device == X_device.device
        assert_array_equal(to_host(model.labels_), expected)
        assert model.density_.dtype == np.float64

    def test_float64_results_become_float32(self, backend, dataset):
        X, X_device, y = dataset
        model = kdpck.KNeighborsClassifier(weights="distance").fit(X[::2], y[::2])
        actual = model.predict_proba(X_device)
        assert (actual.device, actual.dtype) == (X_device.device, backend.xp.float32)
        assert_array_equal(to_host(actual), model.predict_proba(X).astype("f4"))


@pytest.mark.only_on("torch", "torch_gpu", "torch_gpu_portable")
@pytest.mark.parametrize(
    ("precision", "autocast", "expected_dtype"),
    [("highest", False, "float32"), ("highest", True, "float32"), ("medium", False, "float64")],
)
def test_torch_matmul_uses_float64_only_under_reduced_precision(
    backend, rng, precision, autocast, expected_dtype
):
    torch, X, dtypes = backend.xp, backend.to_device(rng.normal(size=(64, 128)).astype("f4")), []

    class RecordMatmul(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if "matmul" in function.__name__:
                dtypes.append(result.dtype)
            return result

    torch.set_float32_matmul_precision(precision)
    try:
        with torch.autocast(X.device.type, enabled=autocast), RecordMatmul():
            actual = compute_inner_products(X, X)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert dtypes == [getattr(torch, expected_dtype)]
    assert_allclose(
        backend.to_numpy(actual), backend.to_numpy(X.double() @ X.double().T), atol=2e-4
    )


@pytest.mark.only_on("gpu")
def test_cupy_matmul_is_not_reduced_to_tf32(backend, rng):
    linalg, X = backend.xp._core._routines_linalg, rng.normal(size=(256, 128)).astype("f4")
    linalg.set_compute_type(X.dtype, linalg.COMPUTE_TYPE_TF32)
    try:
        actual = compute_inner_products(backend.to_device(X), backend.to_device(X))
    finally:
        linalg.set_compute_type(X.dtype, linalg.COMPUTE_TYPE_DEFAULT)
    assert_allclose(backend.to_numpy(actual), X.astype("f8") @ X.T, atol=2e-4)
