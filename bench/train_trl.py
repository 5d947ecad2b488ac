"""Runs one workload with TRL and writes a metrics.jsonl like Quartet's."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import torch
import workloads
from datasets import Dataset
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    Trainer,
)
from trl import RewardConfig, RewardTrainer, SFTConfig, SFTTrainer
from trl.experimental.ppo import PPOConfig, PPOTrainer
from trl.experimental.ppo import ppo_trainer as ppo_module
from workloads import Job, read_rows

Generate = Callable[..., object]


class Meter:
    """Watches PyTorch itself, not TRL's logs: the tokens trained on, and when each update ends."""

    def __init__(self, model: PreTrainedModel, metrics: TextIO) -> None:
        self.metrics = metrics
        self.tokens = self.updates = 0
        self.generate_seconds = 0.0
        self.started: float | None = None
        model.base_model.register_forward_pre_hook(self.on_forward, with_kwargs=True)
        register_optimizer_step_post_hook(self.on_update)

    def on_forward(self, _module: object, _args: object, kwargs: dict[str, Any]) -> None:
        if self.started is None:
            self.started = time.perf_counter()
        if torch.is_grad_enabled():
            self.tokens += int(kwargs["attention_mask"].sum())

    def on_update(self, *_: object) -> None:
        assert self.started is not None
        now = time.perf_counter()
        event = {"event": "train", "seconds": now - self.started, "tokens": self.tokens}
        event |= {"generate_seconds": self.generate_seconds, "warm_up": self.updates == 0}
        self.updates += 1
        print(json.dumps(event), file=self.metrics, flush=True)
        self.started, self.tokens, self.generate_seconds = now, 0, 0.0

    def timed(self, generate: Generate) -> Generate:
        def timed_generate(*args: object) -> object:
            began = time.perf_counter()
            answers = generate(*args)
            self.generate_seconds += time.perf_counter() - began
            return answers

        return timed_generate


def rows_of(job: Job) -> list[dict[str, Any]]:
    """The first batch comes twice: once to warm up, which compiles and faults the memory in."""
    rows = read_rows(job.rows)
    return rows[: job.batch] + rows


def load(kind: Any, name_or_path: str | Path) -> PreTrainedModel:
    return kind.from_pretrained(name_or_path, dtype=torch.float32)


def sft_trainer(
    job: Job, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: dict[str, Any]
) -> Trainer:
    texts = [{"text": row["prompt"] + row["chosen"]} for row in rows_of(job)]
    return SFTTrainer(
        model=model,
        args=SFTConfig(**settings, max_length=None),
        train_dataset=Dataset.from_list(texts),
        processing_class=tokenizer,
    )


def reward_trainer(
    job: Job, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: dict[str, Any]
) -> Trainer:
    return RewardTrainer(
        model=model,
        args=RewardConfig(**settings),
        train_dataset=Dataset.from_list(rows_of(job)),
        processing_class=tokenizer,
    )


def ppo_trainer(
    job: Job, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: dict[str, Any]
) -> Trainer:
    tokenizer.padding_side = "left"
    prompts = [{"input_ids": tokenizer.encode(row["prompt"])} for row in rows_of(job)]
    config = PPOConfig(
        **settings,
        num_ppo_epochs=1,
        response_length=workloads.ANSWER_TOKENS,
        stop_token=None,  # every answer runs to its full length
        temperature=1.0,
        num_sample_generations=0,
    )
    trainer = PPOTrainer(
        args=config,
        processing_class=tokenizer,
        model=model,
        ref_model=load(AutoModelForCausalLM, job.model),
        reward_model=load(AutoModelForSequenceClassification, job.reward_model),
        value_model=load(AutoModelForSequenceClassification, job.reward_model),
        train_dataset=Dataset.from_list(prompts),
    )
    # On the last batch of its own loader, TRL stops accumulating and updates on every micro-batch.
    trainer.dataloader = DataLoader(prompts, job.batch, collate_fn=trainer.data_collator)
    return trainer


TRAINERS = {"sft": sft_trainer, "reward": reward_trainer, "ppo": ppo_trainer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=TRAINERS)
    parser.add_argument("--model", required=True)
    for name in ("--rows", "--reward_model", "--output_dir"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--threads", "--batch", "--micro_batch"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--dtype", choices=("fp32", "bf16"), required=True)
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    job = Job(args.workload, args.rows, args.reward_model, args.threads, args.model, args.batch)
    torch.set_num_threads(job.threads)

    settings = {
        "output_dir": str(args.output_dir),
        "use_cpu": True,
        "bf16": args.dtype == "bf16",
        "train_sampling_strategy": "sequential",
        "optim": "adamw_torch_fused",
        "gradient_checkpointing": False,
        "per_device_train_batch_size": args.micro_batch,
        "gradient_accumulation_steps": job.batch // args.micro_batch,
        "num_train_epochs": 1,
        "learning_rate": workloads.LEARNING_RATE,
        "lr_scheduler_type": "constant",
        "seed": workloads.SEED,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    tokenizer = AutoTokenizer.from_pretrained(job.model, pad_token=workloads.PAD_TOKEN)
    if job.workload == "reward":
        model = load(AutoModelForSequenceClassification, job.reward_model)
    else:
        model = load(AutoModelForCausalLM, job.model)
    if args.compile:  # layer by layer, since they share one graph; the whole takes many minutes
        for layer in model.base_model.layers:
            layer.compile(dynamic=job.batch > 1)
    trainer = TRAINERS[job.workload](job, model, tokenizer, settings)
    with (args.output_dir / "metrics.jsonl").open("w") as metrics:
        meter = Meter(model, metrics)
        ppo_module.batch_generation = meter.timed(ppo_module.batch_generation)
        trainer.train()


if __name__ == "__main__":
    main()
