"""A decoder layer's parts, for fp32 on CPU: fewer passes over memory, fewer activations."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rl_engine.cpu import add_product, product
from rl_engine.hf.attention import Attend

# Only classes whose arithmetic is known: Gemma's norm, for one, multiplies by 1 + weight.
_FAMILIES = ("Llama", "Qwen2", "Qwen3", "DeepseekV3")


def modules(model: nn.Module, kind: str) -> list[Any]:
    return [x for x in model.modules() if type(x).__name__ in {family + kind for family in _FAMILIES}]


def swiglus(model: nn.Module) -> list[Any]:
    return [x for x in modules(model, "MLP") if x.config.hidden_act == "silu" and x.down_proj.bias is None]


def _weight_gradient(weight: Tensor, x: Tensor, grad: Tensor) -> Tensor | None:
    """From the second micro-batch on, the product adds itself to the gradient so far."""
    factors = grad.flatten(0, -2).T, x.flatten(0, -2)
    if weight.grad is None:
        return add_product(torch.zeros_like(weight), *factors)
    add_product(weight.grad, *factors)
    return None


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad = grad.contiguous()
        grad_weight = _weight_gradient(weight, x, grad) if ctx.needs_input_grad[1] else None
        grad_bias = grad.flatten(0, -2).sum(0) if ctx.needs_input_grad[2] else None
        return product(grad, weight.T), grad_weight, grad_bias


class _RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        scale = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(len(weight)).add_(eps)
        ctx.save_for_backward(x, weight, scale.rsqrt_())
        return (x * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight, scale = ctx.saved_tensors
        grad = grad.contiguous()
        # LayerNorm has a fused kernel. With a mean of zero it differs by one term, which is put back.
        grad_x, grad_weight, _ = torch.ops.aten.native_layer_norm_backward(
            grad, x, weight.shape, torch.zeros_like(scale), scale, weight, None, [True, True, False]
        )
        return grad_x.add_((grad @ weight)[..., None] * scale / len(weight)), grad_weight, None


class _GatedProjection(torch.autograd.Function):
    """(silu(gate) * up) @ weight.T, keeping two of the four wide tensors."""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up, weight)
        return product(F.silu(gate).mul_(up), weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        gate, up, weight = ctx.saved_tensors
        opened = F.silu(gate)
        grad_weight = _weight_gradient(weight, opened * up, grad)
        grad_product = product(grad, weight.T)
        grad_up = opened.mul_(grad_product)
        grad_opened = grad_product.mul_(up)
        return torch.ops.aten.silu_backward(grad_opened, gate, grad_input=grad_opened), grad_up, grad_weight


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, sign: int) -> Tensor:
    out = x * cos
    (low, high), (new_low, new_high), (sin, _) = (each.chunk(2, -1) for each in (x, out, sin))
    new_low.addcmul_(high, sin, value=-sign)
    new_high.addcmul_(low, sin, value=sign)
    return out


class _Rotation(torch.autograd.Function):
    """transformers' own makes four passing tensors, each of which leaves a hole in the heap."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _rotated(x, cos, sin, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        cos, sin = ctx.saved_tensors
        return _rotated(grad, cos, sin, -1), None, None


def _attention(
    module: Any, hidden_states: Tensor, position_embeddings: tuple[Tensor, Tensor], attend: Attend, **_: Any
) -> tuple[Tensor, None]:
    projections = module.q_proj, module.k_proj, module.v_proj
    q, k, v = (each(hidden_states).unflatten(2, (-1, module.head_dim)) for each in projections)
    if hasattr(module, "q_norm"):
        q, k = module.q_norm(q), module.k_norm(k)
    q, k = (_Rotation.apply(x, *(each.unsqueeze(2) for each in position_embeddings)) for x in (q, k))
    out = attend(module.layer_idx, q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), module.scaling)
    return module.o_proj(out.transpose(1, 2).flatten(2)), None


def _linear(module: Any, x: Tensor) -> Tensor:
    return _Linear.apply(x, module.weight, module.bias)


def _norm(module: Any, x: Tensor) -> Tensor:
    return _RMSNorm.apply(x, module.weight, module.variance_epsilon)


def _mlp(module: Any, x: Tensor) -> Tensor:
    return _GatedProjection.apply(module.gate_proj(x), module.up_proj(x), module.down_proj.weight)


def make_lean(model: Any) -> None:
    """For fp32 weights. Their names and values stay as they are."""
    embedding = model.get_input_embeddings()
    # A tied head has made a dense gradient by then, to which the few rows that were looked up are added.
    embedding.sparse = embedding.weight is model.get_output_embeddings().weight
    linears: list[Any] = [x for x in model.modules() if type(x) is nn.Linear]
    for module in linears:
        module.forward = partial(_linear, module)
    for module in modules(model, "RMSNorm"):
        module.forward = partial(_norm, module)
    for module in swiglus(model):
        module.forward = partial(_mlp, module)
    for module in modules(model, "Attention"):
        if not hasattr(module, "kv_lora_rank"):
            module.forward = partial(_attention, module)
