"""Runs GRPO with TRL, with answers of full length, and writes a metrics.jsonl like Quartet's."""

import argparse
from pathlib import Path

import torch
import workloads
from datasets import Dataset
from train_trl import Meter, load
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer


def characters(completions: list[str], **_: object) -> list[float]:
    return [len(answer) for answer in completions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    for name in ("--rows", "--output_dir"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--threads", "--micro_batch", "--steps", "--prompts", "--samples", "--answer"):
        parser.add_argument(name, type=int, required=True)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    config = GRPOConfig(
        output_dir=str(args.output_dir),
        use_cpu=True,
        bf16=False,
        optim="adamw_torch_fused",
        gradient_checkpointing=False,
        per_device_train_batch_size=args.micro_batch,
        gradient_accumulation_steps=args.prompts * args.samples // args.micro_batch,
        num_generations=args.samples,
        max_completion_length=args.answer,
        generation_kwargs={"min_new_tokens": args.answer},
        beta=0.0,
        max_steps=args.steps,
        learning_rate=workloads.LEARNING_RATE,
        lr_scheduler_type="constant",
        seed=workloads.SEED,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    model = load(AutoModelForCausalLM, args.model)
    trainer = GRPOTrainer(
        model=model,
        reward_funcs=characters,
        args=config,
        train_dataset=Dataset.from_list(workloads.read_rows(args.rows)),
        processing_class=AutoTokenizer.from_pretrained(args.model, pad_token=workloads.PAD_TOKEN),
    )
    with (args.output_dir / "metrics.jsonl").open("w") as metrics:
        Meter(model, metrics)
        trainer.train()


if __name__ == "__main__":
    main()
