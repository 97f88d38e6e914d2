import io
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import kdpck
from kdpck._dask import dataset as dask_dataset

from ..estimators.test_saving import PublicNamesOnly
from .tools import (
    make_sorted_blobs,
    make_uneven_chunks,
    make_unknown_chunks,
    make_unreadable_array,
    use_local_scheduler,
)

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture
def has_states(monkeypatch):
    """Record, for each call of `DaskDataset.map_reduce`, whether it received stored states."""
    map_reduce, records = dask_dataset.DaskDataset.map_reduce, []

    def record_states(self, context, task, states, *shared):
        records.append(states is not None)
        return map_reduce(self, context, task, states, *shared)

    monkeypatch.setattr(dask_dataset.DaskDataset, "map_reduce", record_states)
    return records


def assert_same_fit(model, X, X_lazy, weights=None, lazy_weights=None):
    expected = clone(model).fit(X, sample_weight=weights)
    model.fit(X_lazy, sample_weight=weights if lazy_weights is None else lazy_weights)
    assert isinstance(model.labels_, da.Array)
    assert_array_equal(model.labels_.compute(), expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-5)
    assert model.cluster_centers_.dtype == expected.cluster_centers_.dtype
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-6)
    return expected


@pytest.mark.parametrize(
    "model",
    [
        kdpck.KDPCKMeans(6),
        kdpck.KDPCKMeans(6, normalize=True, trim_outliers=True),
        kdpck.KDPCKMeans(6, variant="paper", trim_outliers=True),
        kdpck.KMeans(6, random_state=0, metric="cosine"),
        kdpck.KMeans(6, random_state=0, init="random", n_init=1, max_iter=5),
    ],
    ids=repr,
)
def test_fit_matches_in_memory_on_sorted_uneven_chunks(rng, model):
    X = make_sorted_blobs(rng, 4000, 3)
    X[-5] = 0
    assert_same_fit(model, X, make_uneven_chunks(X))


def test_sampled_plusplus_matches_in_memory(rng):
    X = make_sorted_blobs(rng, 70_000, 2, dtype="f4")
    assert_same_fit(kdpck.KMeans(6, random_state=1, max_iter=2), X, make_unknown_chunks(X))


def test_lloyd_converges_when_state_lineage_is_reset(rng, monkeypatch, has_states):
    monkeypatch.setattr(dask_dataset, "MAX_STATE_LINEAGE", 3)
    X = rng.normal(size=(400, 2))
    model = kdpck.KMeans(4, init=X[:4], tol=0)
    expected = assert_same_fit(model, X, da.from_array(X, chunks=(200, 2)))
    assert 8 < model.n_iter_ <= expected.n_iter_ + 1
    assert has_states[:6] == [False, True, True, True, False, True]


def test_unpersisted_chunks_may_change_row_order(rng, monkeypatch, has_states):
    monkeypatch.setattr(dask_dataset, "MAX_MEMORY_FRACTION", 0)  # Disables persisting.
    X = rng.normal(size=(400, 2))
    shuffled = da.from_array(X, chunks=(200, 2)).map_blocks(
        lambda chunk: np.random.default_rng().permutation(chunk)
    )
    model = kdpck.KMeans(3, init=X[:3], tol=0, max_iter=5)
    assert_allclose(clone(model).fit(shuffled).cluster_centers_, model.fit(X).cluster_centers_)
    assert set(has_states) == {False}


def test_empty_clusters_are_relocated_across_chunks(rng):
    X = make_sorted_blobs(rng, 600, 2)
    assert_same_fit(kdpck.KMeans(4, init=X[[0, 0, 0, 0]], max_iter=2), X, make_uneven_chunks(X))
    with pytest.warns(ConvergenceWarning, match="only 1 distinct"):
        kdpck.KDPCKMeans(2).fit(da.ones((20, 2), chunks=(8, 2)))


@pytest.mark.parametrize(
    "make_input", [np.asarray, lambda w: make_unknown_chunks(w, 4)], ids=["numpy", "dask"]
)
def test_sample_weight_may_have_different_chunks(rng, make_input):
    X, weights = make_sorted_blobs(rng, 9000, 2), rng.random(9000) * 1e6
    weights[4000:6000] = 0
    model = kdpck.KDPCKMeans(5, normalize=True)
    expected = assert_same_fit(model, X, make_uneven_chunks(X), weights, make_input(weights))
    assert model.score(make_uneven_chunks(X), sample_weight=make_input(weights)) == pytest.approx(
        -expected.inertia_
    )


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.ones(9), "each of the 10 rows"),
        (np.zeros(10), "at least one non-zero"),
        (np.r_[np.ones(9), -1], "negative"),
        (np.r_[np.ones(9), np.nan], "sample_weight .* row 9"),
    ],
)
def test_invalid_sample_weight_raises(weights, message):
    with pytest.raises(ValueError, match=message):
        kdpck.KMeans(1).fit(da.ones((10, 2), chunks=4), sample_weight=da.from_array(weights, 3))


