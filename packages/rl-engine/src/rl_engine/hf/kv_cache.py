"""The local sampler's keys and values: one copy of each prompt's, and a row for each live sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rl_engine.hf.attention import merge_into

GROWTH_TOKENS = 64
Pair = tuple[Tensor, Tensor]


def attend_by_matmul(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float) -> Pair:
    """Output and log-sum-exp. Decoding has few queries, so their scores are small."""
    scores = (q @ k.mT).float() * scale
    if mask is not None:
        scores += mask
    return scores.softmax(-1).to(v.dtype) @ v, scores.logsumexp(-1)


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float) -> Pair:
    if q.is_cpu:
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            q, k, v, attn_mask=mask, scale=scale
        )
    return attend_by_matmul(q, k, v, mask, scale)


def _resized(store: Tensor, rows: int, tokens: int) -> Tensor:
    """Cut or padded with zeros: a masked key must still be finite."""
    return F.pad(store, (0, 0, 0, tokens - store.shape[2], 0, 0, 0, rows - len(store)))


class KVCache:
    """An `Attend` for one new token of every row. Tensors are (prompt or row, heads, tokens, head size)."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # Keys and values of layer `i` are at `2 * i` and `2 * i + 1`.
        self._prompts: list[Tensor] = []
        self._own: list[Tensor] = []
        self._prompt_lengths = np.zeros(0, np.int64)
        self._prompt_of_row = np.zeros(0, np.int64)
        self._lengths = np.zeros(0, np.int64)
        self._regrouped = False

    def add(self, prompts: list[Tensor], lengths: Sequence[int], samples: Sequence[int]) -> None:
        """Append prompts, padded to one length, each with `samples` empty rows."""
        live = np.unique(self._prompt_of_row)
        self._prompt_lengths = np.concatenate([self._prompt_lengths[live], lengths])
        new_rows = len(live) + np.repeat(np.arange(len(samples)), samples)
        self._prompt_of_row = np.concatenate([np.searchsorted(live, self._prompt_of_row), new_rows])
        self._lengths = np.concatenate([self._lengths, np.zeros_like(new_rows)])
        if len(live):
            width, kept = int(self._prompt_lengths.max()), self._tensor(live)
            for i, new in enumerate(prompts):
                parts = self._prompts[i][kept], new
                self._prompts[i] = torch.cat([_resized(part, len(part), width) for part in parts])
        else:
            self._prompts = prompts
            self._own = [store[:0, :, :0] for store in prompts]
        self._regrouped = True

    def drop(self, finished: Sequence[int]) -> list[int]:
        """Fill the finished rows' places with the last rows. Returns the old index of each new row."""
        gone, count = set(finished), len(self._lengths) - len(finished)
        holes = [row for row in finished if row < count]
        movers = [row for row in range(count, len(self._lengths)) if row not in gone]
        order = np.arange(count)
        order[holes] = movers
        used = int(self._lengths[movers].max(initial=0))
        if used:
            self._make_room()
            to, source = self._tensor(holes), self._tensor(movers)
            for store in self._own:
                store[to, :, :used] = store[source, :, :used]
        self._prompt_of_row, self._lengths = self._prompt_of_row[order], self._lengths[order]
        self._regrouped = True
        return order.tolist()

    def advance(self) -> Tensor:
        """Prepare for one more token in every row, and return those tokens' positions."""
        if self._regrouped:
            self._regroup()
        positions = self._tensor(self._prompt_lengths[self._prompt_of_row] + self._lengths)
        column, self._lengths = self._tensor(self._lengths), self._lengths + 1
        self._used = int(self._lengths.max())
        self._own_mask = self._mask(self._lengths, self._used)
        self._make_room()
        _, heads, _, width = self._own[0].shape
        self._slot = column.view(-1, 1, 1, 1).expand(-1, heads, 1, width)
        return positions

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        rows, heads, _, width = k.shape
        own_k = self._own[2 * layer][:rows, :, : self._used].scatter_(2, self._slot, k)
        own_v = self._own[2 * layer + 1][:rows, :, : self._used].scatter_(2, self._slot, v)
        # Query heads that share a key head count as several queries of it, so its keys are read once.
        q = q.reshape(rows * heads, -1, width)
        own = _attend(q.view(rows, heads, -1, width), own_k, own_v, self._own_mask, scale)

        # Likewise all rows of a prompt.
        prompt_k, prompt_v = self._prompts[2 * layer : 2 * layer + 2]
        grouped = q.index_select(0, self._to_prompts).view(len(prompt_k), heads, -1, width)
        out, lse = _attend(grouped, prompt_k, prompt_v, self._prompt_mask, scale)
        out = out.reshape(-1, *q.shape[1:]).index_select(0, self._to_rows).view_as(own[0])
        lse = lse.reshape(-1, q.shape[1]).index_select(0, self._to_rows).view_as(own[1])
        return merge_into(own, (out, lse)).reshape(rows, -1, 1, width)

    def arrays(self, layer: int) -> list[Any]:
        """On CPU: the prompts' keys, values and lengths, the rows' own, and each row's prompt."""
        prompts, own = (
            [x.numpy() for x in xs[2 * layer : 2 * layer + 2]] for xs in (self._prompts, self._own)
        )
        return [*prompts, self._prompt_lengths, *own, self._lengths, self._prompt_of_row]

    def _regroup(self) -> None:
        live, prompt_of_row = np.unique(self._prompt_of_row, return_inverse=True)
        # Copying the prompts pays only once a good part of them is finished.
        if len(live) <= 0.75 * len(self._prompt_lengths):
            self._prompts = [store[self._tensor(live)] for store in self._prompts]
            self._prompt_lengths, self._prompt_of_row = self._prompt_lengths[live], prompt_of_row
        counts = np.zeros_like(self._prompt_lengths)
        places = np.zeros_like(self._prompt_of_row)
        for row, prompt in enumerate(self._prompt_of_row):
            places[row] = counts[prompt]
            counts[prompt] += 1
        # Between queries in (row, head) order and in (prompt, head, place in its group) order.
        heads = self._prompts[0].shape[1]
        grouped = (self._prompt_of_row[:, None] * heads + np.arange(heads)) * counts.max() + places[:, None]
        by_row = np.zeros(len(counts) * heads * counts.max(), np.int64)
        by_row[grouped.ravel()] = np.arange(grouped.size)
        self._to_prompts, self._to_rows = self._tensor(by_row), self._tensor(grouped.ravel())
        self._prompt_mask = self._mask(self._prompt_lengths, self._prompts[0].shape[2])
        self._regrouped = False

    def _make_room(self) -> None:
        rows, used = len(self._lengths), int(self._lengths.max())
        if rows > len(self._own[0]) or used > self._own[0].shape[2]:
            for i, store in enumerate(self._own):
                self._own[i] = _resized(store, rows, used + max(GROWTH_TOKENS, used // 4))

    def _mask(self, lengths: np.ndarray, width: int) -> Tensor | None:
        if (lengths == width).all():
            return None
        hidden = np.where(np.arange(width) < lengths[:, None], 0, -np.inf).astype(np.float32)
        return torch.from_numpy(hidden[:, None, None]).to(self._device)

    def _tensor(self, values: Sequence[int] | np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self._device)
