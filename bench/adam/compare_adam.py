"""Runs Quartet's AdamW update and DeepSpeed's in turn, and fails if Quartet misses its target."""

import argparse
import gc
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

import adam_deepspeed
import torch
from adam_work import RATE, Turn

TARGET = 1.2
OURS = "Quartet"
TOLERANCE = RATE / 500  # an update moves a weight by about RATE


def quartet_turn(driver: Path, parameters: int, threads: int) -> Turn:
    command = [str(driver), str(parameters), str(threads)]
    child = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if child.returncode != 0:
        sys.exit(f"error: status {child.returncode} from {' '.join(command)}")
    lines = defaultdict(list)
    for line in child.stdout.splitlines():
        key, _, rest = line.partition(" ")
        lines[key].append(rest)
    weights = torch.tensor([[float(word) for word in line.split()] for line in lines["weight"]])
    seconds = [float(line) for line in lines["seconds"]]
    return Turn(lines["device"][0], seconds, weights[:, 0], weights[:, 1])


def check_weights(turns: dict[str, Turn]) -> None:
    for name, turn in turns.items():
        gap = (turn.masters - turns[OURS].masters).abs().max().item()
        if not gap <= TOLERANCE:
            sys.exit(f"error: the weights of {OURS} and {name} differ by {gap:.2g}")
        if not torch.equal(turn.copies, turn.masters.bfloat16().float()):
            sys.exit(f"error: the bf16 copy of {name} is not its masters, rounded")


def run_round(args: argparse.Namespace) -> dict[str, Turn]:
    turns = {OURS: quartet_turn(args.driver, args.parameters, args.threads)}
    for name, way in adam_deepspeed.WAYS.items():
        turns[name] = adam_deepspeed.take_turn(way, args.parameters, args.threads)
        gc.collect()  # so that only one contender's tensors are in memory at a time
    check_weights(turns)
    return turns


def report(rounds: list[dict[str, Turn]]) -> bool:
    """Prints the table, and says whether Quartet met its target."""
    print(f"  {'seconds an update':24}{'median':>10}{'best':>10}{'worst':>10}")
    medians = {}
    for name, first in rounds[0].items():
        times = [seconds for turns in rounds for seconds in turns[name].seconds[1:]]
        medians[name] = median(times)
        print(f"  {name:24}{median(times):10.5f}{min(times):10.5f}{max(times):10.5f}", end="")
        print(f"  {first.kernels}")
    peer = min(adam_deepspeed.WAYS, key=lambda name: medians[name])
    ratio = medians[peer] / medians[OURS]
    met = ratio >= TARGET
    print(f"  {ratio:.2f} times as fast as {peer}; target {TARGET}: {'met' if met else 'MISSED'}")
    return met


def count(word: str) -> int:
    if int(word) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(word)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/adam.sh", description=__doc__)
    defaults = {"parameters": 2**27, "threads": len(os.sched_getaffinity(0)), "rounds": 3}
    for flag, default in defaults.items():
        parser.add_argument(
            f"--{flag}", type=count, default=default, metavar="N", help=f"default: {default}"
        )
    parser.add_argument("--driver", type=Path, required=True, help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    print(f"One AdamW update of {args.parameters:,} parameters: scale, step, bf16 copy")
    return 0 if report([run_round(args) for _ in range(args.rounds)]) else 1


if __name__ == "__main__":
    sys.exit(main())
