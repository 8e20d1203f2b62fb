"""Throughput when sampling runs one step ahead of training, over throughput when it does not.

    python benchmarks/staleness.py [--prompts N] [--samples N] [--new-tokens N] [--steps N] [--gpu]

One sampler and one trainer have a core each (with --gpu, a GPU each) in both runs, and the default sizes
make their phases about equally long on CPU. Rewards alternate, so that every sample is trained on. The
first step warms up and, at staleness 1, samples two steps' worth; the last then has nothing to sample.
Neither is counted in either run.
"""

import argparse
import os
import tempfile
from itertools import count
from statistics import fmean

from rl_engine import Config, Task, train

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PHASES = ("step", "sample", "train", "refit")
# The model seldom finishes these within the limit, so every step has about as many tokens.
CHATS = [[{"role": "user", "content": f"Write a long story about the number {n}."}] for n in range(100)]


def throughput(staleness: int, args: argparse.Namespace) -> float:
    turns = count()
    with tempfile.TemporaryDirectory() as folder:
        config = Config(
            model={"name": args.model},
            rollout={
                "prompts_per_step": args.prompts,
                "samples_per_prompt": args.samples,
                "max_new_tokens": args.new_tokens,
            },
            algorithm={"max_staleness": staleness},
            cluster={"device": "cuda" if args.gpu else "cpu", "gpus_per_node": 2, "sampler_gpus": 1},
            checkpoint={"every": 0, "export": False},
            run={"steps": args.steps + 2, "dir": folder},
        )
        rows = train(config, Task(CHATS, lambda samples: [next(turns) % 2 for _ in samples])).history[1:-1]
    tokens = fmean(row["train/completion_tokens"] for row in rows)
    seconds = {phase: fmean(row[f"time/{phase}"] for row in rows) for phase in PHASES}
    waits = ", ".join(f"{phase} {seconds[phase]:.2f} s" for phase in PHASES)
    print(f"staleness {staleness}: {tokens / seconds['step']:.1f} tokens/s, {tokens:.0f} a step; {waits}")
    return tokens / seconds["step"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--prompts", type=int, default=1)
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--new-tokens", type=int, default=108)
    parser.add_argument("--steps", type=int, default=8, help="that are counted")
    parser.add_argument("--gpu", action="store_true")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    synchronous = throughput(0, args)
    print(f"{throughput(1, args) / synchronous:.2f}x the throughput at staleness 1")


if __name__ == "__main__":
    main()
