"""Properties that hold for any data. `nox -s properties` tries many more examples."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kdpck
from kdpck._kernels.portable.distances import MAX_DIRECT_FEATURES

from . import reference
from .conftest import force_algorithm
from .search.test_knn import KINDS, assert_exact

pytestmark = pytest.mark.filterwarnings("ignore:X has only .* distinct rows")

SIZES = st.builds(int.__add__, st.sampled_from([8, 16, 32, 64, 128, 256]), st.integers(-1, 1))
WIDTHS = st.sampled_from([1, 2, 3, 7, 8, 9, 16, 17, 33, 70])
ROUTES = st.sampled_from(["tree", "products", "brute force"])
METRICS = st.sampled_from(["euclidean", "cosine"])


@st.composite
def matrices(draw, kinds=tuple(KINDS), dtypes=("f4", "f8"), rescaled=True):
    """Draw rows of some hard kind, in numbers at and around the edges of tiles."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    X = KINDS[draw(st.sampled_from(kinds))](rng, draw(SIZES | st.integers(7, 300)), draw(WIDTHS))
    if rescaled:
        X = (X + draw(st.sampled_from([0, 0, 48.5, 1.7e9]))) * 10.0 ** draw(st.integers(-20, 7))
    return rng.permutation(X).astype(draw(st.sampled_from(dtypes)))


def assert_equal_fits(a, b):
    for name, value in vars(a).items():
        if name.endswith("_"):
            assert_array_equal(getattr(b, name), value, err_msg=name)


@settings(max_examples=3 * settings().max_examples)
@given(X=matrices(), k=st.integers(1, 40), route=ROUTES, asked=st.integers(0, 5))
def test_search_gives_the_one_order(backend, X, k, route, asked):
    rows, queries = (X[asked:], X[: 7 * asked]) if asked else (X, None)
    with force_algorithm(route):
        assert_exact(backend, rows, min(k, len(rows) - 1), queries)


@given(X=matrices(), route=ROUTES, share=st.floats(0, 1))
def test_a_radius_takes_in_exactly_the_rows_within_it(backend, X, route, share):
    table = np.sqrt(reference.compute_sq_distances(X, X))
    radius = np.quantile(table, share**4, method="lower")
    with force_algorithm(route):
        model = kdpck.NearestNeighbors(radius=radius).fit(backend.to_device(X))
        graph = model.radius_neighbors_graph(backend.to_device(X), mode="distance")
    assert_array_equal(graph.indices, np.nonzero(table <= radius)[1])
    assert_array_equal(graph.data, table[table <= radius])


@given(X=matrices())
def test_dense_distances_are_within_their_stated_error(backend, X):
    found = backend.to_numpy(kdpck.pairwise_distances(backend.to_device(X)))
    assert_allclose(
        found, np.sqrt(reference.compute_sq_distances(X, X)), 3e-6 if X.itemsize == 4 else 1e-10
    )


@given(X=matrices(), k=st.integers(1, 40), largest=st.booleans())
def test_top_k_is_the_start_of_a_stable_sort(backend, X, k, largest):
    expected = np.argsort(-X.T if largest else X.T, axis=1, stable=True)[:, :k]
    found = kdpck.top_k(backend.to_device(X.T), expected.shape[1], largest=largest)[1]
    assert_array_equal(backend.to_numpy(found), expected)


@given(X=matrices(), metric=METRICS, cuts=st.sets(st.integers(1, 6)))
def test_batching_queries_changes_nothing(X, metric, cuts):
    assume(X.any(axis=1).sum() >= 3)
    model, batches = kdpck.NearestNeighbors(metric=metric).fit(X), np.split(X, sorted(cuts))
    for whole, parts in zip(
        model.kneighbors(X), zip(*map(model.kneighbors, batches), strict=True), strict=True
    ):
        assert_array_equal(np.concatenate(parts), whole)
    model = kdpck.KDPCKMeans(3, metric=metric).fit(X)
    assert_array_equal(np.concatenate([*map(model.predict, batches)]), model.labels_)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (kdpck.KDPCKMeans, {}),
        (kdpck.KMeans, {"random_state": 0}),
        (kdpck.KDPC, {}),
        (kdpck.KDPC, {"variant": "paper"}),
        (kdpck.DensityPeaks, {}),
    ],
)
@given(
    X=matrices(),
    metric=METRICS,
    route=ROUTES,
    n_jobs=st.integers(2, 5),
    kernels=st.sampled_from(["fused", "portable"]),
    memory=st.sampled_from([0.3, 2, 256]),
)
def test_threads_memory_and_kernels_change_nothing(
    make, options, X, metric, route, n_jobs, kernels, memory
):
    assume(X.any(axis=1).sum() >= 3)
    expected = make(3, n_jobs=1, metric=metric, **options).fit(X)
    with kdpck.config_context(kernels=kernels, working_memory=memory), force_algorithm(route):
        found = make(3, n_jobs=n_jobs, metric=metric, **options).fit(X)
    if make is kdpck.DensityPeaks and kernels == "portable" and X.shape[1] > MAX_DIRECT_FEATURES:
        assert_allclose(found.density_, expected.density_, rtol=1e-7)  # Sums of rounded products.
    else:
        assert_equal_fits(expected, found)


