"""Dispatch each primitive to its Triton kernel if that has passed its self-test."""

import math
from collections.abc import Callable
from functools import partialmethod
from typing import Any

from ..._backend import Array, get_namespace
from ..portable import PortableKernels
from ..structures import CandidateLists, KDTree, NeighborFilter
from ..triton_support import report_fallback
from . import GpuKernels, self_tests
from .candidates import MAX_LIST_LENGTH
from .distances import MIN_TRANSPOSED_ROWS
from .launch import KernelBuildError
from .top_k import MAX_K
from .verdicts import find_failure, record_failure

Variant = tuple[Any, ...] | None
"""The parameters of the self-test that covers a call, or None if no kernel supports the call."""


def _get_dtype(x: Array) -> str:
    return "float32" if x.dtype.itemsize == 4 else "float64"


def _describe_arrays(*arrays: Array) -> tuple[Any, ...]:
    """Return the feature count, followed by each array's dtype."""
    return arrays[0].shape[-1], *map(_get_dtype, arrays)


def _describe_distances(A: Array, B: Array, *outputs: Array) -> tuple[Any, ...]:
    """Begin with a row count for which the distance kernel uses the same memory layout."""
    is_transposed = min(A.shape[0], B.shape[0]) >= MIN_TRANSPOSED_ROWS
    return MIN_TRANSPOSED_ROWS if is_transposed else 37, *_describe_arrays(A, B, *outputs)


def _describe_top_k(values: Array, k: int, largest: bool) -> Variant:
    xp = get_namespace(values)
    is_supported = k <= MAX_K and values.dtype in (xp.float32, xp.float64)
    return (_get_dtype(values), k, largest) if is_supported else None


def _describe_knn(tree: KDTree, queries: Array, k: int, allowed: NeighborFilter) -> Variant:
    dtype = "float64" if tree.float32_arrays is None else _get_dtype(queries)
    return (queries.shape[0], dtype, k, *(x is not None for x in allowed)) if k <= MAX_K else None


def _describe_candidates(*arguments: Any) -> Variant:
    (lists, X), rank_filter = arguments[2:4], arguments[6] if len(arguments) > 6 else None
    variant = *_describe_arrays(X), lists.ids.shape[1], rank_filter is not None
    return variant if lists.ids.shape[1] <= MAX_LIST_LENGTH else None


_DESCRIBERS: dict[str, Callable[..., Variant]] = {
    "compute_sq_distances": _describe_distances,
    "compute_paired_sq_distances": lambda A, i, B, j: _describe_arrays(A, B),
    "compute_distances": lambda A, B, e, out: (e.take_sqrt, *_describe_distances(A, B, out)),
    "select_top_k": _describe_top_k,
    "sort_nodes": lambda X, *_: _describe_arrays(X),
    "query_tree_knn": _describe_knn,
    "select_candidates": _describe_candidates,
    "prepare_centers": lambda transform, centers, *_: _describe_arrays(transform.origin, centers),
    "assign_labels": lambda X, _, c: _describe_arrays(c.transform.origin, c.values),
    "update_bounds": lambda *_: (),
    "apply_reassignments": lambda *_: (),
    "accumulate_cluster_sums": lambda X, *_: _describe_arrays(X),
    "sum_moves": lambda X, weights, *_: (*_describe_arrays(X), weights is not None),
    "compute_group_statistics": lambda sums, anchors, centers: _describe_arrays(centers),
}
"""For each primitive that `_dispatch` handles, a function from its arguments to its variant."""


class VerifiedKernels(PortableKernels):
    """A primitive whose kernel fails its self-test takes the portable path, or raises."""

    filters_in_float32 = True

    def _dispatch(self, primitive: str, *arguments: Any) -> Any:
        if (variant := _DESCRIBERS[primitive](*arguments)) is None:
            return getattr(super(), primitive)(*arguments)
        # These two share a data layout, so one verdict must cover both.
        tested = "assign_labels" if primitive == "prepare_centers" else primitive
        test = getattr(self_tests, f"check_{tested}")
        if (failure := find_failure(self.context, test, *variant)) is None:
            try:
                return getattr(GpuKernels(self.context), primitive)(*arguments)
            except KernelBuildError as error:  # Other strides or alignments need another binary.
                record_failure(
                    self.context, failure := f"building it raised {error}", test, *variant
                )
                if primitive == "select_candidates":  # Some tiles may have been merged already.
                    _invalidate_lists(arguments)
        report_fallback(self.context, f"The Triton kernel {tested!r}", failure)
        return getattr(super(), primitive)(*self._adapt_arguments(primitive, *arguments))

    def _adapt_arguments(self, primitive: str, *arguments: Any) -> tuple[Any, ...]:
        """Convert the outputs of other fused kernels to what a portable primitive requires."""
        if primitive == "assign_labels":
            X, indices, centers = arguments
            return X, indices, super().prepare_centers(centers.transform, centers.values)
        if primitive == "sum_moves":  # The portable sum follows the order of the moves.
            X, weights, moves, anchors = arguments
            return X, weights, self.context.xp.sort(moves, stable=False), anchors
        return arguments


def _invalidate_lists(arguments: tuple[Any, ...]) -> None:
    """Give the candidate lists bounds that certify nothing, so that the search is repeated."""
    for lists in (x for x in arguments if isinstance(x, CandidateLists)):
        lists.bounds[...], lists.ids[...] = -math.inf, -1


for _primitive in _DESCRIBERS:
    setattr(VerifiedKernels, _primitive, partialmethod(VerifiedKernels._dispatch, _primitive))
