"""The least time that a step can take: matrix products at the machine's peak arithmetic, and Adam
and decoding at the speed of its memory. For a model of the Llama family."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from workloads import ANSWER_TOKENS, BATCH, GENERATIONS, LONG_TOKENS, Generation

WEIGHT_BYTES = 4
ADAM_BYTES = 7 * WEIGHT_BYTES  # reads weight, gradient and two moments; writes all but the gradient
ATTENTION_PASSES = 3.5  # backward has five products for forward's two
TRAINING_PASSES = 3  # backward costs twice as much as forward


def has_feature(name: str) -> bool:
    return name in Path("/proc/cpuinfo").read_text().split()


def has_bf16() -> bool:
    return has_feature("avx512_bf16")


@dataclass(frozen=True)
class Machine:
    flops: float
    bytes_per_second: float


@dataclass(frozen=True)
class Shape:
    """Counts of weights. A token's forward pass takes two operations for each that it meets."""

    blocks: int
    head: int
    tied: bool
    attention: int  # not weights: the multiplications for a query and one key, in all layers

    @classmethod
    def read(cls, folder: Path) -> "Shape":
        config = json.loads((folder / "config.json").read_text())
        if config["model_type"] != "llama":
            sys.exit(f"error: the model must be a llama, not a {config['model_type']}")
        width, layers = config["hidden_size"], config["num_hidden_layers"]
        head_size = config.get("head_dim") or width // config["num_attention_heads"]
        queries = config["num_attention_heads"] * head_size
        keys = config["num_key_value_heads"] * head_size
        return cls(
            blocks=layers * width * (2 * queries + 2 * keys + 3 * config["intermediate_size"]),
            head=width * config["vocab_size"],
            tied=config["tie_word_embeddings"],
            attention=layers * 2 * queries,
        )

    def operations(self, tokens: float, logits: float = 0, attended: float = 0) -> float:
        """Of a forward pass. `attended` counts pairs of a query and a key."""
        return 2 * (tokens * self.blocks + logits * self.head + attended * self.attention)


@dataclass(frozen=True)
class Tokens:
    """Sums over the rows. Chosen and rejected are whole texts, with prompt and EOS."""

    rows: int
    prompt: int
    chosen: int
    rejected: int

    @property
    def steps(self) -> int:
        return self.rows // BATCH

    def trained(self, workload: str) -> int:
        return {
            "sft": self.chosen,
            "reward": self.chosen + self.rejected,
            "ppo": self.prompt + self.rows * ANSWER_TOKENS,
        }[workload]


def causal_pairs(length: int) -> int:
    return length * (length + 1) // 2


def generation_floor(
    machine: Machine, shape: Shape, work: Generation, weight_bytes: int, flops: float
) -> float:
    if not work.decoded:
        return work.batch * shape.operations(work.prompt, 1, causal_pairs(work.prompt)) / flops
    reading = weight_bytes * (shape.blocks + shape.head) / machine.bytes_per_second
    return work.decoded * max(reading, shape.operations(work.batch, work.batch) / flops)


def floors(machine: Machine, shape: Shape, tokens: Tokens) -> dict[str, float]:
    """Seconds for the mean step of each workload, and for the generation within PPO's."""

    def forward(count: float, logits: float = 0) -> float:
        return shape.operations(count, logits) / machine.flops

    def adam(tables: int) -> float:
        return ADAM_BYTES * (shape.blocks + tables * shape.head) / machine.bytes_per_second

    prompt, chosen, rejected = (
        count / tokens.steps for count in (tokens.prompt, tokens.chosen, tokens.rejected)
    )
    policy_adam, scorer_adam = adam(1 if shape.tied else 2), adam(1)

    # The prompt's pass gives the first token of each answer, and only the scorer reads the last.
    read_weights = WEIGHT_BYTES * (shape.blocks + shape.head) / machine.bytes_per_second
    decode = max(read_weights, forward(BATCH, BATCH))
    generation = forward(prompt, BATCH) + (ANSWER_TOKENS - 1) * decode
    answers = BATCH * ANSWER_TOKENS
    policy, critic = forward(prompt + answers - BATCH, answers), forward(prompt + answers - BATCH)
    scoring = policy + forward(prompt + answers)  # the reference and the reward model
    update = TRAINING_PASSES * (policy + critic) + policy_adam + scorer_adam
    attention = shape.operations(0, 0, causal_pairs(LONG_TOKENS - 1)) / machine.flops
    types = {"fp32": (4, machine.flops), "bf16": (2, machine.flops * (2 if has_bf16() else 1))}
    return {
        f"{name} in {dtype}": generation_floor(machine, shape, work, *types[dtype])
        for name, work in GENERATIONS.items()
        for dtype in types
    } | {
        "long": TRAINING_PASSES * (forward(LONG_TOKENS - 1, LONG_TOKENS - 1) + attention)
        + policy_adam,
        "attention": ATTENTION_PASSES * attention,
        "sft": TRAINING_PASSES * forward(chosen - BATCH, chosen - BATCH) + policy_adam,
        "reward": TRAINING_PASSES * forward(chosen + rejected - prompt) + scorer_adam,
        "ppo": generation + scoring + update,
        "generation": generation,
    }
