"""Every setting of a run. Importing this does not import torch."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rl_engine.metric_names import is_metric


def key(default: Any, description: str, *, only: tuple[str, Any] | None = None, **limits: Any) -> Any:
    """A setting. With `only=(sibling, value)`, changing it is refused unless the sibling has that value."""
    extra: Any = {"only": list(only)} if only else None
    return Field(default, description=description, json_schema_extra=extra, **limits)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


class Section(BaseModel):
    """Refuses unknown keys, and keys that would be ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def conditions(cls) -> dict[str, tuple[str, Any]]:
        """For each key that counts only beside a sibling's value: that sibling and value."""
        extras: dict[str, Any] = {name: field.json_schema_extra for name, field in cls.model_fields.items()}
        return {name: tuple(extra["only"]) for name, extra in extras.items() if extra}

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        ignored = [
            f"{name} needs {sibling}={value}"
            for name, (sibling, value) in self.conditions().items()
            if getattr(self, sibling) != value
            and getattr(self, name) != type(self).model_fields[name].default
        ]
        if ignored:
            raise ValueError(f"{', '.join(ignored)}; change that, or put the key back to its default")
        return self


VLLM = ("backend", "vllm")
MEGATRON = ("backend", "megatron")
FP8 = ("precision", "fp8")


class ModelConfig(Section):
    name: str = key(..., "A Hugging Face model id, or a folder in that format.", min_length=1)
    revision: str | None = key(None, "The Hub branch, tag or commit.")


class RolloutConfig(Section):
    backend: Literal["local", "vllm"] = key("local", "The sampler.")
    precision: Literal["auto", "fp8"] = key(
        "auto", "`auto` is the trainer's. `fp8` quantises weights in 128 x 128 blocks at every refit."
    )
    prompts_per_step: int = key(32, "Groups trained on in each step.", ge=1)
    samples_per_prompt: int = key(16, "Samples in each group.", ge=2)
    max_total_tokens: int = key(4096, "Limit on a prompt plus its completion.", ge=2)
    max_new_tokens: int | None = key(None, "Limit on a completion; by default, what the total leaves.", ge=1)
    max_prompt_tokens: int | None = key(
        None, "Longer prompts are left out and counted; by default, half of `max_total_tokens`.", ge=1
    )
    temperature: float = key(1.0, "Sampling temperature. The trainer uses the same distribution.", gt=0)
    top_p: float = key(1.0, "Nucleus mass. The trainer uses the same distribution.", gt=0, le=1)
    stop_token_ids: tuple[int, ...] = key((), "Ids that end a sample, beside the model's own EOS ids.")
    max_batch: int = key(256, "Most samples that one sampler decodes at once.", ge=1)
    refit_bucket_mb: int = key(
        512, "Size of the buckets in which weights travel to samplers; at most 32 on CPU.", ge=1
    )
    tensor_parallel: int = key(1, "GPUs in each vLLM replica.", only=VLLM, ge=1)
    memory_fraction: float = key(0.6, "Share of each GPU's memory for vLLM.", only=VLLM, gt=0, le=1)
    deep_gemm: bool = key(False, "Multiply FP8 blocks with DeepGEMM.", only=VLLM)
    bf16_first_layers: int = key(0, "Leading layers that are not quantised.", only=FP8, ge=0)
    bf16_last_layers: int = key(0, "Trailing layers that are not quantised.", only=FP8, ge=0)

    @property
    def prompt_limit(self) -> int:
        return self.max_prompt_tokens or self.max_total_tokens // 2

    def bucket_bytes(self, gpu: bool) -> int:
        # Between CPUs, large buckets miss the caches and take several times as long.
        return (self.refit_bucket_mb if gpu else min(self.refit_bucket_mb, 32)) << 20

    def new_token_limit(self, prompt_tokens: int) -> int:
        room = self.max_total_tokens - prompt_tokens
        return min(room, self.max_new_tokens or room)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.prompt_limit >= self.max_total_tokens:
            raise ValueError("max_prompt_tokens leaves no room to answer; set it below max_total_tokens")
        if (self.max_new_tokens or 0) >= self.max_total_tokens:
            raise ValueError("max_new_tokens leaves no room for a prompt; raise max_total_tokens above it")
        if self.deep_gemm and self.precision != "fp8":
            raise ValueError("deep_gemm needs precision=fp8; change that, or set deep_gemm=false")
        return self


