"""Times an SFT step and generation at ten times the batch and at ten times the length, and fails
if time or memory grows more than 15% faster than the arithmetic."""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from compare import processor
from contenders import flags
from floors import TRAINING_PASSES, Shape, causal_pairs
from huggingface_hub import hf_hub_download
from process import execute, steps_of
from workloads import MODEL, read_rows

LAYERS = 4
GROWTH = 10
SLACK = 1.15
REPEATS = 3  # the fastest counts
GENERATED_TOKENS = 2560  # in each run, prompts included, so that all runs are timed equally well
RESOLUTION_MIB = 8  # of a difference of two peaks, given huge pages
WORD = " a"  # one token, however often it is repeated


@dataclass(frozen=True)
class Cost:
    operations: float
    seconds: float
    peak_mib: float


@dataclass(frozen=True)
class Bench:
    quartet: Path
    work: Path
    threads: int
    shape: Shape

    def command(self, verb: str, model: str, rows: list[dict[str, str]]) -> list[str]:
        data = self.work / "rows.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for row in rows))
        shared = flags(model_name_or_path=self.work / model, data_path=data, threads=self.threads)
        return [str(self.quartet), verb, *shared, "--device=cpu", "--dtype=fp32"]

    def sft(self, batch: int, length: int) -> Cost:
        """Also leaves the weights that `generate` loads."""
        row = {"prompt": WORD, "chosen": WORD * (length - 2)}  # and EOS
        output = self.work / "trained"
        command = self.command("sft", "weightless", [row] * (batch * REPEATS))
        command += flags(per_device_train_batch_size=batch, max_seq_len=length, output_dir=output)
        command += ["--random_init", "--train_on=all", "--overwrite", "--save_total_limit=0"]
        peak_gib = execute(command).peak_gib
        steps = steps_of(read_rows(output / "metrics.jsonl"))
        if [step["tokens"] for step in steps] != [batch * length] * REPEATS:
            sys.exit(f"error: sft did not take {REPEATS} steps of {batch} × {length} tokens")
        forward = self.shape.operations(length - 1, length - 1, causal_pairs(length - 1))
        seconds = min(step["seconds"] for step in steps)
        return Cost(TRAINING_PASSES * batch * forward, seconds, peak_gib * 1024)

    def generate(self, batch: int, half: int, batches: int) -> tuple[float, float]:
        """The seconds and peak MiB of a whole process, whose prompts and answers are as long."""
        command = self.command("generate", "trained", [{"prompt": WORD * half}] * (batch * batches))
        command += flags(per_device_generation_batch_size=batch, max_new_tokens=half)
        times = []
        for _ in range(REPEATS):
            began = time.perf_counter()
            finished = execute([*command, "--ignore_eos"])
            times.append(time.perf_counter() - began)
        lengths = [len(json.loads(line)["token_ids"]) for line in finished.stdout.splitlines()]
        if lengths != [half] * (batch * batches):
            sys.exit(f"error: generate did not give {batch * batches} answers of {half} tokens")
        return min(times), finished.peak_gib * 1024

    def generation(self, batch: int, length: int) -> Cost:
        """Of one batch, less the time that it takes to start."""
        batches = max(1, GENERATED_TOKENS // (batch * length)) if batch > 1 else 1
        start, _ = self.generate(1, 1, 1)
        seconds, peak_mib = self.generate(batch, length // 2, batches)
        forward = self.shape.operations(length - 1, length // 2, causal_pairs(length - 1))
        return Cost(batch * forward, (seconds - start) / batches, peak_mib)


def make_weightless_model(folder: Path) -> Shape:
    folder.mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(MODEL, name), folder)
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": LAYERS}))
    return Shape.read(folder)


def check(name: str, cost: Callable[[int, int], Cost], batch: int, length: int) -> list[bool]:
    # Weights and moments do not grow, and would hide the growth of all else.
    fixed_mib = cost(1, 3).peak_mib

    def show(rows: int, tokens: int) -> Cost:
        spent = cost(rows, tokens)
        print(
            f"{name:12}{rows:6}{tokens:8}{spent.operations / 1e9:8.1f}{spent.seconds:9.3f}"
            f"{spent.peak_mib:10.0f}{spent.peak_mib - fixed_mib:11.0f}",
            end="",
        )
        return spent

    small, verdicts = show(batch, length), []
    print()
    for size in ((GROWTH * batch, length), (batch, GROWTH * length)):
        large = show(*size)
        arithmetic = large.operations / small.operations
        slowdown = large.seconds / small.seconds
        memory = (large.peak_mib - fixed_mib) / max(small.peak_mib - fixed_mib, RESOLUTION_MIB)
        verdicts.append(0 < slowdown <= SLACK * arithmetic and memory <= SLACK * arithmetic)
        verdict = "met" if verdicts[-1] else "MISSED"
        print(f"{arithmetic:11.1f}×{slowdown:6.1f}×{memory:7.1f}×  {verdict}")
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/growth.sh", description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), metavar="N")
    parser.add_argument("--quartet", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    print(f"{LAYERS} layers of {MODEL} in fp32 on {processor()}, threads: {args.threads}")
    print(
        f"{'':12}{'rows':>6}{'tokens':>8}{'GFLOP':>8}{'seconds':>9}{'peak MiB':>10}"
        f"{'not fixed':>11}{'arithmetic':>12}{'time':>7}{'memory':>8}"
    )
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as work:
        shape = make_weightless_model(Path(work, "weightless"))
        bench = Bench(args.quartet, Path(work), args.threads, shape)
        verdicts = check("SFT step", bench.sft, 2, 128)
        verdicts += check("Generation", bench.generation, 4, 64)
    print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed, 0 skipped")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
