"""The squared distance for each norm order `p`, in the one summation order that defines it."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..._backend import Array, get_namespace

INNER_PRODUCT = 0.0
"""The `p` whose squared distance is the negated inner product. A tree cannot search it."""
FAST_ORDERS = 1.0, 2.0, math.inf, INNER_PRODUCT
"""The orders that need no powers, so that every path computes the same bits."""
MAX_POWER_EXPONENT = 900
"""Differences are divided by the largest, unless its power is within 2 to the ± this."""
ROOT_SPLITTER = 2.0**7 + 1
"""Rounds a root to 46 bits, so that an exact one, such as that of 3³ + 4³ + 5³, stays exact."""
ROOT_TOLERANCE = 1 + 2.0**-45
"""A root within this factor of the largest difference is that difference."""
BOX_BOUND_FACTOR = 1 - 2.0**-38
"""Rounded powers are not monotonic, so the distance to a box is reduced by this factor."""
MAX_SCAN_VALUES = 128
"""Array elements in a column up to which one cumulative sum is faster than a call for each."""


def pair_values(a: Array, b: Array, p: float) -> Array:
    """Return the operand of `reduce_columns`: differences, or else negated products."""
    return -a * b if p == INNER_PRODUCT else a - b


def reduce_columns[Batch](
    get_diffs: Callable[[Batch], Array], batches: Sequence[Batch], p: float = 2.0
) -> Array:
    """Return the squared `p`-norm of differences, in column order.

    `get_diffs` returns a new array, which holds a batch of columns along its first axis.
    """
    if p == 2:
        return _sum_columns(map(_square, map(get_diffs, batches)))
    if p == INNER_PRODUCT:
        return _sum_columns(map(get_diffs, batches))
    if p == 1:
        return _square(_sum_columns(abs(get_diffs(batch)) for batch in batches))
    largest: Any = None
    for batch in batches:
        xp = get_namespace(diffs := abs(get_diffs(batch)))
        maxima = diffs[0, ...] if diffs.shape[0] == 1 else xp.max(diffs, axis=0)
        largest = maxima if largest is None else xp.maximum(largest, maxima)
    if p == math.inf:
        return _square(largest)
    limit, is_finite = 2.0 ** (MAX_POWER_EXPONENT / p), largest < math.inf
    is_extreme = ((largest >= limit) & is_finite) | ((largest <= 1 / limit) & (largest > 0))
    scale = xp.where(is_extreme, largest, 1.0)
    total = _sum_columns((abs(get_diffs(batch)) / scale) ** p for batch in batches)
    root = xp.where(is_finite, total ** (1 / p) * scale, 0.0)
    split = root * ROOT_SPLITTER
    root = split - (split - root)
    return _square(xp.where(root <= largest * ROOT_TOLERANCE, largest, root))


def _square(values: Array) -> Array:
    values *= values
    return values


def _sum_columns(terms: Iterable[Array]) -> Array:
    total = None
    for batch in terms:
        if (
            total is None
            and isinstance(batch, np.ndarray)
            and batch.size <= MAX_SCAN_VALUES * len(batch)
        ):
            total = np.add.accumulate(batch)[-1]  # Unlike a sum, this is sequential.
            continue
        for j in range(batch.shape[0]):
            if total is None:  # A copy, so that the result does not keep all of `batch` alive.
                total = batch[j, ...] if batch.shape[0] == 1 else batch[j, ...] + 0.0
            else:
                total += batch[j, ...]
    return total
