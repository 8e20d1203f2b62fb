"""Attention over a prefix tree, which computes no masked block and builds no mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention.bias import causal_lower_right
from transformers import AttentionInterface

from rl_engine import kernels
from rl_engine.hf.tree import Block

IMPLEMENTATION = "rl_engine"


class Attend(Protocol):
    """Tensors are (batch, heads, tokens, head size). Keys and values may have fewer heads than queries."""

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor: ...


def _attention(
    module: Any, q: Tensor, k: Tensor, v: Tensor, _mask: None, *, attend: Attend, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """What the model calls. It hands over to the `attend` that came with this forward pass."""
    width = v.shape[-1]
    if q.shape[-1] != width:  # MLA. The fused kernels want one head size, and zeros change nothing.
        q, k, v = (F.pad(x, (0, max(width, q.shape[-1]) - x.shape[-1])) for x in (q, k, v))
    # Under autocast, the rotary embedding leaves queries and keys in fp32.
    out = attend(module.layer_idx, q.to(v.dtype), k.to(v.dtype), v, scaling)
    return (out if out.shape[-1] == width else out[..., :width]).transpose(1, 2), None


AttentionInterface.register(IMPLEMENTATION, _attention)


def merge_into(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> Tensor:
    """Attention over two sets of keys, from the output and log-sum-exp over each."""
    share = torch.sigmoid(second[1] - first[1]).unsqueeze(-1)
    return first[0].lerp_(second[0], share.to(first[0].dtype))


@dataclass(frozen=True)
class TreeAttention:
    blocks: Sequence[Block]

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        if q.is_cpu and q.dtype == torch.float32 and kernels.suit([q.shape[-1]]):
            return _Compiled.apply(q, k, v, scale, self.blocks)
        attend = _ByKeys.apply if q.is_cpu else attend_by_queries
        return attend(q, k, v, scale, self.blocks)


def attend_by_queries(q: Tensor, k: Tensor, v: Tensor, scale: float, blocks: Sequence[Block]) -> Tensor:
    """One call for each block's queries, on its ancestors' keys. On a GPU that is FlashAttention."""
    sizes = [block.stop - block.start for block in blocks]
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    queries, keys, values = (x.split(sizes, 2) for x in (q, k, v))
    path: list[int] = []
    outputs = []
    for index, block in enumerate(blocks):
        path = [*(above for above in path if blocks[above].end > block.start), index]
        seen_k, seen_v = (torch.cat([parts[above] for above in path], 2) for parts in (keys, values))
        bias = causal_lower_right(sizes[index], seen_k.shape[2])
        outputs.append(F.scaled_dot_product_attention(queries[index], seen_k, seen_v, bias, scale=scale))
    return torch.cat(outputs, 2)


class _ByKeys(torch.autograd.Function):
    """The CPU kernel takes only dense masks, so it is run on each block's keys and the results are merged.

    It aligns causality at the top left, so the queries past a block see all of it.
    """

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, scale: float, blocks: Sequence[Block]) -> Tensor:
        batch, heads, tokens, width = q.shape
        out = q.new_empty(batch, tokens, heads, width).transpose(1, 2)
        lse = q.new_empty(batch, heads, tokens, dtype=torch.float32)
        written = 0
        for start, stop, end in blocks:
            part = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                q[:, :, start:end], k[:, :, start:stop], v[:, :, start:stop], is_causal=True, scale=scale
            )
            so_far = out[:, :, start:end], lse[:, :, start:end]
            if start < written:
                merge_into(so_far, part)
                torch.logaddexp(so_far[1], part[1], out=so_far[1])
            else:
                so_far[0][:], so_far[1][:] = part
                written = end
        ctx.save_for_backward(q, k, v, out, lse)
        ctx.settings = scale, blocks
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, out, lse = ctx.saved_tensors
        scale, blocks = ctx.settings
        grad_q, grad_k, grad_v = torch.zeros_like(q), torch.empty_like(k), torch.empty_like(v)
        for start, stop, end in blocks:
            rows, keys = slice(start, end), slice(start, stop)
            # Given the merged output and log-sum-exp, each block yields its exact share of the gradient.
            share, grad_k[:, :, keys], grad_v[:, :, keys] = (
                torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
                    *(grad[:, :, rows], q[:, :, rows], k[:, :, keys], v[:, :, keys]),
                    *(out[:, :, rows], lse[:, :, rows], 0.0, True),
                    scale=scale,
                )
            )
            grad_q[:, :, rows].add_(share)
        return grad_q, grad_k, grad_v, None, None


def _by_token(x: Tensor, key_heads: int | None = None) -> Any:
    """As the kernel takes it, which for the model's own tensors needs no copy."""
    x = x.detach()[0].transpose(0, 1).contiguous()
    return (x if key_heads is None else x.unflatten(1, (key_heads, -1))).numpy()


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, scale: float, blocks: Sequence[Block]) -> Tensor:
        from rl_engine.kernels.compiling import use_torchs_threads
        from rl_engine.kernels.tree_attention import TILE, forward

        (_, heads, tokens, width), shared = q.shape, k.shape[1]
        starts, stops, ends = np.array(blocks).T
        ctx.settings = scale, np.repeat(ends, stops - starts)
        out = q.new_empty(1, tokens, heads, width).transpose(1, 2)
        lse = q.new_empty(shared, -(-tokens * heads // (shared * TILE)), TILE)
        inputs = _by_token(q, shared), _by_token(k), _by_token(v)
        forward(_by_token(out, shared), lse.numpy(), *inputs, *ctx.settings, use_torchs_threads())
        ctx.save_for_backward(out, lse, q, k, v)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        from rl_engine.kernels.compiling import use_torchs_threads
        from rl_engine.kernels.tree_attention import backward

        out, lse, q, k, v = ctx.saved_tensors
        _, shared, tokens, width = k.shape
        threads = use_torchs_threads()
        # About two jobs for each thread: more would balance better, but each part takes memory.
        parts = min(threads, -(-2 * threads // shared))
        grad_q, grad_kv = torch.empty_like(out), k.new_zeros(parts, 2, tokens, shared, width)
        results = _by_token(grad_q, shared), grad_kv.numpy()
        inputs = _by_token(q, shared), _by_token(k), _by_token(v)
        backward(
            *results, _by_token(grad, shared), _by_token(out, shared), lse.numpy(), *inputs, *ctx.settings
        )
        return grad_q, *grad_kv.sum(0).transpose(1, 2).split(1), None, None
