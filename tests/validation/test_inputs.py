import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import kdpck
from kdpck import KDPCKMeans, KMeans

from ..entries import ENTRIES, N_ROWS
from ..fixtures import MODELS

X_VALID = np.random.default_rng(0).integers(50, size=(N_ROWS, 3)).astype(np.float64)
FRAME = pd.DataFrame(X_VALID, columns=["a", "b", "c"])
CLASSES = np.arange(N_ROWS) % 3
NANOSECONDS = X_VALID.astype(np.int64) + np.array([0, 1_700_000_000 * 10**9, 0])


def assert_results_close(actual, expected, name=""):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_allclose(actual_array, expected_array, rtol=1e-6, atol=1e-5, err_msg=name)


def make_invalid_input(value, dtype=object):
    X = X_VALID.astype(dtype)
    X[7, 1] = value
    return X


@pytest.fixture(scope="module")
def expected_results():
    return {name: call(X_VALID) for name, call in ENTRIES.items()}


@pytest.mark.parametrize(
    "X",
    [
        X_VALID.tolist(),
        *(X_VALID.astype(dtype) for dtype in ["u1", "i8", "f2", "g", ">f8", ">i4", object]),
        np.asfortranarray(X_VALID),
        np.repeat(X_VALID, 2, axis=1)[:, ::2],
        np.frombuffer(X_VALID.tobytes()).reshape(X_VALID.shape),
        np.frombuffer(b"." + X_VALID.tobytes(), offset=1).reshape(X_VALID.shape),
        np.ma.masked_array(X_VALID),
        FRAME,
        FRAME.set_axis(np.arange(N_ROWS)[::-1]),
        FRAME.astype({"a": "Int64", "b": "Float32", "c": object}),
        FRAME.astype({"a": "int8[pyarrow]", "b": "double[pyarrow]", "c": "category"}),
        FRAME.astype({"b": str}),
        pl.DataFrame(X_VALID).cast({"column_0": pl.UInt8, "column_1": pl.Decimal(9, 1)}),
        pa.table(FRAME),
        pa.record_batch(FRAME),
    ],
)
def test_array_and_data_frame_types_give_same_results(X, expected_results):
    for name, call in ENTRIES.items():
        assert_results_close(call(X), expected_results[name], name)
    assert_results_close(kdpck.top_k(X, 2, largest=True), kdpck.top_k(X_VALID, 2, largest=True))


@pytest.mark.parametrize(
    "X", [X_VALID > 20, (FRAME > 20).astype({"a": "boolean"}), pl.DataFrame(X_VALID > 20)]
)
def test_booleans_are_converted_to_floats(X):
    floats = (X_VALID > 20).astype(float)
    for name, call in ENTRIES.items():
        assert_results_close(call(X), call(floats), name)
    assert_results_close(kdpck.top_k(X, 2), kdpck.top_k(floats, 2))


def test_knn_accepts_duplicate_column_labels():
    frame = FRAME.astype({"a": "Int64"}).set_axis(["a", "a", "b"], axis=1)
    assert_array_equal(kdpck.knn(frame, 3), kdpck.knn(X_VALID, 3))


def test_large_integers_are_accepted_if_float64_resolves_differences():
    timestamps = X_VALID.astype(np.int64) * 10**9 + 1_700_000_000 * 10**9
    assert_array_equal(kdpck.knn(timestamps, 3)[0], kdpck.knn(X_VALID * 1e9, 3)[0])
    assert kdpck.pairwise_distances(np.array([[-(2**63)], [2**63 - 1]]))[0, 1] == 2.0**64


