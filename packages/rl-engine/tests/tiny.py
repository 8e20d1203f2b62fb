"""Tiny random models of each family, and a plain transformers reference to compare against."""

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from rl_engine.config import Config
from rl_engine.random_model import VOCAB_SIZE
from rl_engine.types import Episode

DENSE = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,
}
FAMILIES = {
    "llama": {**DENSE, "model_type": "llama", "tie_word_embeddings": True},
    "qwen2": {**DENSE, "model_type": "qwen2"},
    "qwen3": {**DENSE, "model_type": "qwen3", "head_dim": 32},
    "deepseek_v3": {
        **DENSE,
        "model_type": "deepseek_v3",
        "num_key_value_heads": 4,
        "first_k_dense_replace": 1,
        "moe_intermediate_size": 32,
        "n_routed_experts": 8,
        "num_experts_per_tok": 2,
        "n_group": 2,
        "topk_group": 1,
        "q_lora_rank": 32,
        "kv_lora_rank": 32,
        "qk_rope_head_dim": 16,
        "qk_nope_head_dim": 16,
        "v_head_dim": 24,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 10000.0,
            "factor": 40.0,
            "original_max_position_embeddings": 128,
            "beta_fast": 32.0,
            "beta_slow": 1.0,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
        },
        "max_position_embeddings": 5120,
    },
}

# With sizes that the compiled CPU kernels take.
_WIDE = {"hidden_size": 256, "intermediate_size": 320, "num_hidden_layers": 2, "initializer_range": 0.05}
WIDE = {
    "wide llama": {**FAMILIES["llama"], **_WIDE, "head_dim": 64},
    "wide llama with biases": {
        **FAMILIES["llama"],
        **_WIDE,
        "attention_bias": True,
        "head_dim": 64,
        "num_key_value_heads": 4,
    },
    "wide llama with an unusual MLP": {**FAMILIES["llama"], **_WIDE, "head_dim": 64, "mlp_bias": True},
    "wide qwen2": {
        **FAMILIES["qwen2"],
        **_WIDE,
        "hidden_size": 320,
        "num_attention_heads": 5,
        "num_key_value_heads": 1,
    },
    "wide qwen3": {**FAMILIES["qwen3"], **_WIDE, "head_dim": 128},
    "wide deepseek_v3": {**FAMILIES["deepseek_v3"], **_WIDE, "qk_nope_head_dim": 48},
}


def make_config(folder, **sections):
    return Config(model={"name": str(folder)}, **sections)


def plain_model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def plain_logprobs(model, episodes, temperature=1.0):
    """The flat log-probabilities of `episodes`, by one padded forward pass with full logits."""
    rows = [torch.tensor([*episode.prompt, *episode.tokens]).long() for episode in episodes]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    mask = torch.arange(ids.shape[1]) < torch.tensor([len(row) for row in rows])[:, None]
    logits = model(input_ids=ids, attention_mask=mask.long()).logits / temperature
    chosen = logits[:, :-1].log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0]
    return torch.cat([chosen[i, len(episodes[i].prompt) - 1 : len(row) - 1] for i, row in enumerate(rows)])


def random_episodes(seed=0, groups=3, samples=3):
    """Uneven prompts and completions, weighted for a token-level loss."""
    rng = np.random.default_rng(seed)
    episodes = []
    for group in range(groups):
        prompt = rng.integers(VOCAB_SIZE, size=rng.integers(2, 20), dtype=np.int32)
        for _ in range(samples):
            tokens = rng.integers(VOCAB_SIZE, size=rng.integers(1, 24), dtype=np.int32)
            gen = rng.uniform(-7, -5, len(tokens)).astype(np.float32)
            episodes.append(Episode(group, prompt, tokens, gen, advantage=rng.normal(), weight=1))
    total = sum(len(episode.tokens) for episode in episodes)
    for episode in episodes:
        episode.weight = 1 / total
    return episodes


def relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm().clamp(min=1e-30)).item()