class AlgorithmConfig(Section):
    baseline: Literal["mean", "leave-one-out"] = key("mean", "What a reward is compared with in its group.")
    normalize_advantages: bool = key(True, "Divide by the whole group's sample deviation plus 1e-6.")
    objective: Literal["ppo", "gspo", "cispo"] = key(
        "ppo", "`ppo` clips each token's ratio, `gspo` each sequence's, and `cispo` the weight on log π."
    )
    clip_low: float = key(0.2, "The ratio is clipped at 1 minus this.", ge=0, le=1)
    clip_high: float = key(0.2, "The ratio is clipped at 1 plus this.", ge=0)
    dual_clip: float | None = key(
        None, "Bound on the ratio where the advantage is negative.", only=("objective", "ppo"), gt=1
    )
    loss_level: Literal["token", "sequence", "constant"] = key(
        "token", "Average over all tokens, within each sample first, or over samples x the length limit."
    )
    kl_penalty: float = key(0.0, "Weight of KL(policy, reference). At 0 no reference is loaded.", ge=0)
    kl_on_policy: bool = key(False, "Weight the KL estimate by exp(cur - gen).")
    importance_correction: bool | None = key(
        None, "Weight the loss by exp(old - gen); by default, on for FP8 or stale rollouts."
    )
    importance_cap: float | None = key(None, "Cap on that weight.", gt=0)
    sequences_per_update: int | None = key(
        None, "Split a rollout into updates of about this many samples; by default, one update.", ge=1
    )
    dynamic_sampling: bool = key(False, "Replace groups whose verdicts are all equal.")
    max_sampling_rounds: int = key(10, "Give up a step after this many times `prompts_per_step`.", ge=1)
    length_penalty_tokens: int = key(0, "Over this many last tokens the soft penalty falls to -1.", ge=0)
    overlong_filtering: bool = key(False, "Leave truncated samples out of the loss.")
    max_staleness: int = key(0, "Steps by which sampling may run ahead of training.", ge=0)


class OptimizerConfig(Section):
    learning_rate: float = key(1e-6, "AdamW's rate after warm-up.", ge=0)
    warmup_steps: int = key(0, "Steps over which the rate rises linearly.", ge=0)
    warmup_start: float = key(0.1, "The first step's rate, as a share of the full one.", ge=0, le=1)
    betas: tuple[float, float] = key((0.9, 0.999), "AdamW's betas.")
    eps: float = key(1e-8, "AdamW's epsilon.", gt=0)
    weight_decay: float = key(0.01, "Decay of matrices; norms and biases have none.", ge=0)
    max_grad_norm: float = key(1.0, "The gradient is clipped to this norm.", gt=0)

    def rate_at(self, step: int) -> float:
        """The learning rate of every update in `step`, which counts from 1."""
        done = min(1.0, (step - 1) / self.warmup_steps) if self.warmup_steps else 1.0
        return self.learning_rate * (self.warmup_start + (1 - self.warmup_start) * done)

    @model_validator(mode="after")
    def _betas_decay(self) -> Self:
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("betas must each be at least 0 and below 1")
        return self


class TrainerConfig(Section):
    backend: Literal["torch", "megatron"] = key("torch", "The trainer. `torch` on several workers is FSDP2.")
    micro_batch_tokens: int | None = key(
        None, "Token budget of one forward and backward pass; by default, `rollout.max_total_tokens`.", ge=1
    )
    recompute: bool = key(False, "Recompute each layer's activations in the backward pass.")
    freeze_router: bool = key(True, "Do not train the routers of mixture-of-experts layers.")
    tensor_parallel: int = key(1, "Tensor-parallel size.", only=MEGATRON, ge=1)
    sequence_parallel: bool = key(False, "Split activations over tensor-parallel ranks.", only=MEGATRON)
    pipeline_parallel: int = key(1, "Pipeline stages.", only=MEGATRON, ge=1)
    first_stage_layers: int | None = key(None, "Layers in the first stage.", only=MEGATRON, ge=1)
    last_stage_layers: int | None = key(None, "Layers in the last stage.", only=MEGATRON, ge=1)
    context_parallel: int = key(1, "Context-parallel size.", only=MEGATRON, ge=1)
    expert_parallel: int = key(1, "Expert-parallel size.", only=MEGATRON, ge=1)
    expert_tensor_parallel: int = key(1, "Tensor-parallel size within experts.", only=MEGATRON, ge=1)
    router_dtype: Literal["fp32", "fp64"] = key("fp32", "Precision of routing.", only=MEGATRON)

    @property
    def model_parallel(self) -> int:
        """Ranks that work on the same micro-batch."""
        return self.tensor_parallel * self.pipeline_parallel * self.context_parallel


class ClusterConfig(Section):
    device: Literal["auto", "cpu", "cuda"] = key("auto", "`auto` takes GPUs where there are any.")
    nodes: int = key(1, "Machines.", ge=1)
    gpus_per_node: int = key(1, "GPUs on each machine; on CPU, worker processes.", ge=1)
    sampler_gpus: int = key(0, "GPUs set apart for sampling. At 0, samplers share the trainer's.", ge=0)
    worker_timeout_s: float = key(120, "A worker that gives no sign of life for this long is lost.", gt=0)
    max_restarts: int = key(3, "Restarts from the last checkpoint after a worker is lost.", ge=0)

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def trainer_gpus(self) -> int:
        return self.gpus - self.sampler_gpus

    @property
    def colocated(self) -> bool:
        return self.sampler_gpus == 0

    @model_validator(mode="after")
    def _leaves_a_trainer(self) -> Self:
        if self.trainer_gpus < 1:
            raise ValueError("sampler_gpus leaves no GPU to train on; lower it, or raise gpus_per_node")
        return self


