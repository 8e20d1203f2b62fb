"""Memory on the fullest worker in each phase of a step, and the disk that a run fills. All in bytes."""

from dataclasses import dataclass, fields
from typing import Self

from rl_engine.config import Config
from rl_engine.dimensions import Dimensions
from rl_recipes.planning.activations import activations, longest, value_bytes
from rl_recipes.planning.hardware import GIB, Device
from rl_recipes.planning.parameters import share, stages, whole

# For each process on a GPU: its CUDA context, NCCL's buffers and the allocator's slack.
PROCESS_BYTES = 2 * GIB
# What vLLM keeps out of its cache for a batch's activations and for CUDA graphs.
VLLM_WORKING_BYTES = 2 * GIB
VLLM_CPU_CACHE_BYTES = GIB


@dataclass(frozen=True)
class Memory:
    weights: float = 0
    gradients: float = 0
    optimizer: float = 0
    activations: float = 0
    kv_cache: float = 0
    other: float = 0

    @property
    def state(self) -> float:
        """What is counted exactly, and no length of sample changes."""
        return self.weights + self.gradients + self.optimizer

    @property
    def total(self) -> float:
        return self.state + self.activations + self.kv_cache + self.other

    def __add__(self, other: Self) -> "Memory":
        return Memory(*(getattr(self, part.name) + getattr(other, part.name) for part in fields(self)))


def training(config: Config, model: Dimensions, gpu: bool) -> list[Memory]:
    """The tensors of a trainer rank, for each pipeline stage."""
    if config.trainer.backend == "megatron":
        return _megatron(config, model, gpu)
    ranks, size = config.cluster.trainer_gpus, value_bytes(gpu)
    everything = whole(model)
    trained = everything.trained(config.trainer) / ranks
    weights = everything.total / ranks * (4 + size * bool(config.algorithm.kl_penalty))
    if ranks > 1:
        # FSDP2 gathers the embeddings, the head and two layers, and holds their whole gradients for a moment.
        layer = (everything.total - everything.others) / model.layers
        copies = (everything.others + 2 * layer) * size + max(everything.others, 2 * layer) * 4
    else:
        # Autocast keeps a bf16 copy of each matrix for the backward pass.
        copies = gpu * size * (everything.others if config.trainer.recompute else everything.total)
    passes = activations(config, model, range(model.layers), 1, gpu)
    return [Memory(weights, 4 * trained, 8 * trained, passes, other=copies)]


def _megatron(config: Config, model: Dimensions, gpu: bool) -> list[Memory]:
    trainer, size = config.trainer, value_bytes(gpu)
    in_stage = config.cluster.trainer_gpus // trainer.pipeline_parallel
    replicas = in_stage / trainer.tensor_parallel
    expert_replicas = in_stage / (trainer.expert_parallel * trainer.expert_tensor_parallel)
    found = []
    for number, (layers, held) in enumerate(stages(model, trainer)):
        trained = held.trained(trainer)
        updated = (trained - held.experts) / replicas + held.experts / expert_replicas
        passes = activations(config, model, layers, trainer.pipeline_parallel - number, gpu)
        # The reference visits a GPU only while there are no activations, so it can take their room.
        reference = max(0, size * held.total - gpu * passes) if config.algorithm.kl_penalty else 0
        # In fp32 the weights are their own master copy.
        found.append(Memory(size * held.total + reference, 4 * trained, (12 if gpu else 8) * updated, passes))
    return found


