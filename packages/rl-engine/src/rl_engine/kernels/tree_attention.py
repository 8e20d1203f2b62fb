"""Attention over a prefix tree, and its gradient. torch's CPU kernel is slow on a tree's short blocks.

Keys and values are (tokens, heads, size), and queries are (tokens, key heads, their query heads, size).
A token sees the key at `i` if it lies in [i, ends[i]). A tile is TILE neighbouring queries of one key head.
Its scores are (keys, queries), so that vectors run along the queries, however few the keys.
A NaN can reach every query of its tile, even through a masked key.
"""

import numpy as np
from numba import f8, i8, intp, prange

from rl_engine.kernels import MULTIPLE
from rl_engine.kernels.compiling import Array, Indices, compiled, dense, kernel
from rl_engine.kernels.pointwise import exp, f32
from rl_engine.kernels.products import LINE, add_product

TILE = MULTIPLE
KEYS = 96
"""The keys that meet a tile at once."""
_FORWARD = dense(4), dense(3), dense(4), dense(3), dense(3), f8, i8[::1]


@compiled
def _zeros(rows: int, columns: int) -> Array:
    """Starting on a cache line."""
    room = np.zeros(rows * columns + LINE, np.float32)
    skip = -np.int64(room.ctypes.data) // 4 % LINE
    return room[skip : skip + rows * columns].reshape(rows, columns)


@compiled
def _read(x: Array, head: int, first: int, size: int, scale: f32) -> tuple[Array, Array]:
    """A tile times `scale`, and its transpose."""
    tile, transposed = _zeros(TILE, x.shape[3]), _zeros(x.shape[3], TILE)
    for query in range(size):
        token, member = divmod(first + query, x.shape[2])
        for i in range(x.shape[3]):
            tile[query, i] = transposed[i, query] = x[token, head, member, i] * scale
    return tile, transposed


@compiled
def _write(x: Array, head: int, first: int, tile: Array, scales: Array) -> None:
    for query in range(len(tile)):
        token, member = divmod(first + query, x.shape[2])
        for i in range(x.shape[3]):
            x[token, head, member, i] = tile[query, i] * scales[query]


@compiled
def _runs(first: int, last: int, ends: Indices) -> list[tuple[int, int]]:
    """The keys that some token from `first` to `last` sees, as ranges."""
    runs, start = [], 0
    while start <= last:
        stop = start
        while stop <= last and ends[stop] > first and stop - start < KEYS:
            stop += 1
        if stop > start:
            runs.append((start, stop))
        start = stop if stop > start else ends[start]
    return runs


@compiled
def _mask(scores: Array, start: int, first: int, group: int, ends: Indices) -> None:
    for key in range(len(scores)):
        low, high = (start + key) * group - first, ends[start + key] * group - first
        for query in range(TILE):
            scores[key, query] = f32(0) if low <= query < high else f32(-np.inf)


@compiled
def _fold(scores: Array, peak: Array, total: Array, result: Array) -> None:
    """Online softmax: scores become shares of the new peak, and what was summed so far is rescaled to it."""
    before = peak.copy()
    for key in range(len(scores)):
        for query in range(TILE):
            peak[query] = max(peak[query], scores[key, query])
    for query in range(TILE):
        change = exp(before[query] - peak[query])
        total[query] *= change
        for i in range(result.shape[1]):
            result[query, i] *= change
    for key in range(len(scores)):
        for query in range(TILE):
            scores[key, query] = exp(scores[key, query] - peak[query])
            total[query] += scores[key, query]


@kernel(*_FORWARD, intp, parallel=True)
def forward(
    out: Array, lse: Array, q: Array, k: Array, v: Array, scale: float, ends: Indices, threads: int
) -> None:
    """`lse` is (key heads, tiles, TILE)."""
    tokens, heads, group, width = q.shape
    for thread in prange(threads):
        room = _zeros(KEYS, TILE)
        for job in range(np.int64(thread), heads * lse.shape[1], threads):
            head, tile = divmod(job, lse.shape[1])
            first, size = tile * TILE, min(TILE, tokens * group - tile * TILE)
            _, queries = _read(q, head, first, size, f32(scale))
            result, peak, total = _zeros(TILE, width), np.full(TILE, f32(-3e38)), np.zeros(TILE, f32)
            for start, stop in _runs(first // group, (first + size - 1) // group, ends):
                scores = room[: stop - start]
                _mask(scores, start, first, group, ends)
                add_product(scores, k[start:stop, head], queries)
                _fold(scores, peak, total, result)
                add_product(result, scores.T, v[start:stop, head])
            for query in range(TILE):
                lse[head, tile, query] = peak[query] + np.log(total[query]) if query < size else np.inf
                total[query] = f32(1) / total[query]
            _write(out, head, first, result[:size], total)


@kernel(dense(4), dense(5), dense(4), *_FORWARD, parallel=True)
def backward(
    grad_q: Array,
    grad_kv: Array,
    grad: Array,
    out: Array,
    lse: Array,
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    ends: Indices,
) -> None:
    """A head's tiles are dealt into parts, each with its own sums in `grad_kv`: (parts, 2, *k.shape)."""
    tokens, heads, group, width = q.shape
    for job in prange(heads * len(grad_kv)):
        head, part = divmod(np.int64(job), len(grad_kv))
        room, more_room, delta = _zeros(KEYS, TILE), _zeros(KEYS, TILE), np.empty(TILE, f32)
        for tile in range(part, lse.shape[1], len(grad_kv)):
            first, size = tile * TILE, min(TILE, tokens * group - tile * TILE)
            queries, queries_t = _read(q, head, first, size, f32(scale))
            grads, grads_t = _read(grad, head, first, size, f32(1))
            _, outs_t = _read(out, head, first, size, f32(1))
            delta.fill(0)
            for i in range(width):
                for query in range(TILE):
                    delta[query] += outs_t[i, query] * grads_t[i, query]
            result = _zeros(TILE, width)
            for start, stop in _runs(first // group, (first + size - 1) // group, ends):
                shares, grad_scores = room[: stop - start], more_room[: stop - start]
                _mask(shares, start, first, group, ends)
                add_product(shares, k[start:stop, head], queries_t)
                grad_scores.fill(0)
                add_product(grad_scores, v[start:stop, head], grads_t)
                for key in range(len(shares)):
                    for query in range(TILE):
                        shares[key, query] = share = exp(shares[key, query] - lse[head, tile, query])
                        grad_scores[key, query] = (grad_scores[key, query] - delta[query]) * share
                add_product(result, grad_scores.T, k[start:stop, head])
                add_product(grad_kv[part, 0, start:stop, head], grad_scores, queries)
                add_product(grad_kv[part, 1, start:stop, head], shares, grads)
            _write(grad_q, head, first, result[:size], np.full(TILE, f32(scale)))
