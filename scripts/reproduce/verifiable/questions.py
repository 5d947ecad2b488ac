"""Writes the verifiable example's questions: which of three numbers is the largest?

No three numbers are asked about twice, in any order. The training seed changes none of them.
"""

import argparse
import json
import random
from itertools import combinations
from pathlib import Path

FILES = {"prompts.jsonl": 1024, "prompts_eval.jsonl": 64, "prompts_test.jsonl": 256}


def question(numbers: list[int]) -> dict[str, str | int]:
    a, b, c = numbers
    prompt = f"Question: Which is the largest of {a}, {b} and {c}?\nAnswer:"
    return {"prompt": prompt, "target": max(numbers)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path, help="folder to write")
    target = parser.parse_args().target
    chance = random.Random(0)
    triples = chance.sample(list(combinations(range(10, 100), 3)), sum(FILES.values()))
    target.mkdir(parents=True, exist_ok=True)
    for name, count in FILES.items():
        rows = [question(chance.sample(triples.pop(), 3)) for _ in range(count)]
        (target / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
