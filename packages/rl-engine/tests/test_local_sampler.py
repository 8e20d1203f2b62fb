import json
import shutil

import numpy as np
import pytest
import torch
from tiny import FAMILIES, WIDE, make_config, plain_logprobs, plain_model

from rl_engine import kernels
from rl_engine.errors import EngineError
from rl_engine.hf import kv_cache
from rl_engine.hf.draw import draw
from rl_engine.hf.sampler import LocalSampler
from rl_engine.hf.trainer import TorchTrainer
from rl_engine.model_files import write_model
from rl_engine.random_model import BOS, EOS
from rl_engine.tokenizer import ChatTokenizer
from rl_engine.types import Episode, Request

CPU = torch.device("cpu")
# Many stop ids make samples end at different times.
STOPS = tuple(range(300, 315))


def start(folder, device=CPU, **rollout):
    config = make_config(folder, rollout={"stop_token_ids": STOPS, **rollout})
    trainer, sampler = TorchTrainer(config, device), LocalSampler(config, device)
    sampler.load_weights(trainer.weights(), 0)
    return trainer, sampler


def requests(count=5, samples=4, limit=80, temperature=1.0, top_p=1.0):
    rng = np.random.default_rng(0)
    prompts = [rng.integers(256, size=rng.integers(1, 30), dtype=np.int32) for _ in range(count)]
    seeds = rng.integers(2**62, size=(count, samples)).tolist()
    return [Request(i, prompts[i], tuple(seeds[i]), limit, temperature, top_p) for i in range(count)]


def finish(sampler, count):
    groups = []
    while len(groups) < count:
        groups += sampler.step()
    return sorted(groups, key=lambda group: group.request.id)


def generate(sampler, batch):
    sampler.submit(batch)
    return finish(sampler, len(batch))


def episodes(groups):
    return [
        Episode(g.request.id, g.request.prompt, s.tokens, s.logprobs, 0, 1) for g in groups for s in g.samples
    ]


def gen(groups):
    return np.concatenate([episode.gen for episode in episodes(groups)])


def tokens(groups):
    return [tuple(episode.tokens) for episode in episodes(groups)]


@pytest.mark.parametrize("family", FAMILIES | WIDE)
@pytest.mark.parametrize("max_batch", [9, 256])
def test_logprobs_equal_plain_transformers_as_samples_come_and_go(tiny_model, family, max_batch):
    _, sampler = start(tiny_model(family), max_batch=max_batch)
    groups = generate(sampler, requests(count=8, temperature=0.9))
    assert len({len(sample) for sample in tokens(groups)}) > 10
    with torch.no_grad():
        expected = plain_logprobs(plain_model(tiny_model(family)), episodes(groups), 0.9)
    np.testing.assert_allclose(gen(groups), expected, atol=1e-4)


@pytest.mark.skipif(not kernels.suit([64]), reason="the kernels are for x86")
def test_compiled_decoding_gives_the_same_samples_as_transformers_layers(tiny_model, monkeypatch):
    _, compiled = start(tiny_model("wide qwen3"))
    expected = generate(compiled, requests(count=20, limit=20))
    monkeypatch.setattr(kernels, "suit", lambda sizes: False)
    _, plain = start(tiny_model("wide qwen3"))
    assert compiled._decoder._compiled and not plain._decoder._compiled
    assert tokens(generate(plain, requests(count=20, limit=20))) == tokens(expected)


def test_the_gpu_attention_path_gives_the_same_samples(tiny_model, monkeypatch):
    _, sampler = start(tiny_model("llama"))
    expected = generate(sampler, requests())
    monkeypatch.setattr(kv_cache, "_attend", kv_cache.attend_by_matmul)
    np.testing.assert_allclose(gen(generate(sampler, requests())), gen(expected), atol=1e-4)


@pytest.mark.parametrize(("temperature", "top_p"), [(1.0, 1.0), (0.6, 1.0), (0.6, 0.8)])
def test_sampler_and_trainer_use_the_same_distribution(tiny_model, temperature, top_p):
    trainer, sampler = start(tiny_model("qwen3"), temperature=temperature, top_p=top_p)
    groups = generate(sampler, requests(temperature=temperature, top_p=top_p))
    np.testing.assert_allclose(np.exp(trainer.logprobs([episodes(groups)])[0] - gen(groups)), 1, atol=1e-4)


@pytest.mark.gpu
def test_sampler_and_trainer_agree_on_a_gpu(tiny_model):
    trainer, sampler = start(tiny_model("llama"), torch.device("cuda"))
    groups = generate(sampler, requests())
    assert np.abs(trainer.logprobs([episodes(groups)])[0] - gen(groups)).mean() < 0.05