class ValidationConfig(Section):
    every: int = key(10, "Validate before training, at this interval and at the end. 0 turns it off.", ge=0)
    samples: int = key(1, "Samples of each problem: the k of avg@k and pass@k.", ge=1)
    temperature: float | None = key(None, "By default the rollout's; 0 is greedy.", ge=0)
    top_p: float | None = key(None, "By default the rollout's.", gt=0, le=1)


class CheckpointConfig(Section):
    every: int = key(10, "Save at this interval and at the end. 0 turns it off.", ge=0)
    keep_best: int = key(3, "Checkpoints kept by `metric`, beside the latest.", ge=0)
    metric: str = key("validation/accuracy", "The metric that ranks checkpoints; higher is better.")
    export: bool = key(True, "Write the finished policy to `model/` as a Hugging Face folder.")


class RunConfig(Section):
    steps: int | None = key(None, "Steps to train; by default, one pass over the prompts.", ge=1)
    minutes: float | None = key(None, "The run saves and stops before this time is up.", gt=0)
    seed: int = key(0, "Seeds the order of prompts and all sampling.", ge=0)
    dir: str | None = key(None, "The run folder; by default a new one. An existing one is resumed.")
    saved_rollouts_mb: float = key(256, "Limit on the size of the saved rollouts. 0 saves none.", ge=0)


class Config(Section):
    LOGISTICS: ClassVar[tuple[str, ...]] = (
        *("format", "cluster.", "checkpoint.", "validation.every", "algorithm.max_sampling_rounds"),
        *("run.steps", "run.minutes", "run.dir", "run.saved_rollouts_mb"),
        *(
            "rollout.max_batch",
            "rollout.refit_bucket_mb",
            "rollout.tensor_parallel",
            "rollout.memory_fraction",
        ),
        *("trainer.micro_batch_tokens", "trainer.recompute", "trainer.tensor_parallel"),
        *("trainer.sequence_parallel", "trainer.pipeline_parallel", "trainer.context_parallel"),
        *("trainer.first_stage_layers", "trainer.last_stage_layers", "trainer.expert_"),
    )
    """Prefixes of the keys that change a step's result by rounding at most, so a resume may change them."""

    format: int = key(1, "The version of this file's format, and of the run folder's.", ge=1, le=1)
    model: ModelConfig
    rollout: RolloutConfig = Field(default_factory=RolloutConfig)
    algorithm: AlgorithmConfig = Field(default_factory=AlgorithmConfig)
    optimizer: OptimizerConfig = Field(default_factory=OptimizerConfig)
    trainer: TrainerConfig = Field(default_factory=TrainerConfig)
    cluster: ClusterConfig = Field(default_factory=ClusterConfig)
    validation: ValidationConfig = Field(default_factory=ValidationConfig)
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)
    run: RunConfig = Field(default_factory=RunConfig)

    @property
    def run_name(self) -> str:
        return "grpo-" + self.model.name.rstrip("/").rpartition("/")[2].lower()

    def result_settings(self) -> dict[str, Any]:
        """The settings that decide results, by dotted key."""
        flat = flatten(self.model_dump(mode="json"))
        return {name: value for name, value in flat.items() if not name.startswith(self.LOGISTICS)}

    @property
    def corrects_importance(self) -> bool:
        chosen = self.algorithm.importance_correction
        off_policy = self.rollout.precision != "auto" or self.algorithm.max_staleness > 0
        return off_policy if chosen is None else chosen

    @property
    def uses_ray(self) -> bool:
        """Megatron and vLLM each own a process's torch.distributed state, so they get their own."""
        return self.cluster.gpus > 1 or (self.trainer.backend, self.rollout.backend) != ("torch", "local")

    @property
    def token_budget(self) -> int:
        return self.trainer.micro_batch_tokens or self.rollout.max_total_tokens

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        algorithm, rollout = self.algorithm, self.rollout
        if algorithm.max_staleness and self.cluster.colocated:
            raise ValueError(
                "algorithm.max_staleness above 0 needs samplers on workers of their own; "
                "set cluster.sampler_gpus (for example cluster.gpus_per_node=2 cluster.sampler_gpus=1)"
            )
        if not is_metric(self.checkpoint.metric):
            raise ValueError("checkpoint.metric is not a metric; take one from docs/metrics.md")
        if algorithm.importance_cap and not self.corrects_importance:
            raise ValueError("algorithm.importance_cap needs algorithm.importance_correction=true")
        if algorithm.length_penalty_tokens > (rollout.max_new_tokens or rollout.max_total_tokens):
            raise ValueError("algorithm.length_penalty_tokens is above the completion limit; lower it")
        return self
