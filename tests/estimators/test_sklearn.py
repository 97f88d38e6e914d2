import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

import kdpck

from ..reference import grid_blobs

RANDOM_START = (
    "Weights equal repeated rows in Lloyd's iteration, but not in choosing its start; "
    "scikit-learn's KMeans is excused for the same reason."
)


def expected_failures(estimator):
    if isinstance(estimator, kdpck.KMeans | kdpck.KDPCKMeans | kdpck.MiniBatchKMeans):
        checks = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
        return dict.fromkeys(checks, RANDOM_START)
    return {}


@parametrize_with_checks(
    [
        kdpck.KMeans(3),
        kdpck.KDPCKMeans(3),
        kdpck.KDPCKMeans(3, variant="paper", normalize=True),
        kdpck.MiniBatchKMeans(3),
        kdpck.KDPC(),
        kdpck.KDPC(3, variant="paper"),
        kdpck.DensityPeaks(),
        kdpck.NearestNeighbors(),
        kdpck.KNeighborsClassifier(),
        kdpck.KNeighborsClassifier(weights="distance", metric="cosine"),
        kdpck.KNeighborsRegressor(),
        kdpck.KNeighborsTransformer(),
        kdpck.LocalOutlierFactor(),
        kdpck.LocalOutlierFactor(novelty=True),
        kdpck.RadiusNeighborsClassifier(),
        kdpck.RadiusNeighborsRegressor(),
        kdpck.KNeighborsClassifier(metric="precomputed"),
    ],
    expected_failed_checks=expected_failures,
)
@pytest.mark.filterwarnings("ignore:n_neighbors=20 is more than n_samples")
def test_conformance(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("follower", "k"),
    [
        (DBSCAN(eps=0.8, metric="precomputed"), 40),
        (Isomap(n_neighbors=10, metric="precomputed", eigen_solver="dense"), 10),
        (TSNE(perplexity=5, metric="precomputed", init="random", max_iter=250, random_state=0), 16),
    ],
)
def test_the_transformer_feeds_scikit_learn(rng, follower, k):
    X = rng.normal(size=(60, 3))
    method = "fit_predict" if isinstance(follower, DBSCAN) else "fit_transform"
    # t-SNE's threads stall each other on a busy machine.
    with threadpool_limits(1):
        ours, theirs = (
            getattr(make_pipeline(module.KNeighborsTransformer(n_neighbors=k), follower), method)(X)
            for module in (kdpck, neighbors)
        )
    assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "parameter", "best"),
    [
        (kdpck.KNeighborsClassifier(), "n_neighbors", 2),
        (kdpck.KDPC(), "n_clusters", 4),
        (kdpck.KDPCKMeans(), "n_clusters", 4),
        (kdpck.DensityPeaks(), "n_clusters", 4),
    ],
)
def test_grid_search_in_a_pipeline(rng, model, parameter, best):
    X, y = grid_blobs(rng, 2, 60)
    search = GridSearchCV(
        Pipeline([("scale", StandardScaler()), ("model", model)]),
        {f"model__{parameter}": [2, 4, 150]},
        scoring="adjusted_rand_score",
        cv=KFold(3, shuffle=True, random_state=0),
    )
    assert search.fit(X, y).best_params_ == {f"model__{parameter}": best}
    assert search.best_score_ == 1


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("make", [kdpck.KMeans, kdpck.KDPCKMeans])
def test_set_output_and_feature_names(rng, library, make):
    X = library.DataFrame({"a": rng.normal(size=30), "b": rng.normal(size=30)})
    model = make(2).set_output(transform=library.__name__)
    found = model.fit_transform(X)
    assert isinstance(found, library.DataFrame)
    assert list(found.columns) == [f"{make.__name__.lower()}{i}" for i in range(2)]
    assert model.feature_names_in_.tolist() == ["a", "b"]
