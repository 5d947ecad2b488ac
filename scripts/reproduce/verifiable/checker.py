#!/usr/bin/env python3
"""A program for --reward_command: 1 if an answer's first line is the row's target, and else 0."""

import json
import sys


def passes(answer: str, target: int) -> bool:
    return answer.split("\n")[0].strip() == str(target)


if __name__ == "__main__":
    for line in sys.stdin:
        row = json.loads(line)
        print(json.dumps({"score": int(passes(row["answer"], row["target"]))}), flush=True)
