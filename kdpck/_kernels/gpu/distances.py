"""Distances from direct differences."""

import math

import triton
import triton.language as tl

from ..._backend import Array
from ..._backend.indexing import cdiv, make_contiguous
from ..interface import Kernels
from ..portable import distances as portable
from ..structures import DistanceEpilogue
from .language import exp2, get_block_indices, get_pointers, load_strided
from .launch import Strided, get_exponent, launch

MAX_DIRECT_FEATURES = 512
"""Beyond this many features, a float64 matrix product and its checks replace differences."""
MIN_TRANSPOSED_ROWS, MIN_TRANSPOSED_FEATURES = 257, 5
"""From this shape on, the kernel reads column-major copies, with coalesced loads."""
TILE_ROWS, TILE_COLUMNS = 32, 128
"""The shape of one program's tile of the distance matrix."""
PAIRS_PER_PROGRAM = 128

_BLOCK_K = tl.constexpr(64)
"""Features in one partial sum of float32 squares, which limits its rounding error."""
_MIN_FLOAT32_SUM, _MAX_FLOAT32_SUM = tl.constexpr(2.0**-80), tl.constexpr(2.0**120)


def compute_sq_distances(kernels: Kernels, A: Array, B: Array) -> Array:
    out = kernels.context.empty((A.shape[0], B.shape[0]), kernels.context.xp.float64)
    _launch_distances(kernels, A, B, DistanceEpilogue(False, 1.0, math.inf), out)
    return out


def compute_distances(
    kernels: Kernels, A: Array, B: Array, epilogue: DistanceEpilogue, out: Array
) -> None:
    if A.shape[1] > MAX_DIRECT_FEATURES and not _are_float32(kernels, A, B, out):
        return portable.compute_distances(kernels, A, B, epilogue, out)
    for tile in kernels.context.make_tiles(A.shape[0], 24 * A.shape[1]):
        _launch_distances(kernels, A[tile, :], B, epilogue, out[tile, :])


def _are_float32(kernels: Kernels, *arrays: Array) -> bool:
    return all(x.dtype == kernels.context.xp.float32 for x in arrays)


def _launch_distances(
    kernels: Kernels, A: Array, B: Array, epilogue: DistanceEpilogue, out: Array
) -> None:
    xp, (m, n), d = kernels.context.xp, out.shape, A.shape[1]
    is_float32 = _are_float32(kernels, A, B, out)
    if d >= MIN_TRANSPOSED_FEATURES and min(m, n) >= MIN_TRANSPOSED_ROWS:
        dtype = xp.float32 if is_float32 else xp.float64
        A, B = (make_contiguous(xp.astype(x.T, dtype, copy=False)).T for x in (A, B))
    arguments = Strided(A), Strided(B), Strided(out), m, n, get_exponent(epilogue.factor)
    options = {"TAKE_SQRT": epilogue.take_sqrt, "USE_FLOAT32": is_float32, "D": d}
    grid = (cdiv(m, TILE_ROWS) * cdiv(n, TILE_COLUMNS),)
    launch(distances_kernel, grid, *arguments, **options, BLOCK_M=TILE_ROWS, BLOCK_N=TILE_COLUMNS)


@triton.jit(do_not_specialize=["m", "n"])
def distances_kernel(
    A: tl.tuple, B: tl.tuple, out: tl.tuple, m: tl.tensor, n: tl.tensor, exponent: tl.tensor,
    TAKE_SQRT: tl.constexpr, USE_FLOAT32: tl.constexpr, D: tl.constexpr, BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:  # fmt: skip
    # The grid has one axis, since a second would be limited to 65,535 programs.
    tile, n_column_tiles = tl.program_id(0).to(tl.int64), tl.cdiv(n, BLOCK_N)
    a = (tile // n_column_tiles * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    b = (tile % n_column_tiles * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    mask, needs_float64 = (a < m) & (b < n), m > 0
    if USE_FLOAT32:
        sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for start in range(0, D, _BLOCK_K):
            partial_sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
            for column in range(start, tl.minimum(start + _BLOCK_K, D)):
                diff32 = load_strided(A, a, column, a < m) - load_strided(B, b, column, b < n)
                partial_sums = tl.fma(diff32, diff32, partial_sums)
            sums += partial_sums
        # A tile with a sum that may have underflowed or overflowed is computed again.
        is_unsafe = mask & ((sums < _MIN_FLOAT32_SUM) | (sums > _MAX_FLOAT32_SUM))
        needs_float64 = tl.max(is_unsafe.to(tl.int32)) > 0
        if not needs_float64:
            values = tl.sqrt_rn(sums) if TAKE_SQRT else sums
            tl.store(get_pointers(out, a, b), values * exp2(exponent).to(tl.float32), mask)
    if needs_float64:
        total = tl.zeros((BLOCK_M, BLOCK_N), tl.float64)
        for j in range(D):
            left = load_strided(A, a, j, a < m).to(tl.float64)
            diff = left - load_strided(B, b, j, b < n).to(tl.float64)
            total += diff * diff
        if TAKE_SQRT:
            total = tl.sqrt(total)
        tl.store(get_pointers(out, a, b), total * exp2(exponent), mask)


def compute_paired_sq_distances(kernels: Kernels, A: Array, i: Array, B: Array, j: Array) -> Array:
    m, out = i.shape[0], kernels.context.empty(i.shape, kernels.context.xp.float64)
    grid, arguments = (cdiv(m, PAIRS_PER_PROGRAM),), (Strided(A), i, Strided(B), j, out, m)
    launch(paired_distances_kernel, grid, *arguments, D=A.shape[1], BLOCK_M=PAIRS_PER_PROGRAM)
    return out


@triton.jit(do_not_specialize=["m"])
def paired_distances_kernel(
    A: tl.tuple, a_indices: tl.tensor, B: tl.tuple, b_indices: tl.tensor, out: tl.tensor,
    m: tl.tensor,
    D: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    pairs = get_block_indices(BLOCK_M)
    mask = pairs < m
    a, b = tl.load(a_indices + pairs, mask, 0), tl.load(b_indices + pairs, mask, 0)
    total = tl.zeros((BLOCK_M,), tl.float64)
    for j in tl.range(D, loop_unroll_factor=8):
        left = load_strided(A, a, j, mask).to(tl.float64)
        diff = left - load_strided(B, b, j, mask).to(tl.float64)
        total += diff * diff
    tl.store(out + pairs, total, mask)