def test_writable_memmap_is_not_modified(tmp_path, expected_results):
    np.save(tmp_path / "X.npy", X_VALID)
    memmap = np.load(tmp_path / "X.npy", mmap_mode="r+")
    for name, call in ENTRIES.items():
        assert_results_close(call(memmap), expected_results[name], name)
    assert_array_equal(memmap, X_VALID)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (make_invalid_input(np.nan, float), "Column 1 .*NaN.* row 7"),
        (make_invalid_input(-np.inf, "f4"), "Column 1 .*infinity"),
        (make_invalid_input(None), "Column 1 .*missing"),
        (np.ma.masked_equal(make_invalid_input(-1, int), -1), "Column 1 .*missing"),
        (make_invalid_input("?"), r"Column 1 .*text.*'\?'"),
        (make_invalid_input("1,5", "U9"), "Column 1 .*text.*'1,5'"),
        (FRAME.assign(b=pd.array([None, *range(59)], "Int64")), "Column 'b' .*missing"),
        (
            FRAME.assign(b=pd.array([None] + [True] * 59, "boolean")),
            "Column 'b' .*missing",
        ),
        (FRAME.assign(b="x"), "Column 'b' .*text"),
        (FRAME.assign(b=pd.Timestamp("2020")), "Column 'b' .*dates"),
        (FRAME.assign(b=pd.Timestamp("2020", tz="UTC")), "Column 'b' .*dates"),
        (
            pl.DataFrame(X_VALID).cast(pl.Int64).cast({"column_2": pl.Date}),
            "column_2.*dates",
        ),
        (pl.DataFrame({"a": [1, 2, None, 4]}), "Column 'a' .*missing"),
        (pa.table({"a": [1, 2, 3, 4], "b": [1, 2, None, 4]}), "Column 'b' .*missing"),
        (FRAME.assign(b=pd.array([None, *range(59)], "int8[pyarrow]")), "Column 'b' .*missing"),
        (pd.read_csv(io.StringIO("a;b\n1;1,5\n2;2,5"), sep=";"), "Column 'b' .*'1,5'.*decimal"),
        (make_invalid_input(np.datetime64(1, "ns")), "Column 1 .*dates"),
        (make_invalid_input(10**400), "Column 1 .*too large"),
        (NANOSECONDS, "Column 1 .*digits.*Subtract"),
        (NANOSECONDS.astype(object), "Column 1 .*digits"),
        ([(0.5, time) for time in NANOSECONDS[:, 1].tolist()], "Column 1 .*digits"),
        (FRAME.assign(b=NANOSECONDS[:, 1]), "Column 'b' .*digits"),
        (pl.DataFrame(NANOSECONDS), "column_1.*digits"),
        (pl.DataFrame(X_VALID).lazy(), r"collect\(\)"),
        (list(np.ma.masked_equal(make_invalid_input(-1, int), -1)), "Column 1 .*missing"),
        (pd.Series(list(X_VALID)), "numpy.stack"),
        (FRAME.to_records(), "records into a pandas.DataFrame"),
        ("table.csv", "read_csv"),
        (X_VALID[:0], "no rows"),
        (X_VALID[:, :0], "no columns"),
        (X_VALID[:, 0], "two dimensions"),
        (FRAME["a"], "two dimensions"),
        (X_VALID * 1j, "Complex"),
        ([[1, 2], [3]], "differ in length"),
    ],
)
def test_invalid_data_error_names_cause(X, message):
    for call in ENTRIES.values():
        with pytest.raises((ValueError, TypeError), match=message):
            call(X)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("X_fit", "X_query", "message"),
    [
        (FRAME, FRAME[["a", "c", "b"]], "Expected column 'b' at index 1, as in fit; got 'c'"),
        (FRAME, FRAME.rename(columns={"b": "B"}), "unseen at fit time:\n- B"),
        (
            FRAME,
            pl.DataFrame(FRAME)["a", "c", "b"],
            "Expected column 'b' at index 1, as in fit; got 'c'",
        ),
        (
            pa.table(FRAME),
            pa.table(FRAME[["a", "c", "b"]]),
            "Expected column 'b' at index 1, as in fit; got 'c'",
        ),
        (
            pd.DataFrame(X_VALID),
            pd.DataFrame(X_VALID)[[0, 2, 1]],
            "Expected column '1' at index 1, as in fit; got '2'",
        ),
        (pl.DataFrame(FRAME), pl.DataFrame(FRAME).rename({"b": "Bee"}), "Bee"),
        (FRAME.set_axis([0.5, 1.5, 2.5], axis=1), FRAME.set_axis([0.5, 1.5, 3.5], axis=1), "3.5"),
        (X_VALID, X_VALID[:, :2], "2 features"),
    ],
)
def test_feature_mismatch_error_names_columns(name, X_fit, X_query, message):
    model = clone(MODELS[name]).fit(X_fit, CLASSES)
    with pytest.raises(ValueError, match=message):
        getattr(model, "predict", getattr(model, "kneighbors", None))(X_query)


def test_plot_rejects_reordered_columns():
    with pytest.raises(ValueError, match="Expected column 'a' at index 0, as in fit; got 'b'"):
        kdpck.plot.clusters(KMeans(2).fit(FRAME), FRAME[["b", "a", "c"]])


@pytest.mark.parametrize(
    "y",
    [
        CLASSES.tolist(),
        CLASSES.astype(object),
        CLASSES.astype(">i4"),
        pd.Series(CLASSES, dtype="Int64"),
        pd.Series(CLASSES, dtype="int8[pyarrow]"),
        pd.Series(CLASSES, dtype="category"),
        pl.Series(CLASSES),
    ],
)
def test_target_and_weight_types_give_same_results(y):
    for model in kdpck.KNeighborsClassifier(), kdpck.KNeighborsRegressor():
        expected = model.fit(X_VALID, CLASSES).score(X_VALID, CLASSES, CLASSES)
        assert model.fit(X_VALID, y).score(X_VALID, y, sample_weight=y) == expected
    models = (KDPCKMeans(3).fit(X_VALID, sample_weight=w) for w in (y, CLASSES))
    assert_array_equal(*(model.cluster_centers_ for model in models))
    assert kdpck.metrics.pair_scores(y, CLASSES) == (1, 1, 1, 1, 1)


