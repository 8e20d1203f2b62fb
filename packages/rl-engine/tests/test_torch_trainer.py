import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tiny import FAMILIES, WIDE, make_config, plain_logprobs, plain_model, random_episodes, relative_error

from rl_engine.errors import EngineError
from rl_engine.hf import attention
from rl_engine.hf import trainer as trainer_module
from rl_engine.hf.attention import TreeAttention, attend_by_queries
from rl_engine.hf.trainer import TorchTrainer
from rl_engine.hf.tree import PrefixTree
from rl_engine.interfaces import Layout
from rl_engine.loss import PolicyLoss
from rl_engine.model_files import write_model
from rl_engine.packing import pack
from rl_engine.random_model import EOS, write_random_model

CPU = torch.device("cpu")


def assert_same_gradients(model, reference, tolerance=1e-4):
    expected = dict(reference.named_parameters())
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            assert relative_error(parameter.grad.cpu(), expected[name].grad) < tolerance, name


def backward_both(folder, episodes, budget, device=CPU, **sections):
    config = make_config(folder, **sections)
    trainer, reference = TorchTrainer(config, device), plain_model(folder)
    trainer.backward(pack(episodes, budget, Layout()), PolicyLoss(config.algorithm, False))
    logprobs = plain_logprobs(reference, episodes, config.rollout.temperature)
    scale = np.concatenate(
        [[episode.advantage * episode.weight] * len(episode.tokens) for episode in episodes]
    )
    (-torch.from_numpy(scale) * logprobs).sum().backward()
    return trainer, reference


@pytest.mark.parametrize("family", FAMILIES | WIDE)
@pytest.mark.parametrize(("budget", "recompute"), [(1, False), (40, True), (4096, False)])
def test_gradient_equals_plain_padded_transformers_for_any_packing(tiny_model, family, budget, recompute):
    trainer, reference = backward_both(
        tiny_model(family),
        random_episodes(),
        budget,
        rollout={"temperature": 0.7},
        trainer={"recompute": recompute, "freeze_router": False},
    )
    assert_same_gradients(trainer.model, reference)


@pytest.mark.parametrize("family", ["llama", "deepseek_v3", "wide llama"])
def test_equal_prefixes_are_computed_once_and_keep_their_gradients(tiny_model, family):
    episodes = random_episodes(groups=4, samples=8)
    for episode in episodes:
        episode.prompt = episode.prompt[:3] % 2
        episode.tokens, episode.gen = episode.tokens[:4] % 2, episode.gen[:4]
    sequences = [np.concatenate([episode.prompt, episode.tokens]) for episode in episodes]
    prefixes = {tuple(sequence[: end + 1]) for sequence in sequences for end in range(len(sequence))}
    assert len(PrefixTree.of(sequences).tokens) == len(prefixes) < sum(map(len, sequences)) / 2
    trainer, reference = backward_both(tiny_model(family), episodes, 4096)
    assert_same_gradients(trainer.model, reference)


@pytest.mark.gpu
def test_gradient_on_a_gpu_is_within_bf16_of_the_plain_one(tiny_model):
    trainer, reference = backward_both(tiny_model("llama"), random_episodes(), 64, torch.device("cuda"))
    assert_same_gradients(trainer.model, reference, tolerance=0.1)


def test_the_gpu_arithmetic_keeps_fp32_master_weights(tiny_model, monkeypatch):
    monkeypatch.setattr(trainer_module, "compute_dtype", lambda device: torch.bfloat16)
    monkeypatch.setattr(attention._ByKeys, "apply", attend_by_queries)
    trainer, reference = backward_both(tiny_model("llama"), random_episodes(), 64)
    assert {parameter.dtype for parameter in trainer.model.parameters()} == {torch.float32}
    assert {tensor.dtype for _, tensor in trainer.weights()} == {torch.bfloat16}
    assert_same_gradients(trainer.model, reference, tolerance=0.1)


@pytest.mark.parametrize(("queries", "keys", "size"), [(4, 2, 8), (9, 3, 64), (2, 2, 128), (70, 1, 64)])
def test_the_cpu_and_gpu_attention_paths_agree(queries, keys, size):
    rng = np.random.default_rng(0)
    tree = PrefixTree.of(
        [rng.integers(2, size=size, dtype=np.int32) for size in (1, 2, 3, 5, 5, 9, 600, 700)]
    )
    inputs = [
        torch.randn(1, heads, len(tree.tokens), size, requires_grad=True) for heads in (queries, keys, keys)
    ]
    scale = size**-0.5
    outputs = [TreeAttention(tree.blocks)(0, *inputs, scale), attend_by_queries(*inputs, scale, tree.blocks)]
    torch.testing.assert_close(*outputs)
    direction = torch.randn_like(outputs[0])
    torch.testing.assert_close(
        *(torch.autograd.grad(out, inputs, direction) for out in outputs), atol=1e-4, rtol=1e-4
    )


