"""From hidden states to the log-probabilities of chosen tokens, a few rows of logits at a time.

Both trainers use this. The vocabulary may be split over ranks, and is never gathered.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from rl_engine.cpu import add_product, product

# Logits that exist at once: enough rows to keep the matrix product at full speed.
CHUNK_ELEMENTS = {"cpu": 1 << 23, "cuda": 1 << 27}


def _reduce(values: Tensor, group: Any, op: str = "SUM") -> Tensor:
    if group is not None:
        dist.all_reduce(values, op=getattr(dist.ReduceOp, op), group=group)
    return values


def nucleus_floor(weights: Tensor, top_p: float | Tensor, group: Any = None) -> Tensor:
    """For each row of fp32 weights in [0, 1], the least weight in its nucleus, as a column.

    Positive floats are ordered as their bits are, so settling one bit at a time is exact. That is
    cheaper than sorting, and needs only sums from the other ranks.
    """
    needed = _reduce(weights.sum(-1, keepdim=True), group) * top_p
    floor = torch.zeros_like(needed, dtype=torch.int32)
    for bit in reversed(range(30)):
        trial = floor | (1 << bit)
        mass = torch.where(weights >= trial.view(torch.float32), weights, 0).sum(-1, keepdim=True)
        floor = torch.where(_reduce(mass, group) >= needed, trial, floor)
    return floor.view(torch.float32)


def _chunks(hidden: Tensor, weight: Tensor) -> list[slice]:
    rows = max(1, CHUNK_ELEMENTS.get(hidden.device.type, 1 << 23) // len(weight))
    return [slice(start, start + rows) for start in range(0, len(hidden), rows)]


def _logits(hidden: Tensor, weight: Tensor, temperature: float) -> Tensor:
    logits = product(hidden, weight).float()
    return logits if temperature == 1 else logits.div_(temperature)


def _truncate(weights: Tensor, floor: Tensor, targets: Tensor, owned: Tensor) -> None:
    # Rounding can put a sampled token just outside the trainer's nucleus, so it is always kept.
    outside = weights < floor
    outside.scatter_(1, targets, outside.gather(1, targets) & ~owned)
    weights.masked_fill_(outside, 0)


class _TokenLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        targets: Tensor,
        temperature: float,
        top_p: float,
        group: Any,
    ) -> Tensor:
        targets = targets[:, None] - (0 if group is None else dist.get_rank(group) * len(weight))
        owned = (targets >= 0) & (targets < len(weight))
        targets = targets.clamp(0, len(weight) - 1)
        chosen, peak, floor, total = hidden.new_zeros((4, len(hidden), 1), dtype=torch.float32)
        # Backwards, to end on a full chunk, which the backward pass then starts with.
        for rows in reversed(_chunks(hidden, weight)):
            logits = _logits(hidden[rows], weight, temperature)
            peak[rows] = _reduce(logits.amax(-1, keepdim=True), group, "MAX")
            logits -= peak[rows]
            chosen[rows] = torch.where(owned[rows], logits.gather(1, targets[rows]), 0)
            ctx.kept = weights = logits.exp_()
            if top_p < 1:
                floor[rows] = nucleus_floor(weights, top_p, group)
                _truncate(weights, floor[rows], targets[rows], owned[rows])
            total[rows] = weights.sum(-1, keepdim=True)
        chosen, total = _reduce(torch.stack([chosen, total]), group)
        ctx.save_for_backward(hidden, weight, targets, owned, peak, floor, total)
        ctx.settings = temperature, top_p
        return (chosen - total.log()).squeeze(1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, targets, owned, peak, floor, total = ctx.saved_tensors
        temperature, top_p = ctx.settings
        grad = grad[:, None] / temperature
        grad_hidden = torch.zeros_like(hidden)
        # From the second micro-batch on, the products add themselves to the gradient so far.
        so_far = weight.grad if weight.is_leaf and weight.dtype == torch.float32 else None
        grad_weight = torch.zeros_like(weight, dtype=torch.float32) if so_far is None else so_far
        for rows in _chunks(hidden, weight):
            weights, ctx.kept = ctx.kept, None
            if weights is None:
                weights = _logits(hidden[rows], weight, temperature).sub_(peak[rows]).exp_()
                if top_p < 1:
                    _truncate(weights, floor[rows], targets[rows], owned[rows])
            weights *= -grad[rows] / total[rows]
            grad_logits = weights.scatter_add_(1, targets[rows], grad[rows] * owned[rows]).to(weight.dtype)
            add_product(grad_hidden[rows], grad_logits, weight)
            if weight.dtype == torch.float32:
                add_product(grad_weight, grad_logits.T, hidden[rows])
            else:
                grad_weight += grad_logits.T @ hidden[rows]
        return grad_hidden, grad_weight.to(weight.dtype) if so_far is None else None, None, None, None, None


def token_logprobs(
    hidden: Tensor, weight: Tensor, targets: Tensor, temperature: float, top_p: float, group: Any = None
) -> Tensor:
    """log p(targets) under softmax(hidden @ weight.T / temperature), cut to its top-p nucleus.

    With a process `group`, `weight` is this rank's equal slice of the vocabulary. Every rank then gets
    the whole result, and the gradient of `hidden` is this rank's part: the caller adds the parts.
    """
    return _TokenLogprobs.apply(hidden, weight, targets, temperature, top_p, group)
