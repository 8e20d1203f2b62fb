"""The workloads that step.py and sampler.py share."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workload:
    model: str
    prompts: int
    samples: int
    new_tokens: int
    kl_penalty: float = 0.0


WORKLOADS = {
    "short": Workload("HuggingFaceTB/SmolLM2-135M-Instruct", 4, 8, 48),
    "long": Workload("HuggingFaceTB/SmolLM2-135M-Instruct", 2, 8, 384),
    "untuned": Workload("HuggingFaceTB/SmolLM2-360M-Instruct", 2, 16, 64, kl_penalty=0.01),
}


def chats(workload: Workload, count: int) -> list[list[dict[str, str]]]:
    """The first DAPO-Math-17k prompts of about 150 tokens."""
    from transformers import AutoTokenizer

    from rl_data import load

    folder = os.environ.get("RL_TEST_DATA")
    tokenizer = AutoTokenizer.from_pretrained(workload.model)
    found = []
    for problem in load(Path(folder) / "dapo-math-17k.parquet" if folder else "dapo-math-17k"):
        chat = [dict(message) for message in problem.messages]
        if 145 <= len(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]) <= 155:
            found.append(chat)
        if len(found) == count:
            break
    return found
