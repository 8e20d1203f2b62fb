"""The `torch` trainer: fp32 master weights, bf16 arithmetic on a GPU, and FSDP2 over several ranks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from rl_engine.config import Config
from rl_engine.cpu import keep_freed_memory
from rl_engine.hf.lean import make_lean
from rl_engine.hf.model import batch_logprobs, checkpoint_views, compute_dtype, load_model, own_tensors
from rl_engine.hf.state import load_state, save_state
from rl_engine.interfaces import Layout, LossFunction, NamedTensor, StepResult
from rl_engine.packing import CPU_ENOUGH_TOKENS
from rl_engine.types import Batch, Floats


def _ranks() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def _whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


class _Policy(nn.Module):
    """From a batch to its log-probabilities in one `forward`, so that FSDP2 gathers the head as well."""

    def __init__(self, config: Config, device: torch.device, *, trained: bool) -> None:
        super().__init__()
        self._rollout, self._device, self._dtype = config.rollout, device, compute_dtype(device)
        stored = torch.float32 if trained else self._dtype
        # Sharded ranks widen one layer at a time, so that none holds a whole fp32 copy.
        self.model = load_model(config, "auto" if trained and _ranks() > 1 else stored)
        for name, parameter in self.model.named_parameters():
            frozen = config.trainer.freeze_router and name.endswith(".mlp.gate.weight")
            parameter.requires_grad_(trained and not frozen)
        if self._dtype == torch.float32:
            keep_freed_memory()
            make_lean(self.model)
        layers: list[Any] = [x for x in self.model.modules() if isinstance(x, GradientCheckpointingLayer)]
        if trained and config.trainer.recompute:
            for layer in layers:
                layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
        if _ranks() == 1:
            self.to(device)
            return
        mesh = dist.device_mesh.init_device_mesh(device.type, (_ranks(),))
        precision = MixedPrecisionPolicy(self._dtype, torch.float32, cast_forward_inputs=False)
        for unit in [*layers, self]:
            for parameter in unit.parameters():
                if not isinstance(parameter, DTensor):
                    parameter.data = parameter.data.to(stored)
            fully_shard(unit, mesh=mesh, mp_policy=precision, reshard_after_forward=True)

    def forward(self, batch: Batch) -> Tensor:
        rollout = self._rollout
        return batch_logprobs(
            self.model, batch, rollout.temperature, rollout.top_p, self._dtype, self._device
        )


class TorchTrainer:
    def __init__(self, config: Config, device: torch.device) -> None:
        self._device = device
        self._max_grad_norm = config.optimizer.max_grad_norm
        self.replica = dist.get_rank() if dist.is_initialized() else 0
        self.layout = Layout(_ranks(), enough_tokens=CPU_ENOUGH_TOKENS if device.type == "cpu" else None)
        self._policy = _Policy(config, device, trained=True)
        self._reference = _Policy(config, device, trained=False) if config.algorithm.kl_penalty else None
        self.model = self._policy.model
        self._trained = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        settings = config.optimizer
        groups = [
            {
                "params": [p for p in self._trained.values() if p.ndim > 1],
                "weight_decay": settings.weight_decay,
            },
            {"params": [p for p in self._trained.values() if p.ndim == 1], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, betas=settings.betas, eps=settings.eps, fused=True)
        # AdamW would make these after the first backward pass, and only the second would run out of memory.
        for parameter in self._trained.values():
            moments = {kind: torch.zeros_like(parameter) for kind in ("exp_avg", "exp_avg_sq")}
            self._optimizer.state[parameter] = {"step": torch.zeros((), device=device), **moments}

    @torch.no_grad()
    def logprobs(self, batches: Sequence[Batch], *, reference: bool = False) -> list[Floats]:
        policy = self._reference if reference else self._policy
        assert policy is not None, "there is no reference while kl_penalty is 0"
        return [policy(batch).cpu().numpy() for batch in batches]

    def backward(self, batches: Sequence[Batch], loss: LossFunction) -> dict[str, float]:
        """Add the loss's gradient to the parameters, and return its metrics."""
        totals: Counter[str] = Counter()
        for batch in batches:
            value, metrics = loss(self._policy(batch), batch)
            # FSDP2 averages over ranks, and the loss is a sum.
            (value * self.layout.data_parallel).backward()
            totals.update(metrics)  # type: ignore[arg-type]
        return dict(totals)

    def step(self, batches: Sequence[Batch], loss: LossFunction, learning_rate: float) -> StepResult:
        metrics = self.backward(batches, loss)
        gradients = [p.grad for p in self._trained.values() if p.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        size = _whole(norm).item()
        if size < torch.inf:
            if size > self._max_grad_norm:
                nn.utils.clip_grads_with_norm_(self._trained.values(), self._max_grad_norm, norm)
            for group in self._optimizer.param_groups:
                group["lr"] = learning_rate
            self._optimizer.step()
        self._optimizer.zero_grad()
        return StepResult(size, metrics)

    def weights(self) -> Iterator[NamedTensor]:
        for name, tensor in own_tensors(self.model).items():
            # Buffers such as DeepSeek-V3's expert bias are used in fp32.
            dtype = compute_dtype(self._device) if isinstance(tensor, nn.Parameter) else tensor.dtype
            yield from checkpoint_views(self.model, name, _whole(tensor.detach().to(self._device, dtype)))

    def _state(self) -> dict[str, Tensor]:
        state = {f"model/{name}": tensor for name, tensor in own_tensors(self.model).items()}
        for name, parameter in self._trained.items():
            state |= {f"{kind}/{name}": tensor for kind, tensor in self._optimizer.state[parameter].items()}
        return state

    def save(self, folder: Path) -> None:
        save_state(self._state(), folder)

    def load(self, folder: Path) -> None:
        load_state(self._state(), folder)

    def offload(self) -> None:
        self._move(torch.device("cpu"))
        torch.cuda.empty_cache()

    def onload(self) -> None:
        self._move(self._device)

    def _move(self, device: torch.device) -> None:
        if self._device.type == "cpu":
            return
        for policy in filter(None, (self._policy, self._reference)):
            policy.to(device)
        for moments in self._optimizer.state.values():
            moments.update({kind: tensor.to(device) for kind, tensor in moments.items()})