@pytest.mark.parametrize(
    "y",
    [
        ["a", np.nan, "b"],
        ["a", None, "b"],
        np.ma.masked_equal(["a", "?", "b"], "?"),
        np.array(["2020", "NaT", "2021"], "datetime64[D]"),
        pd.Series(["a", None, "b"], dtype="category"),
        pd.Series([1, None, 2], dtype="Int64"),
        pl.Series(["a", None, "b"]),
    ],
)
def test_missing_label_raises(y):
    with pytest.raises(ValueError, match="y contains a missing value"):
        kdpck.KNeighborsClassifier(1).fit(np.eye(3), y)
    with pytest.raises(ValueError, match="labels_true contains a missing value"):
        kdpck.metrics.pair_scores(y, [0, 1, 2])


def test_large_integer_labels_are_not_rounded():
    y = [-1, 2**63 + 1, 2**63 + 2]
    assert kdpck.KNeighborsClassifier(1).fit(np.eye(3), y).predict(np.eye(3)).tolist() == y


def test_integer_and_string_labels_are_distinct():
    assert kdpck.metrics.pair_scores([1, "1", "1", -1], [0, 1, 1, 2]) == (1, 1, 1, 1, 1)
    with pytest.raises(TypeError, match="mixes labels"):
        kdpck.KNeighborsClassifier(1).fit(np.eye(3), [1, "1", "a"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kdpck.knn(X_VALID, 60), "k=60 is more than the 59 other rows"),
        (lambda: kdpck.knn(X_VALID, 61, queries=X_VALID), "k=61 is more than the 60 rows"),
        (lambda: kdpck.knn(X_VALID, 0), "k must be at least 1"),
        (lambda: kdpck.knn(X_VALID, 2.0), "k must be an integer"),
        (lambda: kdpck.knn(X_VALID, 1, queries=X_VALID[:, :2]), "queries has 2 columns"),
        (lambda: kdpck.knn(FRAME, 1, queries=FRAME[["b", "a", "c"]]), "same order"),
        (lambda: kdpck.knn(X_VALID, 1, metric="hamming"), "metric"),
        (lambda: kdpck.knn(X_VALID, 1, backend="cuda"), "backend"),
        (lambda: kdpck.top_k(X_VALID, 4), "k=4"),
        (lambda: kdpck.top_k(["a"], 1), "text"),
        (lambda: kdpck.top_k(FRAME.assign(b=np.nan), 1), "Column 'b' .*missing"),
        (lambda: kdpck.KNeighborsRegressor().fit(X_VALID, FRAME.assign(b="?")), "'b' of y .*text"),
        (lambda: kdpck.local_density(X_VALID, 60), "n_neighbors=60"),
        (lambda: kdpck.config_context(kernels="fast").__enter__(), "kernels"),
        (lambda: kdpck.config_context(working_memory=0).__enter__(), "working_memory"),
        (lambda: KMeans(2).fit(X_VALID).predict(X_VALID[:, :2]), "2 features"),
        (lambda: KMeans(2).fit(FRAME).predict(FRAME[["b", "a", "c"]]), "same order"),
        (lambda: KMeans(2, init=FRAME.iloc[:2, ::-1]).fit(FRAME), "got 'c'.* columns of init"),
        (lambda: KMeans(1, init=[[0, 0, 1e300]]).fit(X_VALID), "init .*too far"),
        (lambda: KMeans(1, init=[[0, 0, 1e60]]).fit(X_VALID.astype("f4")), "init .*too far"),
        (lambda: KMeans(2).fit(X_VALID, sample_weight=[1, 2]), "each of the 60 rows"),
        (lambda: KMeans(2).fit(X_VALID, sample_weight=-np.ones(60)), "negative"),
        (lambda: KMeans(2).fit(X_VALID, sample_weight=np.eye(60)[0]), "not zero"),
    ],
)
def test_invalid_argument_error_names_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    ("estimator_class", "name", "value"),
    [
        (KDPCKMeans, "n_clusters", 61),
        (KDPCKMeans, "n_neighbors", 60),
        (KDPCKMeans, "n_neighbors", "many"),
        (KDPCKMeans, "variant", "best"),
        (KDPCKMeans, "normalize", "yes"),
        (KDPCKMeans, "tol", -1),
        (KDPCKMeans, "max_iter", 0),
        (KDPCKMeans, "n_jobs", 0),
        (KDPCKMeans, "random_state", "x"),
        (KMeans, "init", "peaks"),
        (KMeans, "init", np.zeros((2, 3))),
        (KMeans, "n_init", 0),
        (KMeans, "algorithm", "full"),
    ],
)
def test_invalid_parameter_raises_and_preserves_previous_model(estimator_class, name, value):
    model = estimator_class(3).fit(FRAME)
    labels = model.labels_
    with pytest.raises((ValueError, TypeError), match=rf"\b{name}\b"):
        model.set_params(**{name: value}).fit(FRAME.rename(columns=str.upper))
    assert model.labels_ is labels
    assert list(model.feature_names_in_) == ["a", "b", "c"]
