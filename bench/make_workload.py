"""Prints the benchmark's rows: the first HH pairs that fit its length limits."""

import argparse
import gzip
import json
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from transformers import AutoTokenizer
from workloads import MAX_PROMPT_TOKENS, MAX_TEXT_TOKENS, MODEL, ROWS

LAST_TURN = "\n\nAssistant:"
SIDES = ("chosen", "rejected")


def short_pairs(lines: Iterable[str]) -> Iterator[dict[str, str]]:
    """Takes HH's two whole transcripts a row, or rows with the prompt already split off."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    for row in map(json.loads, lines):
        texts = {side: row.get("prompt", "") + row[side] for side in SIDES}
        prompt = row.get("prompt") or texts["chosen"].rpartition(LAST_TURN)[0] + LAST_TURN
        if len(tokenizer.encode(prompt)) <= MAX_PROMPT_TOKENS and all(
            text.startswith(prompt) and len(tokenizer.encode(text)) < MAX_TEXT_TOKENS  # EOS follows
            for text in texts.values()
        ):
            yield {"prompt": prompt} | {side: texts[side].removeprefix(prompt) for side in SIDES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="a .jsonl or .jsonl.gz file of Anthropic/hh-rlhf")
    path = parser.parse_args().pairs
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        rows = list(islice(short_pairs(lines), ROWS))
    if len(rows) < ROWS:
        sys.exit(f"error: {path} has {len(rows)} pairs that are short enough, not {ROWS}")
    for row in rows:
        print(json.dumps(row, ensure_ascii=False))


if __name__ == "__main__":
    main()
