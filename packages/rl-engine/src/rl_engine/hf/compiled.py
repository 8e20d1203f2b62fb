"""A decoding step of Llama or Qwen on CPU, by compiled kernels that read the transformers model's weights.

Streaming the weights empties the caches, after which even a small torch call takes several microseconds.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_engine.cpu import empty
from rl_engine.hf.kv_cache import KVCache
from rl_engine.kernels.compiling import Array, use_torchs_threads
from rl_engine.kernels.decoding import attend
from rl_engine.kernels.pointwise import rms_norm, rotate, swiglu
from rl_engine.kernels.products import add_projection


class _Linear:
    def __init__(self, module: Any) -> None:
        self._weight, self.size = module.weight.numpy(), module.out_features
        self._bias = None if module.bias is None else module.bias.numpy()

    def add(self, out: Array, x: Array, threads: int) -> None:
        if self._bias is not None:
            out += self._bias
        add_projection(out, x, self._weight, threads)

    def write(self, out: Array, x: Array, threads: int) -> None:
        out.fill(0)
        self.add(out, x, threads)


def _norm(module: Any) -> tuple[Array, float]:
    return module.weight.numpy(), module.variance_epsilon


class _Layer:
    def __init__(self, module: Any) -> None:
        attention, mlp = module.self_attn, module.mlp
        self.scale = attention.scaling
        self.first_norm = _norm(module.input_layernorm)
        self.second_norm = _norm(module.post_attention_layernorm)
        self.head_norms = [
            _norm(getattr(attention, x)) for x in ("q_norm", "k_norm") if hasattr(attention, x)
        ]
        self.q, self.k, self.v, self.o = (_Linear(getattr(attention, f"{x}_proj")) for x in "qkvo")
        self.gate, self.up, self.down = map(_Linear, (mlp.gate_proj, mlp.up_proj, mlp.down_proj))


class CompiledModel:
    def __init__(self, model: Any) -> None:
        self._base = base = model.model
        self._layers = [_Layer(layer) for layer in base.layers]
        self._norm, self._head = _norm(base.norm), _Linear(model.lm_head)
        first = self._layers[0]
        self._sizes = [x.size for x in (first.o, first.q, first.k, first.v, first.gate, first.up, self._head)]

    def __call__(self, tokens: Tensor, cache: KVCache) -> Tensor:
        threads = use_torchs_threads()
        embedded = self._base.embed_tokens(tokens)
        cos, sin = (
            np.ascontiguousarray(x[0]) for x in self._base.rotary_emb(embedded, cache.advance()[None])
        )
        x = embedded.numpy()
        normed, q, k, v, gate, up, logits = (empty((len(x), size)).numpy() for size in self._sizes)
        for number, layer in enumerate(self._layers):
            rms_norm(normed, x, *layer.first_norm)
            for linear, out in (layer.q, q), (layer.k, k), (layer.v, v):
                linear.write(out, normed, threads)
            for (gain, eps), states in zip(layer.head_norms, (q, k), strict=False):
                heads = states.reshape(-1, len(gain))
                rms_norm(heads, heads, gain, eps)
            rotate(q, cos, sin)
            rotate(k, cos, sin)
            attend(q, k, v, layer.scale, *cache.arrays(number))
            layer.o.add(x, q, threads)

            rms_norm(normed, x, *layer.second_norm)
            layer.gate.write(gate, normed, threads)
            layer.up.write(up, normed, threads)
            swiglu(gate, up)
            layer.down.add(x, up, threads)
        rms_norm(normed, x, *self._norm)
        self._head.write(logits, normed, threads)
        return torch.from_numpy(logits)
