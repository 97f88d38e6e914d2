"""Lower bounds on squared distances from float16 products, for `candidates` and `assign`.

A point ``a`` of a `Float32Transform` is rounded to ``â``: float16 values times a power of two,
its *scale*. Products of those are exact, so tensor cores give ``L = |â - b̂|`` about as
well as float32 would; they truncate their sums, which takes twice the `relative_error`.
Rounding has moved the pair by at most ``r = |a - â| + |b - b̂|``, and for any ε,

    |a - b|² ≥ (1 - ε) L² - r² / ε ≥ (1 - ε) L² - 2 (|a - â|² + |b - b̂|²) / ε.

That is ``norm_term(a) + norm_term(b) - 2 (1 - ε) â·b̂``. Bounding the error of the product
itself would lose 2⁻¹⁰ of the squared norms, and this loses about 2⁻¹⁵ of them.

*Packed* rows are a tuple of their float16 values, their scales and their norm terms.
"""

import triton
import triton.language as tl

from ..._backend import Array, ExecutionContext
from ..structures import UNDERFLOW, Float32Transform
from .language import exp2, get_block_indices, load_strided
from .launch import Strided, get_exponent, launch, next_power_of_2

ROW_PADDING = 128
"""Packed row counts are multiples of this, which every `BLOCK_M` and `BLOCK_N` divides."""
MIN_BLOCK_K, MAX_BLOCK_K = 16, 128
"""Features in one `tl.dot`, for rows that fit in one."""
LOOP_BLOCK_K = 64
"""Features in one `tl.dot`, for longer rows."""
PACK_TILE_SIZE = 2048
"""Elements that one program packs at a time."""

INFINITY = tl.constexpr(float("inf"))
_EPSILON, _UNDERFLOW = tl.constexpr(2.0**-8), tl.constexpr(UNDERFLOW)


def get_feature_blocks(d: int) -> dict[str, int]:
    """Return the padded feature count of packed rows, and the features in one `tl.dot`."""
    block_k = max(MIN_BLOCK_K, next_power_of_2(d)) if d <= MAX_BLOCK_K else LOOP_BLOCK_K
    return {"PADDED_D": d + -d % block_k, "BLOCK_K": block_k}


def encode_transform(transform: Float32Transform) -> tuple[Array, float, float]:
    return transform.origin, get_exponent(transform.scale), transform.relative_error