def test_eos_gets_a_gradient_although_it_is_the_pad_token(tiny_model):
    (episode,) = random_episodes(groups=1, samples=1)
    episode.tokens, episode.gen, episode.advantage = np.array([EOS], np.int32), episode.gen[:1], 1.0
    config = make_config(tiny_model("qwen2"))
    trainer = TorchTrainer(config, CPU)
    (before,) = trainer.logprobs([[episode]])
    trainer.step([[episode]], PolicyLoss(config.algorithm, False), 1e-3)
    assert trainer.logprobs([[episode]])[0] > before + 0.1


@pytest.mark.parametrize("family", ["llama", "deepseek_v3"])
def test_a_step_is_clipped_adamw_and_exports_as_transformers_saves(tiny_model, family, tmp_path):
    folder, episodes = tiny_model(family), random_episodes()
    trainer, reference = backward_both(folder, episodes, 64, optimizer={"max_grad_norm": 0.01, "eps": 1e-4})
    result = trainer.step([], None, 1e-2)

    trained = [p for name, p in reference.named_parameters() if "mlp.gate.weight" not in name]
    assert result.grad_norm == pytest.approx(torch.nn.utils.clip_grad_norm_(trained, 0.01).item(), rel=1e-4)
    groups = [{"params": [p], "weight_decay": 0.01 * (p.ndim > 1)} for p in trained]
    torch.optim.AdamW(groups, lr=1e-2, eps=1e-4).step()
    write_model(trainer.weights(), folder, tmp_path)
    torch.testing.assert_close(
        plain_model(tmp_path).state_dict(), reference.state_dict(), atol=1e-6, rtol=1e-5
    )
    tied = trainer.model.lm_head.weight is trainer.model.model.embed_tokens.weight
    assert tied == (family == "llama") == ("lm_head.weight" not in dict(trainer.weights()))


@pytest.mark.parametrize("family", ["llama", "wide llama"])
def test_a_non_finite_gradient_never_reaches_the_weights(tiny_model, family):
    config, episodes = make_config(tiny_model(family)), random_episodes()
    trainer = TorchTrainer(config, CPU)
    before = {name: tensor.clone() for name, tensor in trainer.weights()}
    episodes[0].advantage = float("nan")
    assert np.isnan(trainer.step([episodes], PolicyLoss(config.algorithm, False), 1e-2).grad_norm)
    torch.testing.assert_close(dict(trainer.weights()), before, atol=0, rtol=0)
    assert np.isfinite(trainer.step([episodes[1:]], PolicyLoss(config.algorithm, False), 1e-2).grad_norm)


def test_the_reference_stays_the_original_model_after_a_load(tiny_model, tmp_path):
    config, episodes = make_config(tiny_model("llama"), algorithm={"kl_penalty": 0.1}), random_episodes()
    trainer = TorchTrainer(config, CPU)
    (original,) = trainer.logprobs([episodes])
    trainer.step([episodes], lambda logprobs, batch: (logprobs.sum(), {}), 1e-2)
    trainer.save(tmp_path)
    resumed = TorchTrainer(config, CPU)
    resumed.load(tmp_path)
    np.testing.assert_array_equal(resumed.logprobs([episodes], reference=True)[0], original)
    np.testing.assert_array_equal(resumed.logprobs([episodes])[0], trainer.logprobs([episodes])[0])
    assert np.abs(resumed.logprobs([episodes])[0] - original).max() > 0.1
    assert resumed.model.lm_head.weight is resumed.model.model.embed_tokens.weight


def test_missing_or_altered_state_is_an_error(tiny_model, tmp_path):
    trainer = TorchTrainer(make_config(tiny_model("llama")), CPU)
    trainer.save(tmp_path)
    (file,) = tmp_path.iterdir()
    whole = file.read_bytes()
    with safe_open(file, "pt") as opened:
        checksums = {name: value for name, value in opened.metadata().items() if name.startswith("model/")}
    save_file({name: x.clone() for name, x in load_file(file).items() if name in checksums}, file, checksums)
    with pytest.raises(EngineError, match="is missing"):
        trainer.load(tmp_path)
    file.write_bytes(whole[:-1] + b"\x01")
    with pytest.raises(EngineError, match="checksum"):
        trainer.load(tmp_path)


def test_another_family_is_tried_before_it_is_trusted(tmp_path):
    dense = {**FAMILIES["llama"], "sliding_window": None}
    write_random_model({**dense, "model_type": "mistral"}, tmp_path / "fine")
    trainer, reference = backward_both(tmp_path / "fine", random_episodes(), 64)
    assert_same_gradients(trainer.model, reference)
    write_random_model({**dense, "model_type": "granite", "logits_scaling": 8.0}, tmp_path / "scaled")
    with pytest.raises(EngineError, match="granite"):
        TorchTrainer(make_config(tmp_path / "scaled"), CPU)
    write_random_model({**dense, "model_type": "mistral", "sliding_window": 16}, tmp_path / "window")
    with pytest.raises(EngineError, match="sliding-window"):
        TorchTrainer(make_config(tmp_path / "window"), CPU)
