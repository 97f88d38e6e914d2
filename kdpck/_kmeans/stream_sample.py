"""A weighted sample of a stream, whose size does not grow with the rows seen.

A row is kept with a probability that grows with its weight, with its squared error and as its
cluster is lighter, and its weight is divided by that probability. Weighted sums over the sample
are then unbiased, and neither far rows nor small clusters are missed.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from .._backend import Array, ExecutionContext, to_host
from .._backend.indexing import flatnonzero, take
from .._data.dataset import Chunk
from .._search import Points
from .._validation.sparse import export_sparse, wrap_csr
from .sampling import WeightedSample, find_nearest_centers
from .stream_state import SamplePart
from .stream_step import RowErrors

GOLDEN_RATIO_FRACTION = 0.6180339887498949
"""Its multiples, modulo 1, cover the unit interval evenly, also at any fixed stride."""

MIN_RELATIVE_WEIGHT = 2.0**-100
MIN_SQ_ERROR = 2.0**-800
"""These bounds keep the rates finite for an empty cluster, and for rows without error."""


class SamplingRule(NamedTuple):
    """A row's probability is ``weight * (cluster_rates[label] + sq_distance * error_rate)``.

    It is at least `min_probability` for a row whose weight is given and positive.
    """

    cluster_rates: Array
    error_rate: float
    min_probability: float
    phase: float
    """The uniform number of row 0. Those of later rows depend only on their indices."""


def make_sampling_rule(
    rate: float, row_rate: float, cluster_fractions: Array, mean_sq_error: float, phase: float
) -> SamplingRule:
    """Return a rule that keeps `rate` rows for each unit of weight, on average.

    Half of those are drawn by squared error, a quarter by weight, and a quarter evenly from the
    clusters, which have the host `cluster_fractions` of the weight. A few heavy rows can use up
    all three shares, so each row also has half of `row_rate`, its probability by count alone.
    """
    relative_weights = np.maximum(cluster_fractions * len(cluster_fractions), MIN_RELATIVE_WEIGHT)
    cluster_rates = (1 / relative_weights + 1) * (rate / 4)
    error_rate = rate / 2 / max(mean_sq_error, MIN_SQ_ERROR)
    return SamplingRule(cluster_rates, error_rate, row_rate / 2, phase)


def sample_chunk(
    context: ExecutionContext,
    chunk: Chunk,
    centers: Points,
    errors: RowErrors | None,
    rule: SamplingRule,
    offset: int,
    earlier_probabilities: Array | None = None,
) -> SamplePart:
    """Sample the rows of a chunk that begins at `offset`. Missing `errors` are computed.

    A chunk that is itself a sample has `earlier_probabilities`.
    """
    xp, X = context.xp, chunk.points.values
    labels, sq_distances = errors or find_nearest_centers(context, chunk.points, centers)
    with np.errstate(over="ignore", invalid="ignore"):  # A far row of weight 0 can give NaN.
        factors = sq_distances * rule.error_rate
        factors += take(context.device.transfer(rule.cluster_rates), labels)
        probabilities = factors if chunk.weights is None else factors * chunk.weights
    if chunk.weights is not None:
        is_raised = (probabilities < rule.min_probability) & (chunk.weights > 0)
        probabilities = xp.where(is_raised, rule.min_probability, probabilities)
    indices = xp.arange(offset, offset + X.shape[0], dtype=xp.float64, device=factors.device)
    uniform = indices * GOLDEN_RATIO_FRACTION + rule.phase
    kept = flatnonzero(uniform - xp.floor(uniform) < probabilities)
    kept_probabilities = take(probabilities, kept)
    kept_probabilities = xp.where(kept_probabilities < 1, kept_probabilities, 1.0)
    weights = (1.0 if chunk.weights is None else take(chunk.weights, kept)) / kept_probabilities
    if earlier_probabilities is not None:
        kept_probabilities *= take(earlier_probabilities, kept)
    return take(X, kept), weights, kept_probabilities


def store_part(part: SamplePart, scale: float, weight_scale: float) -> SamplePart:
    """Return `part` on the host, without the scales of one call."""
    values, weights, probabilities = map(to_host, part)
    values = export_sparse(values if scale == 1 else values / scale)
    return values, weights * weight_scale, probabilities


def load_sample(
    context: ExecutionContext, parts: list[SamplePart], meta: Points, scale: float
) -> tuple[WeightedSample, Array]:
    """Join stored `parts`, in the dtype of `meta` and with weights that sum to 1.

    Also returns the probabilities, on the host.
    """
    matrices, *columns = zip(*parts, strict=True)
    weights, probabilities = map(np.concatenate, columns)
    if any(map(issparse, matrices)):
        values: Array = wrap_csr(vstack([csr_array(x) for x in matrices], format="csr"))
    else:
        values = np.concatenate(matrices)
    points = Points(context.device.transfer(values), 0.0).rescale(meta.values.dtype, scale)
    sample = WeightedSample(
        context.arange(len(weights)),
        meta._replace(values=points.values),
        context.device.transfer(weights / weights.sum()),
    )
    return sample, probabilities
