"""Matrix products that add to their result, in tiles of four rows whose sums stay in registers.

Nothing checks bounds: in the right factor, a row must be adjacent values, and whole multiples of WIDTH long.
The order of each sum depends on neither the other rows nor the number of threads.
"""

import numpy as np
from numba import f4, intp, prange

from rl_engine.kernels.compiling import Array, compiled, dense, kernel
from rl_engine.kernels.simd import LANES, PARTS, WIDTH, add_to, along, down, fma, prefetch, spread, totals

ROWS = 4
LINE = 16
"""The values in a cache line."""
# Blocks of these sizes stay in the second-level cache.
INPUT_ROWS, RESULT_ROWS, DEPTH = 64, 288, 128

_SLICE = f4[:, :]


@compiled(inline="always")
def _tile(first: int, count: int) -> tuple[int, int, int, int]:
    """Past the end, the last row stands in."""
    return first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)


@kernel(_SLICE, _SLICE, _SLICE)
def add_dots(out: Array, x: Array, y: Array) -> None:
    """out += x @ y.T, for few rows of x, laid out as y's are. y's next rows arrive during the work."""
    rows, depth = x.shape
    pace = -(-LANES * PARTS // -(-rows // ROWS))
    column = 0
    while column < len(y):
        step = 1 if column + PARTS <= len(y) else 0
        ahead = 0
        for first in range(0, rows, ROWS):
            a, b, c, d = _tile(first, rows)
            sum_a = sum_b = sum_c = sum_d = spread(0)
            for k in range(0, depth, LANES):
                for line in range(0, WIDTH, LINE):
                    if not line or pace > LINE:
                        prefetch(y, column + 2 * PARTS, ahead + line)
                ahead += pace
                shared = down(y, column, k, step)
                sum_a = fma(down(x, a, k, 0), shared, sum_a)
                sum_b = fma(down(x, b, k, 0), shared, sum_b)
                sum_c = fma(down(x, c, k, 0), shared, sum_c)
                sum_d = fma(down(x, d, k, 0), shared, sum_d)
            sums = totals(sum_a), totals(sum_b), totals(sum_c), totals(sum_d)
            for row in range(ROWS):
                for part in range(PARTS):
                    if first + row < rows and (step or not part):
                        out[np.uint64(first + row), np.uint64(column + part)] += sums[row][part]
        column += PARTS if step else 1


@kernel(_SLICE, _SLICE, _SLICE)
def add_product(out: Array, x: Array, y: Array) -> None:
    """out += x @ y, where x may have any strides."""
    rows, depth = x.shape
    for start in range(0, depth, DEPTH):
        for column in range(0, y.shape[1], WIDTH):
            for first in range(0, rows, ROWS):
                a, b, c, d = _tile(first, rows)
                for row in range(ROWS):
                    for line in range(0, WIDTH, LINE):
                        prefetch(out, first + row, column + line)
                sum_a = sum_b = sum_c = sum_d = spread(0)
                for k in range(np.uint64(start), np.uint64(min(start + DEPTH, depth))):
                    shared = along(y, k, column)
                    sum_a = fma(spread(x[a, k]), shared, sum_a)
                    sum_b = fma(spread(x[b, k]), shared, sum_b)
                    sum_c = fma(spread(x[c, k]), shared, sum_c)
                    sum_d = fma(spread(x[d, k]), shared, sum_d)
                for row, total in enumerate((sum_a, sum_b, sum_c, sum_d)):
                    if first + row < rows:
                        add_to(out, first + row, column, total)


@compiled(inline="always")
def _share(count: int, thread: int, threads: int) -> tuple[int, int]:
    size = -(-count // (threads * ROWS)) * ROWS
    return min(thread * size, count), min((thread + 1) * size, count)


@kernel(dense(2), dense(2), dense(2), intp, parallel=True)
def add_projection(out: Array, x: Array, weight: Array, threads: int) -> None:
    """out += x @ weight.T"""
    for thread in prange(threads):
        start, stop = _share(len(weight), np.int64(thread), threads)
        for first in range(0, len(x), INPUT_ROWS):
            rows = slice(first, first + INPUT_ROWS)
            add_dots(out[rows, start:stop], x[rows], weight[start:stop])


@kernel(dense(2), _SLICE, dense(2), intp, parallel=True)
def add_large_product(out: Array, x: Array, y: Array, threads: int) -> None:
    """out += x @ y"""
    for thread in prange(threads):
        start, stop = _share(len(out), np.int64(thread), threads)
        for first in range(start, stop, RESULT_ROWS):
            rows = slice(first, min(first + RESULT_ROWS, stop))
            add_product(out[rows], x[rows], y)