def test_draws_follow_the_nucleus_distribution():
    probabilities = torch.tensor([0.05, 0.4, 0.0, 0.25, 0.3])
    uniform = (torch.arange(9500, dtype=torch.float64) + 0.5) / 9500
    drawn, logprobs = draw(probabilities.log().repeat(9500, 1), uniform, 1.0, 0.8)
    assert drawn.bincount().tolist() == [0, 4000, 0, 2500, 3000]
    torch.testing.assert_close(logprobs.exp(), probabilities[drawn] / 0.95)
    assert draw(probabilities.log()[None], uniform[:1], 0.0, 1.0)[0].item() == 1


def test_drawing_by_blocks_equals_one_running_sum():
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(500, 1280, generator=generator)
    logits[:, :300] = logits[:, -300:] = -torch.inf
    uniform = torch.rand(500, dtype=torch.float64, generator=generator)
    uniform[:2] = torch.tensor([0, 1 - 2**-53], dtype=torch.float64)
    cdf = logits.double().softmax(-1).cumsum(-1)
    expected = torch.searchsorted(cdf / cdf[:, -1:], uniform[:, None], right=True)[:, 0]
    assert draw(logits, uniform, 1.0, 1.0)[0].tolist() == expected.tolist()


def test_samples_differ_within_a_group_and_repeat_whatever_shares_the_batch(tiny_model):
    groups = generate(start(tiny_model("llama"))[1], requests())
    assert len(set(tokens(groups))) == 20
    _, narrow = start(tiny_model("llama"), max_batch=4)
    assert tokens(generate(narrow, requests()[::-1])) == tokens(groups)


def test_the_finish_reason_knows_every_eos_id(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("llama"), tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(320, 380))}))
    samples = [s for g in generate(start(folder)[1], requests(count=12, limit=3)) for s in g.samples]
    stops = {EOS, *STOPS, *range(320, 380)}
    for sample in samples:
        assert not stops & set(sample.tokens[:-1])
        assert sample.finish_reason == ("stop" if sample.tokens[-1] in stops else "length")
        assert not any(f"<{stop}>" in sample.text for stop in stops)
    # A sample that stops on its very last token is not truncated.
    assert {(3, "stop"), (3, "length"), (1, "stop")} <= {(len(s.tokens), s.finish_reason) for s in samples}


def test_a_prompt_has_one_bos_with_or_without_a_chat_template(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("llama"), tmp_path / "model")
    inner = ChatTokenizer(make_config(folder))._tokenizer
    inner.add_bos_token = True
    inner.save_pretrained(folder)
    for _ in range(2):
        (ids,) = ChatTokenizer(make_config(folder)).encode([[{"role": "user", "content": "hi"}]])
        assert ids.tolist().count(BOS) == 1
        (folder / "chat_template.jinja").unlink(missing_ok=True)


@pytest.mark.parametrize("family", ["llama", "deepseek_v3", "wide llama with biases"])
@pytest.mark.parametrize("sleeps", [False, True])
def test_after_a_refit_every_tensor_has_arrived(tiny_model, family, sleeps, tmp_path):
    trainer, sampler = start(tiny_model(family))
    generate(sampler, requests())
    changed = {name: tensor + 0.05 * torch.randn_like(tensor) for name, tensor in trainer.weights()}
    assert any("e_score_correction_bias" in name for name in changed) == (family == "deepseek_v3")
    if sleeps:
        sampler.sleep()
    sampler.load_weights(changed.items(), 1)
    groups = generate(sampler, requests())
    write_model(changed.items(), tiny_model(family), tmp_path)
    with torch.no_grad():
        np.testing.assert_allclose(
            gen(groups), plain_logprobs(plain_model(tmp_path), episodes(groups)), atol=1e-4
        )

    with pytest.raises(EngineError, match="surprise"):
        sampler.load_weights([*changed.items(), ("surprise", torch.ones(1))], 2)
    with pytest.raises(EngineError, match="did not send"):
        sampler.load_weights(list(changed.items())[1:], 2)


def test_a_refit_in_flight_is_recorded_token_by_token(tiny_model):
    trainer, sampler = start(tiny_model("llama"), stop_token_ids=())
    sampler.submit(requests(count=1, limit=6))
    for _ in range(4):
        sampler.step()
    sampler.load_weights(trainer.weights(), 1)
    (group,) = finish(sampler, 1)
    assert {sample.versions for sample in group.samples} == {((0, 0), (4, 1))}
    assert group.version == 0


def test_simulated_fp8_shows_as_a_mismatch_except_in_the_layers_left_out(tiny_model):
    def error(**rollout):
        trainer, sampler = start(tiny_model("llama"), precision="fp8", **rollout)
        groups = generate(sampler, requests())
        return np.abs(trainer.logprobs([episodes(groups)])[0] - gen(groups)).mean()

    assert error(bf16_first_layers=2, bf16_last_layers=1) < 1e-4 < error(bf16_first_layers=2) < error() < 0.3
