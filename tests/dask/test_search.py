import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import kdpck
from kdpck._backend import memory
from kdpck._dask import graph, partition, shuffle

from .tools import (
    make_sorted_blobs,
    make_uneven_chunks,
    make_unknown_chunks,
    make_unreadable_array,
    use_local_scheduler,
)

pytestmark = pytest.mark.usefixtures("client")


def assert_same(actual, expected):
    (actual,) = dask.compute(actual)
    if isinstance(expected, tuple | list):
        assert type(actual) is type(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert_array_equal(actual, expected, strict=True)


def assert_same_csr(actual, expected):
    for name in "indptr", "indices", "data":
        assert_same(getattr(actual, name), getattr(expected, name))


def make_grid_rows(rng, n, d):
    """Return rows with many ties and duplicates."""
    return rng.integers(12 if d < 4 else 2, size=(n, d)).astype("f4")


def count_tasks(array, name):
    return sum(key[0] == f"kdpck-{name}" for key in array.__dask_graph__())


@pytest.mark.parametrize("d", [2, 10])
@pytest.mark.parametrize("side", ["self", "rows", "queries", "both"])
def test_tie_order_matches_in_memory_search(rng, side, d):
    X, queries = (
        make_grid_rows(rng, 600, d),
        None if side == "self" else make_grid_rows(rng, 500, d) + 0.5,
    )
    lazy = X if side == "queries" else make_uneven_chunks(X)
    Q = make_unknown_chunks(queries, 5) if side in ("queries", "both") else queries
    actual = kdpck.knn(lazy, 7, queries=Q)
    assert all(isinstance(x, da.Array) for x in actual)
    assert_same(actual, kdpck.knn(X, 7, queries=queries))


@pytest.mark.parametrize("kind", ["equal", "all", "cosine", "tiny", "mixed"])
def test_degenerate_inputs_over_many_partitions(rng, monkeypatch, kind):
    monkeypatch.setattr(partition, "MAX_PARTITION_ROWS", 9)
    monkeypatch.setattr(shuffle, "SPLIT_EVERY", 2)
    X, k, options = rng.normal(size=(60, 2)), 59 if kind == "all" else 3, {}
    if kind == "equal":
        X[5:] = 1
    elif kind == "cosine":
        X[::7], options["metric"] = 0, "cosine"
    elif kind == "tiny":
        X[40:] *= 1e-200
    elif kind == "mixed":
        X, options["queries"] = X.astype("f4"), X * 1e150
    with use_local_scheduler():
        assert_same(kdpck.knn(make_uneven_chunks(X), k, **options), kdpck.knn(X, k, **options))


def test_reported_float32_distance_as_radius_includes_its_row(rng):
    X = rng.normal(size=(60, 2)).astype("f4")
    distances, indices = kdpck.knn(X, 7, queries=X[:6])
    with use_local_scheduler():
        model = kdpck.NearestNeighbors().fit(da.from_array(X, chunks=(30, 2)))
        for i, radius in enumerate(distances[:, -1].tolist()):
            assert_array_equal(model.radius_neighbors(X[[i]], radius)[1][0], np.sort(indices[i]))


def test_distant_partitions_are_pruned(rng, monkeypatch):
    monkeypatch.setattr(partition, "MAX_PARTITION_ROWS", 200)
    X = rng.random((8000, 2))
    with use_local_scheduler():
        actual = kdpck.knn(da.from_array(X, chunks=(400, 2)), 4)
        assert 40 < count_tasks(actual[0], "search_partition") <= 40 * 8
        assert_same(actual, kdpck.knn(X, 4))


def test_shuffle_task_count_is_subquadratic():
    tables = [graph.make_constant_job((np.arange(256), np.full(256, i))) for i in range(256)]
    outputs = shuffle.shuffle_tables(tables, 256)
    assert len(graph.build_graph(outputs)) < 256 * 256 / 6
    with use_local_scheduler():
        assert_same(graph.compute(outputs[77:78]), [(np.full(256, 77), np.arange(256))])


@pytest.mark.parametrize("n", [1, 500])
def test_local_density(rng, n):
    X = make_sorted_blobs(rng, n, 3, dtype="f4")
    actual = kdpck.local_density(make_unknown_chunks(X), "auto")
    assert actual.dtype == np.float32
    assert_allclose(actual.compute(), kdpck.local_density(X, "auto"), rtol=1e-6)


@pytest.mark.parametrize("lazy_fit", [True, False])
def test_nearest_neighbors(rng, lazy_fit):
    X, queries = make_grid_rows(rng, 400, 2), rng.random((50, 2)) * 12
    expected = kdpck.NearestNeighbors(radius=1).fit(X)
    model = clone(expected).fit(make_uneven_chunks(X) if lazy_fit else X)
    for in_memory, lazy in (
        (None, None),
        (queries, queries),
        (queries, make_unknown_chunks(queries)),
    ):
        assert_same(model.kneighbors(lazy), expected.kneighbors(in_memory))
        assert_same_csr(
            model.radius_neighbors_graph(lazy, mode="distance", sort_results=True),
            expected.radius_neighbors_graph(in_memory, mode="distance", sort_results=True),
        )
    assert isinstance(model.kneighbors(queries, return_distance=False), np.ndarray)
    assert isinstance(
        model.kneighbors(make_uneven_chunks(queries), return_distance=False), da.Array
    )


def test_transformer(rng):
    X, model = make_grid_rows(rng, 200, 10), kdpck.KNeighborsTransformer()
    expected = model.fit_transform(X), model.transform(X)
    assert_same_csr(model.fit_transform(make_unknown_chunks(X)), expected[0])
    assert_same_csr(model.transform(make_unknown_chunks(X)), expected[1])


def compute_gaussian_weights(distances):
    return np.exp(-(distances**2))


@pytest.mark.parametrize("lazy", ["rows and targets", "rows", "neither"])
def test_classifier(rng, lazy):
    X, y = (
        make_sorted_blobs(rng, 400, 2) + 100,
        np.array(list("dcba"), object)[np.arange(400) // 100],
    )
    expected = kdpck.KNeighborsClassifier(weights=compute_gaussian_weights).fit(X, y)
    model = clone(expected).fit(
        X if lazy == "neither" else make_unknown_chunks(X),
        dd.from_pandas(pd.Series(y), npartitions=5) if "targets" in lazy else y,
    )
    queries = X + rng.normal(size=X.shape) / 4
    assert_same(model.classes_, expected.classes_)
    assert_same(model.predict(make_unknown_chunks(queries)), expected.predict(queries))
    assert_same(model.predict_proba(queries), expected.predict_proba(queries))
    assert model.score(make_unknown_chunks(queries), y) == expected.score(queries, y)


def test_multi_output_targets(rng):
    X, y = make_sorted_blobs(rng, 300, 10), rng.integers(3, size=(300, 2)) * [1, 5]
    for expected, method in [
        (kdpck.KNeighborsRegressor(weights="distance"), "predict"),
        (kdpck.KNeighborsClassifier(), "predict_proba"),
    ]:
        model = clone(expected).fit(make_unknown_chunks(X), make_uneven_chunks(y))
        assert isinstance(model.targets_, da.Array)
        assert_same(getattr(model, method)(None), getattr(expected.fit(X, y), method)(None))


@pytest.mark.parametrize(
    ("y", "message"), [(np.ones(9), "each of the 10 rows"), (np.arange(10) / 4, "continuous")]
)
def test_invalid_targets_raise(y, message):
    with pytest.raises(ValueError, match=message):
        kdpck.KNeighborsClassifier().fit(da.ones((10, 2), chunks=4), da.from_array(y, 3))


@pytest.mark.parametrize(
    ("d", "options"),
    [(2, {"normalize": True}), (10, {"metric": "cosine"}), (2, {"variant": "paper"})],
)
def test_kdpc(rng, d, options):
    X = make_sorted_blobs(rng, 900, d)
    X[100:140] = X[0]
    expected = kdpck.KDPC(noise_labels=True, **options).fit(X)
    model = clone(expected).fit(make_unknown_chunks(X))
    for name in "labels_", "density_", "delta_", "parent_", "center_indices_":
        assert_same(getattr(model, name), getattr(expected, name))
    queries = X[::3] + rng.normal(size=(300, d))
    assert_same(model.predict(make_unknown_chunks(queries)), expected.predict(queries))
    assert_same(expected.predict(make_unknown_chunks(queries)), expected.predict(queries))
    loaded = pickle.loads(pickle.dumps(model))
    assert_same(loaded.recut(2).labels_, expected.recut(2).labels_)
    with pytest.raises(ValueError, match="not saved with it"):
        loaded.predict(queries)


def test_kdpc_raises_when_client_memory_is_insufficient(monkeypatch):
    monkeypatch.setattr(memory, "get_free_bytes", lambda _: 10**8)
    with pytest.raises(MemoryError, match=r"200,000 rows on the client, .* 0\.2 GB"):
        kdpck.KDPC().fit(da.ones((200_000, 2)))


def test_pickling_dask_fitted_neighbors_raises():
    with pytest.raises(TypeError, match="saving it would load them"):
        pickle.dumps(kdpck.NearestNeighbors().fit(da.ones((10, 2))))


@pytest.mark.parametrize(
    "call",
    [
        kdpck.DensityPeaks().fit,
        kdpck.pairwise_distances,
        lambda X: kdpck.pairwise_distances(np.ones((2, 2)), X),
        lambda X: kdpck.pairwise_distances(dd.from_dask_array(X)),
        lambda X: kdpck.top_k(X, 1),
        lambda X: kdpck.metrics.pair_scores(np.ones(20), X[:, 0]),
        lambda X: kdpck.KMeans(1).fit(np.ones((20, 2)), sample_weight=X[:, 0]),
        lambda X: kdpck.KNeighborsRegressor().fit(np.ones((20, 2)), X),
        lambda X: kdpck.plot.clusters(kdpck.KMeans(1).fit(np.ones((20, 2))), X),
    ],
)
def test_unsupported_dask_input_raises_without_computing(call):
    with pytest.raises(TypeError, match="is a Dask collection"):
        call(make_unreadable_array((20, 2)))


def test_invalid_arguments_raise_before_computing():
    with pytest.raises(ValueError, match="queries has 3 columns"):
        kdpck.knn(make_unreadable_array((20, 2)), 1, queries=make_unreadable_array((20, 3)))
    with pytest.raises(ValueError, match="backend must be"):
        kdpck.knn(make_unreadable_array((20, 2)), 1, backend="cuda")


def test_merged_dataframe_keeps_target_order_or_raises(rng):
    table = pd.DataFrame({"a": rng.random(400), "b": rng.random(400), "key": np.arange(400) % 50})
    left, right = (dd.from_pandas(x, npartitions=4) for x in (table, table[["key"]][:50]))
    model = kdpck.KNeighborsRegressor(1)

    def fit_and_predict(dataframe):
        return model.fit(dataframe[["a", "b"]], dataframe["a"]).predict(table[["a", "b"]])

    assert_array_equal(fit_and_predict(left.merge(right, on="key")), table["a"])
    with use_local_scheduler("threads"), dask.config.set({"dataframe.shuffle.method": "disk"}):
        merged = right.merge(left, on="key")
        with pytest.raises(ValueError, match=r"new order.*persist"):
            fit_and_predict(merged)
        assert_array_equal(fit_and_predict(merged.persist()), table["a"])
