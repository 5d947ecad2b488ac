"""The work that every contender does."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M"
PAD_TOKEN = "<empty_output>"  # a special token of MODEL that is not its EOS and is in no row
ROWS = 32
BATCH = 8
MAX_PROMPT_TOKENS = 128
MAX_TEXT_TOKENS = 256
ANSWER_TOKENS = 64
LONG_ROWS, LONG_TOKENS = 2, 2048
LEARNING_RATE = 1e-5
SEED = 1234


@dataclass(frozen=True)
class Job:
    workload: str
    rows: Path
    reward_model: Path  # also the critic's starting point, and that of the reward workload
    threads: int
    model: str = MODEL
    batch: int = BATCH


@dataclass(frozen=True)
class Generation:
    """One batch. What is timed is its decoding or, if there is none, its prefill."""

    batch: int
    prompt: int
    decoded: int
    repeats: int = 3  # the fastest counts

    @property
    def timed_tokens(self) -> int:
        return self.batch * (self.decoded or self.prompt)


GENERATIONS = {
    "batch 1": Generation(1, 48, 128),
    "batch 8": Generation(8, 48, 64),
    "batch 64": Generation(64, 48, 64, repeats=2),
    "prefill": Generation(1, 512, 0),
}


def write_long_rows(path: Path) -> None:
    row = {"prompt": " a", "chosen": " a" * (LONG_TOKENS - 2)}  # one token each, and then EOS
    path.write_text((json.dumps(row) + "\n") * LONG_ROWS)


def read_rows(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]