def kv_bytes_per_token(config: Config, model: Dimensions, gpu: bool) -> int:
    if model.kv_rank and config.rollout.backend == "vllm":
        values = model.kv_rank + model.rope_size  # MLA's latent, which every rank keeps whole.
    else:
        values = 2 * max(1, model.kv_heads // config.rollout.tensor_parallel) * model.head_size
    return model.layers * values * value_bytes(gpu)


def sampling(config: Config, model: Dimensions, device: Device) -> Memory:
    """The tensors of a sampler rank."""
    rollout, tp = config.rollout, config.rollout.tensor_parallel
    weights = value_bytes(device.gpu) * share(model, range(model.layers), tp, tp).total
    if rollout.backend == "local":
        samplers = config.cluster.sampler_gpus or (
            config.cluster.gpus if device.gpu else config.cluster.nodes
        )
        rows = min(rollout.max_batch, rollout.prompts_per_step * rollout.samples_per_prompt / samplers)
        prompt, completion = longest(config)
        tokens = rows * (prompt / rollout.samples_per_prompt + completion)
        return Memory(weights, kv_cache=tokens * kv_bytes_per_token(config, model, device.gpu))
    if not device.gpu:
        return Memory(weights, kv_cache=VLLM_CPU_CACHE_BYTES)
    if rollout.precision == "fp8":
        layers = range(rollout.bf16_first_layers, model.layers - rollout.bf16_last_layers)
        quantised = share(model, layers, tp, tp)
        weights -= quantised.projections + quantised.experts
    cache = rollout.memory_fraction * device.bytes - weights - VLLM_WORKING_BYTES
    return Memory(weights, activations=VLLM_WORKING_BYTES, kv_cache=max(0, cache))


def phases(config: Config, model: Dimensions, device: Device) -> dict[str, Memory]:
    """For one GPU; on CPU, for one trainer and one sampler."""
    trainer = max(training(config, model, device.gpu), key=lambda stage: stage.total)
    sampler = sampling(config, model, device)
    # The torch trainer drops its gradients between steps.
    idle = Memory(
        trainer.weights, trainer.gradients * (config.trainer.backend == "megatron"), trainer.optimizer
    )
    # A bucket exists as tensors, as one flat buffer, and as the receiver's copy. A tensor is never cut.
    bucket = min(config.rollout.bucket_bytes(device.gpu), value_bytes(device.gpu) * whole(model).total)
    table = value_bytes(device.gpu) * model.vocabulary * model.hidden
    transfer = Memory(other=3 * max(bucket, table) if config.uses_ray else table)
    receiver = Memory(sampler.weights) + transfer
    if not device.gpu:
        # vLLM's sleep frees nothing on CPU.
        asleep = sampler if config.rollout.backend == "vllm" else Memory()
        return {"sampling": sampler + idle, "refit": receiver + idle, "training": trainer + asleep}
    if not config.cluster.colocated:
        refit = max(receiver, idle + transfer, key=lambda side: side.total)
        found = {"sampling": sampler, "refit": refit, "training": trainer}
    else:
        beside = Memory() if config.uses_ray else idle
        found = {"sampling": sampler + beside, "refit": receiver + beside, "training": trainer}
    processes = 2 if config.uses_ray and config.cluster.colocated else 1
    return {name: memory + Memory(other=processes * PROCESS_BYTES) for name, memory in found.items()}


def node_state(config: Config, model: Dimensions, gpu: bool) -> float:
    """The trainers' state in a node's own memory: all of it on CPU, and what leaves the GPUs otherwise."""
    cluster, ranks = config.cluster, training(config, model, gpu)
    on_node = min(cluster.gpus_per_node, cluster.trainer_gpus)
    if not gpu:
        return on_node * sum(rank.state for rank in ranks) / len(ranks)
    offloads = config.uses_ray and cluster.colocated
    if config.trainer.backend == "torch":
        return on_node * offloads * (ranks[0].weights + ranks[0].optimizer)
    copies = offloads + bool(config.algorithm.kl_penalty)
    held = zip(stages(model, config.trainer), ranks, strict=True)
    return on_node * max(2 * copies * part.total + offloads * rank.optimizer for (_, part), rank in held)


@dataclass(frozen=True)
class Disk:
    checkpoint: int
    checkpoints: int
    """The best, the latest, and the one that is being written."""
    export: int

    @property
    def total(self) -> int:
        return self.checkpoints * self.checkpoint + self.export


def disk(config: Config, model: Dimensions, gpu: bool) -> Disk:
    everything, settings = whole(model), config.checkpoint
    count = settings.keep_best + 2 if settings.every else 0
    if settings.every and config.run.steps:
        count = min(count, -(-config.run.steps // settings.every))
    one = 4 * everything.total + 8 * everything.trained(config.trainer)
    return Disk(one, count, settings.export * value_bytes(gpu) * everything.total)
