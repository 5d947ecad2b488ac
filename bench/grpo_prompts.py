"""Writes prompts of an exact length, each the end of the benchmark's dialogues in another order."""

import argparse
import json
import random
from pathlib import Path

from transformers import AutoTokenizer
from workloads import MODEL, SEED, read_rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=Path, required=True)
    parser.add_argument("--folder", type=Path, required=True, help="gets the tokenizer too")
    for name in ("--count", "--tokens"):
        parser.add_argument(name, type=int, required=True)
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.save_pretrained(args.folder)
    rows, chance = read_rows(args.rows), random.Random(SEED)
    prompts: list[str] = []
    while len(prompts) < args.count:
        ids = tokenizer.encode(chance.choice(rows)["prompt"])
        while len(ids) < args.tokens:
            row = chance.choice(rows)
            ids = tokenizer.encode(row["prompt"] + row["chosen"]) + ids
        text = tokenizer.decode(ids[-args.tokens :])
        if len(tokenizer.encode(text)) == args.tokens:
            prompts.append(text)
    lines = [json.dumps({"prompt": text}) + "\n" for text in prompts]
    (args.folder / "prompts.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
