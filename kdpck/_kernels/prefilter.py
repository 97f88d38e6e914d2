"""The contract of a prefilter: a faster `Kernels.select_candidates` that some processors have."""

from typing import NamedTuple, Protocol

from .._backend import Array
from .structures import CandidateLists, Float32Transform

MAX_CODE, MAX_CODE_SQ_NORM = 90, 2**15 - 1
"""A row of integers within this absolute value and squared norm is encoded without error."""
ENCODED_ROW_ALIGNMENT = 32
"""`Prefilter.encode_rows` writes from a multiple of this position."""


class EncodedRows(NamedTuple):
    """Rows quantized to int8, with a step and a norm term each, in the prefilter's own layout."""

    words: Array
    steps: Array
    norm_terms: Array


class PrefilterTile(NamedTuple):
    """The encoded rows at the positions from `start` up to `stop`."""

    values: Array
    indices: Array | None
    """The row of `values` at each position. If None, that is the position itself."""
    encoded: EncodedRows
    start: int
    stop: int


class Prefilter(Protocol):
    """Excludes most pairs by the products of their encoded rows, and *refines* the others."""

    def allocate_encoded_rows(self, n: int, d: int, /) -> EncodedRows: ...

    def encode_rows(
        self,
        transform: Float32Transform,
        X: Array,
        relative_error: float,
        out: EncodedRows,
        start: int,
        /,
    ) -> None:
        """Encode ``transform.project(X)`` at the positions of `out` from `start` on.

        The bounds of two rows allow for `relative_error` times the sum of their squared norms.
        """

    def select_candidates(
        self,
        transform: Float32Transform,
        queries: PrefilterTile,
        lists: CandidateLists,
        rows: PrefilterTile,
        budgets: Array,
        reverse_lists: CandidateLists | None,
        rank_filter: tuple[Array, Array] | None,
        /,
    ) -> None:
        """Do what `Kernels.select_candidates` does, with positions as ids.

        A listed bound comes from the differences of two rows' `values`, so its error is relative
        to their distance. Each refined pair that a query does not list is subtracted from its
        entry in `budgets`. Once that is negative the query is skipped, and its list is invalid.
        """
