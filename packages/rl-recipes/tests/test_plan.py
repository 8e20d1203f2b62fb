"""`plan`, and the same checks at the start of `run`."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from tiny import FAMILIES
from transformers import AutoConfig, AutoModelForCausalLM

from rl_engine import logprobs
from rl_engine.config import ModelConfig
from rl_engine.dimensions import Dimensions
from rl_recipes import load_recipe
from rl_recipes.loading import shipped_recipes
from rl_recipes.planning import activations, hardware, memory, preflight
from rl_recipes.planning.hardware import GIB, Device, Found
from rl_recipes.planning.parameters import whole
from rl_recipes.shapes import TABLE, model_shape

DRAFT = (
    "cluster.nodes=64 trainer.pipeline_parallel=16 trainer.first_stage_layers=3 trainer.last_stage_layers=2"
)
SMOL = "model.name=HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def plan(command):
    return lambda line, status=0: json.loads(command("plan", *line.split(), "--json", status=status).out)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("dsv3", 671_026_404_352),
        ("llama8b-fp8", 8_030_261_248),
        ("dapo-32b", 32_763_876_352),
        ("dapo-1b", 1_543_714_304),
        ("quickstart", 134_515_008),
    ],
)
def test_each_shipped_recipe_fits_an_h100_and_counts_its_published_parameters(
    plan, command, name, parameters
):
    found = plan(name)
    assert found["ok"] and found["parameters"] == parameters
    assert f"({parameters:,})" in command("plan", name).out


def test_every_shipped_model_is_in_the_table():
    assert {load_recipe(name).model.name for name in shipped_recipes()} == set(json.loads(TABLE.read_bytes()))


@pytest.mark.parametrize(
    "shape",
    [
        *FAMILIES.values(),
        FAMILIES["deepseek_v3"] | {"q_lora_rank": None},
        model_shape(load_recipe("dsv3").model),
    ],
)
def test_parameters_are_counted_as_transformers_builds_them(shape):
    config = AutoConfig.for_model(**shape)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    assert whole(Dimensions.of(config.to_dict())).total == sum(each.numel() for each in model.parameters())


def test_the_64_node_draft_is_reached_by_overrides(plan):
    assert [stage["layers"] for stage in plan(f"dsv3 {DRAFT}")["stages"]] == [3, *[4] * 14, 2]


def test_all_violations_come_at_once(plan):
    sizes = "trainer.tensor_parallel=3 trainer.expert_parallel=48 trainer.pipeline_parallel=7"
    problems = " ".join(
        plan(f"dsv3 {sizes} rollout.tensor_parallel=24 algorithm.sequences_per_update=8", 1)["problems"]
    )
    for part in "128 attention heads", "256 experts", "61 layers", "256 ranks", "span nodes", "whole groups":
        assert part in problems


@pytest.mark.parametrize(
    ("line", "nearby"),
    [
        ("dsv3 trainer.expert_parallel=48", "trainer.expert_parallel=32"),
        ("dsv3 trainer.sequence_parallel=false", "trainer.sequence_parallel=true"),
        (
            "dsv3 trainer.first_stage_layers=null trainer.last_stage_layers=null",
            "trainer.first_stage_layers=7",
        ),
        ("dsv3 cluster.nodes=4", "cluster.nodes=32"),
        ("dsv3 rollout.tensor_parallel=8", "rollout.tensor_parallel=32"),
        ("dsv3 cluster.nodes=48 --gpu h200", "trainer."),
        ("llama8b-fp8 cluster.gpus_per_node=7 --gpu B200", "trainer.pipeline_parallel=1"),
        ("dapo-32b trainer.recompute=false", "trainer.recompute=true"),
        ("dapo-1b cluster.gpus_per_node=8 rollout.tensor_parallel=8", "rollout.tensor_parallel=4"),
    ],
)
def test_the_layout_nearby_is_valid_and_fits(plan, line, nearby):
    overrides = " ".join(plan(line, 1)["nearby"])
    assert nearby in overrides
    assert plan(f"{line} {overrides}")["ok"]


def test_memory_is_held_against_the_chosen_gpu(plan, refusal):
    assert "training may take" in plan("llama8b-fp8 --gpu A100-40G", 1)["problems"][0]
    assert plan("llama8b-fp8 --gpu 64")["device"]["memory"] == 64 * GIB
    assert "one of L4" in refusal("plan", "dsv3", "--gpu", "H1000")


def test_the_parts_of_memory_and_disk(plan):
    count, tables = 8_030_261_248, 2 * 128_256 * 4096
    found = plan("llama8b-fp8 algorithm.kl_penalty=0")
    training, sampling = found["memory"]["training"], found["memory"]["sampling"]
    # Half of the model in each stage, and its optimiser over four replicas.
    for part, each in ("weights", 2), ("gradients", 4), ("optimizer", 12 / 4):
        assert training[part] == pytest.approx(each * count / 2, rel=1e-4)
    assert sampling["weights"] == pytest.approx(count + tables, rel=1e-4)
    assert found["kv_cache_tokens"] == sampling["kv_cache"] // (32 * 2 * 8 * 128 * 2)
    assert found["disk"]["total"] == (3 + 2) * 12 * count + 2 * count
    kept = plan("llama8b-fp8 rollout.bf16_first_layers=3 rollout.bf16_last_layers=5")["memory"]["sampling"]
    assert kept["weights"] - sampling["weights"] == pytest.approx((count - tables) / 4, rel=1e-4)


def test_the_constants_are_the_engines():
    from rl_engine.vllm.settings import CPU_KV_CACHE_BYTES

    assert activations.LOGITS_AT_ONCE == logprobs.CHUNK_ELEMENTS
    assert memory.VLLM_CPU_CACHE_BYTES == CPU_KV_CACHE_BYTES


def test_a_model_in_a_folder_is_read_and_another_family_is_not_guessed_at(command, refusal):
    Path("model").mkdir()
    Path("model/config.json").write_text('{"model_type": "gpt2", "n_layer": 12}')
    assert model_shape(ModelConfig(name="model"))["n_layer"] == 12
    assert "estimated only for" in command("plan", "quickstart", "model.name=model").out
    Path("model/config.json").write_text("[1,")
    assert "is not a JSON object" in refusal("plan", "quickstart", "model.name=model")


@pytest.fixture
def four_nodes(command):
    """A run in which 100 steps took 112 minutes."""
    Path("earlier").mkdir()
    Path("earlier/config.yaml").write_text(command("show", "llama8b-fp8", "cluster.nodes=4").out)
    times = {"time/step": 60, "time/refit": 4, "time/sample": 30, "time/score": 1, "time/train": 25}
    rows = [{"step": 0, "time/validation": 10}, {"step": 1, "time/step": 500, "time/train": 500}]
    rows += [{"step": step, **times} for step in range(2, 101)]
    rows[11]["time/checkpoint"] = 15
    Path("earlier/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "llama8b-fp8 --like earlier regression.steps=100"


def test_100_steps_at_a_four_node_pace_do_not_fit_on_one_node(plan, refusal, four_nodes):
    assert plan(f"{four_nodes} cluster.nodes=4")["seconds"] == {
        "step": 60,
        "validation": 10,
        "checkpoint": 15,
    }
    found = plan(four_nodes, 1)
    assert found["seconds"]["step"] == 4 + 1 + 4 * (30 + 25)
    # 30 steps, 4 validations and 3 saves take 6,955 s, and the next step brings another of each.
    assert "about 30 steps fit regression.minutes=120" in found["problems"][0]
    assert plan(f"{four_nodes} regression.steps=30")["ok"]
    assert "about 30 steps fit run.minutes=120" in refusal("run", *four_nodes.split(), "--regression")


def test_a_pace_comes_only_from_a_timed_run_of_the_same_model(refusal, four_nodes):
    assert "same model" in refusal("plan", "dsv3", "--like", "earlier")
    assert "has no config.yaml" in refusal("plan", "dsv3", "--like", "later")
    Path("earlier/metrics.jsonl").unlink()
    assert "no timed step" in refusal("plan", *four_nodes.split())


@pytest.fixture
def start(monkeypatch, tmp_path):
    """The checks of `run` on given hardware, with every back end installed. Returns their notes."""
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(preflight, "require_backends", lambda recipe: None)

    def check(line, found, free=1e15):
        name, *overrides = line.split()
        recipe, notes = load_recipe(name, overrides), []
        found = hardware.among_nodes(recipe, found) if isinstance(found, list) else found
        monkeypatch.setattr(hardware, "on_this_machine", lambda config: found)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free))
        preflight.preflight(recipe, notes.append)
        return notes

    return check


LAPTOP = Found("this machine", Device("CPU", 16 * GIB, gpu=False), [0])
ONE_L4 = Found("this machine", Device("L4", 22.5 * GIB), [1])
HEAD = {"CPU": 8, "memory": 30e9}


def node(kind, gpus=8):
    return {"CPU": 64, "GPU": gpus, f"accelerator_type:{kind}": 1, "memory": 1e12}


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("quickstart", LAPTOP),
        ("quickstart trainer.backend=megatron rollout.backend=vllm", LAPTOP),
        ("quickstart cluster.device=cpu cluster.gpus_per_node=2", LAPTOP),
        (
            f"dapo-1b {SMOL} rollout.backend=local rollout.prompts_per_step=2 rollout.max_new_tokens=32",
            LAPTOP,
        ),
        ("quickstart", ONE_L4),
        ("quickstart cluster.nodes=2", [HEAD, HEAD]),
        ("dsv3", [HEAD, *[node("H100")] * 32]),
        ("dsv3", [HEAD, *[node("X9000")] * 32]),
    ],
)
def test_what_fits_starts_in_silence(start, line, found):
    assert start(line, found) == []


@pytest.mark.parametrize(
    ("line", "found", "message"),
    [
        ("dapo-1b", LAPTOP, r"needs 1 node\(s\) of 1 GPU\(s\) with about .* no GPU and 16.0 GiB"),
        ("dapo-1b", ONE_L4, r"has 1 node\(s\) with 1 x L4"),
        ("quickstart cluster.gpus_per_node=2", ONE_L4, r"of 2 GPU\(s\)"),
        ("quickstart cluster.device=cuda", LAPTOP, "no GPU"),
        (
            "quickstart cluster.device=cpu rollout.backend=vllm rollout.precision=fp8",
            LAPTOP,
            "local simulates it",
        ),
        (
            "dsv3",
            [HEAD, *[node("H100")] * 31, node("H100", 4)],
            "the Ray cluster has 32 node.s. with 252 x H100",
        ),
        ("dsv3", [node("L40S")] * 32, "256 x L40S"),
        ("dsv3", [HEAD] * 32, "no GPU"),
        ("dsv3 trainer.expert_parallel=48", LAPTOP, "breaks 2 rules.* nearby: trainer.expert_parallel=32"),
    ],
)
def test_what_cannot_fit_is_refused(start, line, found, message):
    with pytest.raises(preflight.RecipeError, match=message):
        start(line, found)


def test_an_estimate_earns_a_note_and_a_checkpoint_that_cannot_be_saved_a_refusal(start):
    (note,) = start("dapo-32b trainer.recompute=false", [node("H100")] * 16)
    assert "training may take" in note
    (note,) = start("dsv3", [node("H100")] * 32, free=20e12)
    assert "lower checkpoint.keep_best" in note
    with pytest.raises(preflight.RecipeError, match=r"one checkpoint takes 7\.3 TiB"):
        start("dsv3", [node("H100")] * 32, free=1e12)


def test_dsv3_stops_here_with_what_it_needs_what_it_found_and_how_to_rehearse(refusal):
    line = refusal("run", "dsv3")
    assert (
        "needs 32 node(s) of 8 GPU(s)" in line
        and "this machine has 1 node(s)" in line
        and "--rehearse" in line
    )
    assert not list(Path().iterdir())