def test_parquet_with_mixed_dtypes_and_empty_partition(rng, tmp_path):
    frame = pd.DataFrame(make_sorted_blobs(rng, 4000, 3) * 100, columns=["a", "b", "c"]).round()
    frame = frame.astype({"a": "int32", "b": "Float64"}).assign(row=range(4000))
    dd.from_pandas(frame, npartitions=4).to_parquet(tmp_path)
    X_lazy = dd.read_parquet(tmp_path)
    X_lazy, frame = (x[x.row >= 1200][["a", "b", "c"]] for x in (X_lazy, frame))
    model = kdpck.KDPCKMeans(4)
    expected = assert_same_fit(model, frame, X_lazy)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert_array_equal(model.predict(X_lazy).compute(), expected.labels_)
    with pytest.raises(ValueError, match="same order"):
        model.predict(X_lazy[["b", "a", "c"]])


def test_integer_zarr_input(rng, tmp_path):
    X = (make_sorted_blobs(rng, 4000, 4) * 5).astype(np.int8)
    da.from_array(X, chunks=(1500, 3)).to_zarr(tmp_path / "rows")
    assert_same_fit(kdpck.KDPCKMeans(6), X, da.from_zarr(tmp_path / "rows"))


@pytest.mark.parametrize("container", [lambda x: x, dd.from_dask_array], ids=["array", "frame"])
def test_input_persisted_by_caller_stores_bounds(rng, monkeypatch, has_states, container):
    monkeypatch.setattr(dask_dataset.DaskDataset, "persist", lambda dataset, _: dataset)
    X = rng.normal(size=(300, 2))
    model = kdpck.KMeans(3, init=X[:3], tol=0, max_iter=2)
    assert_same_fit(model, X, container(da.from_array(X, (100, 2))).persist())
    assert has_states[-1]


def test_large_magnitudes_are_rescaled(rng):
    X = make_sorted_blobs(rng, 300, 2) * 1e140
    assert_same_fit(kdpck.KDPCKMeans(6), X, make_uneven_chunks(X))


def test_predictions_are_lazy_and_unaffected_by_refit(rng):
    X = make_sorted_blobs(rng, 300, 3, dtype="f4")
    model = kdpck.KDPCKMeans(6).fit(X)
    assert model.transform(make_unreadable_array((20, 3))).chunks == ((5,) * 4, (6,))
    lazy_results = model.predict(make_uneven_chunks(X)), model.transform(make_unknown_chunks(X))
    expected_results = model.predict(X), model.transform(X)
    model.fit(-X)
    for actual, expected in zip(dask.compute(*lazy_results), expected_results, strict=True):
        assert_array_equal(actual, expected, strict=True)
    with pytest.raises(ValueError, match="4 features"):
        model.predict(make_unreadable_array((20, 4)))
    with pytest.raises(TypeError, match="set_output"):
        model.set_output(transform="pandas").transform(make_unreadable_array((20, 3)))


@pytest.mark.parametrize(
    ("make_input", "message"),
    [
        (make_uneven_chunks, r"Column 1 of X contains a missing value \(NaN\), first in row 295\."),
        (
            lambda X: dd.from_pandas(pd.DataFrame(X, columns=["a", "b"]), npartitions=3),
            "Column 'b' of X .* first in row 95 of chunk 2",
        ),
    ],
    ids=["array", "frame"],
)
def test_nan_in_last_chunk_preserves_previous_model(rng, make_input, message):
    X = make_sorted_blobs(rng, 300, 2)
    model = kdpck.KDPCKMeans(3).fit(make_input(X.copy()))
    before, X[295, 1] = dict(vars(model)), np.nan
    for call in model.fit, lambda queries: model.predict(queries).compute():
        with pytest.raises(ValueError, match=message):
            call(make_input(X))
    assert vars(model).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(model).items())


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (da.ones(5), "two dimensions"),
        (da.ones((0, 2)), "no rows"),
        (da.ones((6, 2))[da.zeros(6, dtype=bool)], "no rows"),
        (da.ones((1, 2)), "n_clusters=2 is more"),
        (dd.from_pandas(pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})), "'b' of X contains text"),
        (dask.delayed(np.ones)((3, 2)), "Dask array or data frame"),
    ],
)
def test_invalid_input_raises(X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kdpck.KMeans(2).fit(X)


def test_pickle_omits_lazy_labels(rng):
    X = make_sorted_blobs(rng, 300, 2)
    model = kdpck.KDPCKMeans(6).fit(make_uneven_chunks(X))
    loaded = PublicNamesOnly(io.BytesIO(pickle.dumps(model))).load()
    assert vars(model).keys() - vars(loaded).keys() == {"labels_"}
    assert_array_equal(loaded.predict(X), model.labels_.compute())


@pytest.mark.parametrize("scheduler", ["threads", "sync"])
def test_fit_on_local_scheduler(rng, scheduler, capsys):
    X = make_sorted_blobs(rng, 4000, 2)
    with use_local_scheduler(scheduler):
        assert_same_fit(kdpck.KDPCKMeans(6, verbose=True), X, make_uneven_chunks(X))
    assert "Chunks" in capsys.readouterr().err