@pytest.mark.parametrize("make", [kdpck.KDPC, kdpck.KDPCKMeans, kdpck.DensityPeaks])
@given(X=matrices(), k=st.integers(1, 6), route=ROUTES)
def test_a_parent_is_the_nearest_denser_row(make, X, k, route):
    """So few neighbours leave many parents beyond the list."""
    with force_algorithm(route):
        model = make(2, **({} if make is kdpck.DensityPeaks else {"n_neighbors": k})).fit(X)
    order, table = np.argsort(-model.density_, stable=True), reference.compute_sq_distances(X, X)
    ranks, top, rest = np.argsort(order), order[0], order[1:]
    denser = np.where(ranks < ranks[:, None], table, np.inf)
    assert (model.parent_[top], model.delta_[top]) == (-1, np.sqrt(table[top].max()))
    assert_array_equal(model.parent_[rest], denser.argmin(axis=1)[rest])
    assert_array_equal(model.delta_[rest], np.sqrt(denser.min(axis=1))[rest])


@given(X=matrices(), K=st.integers(1, 7))
def test_the_error_never_rises(X, K):
    errors = []
    for max_iter in 1, 2, 3, 8:
        model = kdpck.KMeans(K, init=X[:K], max_iter=max_iter, tol=0).fit(X)
        errors.append(reference.compute_sq_distances(X, model.cluster_centers_).min(axis=1).sum())
        assert model.inertia_ == pytest.approx(errors[-1], rel=1e-7, abs=0)
    assert (np.diff(errors) <= 1e-9 * np.array(errors[1:])).all()


@given(
    X=matrices(),
    K=st.integers(1, 7),
    variant=st.sampled_from(["robust", "paper"]),
    space=st.sampled_from([{}, {"normalize": True}, {"metric": "cosine"}]),
    max_iter=st.sampled_from([1, 300]),
)
def test_labels_are_what_predict_gives(backend, X, K, variant, space, max_iter):
    assume("metric" not in space or X.any(axis=1).sum() >= K)  # Zero rows have no direction.
    model = kdpck.KDPCKMeans(K, variant=variant, max_iter=max_iter, **space).fit(
        backend.to_device(X)
    )
    labels = backend.to_numpy(model.labels_)
    assert_array_equal(labels, backend.to_numpy(model.predict(backend.to_device(X))))
    if not space:
        assert_array_equal(
            labels,
            reference.compute_sq_distances(X, backend.to_numpy(model.cluster_centers_)).argmin(1),
        )


@given(X=matrices(["normal", "two scales"], ["f8"], rescaled=False), data=st.data())
def test_integer_weights_act_as_repeated_rows(X, data):
    weights = np.resize(data.draw(st.lists(st.integers(0, 4), min_size=1)), len(X))
    weights[:4] += 1
    weighted = kdpck.KMeans(4, init=X[:4], tol=0).fit(X, sample_weight=weights)
    repeated = kdpck.KMeans(4, init=X[:4], tol=0).fit(np.repeat(X, weights, axis=0))
    assert_array_equal(np.repeat(weighted.labels_, weights), repeated.labels_)
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-9)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_, abs=1e-9)


@given(X=matrices(["normal", "offset", "duplicates"], rescaled=False), power=st.floats(-1, 1))
def test_the_size_of_the_unit_changes_no_answer(X, power):
    scale = 2.0 ** round(power * (90 if X.itemsize == 4 else 950))
    (near, rows), (far, same_rows) = kdpck.knn(X, 5), kdpck.knn(X * scale, 5)
    assert_array_equal(same_rows, rows)
    assert_array_equal(far, near * scale)
    assert_array_equal(kdpck.pairwise_distances(X * scale), kdpck.pairwise_distances(X) * scale)
    assert_array_equal(kdpck.local_density(X * scale, 5), kdpck.local_density(X, 5))
    for model in kdpck.KDPCKMeans(3), kdpck.KDPC(3), kdpck.DensityPeaks(3):
        assert_array_equal(model.fit_predict(X * scale), model.fit_predict(X))
