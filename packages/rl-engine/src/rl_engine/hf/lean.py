"""Give a transformers model on CPU our own operations, which compute what its layers compute."""

from functools import partial
from typing import Any

from torch import Tensor, nn

from rl_engine.hf.attention import Attend
from rl_engine.hf.lean_functions import GatedProjection, Linear, NormedLinears, RMSNorm, Rotation

# Only classes whose arithmetic is known: Gemma's norm, for one, multiplies by 1 + weight.
_FAMILIES = ("Llama", "Qwen2", "Qwen3", "DeepseekV3")


def _modules(model: nn.Module, kind: str) -> list[Any]:
    return [x for x in model.modules() if type(x).__name__ in {family + kind for family in _FAMILIES}]


def _is_swiglu(mlp: Any) -> bool:
    return mlp.config.hidden_act == "silu" and mlp.down_proj.bias is None


def is_dense(model: Any) -> bool:
    """Whether its layers are Llama's, perhaps with biases in attention and norms on queries and keys."""
    return model.config.model_type in ("llama", "qwen2", "qwen3") and _is_swiglu(model.model.layers[0].mlp)


def _linear(module: Any, x: Tensor) -> Tensor:
    return Linear.apply(x, module.weight, module.bias)


def _norm(module: Any, x: Tensor) -> Tensor:
    return RMSNorm.apply(x, module.weight, module.variance_epsilon)


def _mlp(module: Any, x: Tensor) -> Tensor:
    return GatedProjection.apply(module.gate_proj(x), module.up_proj(x), module.down_proj.weight)


def _project(x: Tensor, norm: Any, *linears: Any) -> tuple[Tensor, ...]:
    parameters = [each for linear in linears for each in (linear.weight, linear.bias)]
    return NormedLinears.apply(x, norm.weight, norm.variance_epsilon, *parameters)


def _dense_layer(
    layer: Any, x: Tensor, *, position_embeddings: tuple[Tensor, Tensor], attend: Attend, **_: Any
) -> Tensor:
    attention, mlp = layer.self_attn, layer.mlp
    states = _project(x, layer.input_layernorm, attention.q_proj, attention.k_proj, attention.v_proj)
    q, k, v = (each.unflatten(2, (-1, attention.head_dim)) for each in states)
    if hasattr(attention, "q_norm"):
        q, k = attention.q_norm(q), attention.k_norm(k)
    cos, sin = (each.unsqueeze(2) for each in position_embeddings)
    q, k = (Rotation.apply(each, cos, sin).transpose(1, 2) for each in (q, k))
    out = attend(attention.layer_idx, q, k, v.transpose(1, 2), attention.scaling)
    x = attention.o_proj(out.transpose(1, 2).flatten(2)).add_(x)
    gate, up = _project(x, layer.post_attention_layernorm, mlp.gate_proj, mlp.up_proj)
    return GatedProjection.apply(gate, up, mlp.down_proj.weight).add_(x)


def make_lean(model: Any) -> None:
    """For fp32 weights. Their names and values stay as they are."""
    embedding = model.get_input_embeddings()
    # A tied head has made a dense gradient by then, to which the few rows that were looked up are added.
    embedding.sparse = embedding.weight is model.get_output_embeddings().weight
    replaced: dict[Any, list[Any]] = {
        _linear: [x for x in model.modules() if type(x) is nn.Linear],
        _norm: _modules(model, "RMSNorm"),
        _mlp: list(filter(_is_swiglu, _modules(model, "MLP"))),
        _dense_layer: _modules(model, "DecoderLayer") if is_dense(model) else [],
    }
    for forward, modules in replaced.items():
        for module in modules:
            module.forward = partial(forward, module)
