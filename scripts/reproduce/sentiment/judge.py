"""Measures a finished run of the sentiment recipe and writes its figures.json.

The figures of steps 1 and 2 come from their metrics.jsonl. Those of PPO owe nothing to Quartet but
the samples and the saved weights: transformers computes them, and the classifier that labels the
reviews played no part in training.
"""

import argparse
import math
from itertools import pairwise
from pathlib import Path

import torch
import transformers
from figures import Row, first_and_last_eval, read_rows, write_figures
from prepare import PROMPT
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
FLUENCY_MODEL = "openai-community/gpt2"  # has the policy's vocabulary, so it reads the same ids
BATCH = 16


def review(sample: Row) -> str:
    return (sample["prompt"] + sample["answer"]).removeprefix(f"{PROMPT} ")


def batches(samples: list[Row]) -> list[list[Row]]:
    """Groups samples of like length, which saves padding."""
    ordered = sorted(samples, key=lambda sample: len(sample["token_ids"]))
    return [ordered[start : start + BATCH] for start in range(0, len(ordered), BATCH)]


def percent_positive(samples: list[Row]) -> float:
    tokenizer = AutoTokenizer.from_pretrained(CLASSIFIER)
    model = AutoModelForSequenceClassification.from_pretrained(CLASSIFIER)
    positive = 0
    for batch in batches(samples):
        reviews = [review(row) for row in batch]
        labels = model(**tokenizer(reviews, padding=True, return_tensors="pt")).logits.argmax(-1)
        positive += (labels == model.config.label2id["POSITIVE"]).sum().item()
    return 100 * positive / len(samples)


def total_logprob(name_or_path: str | Path, samples: list[Row]) -> float:
    """The log-probability of all the answers, each given its prompt, under one model."""
    tokenizer = AutoTokenizer.from_pretrained(name_or_path)
    model = AutoModelForCausalLM.from_pretrained(name_or_path, dtype=torch.float32)
    total = 0.0
    for batch in batches(samples):
        texts = [torch.tensor(tokenizer.encode(row["prompt"]) + row["token_ids"]) for row in batch]
        # Attention is causal, so padding on the right needs no mask.
        states = model.base_model(pad_sequence(texts, batch_first=True)).last_hidden_state
        predicting = [
            state[len(text) - len(row["token_ids"]) - 1 : len(text) - 1]
            for state, text, row in zip(states, texts, batch, strict=True)
        ]
        targets = torch.tensor([token for row in batch for token in row["token_ids"]])
        logits = model.lm_head(torch.cat(predicting))
        total -= torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
    return total


def kl_per_answer(policy: Path, reference: Path, samples: list[Row]) -> float:
    """Estimates KL(policy || reference) from the policy's own samples."""
    return (total_logprob(policy, samples) - total_logprob(reference, samples)) / len(samples)


def fluency(samples: list[Row]) -> float:
    tokens = sum(len(row["token_ids"]) for row in samples)
    return math.exp(-total_logprob(FLUENCY_MODEL, samples) / tokens)


def variety(samples: list[Row]) -> float:
    pairs = [pair for row in samples for pair in pairwise(review(row).split())]
    return len(set(pairs)) / len(pairs) if pairs else math.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the recipe's output folder")
    run = parser.parse_args().run
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()

    before = read_rows(run / "sft_samples.jsonl")
    after = read_rows(run / "ppo_samples.jsonl")
    prompts = [row["prompt"] for row in read_rows(run / "data" / "prompts_eval.jsonl")]
    if any([row["prompt"] for row in samples] != prompts for samples in (before, after)):
        raise SystemExit(f"error: the samples in {run} are not one for each evaluation prompt")

    figures = {
        "perplexity": first_and_last_eval(run / "step1", "perplexity"),
        "accuracy": first_and_last_eval(run / "step2", "accuracy"),
        "positive": {"before": percent_positive(before), "after": percent_positive(after)},
        "kl": {"after": kl_per_answer(run / "step3" / "actor", run / "step1", after)},
        "fluency": {"after": fluency(after)},
        "variety": {"before": variety(before), "after": variety(after)},
    }
    write_figures(run, figures)


if __name__ == "__main__":
    main()
