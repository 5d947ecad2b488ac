"""Saves the benchmark's model with a random score head, for every contender's PPO to start from."""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from workloads import MODEL, PAD_TOKEN, SEED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    torch.manual_seed(SEED)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, pad_token=PAD_TOKEN)
    tokenizer.save_pretrained(folder)
    AutoModelForSequenceClassification.from_pretrained(
        MODEL, num_labels=1, pad_token_id=tokenizer.pad_token_id, dtype=torch.float32
    ).save_pretrained(folder)


if __name__ == "__main__":
    main()
