"""The bytes that a forward and backward pass holds on one rank, for the largest possible micro-batch."""

from rl_engine.config import Config
from rl_engine.dimensions import Dimensions
from rl_engine.packing import CPU_ENOUGH_TOKENS, piece_limit
from rl_recipes.planning.parameters import expert_layers

# As in the engine's logprobs.py, which imports torch.
LOGITS_AT_ONCE = {"cpu": 1 << 23, "cuda": 1 << 27}


def value_bytes(gpu: bool) -> int:
    return 2 if gpu else 4


def longest(config: Config) -> tuple[int, int]:
    """The longest prompt that leaves room for the longest completion, and that completion."""
    rollout = config.rollout
    completion = rollout.new_token_limit(0)
    return min(rollout.prompt_limit, rollout.max_total_tokens - completion), completion


def micro_batch_tokens(config: Config, gpu: bool) -> int:
    prompt, completion = longest(config)
    budget = config.token_budget
    if config.trainer.backend == "torch" and not gpu:
        group = prompt + config.rollout.samples_per_prompt * completion
        budget = min(piece_limit(prompt, budget, CPU_ENOUGH_TOKENS), max(CPU_ENOUGH_TOKENS, group))
    return max(budget, prompt + completion)


def _layer_values(config: Config, model: Dimensions, sparse: bool, gpu: bool) -> float:
    """What one layer keeps for its backward pass, for each token."""
    trainer = config.trainer
    tp = trainer.tensor_parallel
    # Copies of a norm's input and output, of queries and keys with values, and of an MLP's wide tensors.
    if trainer.backend == "megatron":
        norm, attention, wide = 3, 4, 5
    else:
        # On a GPU, transformers' own layers run, and their norms work in fp32.
        norm, attention, wide = (5, 3, 4) if gpu else (2 if model.kv_rank else 1, 2, 2)
    whole = norm * (2 * model.hidden + model.q_rank + model.kv_rank)
    queries, keys = model.heads * model.head_size, model.kv_heads * model.head_size
    if model.kv_rank:
        split = 4 * queries + model.heads * model.value_size
    else:
        split = (attention + max(1, norm - 1) * (model.family == "qwen3")) * (queries + keys)
    split += wide * (model.shared_mlp if sparse else model.mlp)
    # Routing is taken to be even, so a rank's experts get as many tokens as it sends out.
    ranks = trainer.expert_tensor_parallel
    routed = sparse * model.experts_per_token * (2 * model.hidden * ranks + 5 * model.expert_mlp)
    return split / tp + (whole + routed) / (tp if trainer.sequence_parallel else 1)


def activations(config: Config, model: Dimensions, layers: range, in_flight: int, gpu: bool) -> float:
    """On a rank that holds `layers`, with `in_flight` micro-batches waiting for their backward pass."""
    trainer = config.trainer
    tokens = micro_batch_tokens(config, gpu) / trainer.context_parallel
    sparse = expert_layers(model, layers)
    kinds = [
        (count, _layer_values(config, model, kind, gpu))
        for kind, count in ((False, len(layers) - sparse), (True, sparse))
    ]
    largest = max(values for count, values in kinds if count)
    between = model.hidden / (trainer.tensor_parallel if trainer.sequence_parallel else 1)
    if trainer.recompute:
        kept, passing = len(layers) * between, 1.25 * largest
    else:
        kept, passing = sum(count * values for count, values in kinds), 0.25 * largest
    per_value = tokens * value_bytes(gpu)
    passing *= per_value
    if layers.stop == model.layers:
        kept += 3 * between + model.hidden
        passing = max(passing, _head(model, trainer.tensor_parallel, tokens, gpu))
    return in_flight * kept * per_value + passing


def _head(model: Dimensions, tp: int, tokens: float, gpu: bool) -> float:
    """Two chunks of fp32 logits, and the head's gradient before it joins the others."""
    rows = model.vocabulary / tp
    logits = min(tokens * rows, LOGITS_AT_ONCE["cuda" if gpu else "cpu"])
    return logits * (10 if gpu else 8) + rows * model.hidden * (6 if gpu else 4)
