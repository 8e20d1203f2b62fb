"""A decoder layer's operations and their gradients, for fp32 on CPU, with few activations and passes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from rl_engine.cpu import add_product, empty, product

Gradients = tuple[Tensor | None, ...]


def _weight_gradient(weight: Tensor, x: Tensor, grad: Tensor) -> Tensor | None:
    """From the second micro-batch on, the product adds itself to the gradient so far."""
    factors = grad.flatten(0, -2).T, x.flatten(0, -2)
    if weight.grad is None:
        return add_product(empty(weight.shape).zero_(), *factors)
    add_product(weight.grad, *factors)
    return None


def _linear_gradients(x: Tensor, weight: Tensor, grad: Tensor, needed: tuple[bool, ...]) -> tuple[Any, ...]:
    """Of the input, and where `needed`, of the weight and the bias."""
    grad = grad.contiguous()
    grad_weight = _weight_gradient(weight, x, grad) if needed[0] else None
    return product(grad, weight.T), grad_weight, grad.flatten(0, -2).sum(0) if needed[1] else None


def _norm_scale(x: Tensor, eps: float) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1]).add_(eps).rsqrt_()


def _normed(x: Tensor, gain: Tensor, scale: Tensor) -> Tensor:
    return torch.mul(x, scale, out=empty(x.shape)).mul_(gain)


def _norm_gradients(x: Tensor, gain: Tensor, scale: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    # LayerNorm has a fused kernel. With a mean of zero it differs by one term, which is put back.
    grad_x, grad_gain, _ = torch.ops.aten.native_layer_norm_backward(
        grad, x, gain.shape, torch.zeros_like(scale), scale, gain, None, [True, True, False]
    )
    return grad_x.add_((grad @ gain)[..., None] * scale / len(gain)), grad_gain


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, sign: int) -> Tensor:
    out = x * cos
    (low, high), (new_low, new_high), (sin, _) = (each.chunk(2, -1) for each in (x, out, sin))
    new_low.addcmul_(high, sin, value=-sign)
    new_high.addcmul_(low, sin, value=sign)
    return out


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        x, weight = ctx.saved_tensors
        return _linear_gradients(x, weight, grad, ctx.needs_input_grad[1:])


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, eps: float) -> Tensor:
        ctx.save_for_backward(x, gain, scale := _norm_scale(x, eps))
        return _normed(x, gain, scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        x, gain, scale = ctx.saved_tensors
        return *_norm_gradients(x, gain, scale, grad.contiguous()), None


class NormedLinears(torch.autograd.Function):
    """An RMSNorm, whose output is not kept, and the linear layers that read it: weight, bias, weight, ..."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, eps: float, *layers: Any) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x, gain, scale := _norm_scale(x, eps), *layers[::2])
        normed = _normed(x, gain, scale)
        return tuple(product(normed, *layers[i : i + 2]) for i in range(0, len(layers), 2))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        x, gain, scale, *weights = ctx.saved_tensors
        normed, total, of_layers = _normed(x, gain, scale), None, []
        for i, (weight, grad) in enumerate(zip(weights, grads, strict=True)):
            part, *own = _linear_gradients(normed, weight, grad, ctx.needs_input_grad[3 + 2 * i :])
            total = part if total is None else total.add_(part)
            of_layers += own
        assert total is not None
        return *_norm_gradients(x, gain, scale, total), None, *of_layers


class GatedProjection(torch.autograd.Function):
    """(silu(gate) * up) @ weight.T, keeping two of the four wide tensors."""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up, weight)
        return product(torch.ops.aten.silu(gate, out=empty(gate.shape)).mul_(up), weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        gate, up, weight = ctx.saved_tensors
        opened = F.silu(gate)
        grad_weight = _weight_gradient(weight, opened * up, grad)
        grad_product = product(grad, weight.T)
        grad_up = opened.mul_(grad_product)
        grad_opened = grad_product.mul_(up)
        return torch.ops.aten.silu_backward(grad_opened, gate, grad_input=grad_opened), grad_up, grad_weight


class Rotation(torch.autograd.Function):
    """The rotary embedding, without the four passing tensors of transformers' own."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _rotated(x, cos, sin, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        cos, sin = ctx.saved_tensors
        return _rotated(grad, cos, sin, -1), None, None
