"""Validate parameters. Each error names the parameter, its value and what is allowed."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from .warn import warn_caller


def check_positive_int(name: str, value: Any, maximum: int | None = None, unit: str = "") -> int:
    """Return `value` as an integer from 1 to `maximum`, which is the number of `unit`."""
    if type(value) is not int and (not isinstance(value, Integral) or isinstance(value, bool)):
        raise TypeError(f"{name} must be an integer; got {value!r}.")
    count = int(value)
    if count < 1:
        raise ValueError(f"{name} must be at least 1; got {count}.")
    if maximum is not None and count > maximum:
        raise ValueError(f"{name}={count} is more than the {maximum} {unit}.")
    return count


def check_positive_int_or_auto(
    name: str, value: Any, maximum: int | None = None, unit: str = ""
) -> int | None:
    """Like `check_positive_int`, but ``"auto"`` gives None."""
    if isinstance(value, str):
        if value != "auto":
            raise ValueError(f"{name} must be 'auto' or an integer; got {value!r}.")
        return None
    return check_positive_int(name, value, maximum, unit)


def check_n_neighbors(value: Any, n: int) -> int | None:
    """Check `n_neighbors` for a search that excludes each row from its own neighbors."""
    return check_positive_int_or_auto("n_neighbors", value, n - 1, f"other rows (n_samples={n})")


def check_non_negative(name: str, value: Any, allow_infinity: bool = False) -> float:
    """Return `value` as a float that is not negative."""
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    if not (0 <= float(value) < math.inf or (allow_infinity and value == math.inf)):
        raise ValueError(
            f"{name} must be {'' if allow_infinity else 'finite and '}not negative; got {value!r}."
        )
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        allowed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {allowed}; got {value!r}.")
    return value


def check_bool(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def make_random_state(random_state: Any) -> np.random.RandomState:
    """Return a generator for a seed, a generator of either kind, or None."""
    if isinstance(random_state, np.random.Generator):
        return np.random.RandomState(random_state.bit_generator)
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        # Seeding the default generator would take a fifth of a small fit.
        return np.random.RandomState(np.random.PCG64(random_state))
    try:
        return check_random_state(random_state)
    except ValueError as error:
        raise ValueError(f"random_state is not usable: {error}") from error


def make_sklearn_random_state(random_state: Any) -> np.random.RandomState:
    """Like `make_random_state`, but a seed gives the numbers that it does in scikit-learn."""
    is_seed = isinstance(random_state, int | np.integer) and 0 <= random_state < 2**32
    return np.random.RandomState(random_state) if is_seed else make_random_state(random_state)


def check_k(k: Any, n_samples: int, query_is_train: bool, name: str = "k") -> int:
    """Check a neighbor count. A training row is not its own neighbor."""
    unit = f"{'other ' if query_is_train else ''}rows of the indexed data (n_samples = {n_samples})"
    return check_positive_int(name, k, n_samples - query_is_train, unit)


def warn_too_few_distinct_rows(n_distinct: int, n_clusters: int) -> None:
    """Warn if `n_distinct` is below `n_clusters`."""
    if n_distinct < n_clusters:
        warn_caller(
            f"X has only {n_distinct} distinct rows, fewer than n_clusters={n_clusters}.",
            ConvergenceWarning,
        )
