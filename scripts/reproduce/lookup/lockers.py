"""Writes the lookup example's questions, each of which asks for the code of another locker.

The codes are random, so only the tool can tell a held-out one. The training seed changes nothing.
"""

import argparse
import json
import random
from pathlib import Path

from tool import CODES

TRAINED, HELD_OUT = 256, 128
SHOWN = 2  # worked examples, which open every prompt


def ask(locker: int) -> str:
    return f"Q: Code of locker {locker}?\nCall:"


def call(locker: int) -> str:
    return f"{ask(locker)} locker {locker}\nResult:"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path, help="folder to write")
    target = parser.parse_args().target
    lockers = random.Random(0).sample(sorted(CODES), SHOWN + TRAINED + HELD_OUT)
    shown = [lockers.pop() for _ in range(SHOWN)]
    opening = "".join(f"{call(n)} {CODES[n]}\nA: {CODES[n]}\n" for n in shown)
    trained, held_out = lockers[:TRAINED], lockers[TRAINED:]
    files = {
        "prompts.jsonl": {n: ask(n) for n in trained},
        "prompts_eval.jsonl": {n: ask(n) for n in held_out},
        "unaided.jsonl": {n: call(n) for n in held_out},
    }
    target.mkdir(parents=True, exist_ok=True)
    for name, prompts in files.items():
        rows = [{"prompt": opening + prompt, "answer": CODES[n]} for n, prompt in prompts.items()]
        (target / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
