"""Our GRPO step beside TRL's GRPOTrainer, each in a fresh process.

    python benchmarks/step.py [short] [long] [untuned] [--gpu] [--trl SETTINGS ...]

Both get the same model and limits, and the same prompts in every step. They stop at EOS, and compute in fp32
(bf16 with --gpu). Rewards alternate, so that no sample has a zero advantage. The first step warms up and is
not counted. Each --trl is a JSON object of GRPOConfig settings to try; the ratio is against the fastest.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import count
from timeit import timeit
from typing import Any

from workloads import WORKLOADS, Workload, chats

# The fastest that were found on two cores; docs/performance.md lists the others.
TRL_FASTEST = {
    "short": {"per_device_train_batch_size": 8, "cache_implementation": "static"},
    "long": {"per_device_train_batch_size": 2, "cache_implementation": "static"},
    "untuned": {"per_device_train_batch_size": 4, "cache_implementation": "static"},
}
LEARNING_RATE = 1e-6


def isolated(**arguments: Any) -> dict[str, float]:
    """What this program, given `--side JSON`, reports with `answer`."""
    quiet = {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "TQDM_DISABLE": "1"}
    done = subprocess.run(
        [sys.executable, __file__, "--side", json.dumps(arguments)],
        env=os.environ | quiet | {"HF_HUB_DISABLE_TELEMETRY": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr[-4000:])
    return json.loads(done.stdout.rpartition("RESULT ")[2].splitlines()[0])


def answer(**figures: float) -> None:
    import torch

    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else host
    print("RESULT", json.dumps({**figures, "gb": peak / 1e9, "gflops": ceiling()}), flush=True)


def ceiling() -> float:
    """GFLOP/s of a large fp32 product on CPU. On a shared host it drifts, so each side reports its own."""
    import torch

    square, out = torch.ones(2, 2000, 2000)
    return 10 * 2 * 2000**3 / 1e9 / timeit(lambda: torch.mm(square, square, out=out), number=10)


def ours(workload: Workload, prompts: list[Any], steps: int, gpu: bool, settings: dict[str, Any]) -> None:
    from rl_engine import Config, Task, train

    turns = count()
    with tempfile.TemporaryDirectory() as folder:
        config = Config.model_validate(
            {
                "model": {"name": workload.model},
                "rollout": {
                    "prompts_per_step": workload.prompts,
                    "samples_per_prompt": workload.samples,
                    "max_new_tokens": workload.new_tokens,
                    **settings,
                },
                "algorithm": {"kl_penalty": workload.kl_penalty},
                "optimizer": {"learning_rate": LEARNING_RATE},
                "cluster": {"device": "cuda" if gpu else "cpu"},
                "checkpoint": {"every": 0, "export": False},
                "run": {"steps": steps, "dir": folder},
            }
        )
        rows = train(config, Task(prompts, lambda samples: [next(turns) % 2 for _ in samples])).history[1:]
    assert not any(row["train/zero_advantage_groups"] for row in rows)
    names = {"tokens": "train/completion_tokens", "seconds": "time/step", "sampling": "time/sample"}
    answer(**{name: sum(row[metric] for row in rows) for name, metric in names.items()})


def trl(workload: Workload, prompts: list[Any], steps: int, gpu: bool, settings: dict[str, Any]) -> None:
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    ends, tokens, sampling = [], [], []
    began = [0.0]

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        sampling.append(time.perf_counter() - began[0])
        tokens.append(sum(map(len, completion_ids)))
        return [float(i % 2) for i in range(len(completion_ids))]

    class Clock(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            began[0] = time.perf_counter()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    sequences = workload.prompts * workload.samples
    settings = {"per_device_train_batch_size": sequences, "gradient_checkpointing": False, **settings}
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            gradient_accumulation_steps=sequences // settings["per_device_train_batch_size"],
            num_generations=workload.samples,
            max_completion_length=workload.new_tokens,
            beta=workload.kl_penalty,
            learning_rate=LEARNING_RATE,
            max_steps=steps,
            use_cpu=not gpu,
            bf16=gpu,
            model_init_kwargs={"dtype": "float32"},
            optim="adamw_torch_fused",
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            **settings,
        )
        data = Dataset.from_dict({"prompt": prompts})
        GRPOTrainer(workload.model, reward, config, data, callbacks=[Clock()]).train()
    answer(tokens=sum(tokens[1:]), seconds=ends[-1] - ends[0], sampling=sum(sampling[1:]))


def measure(name: str, side: str, settings: dict[str, Any], **shared: Any) -> tuple[float, float]:
    result = isolated(workload=name, side=side, settings=settings, **shared)
    pace, counted = 1000 * result["seconds"] / result["tokens"], shared["steps"] - 1
    print(
        f"{name:<8} {side:<4} {pace:6.2f} ms/token {result['gb']:5.2f} GB  a step: "
        f"{result['tokens'] / counted:5.0f} tokens, {result['seconds'] / counted:5.1f} s "
        f"({result['sampling'] / counted:.1f} s sampling)  CPU ceiling {result['gflops']:.0f} GFLOP/s",
        json.dumps(settings) if settings else "",
        flush=True,
    )
    return pace, result["gb"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--steps", type=int, default=3, help="with the one that warms up")
    parser.add_argument("--trl", type=json.loads, nargs="*", help="with no settings, TRL is not run")
    parser.add_argument("--side", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        side, workload = args.side.pop("side"), WORKLOADS[args.side.pop("workload")]
        return {"ours": ours, "trl": trl}[side](workload, **args.side)
    for name in args.workloads or WORKLOADS:
        # Each side shuffles in its own way, and some prompts draw far longer answers than others.
        prompts = chats(WORKLOADS[name], WORKLOADS[name].prompts)
        shared = {"prompts": prompts, "steps": args.steps, "gpu": args.gpu}
        pace, memory = measure(name, "ours", {}, **shared)
        if tried := [TRL_FASTEST[name]] if args.trl is None else args.trl:
            peer_pace, peer_memory = min(measure(name, "trl", settings, **shared) for settings in tried)
            print(f"{name:<8} {peer_pace / pace:.2f}x as fast, in {memory / peer_memory:.2f} of the memory")
    return None


if __name__ == "__main__":
    main()
