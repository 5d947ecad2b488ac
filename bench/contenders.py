"""How to start Quartet and TRL on a job.

A contender is a command that takes --output_dir and writes a metrics.jsonl there. As each update
ends, it flushes a "train" line with `seconds`, `tokens` and, in PPO, `generate_seconds`. A line
with `warm_up` does not count.
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import workloads
from workloads import BATCH, LEARNING_RATE, Job

# With these, glibc keeps freed memory, and PyTorch does not fault its buffers in again every step.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}
# Workload -> the rows that TRL computes at once in its fastest and its leanest setting.
TRL_MICRO_BATCHES = {"sft": (1,), "reward": (1,), "ppo": (BATCH, 2)}
NVME_BUDGET = "1G"


@dataclass(frozen=True)
class Contender:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)


def flags(**values: object) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]


def quartet(program: Path, job: Job, dtype: str = "fp32") -> Contender:
    shared = flags(
        data_path=job.rows,
        device="cpu",
        dtype=dtype,
        threads=job.threads,
        seed=workloads.SEED,
        num_train_epochs=1,
        lr_scheduler_type="constant",
        num_warmup_steps=0,
    )
    sft = flags(
        model_name_or_path=job.model,
        train_on="all",
        per_device_train_batch_size=job.batch,
        learning_rate=LEARNING_RATE,
    )
    reward = flags(
        model_name_or_path=job.reward_model,
        per_device_train_batch_size=BATCH,
        learning_rate=LEARNING_RATE,
    )
    ppo = flags(
        actor_model_name_or_path=job.model,
        critic_model_name_or_path=job.reward_model,
        per_device_generation_batch_size=BATCH,
        per_device_training_batch_size=BATCH,
        ppo_epochs=1,
        lam=0.95,  # these two are TRL's defaults
        kl_coef=0.05,
        max_answer_seq_len=workloads.ANSWER_TOKENS,
        actor_learning_rate=LEARNING_RATE,
        critic_learning_rate=LEARNING_RATE,
    )
    own = {"sft": sft, "reward": reward, "ppo": [*ppo, "--ignore_eos"]}[job.workload]
    return Contender(f"Quartet in {dtype}", [str(program), job.workload, *shared, *own])


def quartet_on_nvme(program: Path, job: Job) -> Contender:
    """PPO with all weights and both optimizers in the swap, which is in the output folder."""
    own = [f"--{role}_offload_param=nvme" for role in ("actor", "critic", "ref", "reward")]
    own += [f"--{role}_offload_optimizer=nvme" for role in ("actor", "critic")]
    own += flags(memory_budget=NVME_BUDGET)
    return Contender("Quartet on NVMe", [*quartet(program, job).command, *own])


def trl(
    job: Job, all_settings: bool, dtype: str = "fp32", compiled: bool = False
) -> list[Contender]:
    """With `compiled`, also under torch.compile."""
    command = [sys.executable, str(Path(__file__).with_name("train_trl.py")), job.workload]
    command += flags(
        model=job.model,
        rows=job.rows,
        reward_model=job.reward_model,
        threads=job.threads,
        batch=job.batch,
        dtype=dtype,
    )
    sizes = (BATCH, 2, 1) if all_settings else TRL_MICRO_BATCHES[job.workload]
    settings = [
        Contender(
            f"TRL in {dtype}, micro-batch {size}",
            command + flags(micro_batch=size),
            KEEP_FREED_MEMORY,
        )
        for size in sizes
        if size <= job.batch
    ]
    last = settings[-1]
    if compiled:
        settings.append(
            Contender(f"{last.name}, compiled", [*last.command, "--compile"], last.environment)
        )
    if all_settings:
        settings.append(Contender(f"{last.name}, plain malloc", last.command))
    return settings
