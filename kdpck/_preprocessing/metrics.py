"""The metrics by name. Add a metric here."""

import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from .._data.distance_table import PRECOMPUTED
from .._data.metric import EUCLIDEAN, InnerProduct, Metric, Minkowski, SquaredEuclidean
from .._validation.warn import warn_caller
from .haversine import Haversine
from .unit_norm import Cosine

MANHATTAN, CHEBYSHEV = Metric("manhattan", 1.0), Metric("chebyshev", math.inf)
METRICS: dict[str, Metric] = {
    **dict.fromkeys(["euclidean", "l2"], EUCLIDEAN),
    **dict.fromkeys(["manhattan", "l1", "cityblock"], MANHATTAN),
    **dict.fromkeys(["chebyshev", "infinity"], CHEBYSHEV),
    "sqeuclidean": SquaredEuclidean("sqeuclidean"),
    "cosine": Cosine("cosine"),
    "haversine": Haversine("haversine"),
    "precomputed": PRECOMPUTED,
}
LARGEST_INNER_PRODUCT = InnerProduct("inner_product")
MINKOWSKI_NAMES = "minkowski", "p"
CENTROID_NAMES = [name for name, metric in METRICS.items() if metric.has_centroids]
_NAMED_ORDERS = {metric.p: metric for metric in (MANHATTAN, EUCLIDEAN, CHEBYSHEV)}


def resolve_metric(
    metric: Any, p: Any = 2, metric_params: Any = None, other_names: Collection[str] = ()
) -> Metric:
    """Return the metric for scikit-learn's parameters. A `Metric` is returned as it is.

    As there, `p` applies only to ``"minkowski"``, and ``metric_params["p"]`` overrides it.
    `other_names` are those that the caller handles itself, for the error message.
    """
    if isinstance(metric, Metric):
        return metric
    if not isinstance(metric, str) or not (metric in METRICS or metric in MINKOWSKI_NAMES):
        if isinstance(metric, str) and metric == LARGEST_INNER_PRODUCT.name:
            raise ValueError(
                "metric='inner_product' is not a distance, so only kdpck.knn accepts it. "
                "The nearest distance is metric='cosine'."
            )
        names = ", ".join(map(repr, [*METRICS, "minkowski", *other_names]))
        raise ValueError(
            f"metric must be one of {names}; got {metric!r}. For another distance, compute the "
            "matrix with scikit-learn or SciPy, and give it to an estimator with "
            "metric='precomputed'."
        )
    if metric_params is not None:
        p = _check_metric_params(metric, metric_params).get("p", p)
    return METRICS.get(metric) or _resolve_order(p)


def warn_if_order_is_ignored(metric: Any, p: Any) -> None:
    """Warn about a `p` without its `metric`, in a call whose default metric is Euclidean."""
    if isinstance(metric, str) and metric == EUCLIDEAN.name and p not in (2, None):
        warn_caller(f"p={p!r} has no effect with metric='euclidean'. Pass metric='minkowski'.")


def resolve_knn_metric(metric: Any, p: Any) -> Metric:
    """Like `resolve_metric`, for the one function that also ranks by a similarity."""
    if isinstance(metric, str) and metric == LARGEST_INNER_PRODUCT.name:
        return LARGEST_INNER_PRODUCT
    return resolve_metric(metric, p, other_names=[LARGEST_INNER_PRODUCT.name])


def resolve_centroid_metric(metric: Any) -> Metric:
    """Return the metric of a K-means estimator, whose centers must be means."""
    if isinstance(metric, str) and metric in CENTROID_NAMES:
        return METRICS[metric]
    raise ValueError(
        f"metric must be one of {', '.join(map(repr, CENTROID_NAMES))} for K-means, since a mean "
        f"minimizes no other; got {metric!r}. KDPC accepts more metrics."
    )


def get_fitted_metric(attributes: Mapping[str, Any]) -> Metric:
    """Return the metric that the fitted `attributes` of an estimator describe."""
    name = attributes["effective_metric_"]
    return METRICS.get(name) or Minkowski(name, attributes["effective_metric_params_"]["p"])


def _check_metric_params(metric: str, metric_params: Any) -> Mapping[str, Any]:
    if not isinstance(metric_params, Mapping):
        raise TypeError(f"metric_params must be a dict or None; got {metric_params!r}.")
    for key, value in metric_params.items():
        if key == "w" and value is not None:
            raise ValueError(
                "The column weights metric_params['w'] are not supported. Multiply the columns "
                "by w ** (1 / p), which gives the same distances."
            )
        if key == "squared":
            raise ValueError("squared is not supported. Use metric='sqeuclidean' or 'euclidean'.")
        if key != "w" and (key != "p" or metric not in MINKOWSKI_NAMES):
            raise ValueError(
                f"metric_params[{key!r}] is not supported with metric={metric!r}; the only "
                "parameter is 'p', for metric='minkowski'."
            )
    return metric_params


def _resolve_order(p: Any) -> Metric:
    if type(p) is not int and (not isinstance(p, Real) or isinstance(p, bool)):
        raise TypeError(f"p must be a number with metric='minkowski'; got {p!r}.")
    if not (order := float(p)) >= 1:
        raise ValueError(
            f"p must be at least 1, since a lower order is not a norm; got p={p!r}. "
            "The nearest is p=1, the Manhattan distance."
        )
    return _NAMED_ORDERS.get(order) or Minkowski("minkowski", order)
