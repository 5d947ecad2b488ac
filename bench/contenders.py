"""How to start Quartet and each peer on a job.

A contender is a command that takes --output_dir and leaves a metrics.jsonl there, with one "train"
line for each update that gives its `seconds` and `tokens`.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import workloads
from workloads import BATCH, LEARNING_RATE, MODEL, Job

# With these, glibc keeps freed memory, and PyTorch does not fault its buffers in again every step.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}
TRL_MICRO_BATCHES = {"sft": (BATCH, 1), "ppo": (BATCH, 2)}


@dataclass(frozen=True)
class Contender:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)


def flags(**values: object) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]


def quartet(program: Path, job: Job) -> Contender:
    shared = flags(
        data_path=job.rows,
        device="cpu",
        dtype="fp32",
        threads=job.threads,
        seed=workloads.SEED,
        num_train_epochs=1,
        lr_scheduler_type="constant",
        num_warmup_steps=0,
    )
    sft = flags(
        model_name_or_path=MODEL,
        train_on="all",
        per_device_train_batch_size=BATCH,
        learning_rate=LEARNING_RATE,
    )
    ppo = flags(
        actor_model_name_or_path=MODEL,
        critic_model_name_or_path=job.reward_model,
        per_device_generation_batch_size=BATCH,
        per_device_training_batch_size=BATCH,
        ppo_epochs=1,
        max_answer_seq_len=workloads.ANSWER_TOKENS,
        actor_learning_rate=LEARNING_RATE,
        critic_learning_rate=LEARNING_RATE,
    )
    own = {"sft": sft, "ppo": [*ppo, "--ignore_eos"]}[job.workload]
    return Contender("Quartet", [str(program), job.workload, *shared, *own])


def trl(job: Job) -> list[Contender]:
    command = [sys.executable, str(Path(__file__).with_name("train_trl.py")), job.workload]
    command += flags(rows=job.rows, reward_model=job.reward_model, threads=job.threads)
    return [
        Contender(f"TRL, micro-batch {size}", command + flags(micro_batch=size), KEEP_FREED_MEMORY)
        for size in TRL_MICRO_BATCHES[job.workload]
    ]


# Peer -> its settings worth trying on a job. The fastest counts.
PEERS: dict[str, Callable[[Job], list[Contender]]] = {"TRL": trl}
