"""The local sampler's copy of the model: it takes on weights, reads prompts and decodes."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from rl_engine import fp8, kernels
from rl_engine.config import Config
from rl_engine.cpu import empty, keep_freed_memory
from rl_engine.errors import EngineError
from rl_engine.hf.attention import TreeAttention
from rl_engine.hf.kv_cache import KVCache
from rl_engine.hf.lean import is_dense, make_lean
from rl_engine.hf.model import checkpoint_views, compute_dtype, empty_model, hidden_states, own_tensors
from rl_engine.hf.tree import PrefixTree
from rl_engine.interfaces import NamedTensor
from rl_engine.types import Ids


def _suits_kernels(model: Any) -> bool:
    if not is_dense(model):
        return False
    config, attention = model.config, model.model.layers[0].self_attn
    return kernels.suit([config.hidden_size, config.intermediate_size, attention.head_dim])


class Decoder:
    def __init__(self, config: Config, device: torch.device) -> None:
        self._rollout, self._device = config.rollout, device
        self._model: Any = empty_model(config, compute_dtype(device))
        if device.type == "cpu":
            keep_freed_memory()
            make_lean(self._model)
        self._layout = {
            name: (tensor.shape, tensor.dtype if isinstance(tensor, nn.Parameter) else torch.float32)
            for name, tensor in own_tensors(self._model).items()
        }
        self.free()
        self._model.to(device)

    def free(self) -> None:
        self._compiled: Any = None
        for tensor in own_tensors(self._model).values():
            tensor.data = tensor.new_empty(0)

    @torch.no_grad()
    def load(self, weights: Iterable[NamedTensor]) -> None:
        waiting: dict[str, Tensor] = {}
        for name, tensor in own_tensors(self._model).items():
            shape, dtype = self._layout[name]
            if tensor.shape != shape:
                tensor.data = empty(shape) if tensor.is_cpu else tensor.new_empty(shape, dtype=dtype)
            waiting.update(checkpoint_views(self._model, name, tensor.data))
        layers = self._model.config.num_hidden_layers
        for name, tensor in weights:
            if name not in waiting:
                raise EngineError(f"refit sent {name}, which the sampler's model lacks; this is a bug")
            if self._rollout.precision == "fp8" and fp8.is_quantized(name, self._rollout, layers):
                tensor = fp8.dequantize(*fp8.quantize(tensor))
            waiting.pop(name).copy_(tensor)
        if waiting:
            raise EngineError(f"refit did not send {min(waiting)}; this is a bug")
        if self._device.type == "cpu" and not self._compiled and _suits_kernels(self._model):
            from rl_engine.hf.compiled import CompiledModel

            self._compiled = CompiledModel(self._model)

    def prefill(self, prompts: Sequence[Ids]) -> tuple[Tensor, list[Tensor]]:
        """The logits after each prompt, and their keys and values as `KVCache.add` takes them."""
        tree = PrefixTree.of(prompts)
        padded = pad_sequence(list(map(torch.from_numpy, tree.paths)), batch_first=True).to(self._device)
        stores: list[Tensor] = []

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
            stores.extend(states[0][:, padded].transpose(0, 1).contiguous() for states in (k, v))
            return TreeAttention(tree.blocks)(layer, q, k, v, scale)

        tokens, positions = (
            torch.from_numpy(x).to(self._device)[None] for x in (tree.tokens, tree.positions)
        )
        hidden = hidden_states(self._model, tokens, positions, attend)[0, [int(x[-1]) for x in tree.paths]]
        return self._model.get_output_embeddings()(hidden), stores

    def decode(self, tokens: Sequence[int], cache: KVCache) -> Tensor:
        """The logits after one more token in each of the cache's rows."""
        ids = torch.tensor(tokens, device=self._device)
        if self._compiled:
            return self._compiled(ids, cache)
        hidden = hidden_states(self._model, ids[:, None], cache.advance()[:, None], cache)
        return self._model.get_output_embeddings()(hidden[:, 0])
