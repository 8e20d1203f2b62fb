"""Attention for one new token in each row."""

import numpy as np
from numba import f8, i8, prange

from rl_engine.kernels.compiling import Array, Indices, dense, kernel
from rl_engine.kernels.pointwise import softmax
from rl_engine.kernels.products import add_dots, add_product

_STORES = dense(4), dense(4), i8[::1]


@kernel(dense(2), dense(2), dense(2), f8, *_STORES, *_STORES, i8[::1], parallel=True)
def attend(
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    prompt_k: Array,
    prompt_v: Array,
    prompt_lengths: Indices,
    own_k: Array,
    own_v: Array,
    lengths: Indices,
    prompt_of_row: Indices,
) -> None:
    """Stores `k` and `v` as each row's last, and overwrites `q` with the result. Stores are `KVCache`'s."""
    heads, width = own_k.shape[1], own_k.shape[3]
    # Query heads that share a key head count as several queries of it, so its keys are read once.
    grouped = q.reshape(len(q), heads, -1, width)
    for job in prange(heads * len(q)):
        head, row = divmod(np.int64(job), len(q))
        prompt, own = prompt_of_row[row], lengths[row]
        shared, queries = prompt_lengths[prompt], grouped[row, head]
        for i in range(width):
            own_k[row, head, own - 1, i] = k[row, head * width + i]
            own_v[row, head, own - 1, i] = v[row, head * width + i]
        scores = np.zeros((len(queries), shared + own), np.float32)
        add_dots(scores[:, :shared], queries, prompt_k[prompt, head, :shared])
        add_dots(scores[:, shared:], queries, own_k[row, head, :own])
        for query in range(len(scores)):
            softmax(scores[query], np.float32(scale))
        queries.fill(0)
        add_product(queries, scores[:, :shared], prompt_v[prompt, head, :shared])
        add_product(queries, scores[:, shared:], own_v[row, head, :own])
