"""A training step beside as many busy processes as there are cores, against the same step alone;
and alone, against OpenMP's own default of spinning. Rounds take the settings in turn."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1] / "scripts/examples"
TINY = EXAMPLES / "tiny-model"
MODEL = "HuggingFaceTB/SmolLM2-135M"
WORKLOADS = {
    "SFT, 0.6M": f"sft --model_name_or_path {TINY} --random_init --max_steps 20",
    "PPO, 0.6M": f"ppo --actor_model_name_or_path {TINY} --critic_model_name_or_path {TINY} "
    "--random_init --max_answer_seq_len 32 --max_steps 8",
    "SFT, 135M": f"sft --model_name_or_path {MODEL} --per_device_train_batch_size 4 --max_steps 5",
}
OPENMP_DEFAULT = {"GOMP_SPINCOUNT": "300000"}
MOST_SLOWDOWN = 3


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    loop = [sys.executable, "-c", "while True: pass"]
    processes = [subprocess.Popen(loop) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def step_seconds(quartet: str, flags: str, variables: dict[str, str]) -> float:
    """The median, without the first step, which also touches the memory."""
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}
    with tempfile.TemporaryDirectory() as folder:
        data = ["--data_path", str(EXAMPLES / "train.jsonl"), "--output_dir", folder]
        command = [quartet, *flags.split(), *data, "--device", "cpu"]
        subprocess.run(command, env=plain | variables, check=True, capture_output=True)
        lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        seconds: list[float] = [line["seconds"] for line in lines if line["event"] == "train"]
    return statistics.median(seconds[1:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quartet", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    missed = False
    print("| Workload | Alone, s | Against OpenMP's default | Beside busy processes |")
    print("|---|---|---|---|")
    for name, flags in WORKLOADS.items():
        alone, against_default, shared = [], [], []
        for _ in range(options.rounds):
            # In this order, a drift of the machine's speed cancels.
            order: list[dict[str, str]] = [OPENMP_DEFAULT, {}, {}, OPENMP_DEFAULT]
            first, ours, again, last = (step_seconds(options.quartet, flags, v) for v in order)
            alone.append((ours + again) / 2)
            against_default.append((ours + again) / (first + last))
            with busy_cores():
                shared.append(step_seconds(options.quartet, flags, {}) / alone[-1])
        ratios = " | ".join(
            f"{statistics.median(r):.2f} ({min(r):.2f} to {max(r):.2f})"
            for r in (against_default, shared)
        )
        print(f"| {name} | {statistics.median(alone):.3f} | {ratios} |", flush=True)
        missed |= not statistics.median(shared) <= MOST_SLOWDOWN
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