def pack_rows(
    context: ExecutionContext,
    transform: Float32Transform,
    X: Array,
    transposed: Array | None = None,
) -> tuple[Array, ...]:
    """Return the packed rows of `X`, and copy ``X.T`` into `transposed` if that is given."""
    xp, (m, d) = context.xp, X.shape
    blocks, size = get_feature_blocks(d), m + -m % ROW_PADDING
    values = context.empty((size, blocks["PADDED_D"]), xp.float16)
    packed = values, context.empty(size, xp.float32), context.empty(size, xp.float32)
    arguments = Strided(X), encode_transform(transform), packed, transposed, m
    block_m = PACK_TILE_SIZE // blocks["BLOCK_K"]
    launch(pack_kernel, (size // block_m,), *arguments, D=d, **blocks, BLOCK_M=block_m)
    return packed


@triton.jit
def load_points(
    X: tl.tuple, rows: tl.tensor, row_mask: tl.tensor, transform: tl.tuple, columns: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Apply a result of `encode_transform` to a tile of `X`."""
    mask = row_mask[:, None] & (columns < D)[None, :]
    origin = tl.load(transform[0] + columns, columns < D)
    values = load_strided(X, rows[:, None], columns[None, :], mask)
    values = values * exp2(transform[1]).to(origin.dtype) - origin[None, :]
    return tl.where(mask, values.to(tl.float32), 0.0)


@triton.jit
def _round_points(points: tl.tensor, scale: tl.tensor, relative_error: tl.tensor) -> tl.tuple:
    """Return a tile in float16, and its contribution to each row's norm term."""
    values = (points * (1 / scale)[:, None]).to(tl.float16)
    rounded = values.to(tl.float32) * scale[:, None]
    sq_norms = tl.sum(rounded * rounded, 1)
    sq_errors = tl.sum((points - rounded) * (points - rounded), 1)
    return values, sq_norms * (1 - _EPSILON) * (1 - 2 * relative_error) - sq_errors * (2 / _EPSILON)


@triton.jit
def pack_tile(
    X: tl.tuple, rows: tl.tensor, mask: tl.tensor, transform: tl.tuple, out: tl.tensor,
    out_rows: tl.tensor,
    D: tl.constexpr, PADDED_D: tl.constexpr, BLOCK_K: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Round ``X[rows]`` into `out`. Returns the first `BLOCK_K` columns, scales and norm terms."""
    columns = tl.arange(0, BLOCK_K)
    head_points = load_points(X, rows, mask, transform, columns, D)
    max_abs = tl.maximum(tl.max(tl.abs(head_points), 1), 2.0**-60)
    for j in range(BLOCK_K, PADDED_D, BLOCK_K):
        points = load_points(X, rows, mask, transform, j + columns, D)
        max_abs = tl.maximum(max_abs, tl.max(tl.abs(points), 1))
    scale = (max_abs.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True)
    head, norm_term = _round_points(head_points, scale, transform[2])
    if out is not None:
        tl.store(out + out_rows[:, None] * PADDED_D + columns[None, :], head)
        for j in range(BLOCK_K, PADDED_D, BLOCK_K):
            tail_points = load_points(X, rows, mask, transform, j + columns, D)
            values, term = _round_points(tail_points, scale, transform[2])
            tl.store(out + out_rows[:, None] * PADDED_D + j + columns[None, :], values)
            norm_term += term
    return head, scale, norm_term - _UNDERFLOW


@triton.jit(do_not_specialize=["m"])
def pack_kernel(
    X: tl.tuple, transform: tl.tuple, packed: tl.tuple, transposed: tl.tensor, m: tl.tensor,
    D: tl.constexpr, PADDED_D: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Rows past `m` are padding, and get infinite norm terms."""
    rows = get_block_indices(BLOCK_M)
    mask = rows < m
    _, scale, norm_term = pack_tile(X, rows, mask, transform, packed[0], rows, D, PADDED_D, BLOCK_K)
    tl.store(packed[1] + rows, scale)
    tl.store(packed[2] + rows, tl.where(mask, norm_term, INFINITY))
    if transposed is not None:
        for j in range(0, PADDED_D, BLOCK_K):
            columns = (j + tl.arange(0, BLOCK_K)).to(tl.int64)[None, :]
            tile_mask = mask[:, None] & (columns < D)
            values = load_strided(X, rows[:, None], columns, tile_mask)
            tl.store(transposed + columns * m + rows[:, None], values, tile_mask)


@triton.jit
def load_packed(
    values: tl.tensor, rows: tl.tensor, j: tl.tensor, PADDED_D: tl.constexpr, BLOCK_K: tl.constexpr
) -> tl.tensor:
    return tl.load(values + rows[:, None] * PADDED_D + j + tl.arange(0, BLOCK_K)[None, :])


@triton.jit
def scan_bounds(
    A: tl.tensor, a: tl.tensor, head: tl.tensor, scale: tl.tensor, B: tl.tuple,
    rank_limit: tl.tensor, ranks: tl.tensor, start: tl.tensor, stop: tl.tensor, stride: tl.tensor,
    PADDED_D: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_N: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Bound the rows ``A[a]`` against tiles of the packed `B`, without a branch or a reduction.

    `head` is the first `BLOCK_K` columns of ``A[a]``, whose norm terms the bounds omit. Returns
    the minimum bound in each lane, its row of `B`, and the minimum of all other bounds.
    """
    lanes = tl.arange(0, BLOCK_N)
    best = tl.full((a.shape[0], BLOCK_N), INFINITY, tl.float32)
    second, best_starts = best, tl.zeros(best.shape, tl.int32)
    for tile_start in range(start, stop, stride):
        b = tl.cast(tile_start, tl.int64) + lanes
        products = tl.dot(head, tl.trans(load_packed(B[0], b, 0, PADDED_D, BLOCK_K)))
        if PADDED_D > BLOCK_K:
            for j in range(BLOCK_K, PADDED_D, BLOCK_K):
                left = load_packed(A, a, j, PADDED_D, BLOCK_K)
                right = load_packed(B[0], b, j, PADDED_D, BLOCK_K)
                products = tl.dot(left, tl.trans(right), products)
        factor = scale[:, None] * (2 * _EPSILON - 2)
        bounds = tl.fma(products * tl.load(B[1] + b)[None, :], factor, tl.load(B[2] + b)[None, :])
        if ranks is not None:
            is_allowed = tl.load(ranks + b, b < stop, 0)[None, :] < rank_limit[:, None]
            bounds = tl.where(is_allowed, bounds, INFINITY)
        best_starts = tl.where(bounds < best, tile_start, best_starts)
        second = tl.minimum(second, tl.maximum(best, bounds))
        best = tl.minimum(best, bounds)
    return best, best_starts + lanes[None, :], tl.min(second, 1)


@triton.jit
def find_min_id(values: tl.tensor, target: tl.tensor, ids: tl.tensor) -> tl.tensor:
    """Return, for each row, the minimum of `ids` where `values` equals its `target`."""
    return tl.min(tl.where(values == target[:, None], ids, 2**31 - 1), 1)
