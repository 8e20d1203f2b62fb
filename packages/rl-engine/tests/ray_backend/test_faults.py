"""Workers that die or freeze, and runs that are told to stop. Each ends as an unbroken run on one worker."""

import os
import re
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest

from rl_engine.checkpoints import Checkpoints
from rl_engine.observer import Observer
from rl_engine.training import train

pytest.importorskip("ray")

import psutil
import ray
import ray_run
from on_ray import survivors, two_nodes
from ray_run import PROMPTS, TASK, assert_same_as_one_worker, settings

from rl_engine.ray.pools import SamplerPool, TrainerPool

TIMEOUT_S = 10
PLACE = r"\(process \d+ on 127\.0\.0\.1\)"
DIED, FROZE = "died", f"gave no sign of life for {TIMEOUT_S} s"


class Faults(Observer):
    """Signals the last trainer in the training of step 2, and the last sampler in the sampling of step 3."""

    def __init__(self, monkeypatch, to_trainer, to_sampler):
        self.notes, self.starts, self.processes, self.nodes = [], [], set(), set()
        self._done = 0
        pending = {"trainer": to_trainer, "sampler": to_sampler}
        step, submit = TrainerPool.step, SamplerPool.submit

        def faulty_step(pool, batches, loss, learning_rate):
            if self._done != 1 or "trainer" not in pending:
                return step(pool, batches, loss, learning_rate)
            victim, number = pool._workers[-1].pid, pending.pop("trainer")

            def between_forward_and_backward(*args):
                if os.getpid() == victim:
                    os.kill(victim, number)
                return loss(*args)

            return step(pool, batches, between_forward_and_backward, learning_rate)

        def faulty_submit(pool, requests):
            if requests and requests[0].id == 2 * PROMPTS and "sampler" in pending:
                victim = psutil.Process(list(pool._replicas)[-1].pid)
                assert victim in self.processes
                victim.send_signal(pending.pop("sampler"))
            submit(pool, requests)

        monkeypatch.setattr(TrainerPool, "step", faulty_step)
        monkeypatch.setattr(SamplerPool, "submit", faulty_submit)

    def start(self, folder, step, steps):
        self.starts.append(step)
        self._done = step
        self.processes |= set(psutil.Process().children(recursive=True))
        groups = ray.util.placement_group_table().values()
        self.nodes = {
            node
            for each in groups
            if each["state"] == "CREATED"
            for node in each["bundles_to_node_id"].values()
        }

    def step(self, metrics):
        self._done = metrics["step"]

    def note(self, text):
        self.notes.append(text)

    def assert_restarted(self, trainer, sampler):
        assert self.starts == [0, 1, 2]
        assert re.match(f"{trainer} during training", self.notes[0])
        assert re.match(f"{sampler} during sampling", self.notes[1])


def needs(*libraries):
    return pytest.mark.skipif(not all(map(find_spec, libraries)), reason=f"needs {' and '.join(libraries)}")


def test_fsdp2_on_two_nodes_outlives_a_killed_trainer_and_a_frozen_sampler(tiny_model, tmp_path, monkeypatch):
    model = tiny_model("llama")
    config = settings(model, tmp_path / "run", cluster={"nodes": 2, "worker_timeout_s": TIMEOUT_S})
    faults = Faults(monkeypatch, signal.SIGKILL, signal.SIGSTOP)
    with two_nodes() as owner:
        before = set(psutil.Process().children(recursive=True))
        outcome = train(config, TASK, observer=faults)
        assert len(faults.processes - before) >= 12
        assert not survivors(faults.processes - before)
        assert owner.is_running()
    assert len(faults.nodes) == 2
    faults.assert_restarted(f"trainer rank 1 {PLACE} {DIED}", f"sampler 1 rank 0 {PLACE} {FROZE}")
    assert_same_as_one_worker(outcome, model, tmp_path / "one")


@pytest.mark.slow
@needs("megatron")
def test_megatron_outlives_a_frozen_trainer_and_a_killed_sampler(tiny_model, tmp_path, monkeypatch):
    model = tiny_model("llama")
    config = settings(
        model,
        tmp_path / "run",
        trainer={"backend": "megatron"},
        cluster={"device": "cpu", "gpus_per_node": 2, "worker_timeout_s": TIMEOUT_S},
    )
    before = set(psutil.Process().children(recursive=True))
    faults = Faults(monkeypatch, signal.SIGSTOP, signal.SIGKILL)
    outcome = train(config, TASK, observer=faults)
    assert not survivors(faults.processes - before)
    faults.assert_restarted(f"trainer rank 1 {PLACE} {FROZE}", f"sampler 0 rank 0 {PLACE} {DIED}")
    assert_same_as_one_worker(outcome, model, tmp_path / "one")


def signal_during_sampling(config, number):
    """What the run printed. The signal goes to its whole process group, as a terminal's does."""
    config = config.model_copy(update={"checkpoint": config.checkpoint.model_copy(update={"every": 100})})
    command = [sys.executable, ray_run.__file__, config.model_dump_json()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as run:
        assert "sampling\n" in iter(run.stdout.readline, "")
        processes = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, number)
        printed = run.stdout.read()
    assert len(processes) > 4
    assert not survivors(processes)
    return printed


@pytest.mark.parametrize("family", ["deepseek_v3", "wide llama"])
def test_ctrl_c_saves_fsdp2_shards_that_one_worker_resumes(tiny_model, family, tmp_path):
    model, folder = tiny_model(family), tmp_path / "run"
    config = settings(model, folder, cluster={"device": "cpu", "gpus_per_node": 2})
    assert signal_during_sampling(config, signal.SIGINT) == "signal 2\n"
    assert len(list(folder.glob("checkpoints/*/torch-*"))) == 2
    assert_same_as_one_worker(train(settings(model, folder), TASK), model, tmp_path / "one")


@pytest.mark.slow
@needs("megatron", "vllm")
def test_sigterm_saves_while_a_colocated_vllm_samples(tiny_model, tmp_path):
    config = settings(tiny_model("qwen3"), tmp_path, {"backend": "vllm"}, trainer={"backend": "megatron"})
    assert signal_during_sampling(config, signal.SIGTERM) == "signal 2\n"
    assert Checkpoints(tmp_path).steps() == [2]


@pytest.mark.slow
def test_a_killed_driver_leaves_no_process(tiny_model, tmp_path):
    config = settings(tiny_model("llama"), tmp_path, cluster={"gpus_per_node": 2, "sampler_gpus": 1})
    assert signal_during_sampling(config, signal.SIGKILL) == ""
