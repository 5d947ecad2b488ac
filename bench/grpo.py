"""Times a step of GRPO on long prompts against TRL's, and with answers of unequal length; or checks
the memory of a large rollout. It fails if Quartet misses a target."""

import argparse
import json
import re
import shlex
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from compare import BENCH, check_rows, processor
from contenders import KEEP_FREED_MEMORY, flags
from process import OFFLINE, execute, steps_of
from shared_options import parse_with_shared_options
from workloads import ANSWER_TOKENS, LEARNING_RATE, MODEL, SEED, read_rows

SPEED = 10  # times TRL's
UNEQUAL_RATE = 0.8  # of the tokens a second that answers of equal length reach
CACHE_GIB = 4.5
TRL_MICRO_BATCH = 2
NEXT_TURN, LONGEST_ANSWER = "Human:", 256  # what ends the unequal answers

# The score is an answer's length in characters, as in grpo_trl.py.
CHECKER = """import json, sys
for line in sys.stdin:
    print(json.dumps({"score": len(json.loads(line)["answer"])}), flush=True)"""

QWEN3_0_6B = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40960,
    "tie_word_embeddings": True,
}

Lines = list[dict[str, Any]]


@dataclass(frozen=True)
class Work:
    """Of a step. Lengths are in tokens."""

    prompts: int
    prompt: int
    samples: int
    answer: int


TIMED, LARGE = Work(2, 512, 8, ANSWER_TOKENS), Work(2, 4096, 64, ANSWER_TOKENS)


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path, work: Work, steps: int) -> None:
        self.args, self.folder, self.steps = args, folder, steps
        self.work = replace(work, prompt=32, answer=4) if args.miniature else work
        self.rows = folder / "prompts.jsonl"
        command = [sys.executable, str(BENCH / "grpo_prompts.py")]
        command += flags(rows=args.workload, folder=folder, tokens=self.work.prompt)
        execute(command + flags(count=steps * work.prompts))

    def quartet(self, model: str | Path, answer: int, *more: str) -> list[str]:
        work = self.work
        settings = flags(
            model_name_or_path=model,
            data_path=self.rows,
            reward_command=shlex.join([sys.executable, "-c", CHECKER]),
            device="cpu",
            dtype="fp32",
            threads=self.args.threads,
            seed=SEED,
            max_steps=self.steps,
            learning_rate=LEARNING_RATE,
            lr_scheduler_type="constant",
            num_warmup_steps=0,
            beta=0,
            num_generations=work.samples,
            per_device_generation_batch_size=work.prompts,
            per_device_training_batch_size=work.prompts,
            max_completion_length=answer,
        )
        return [str(self.args.quartet), "grpo", *settings, *more]

    def trl(self) -> list[str]:
        work = self.work
        command = [sys.executable, str(BENCH / "grpo_trl.py")]
        command += flags(model=MODEL, rows=self.rows, threads=self.args.threads, steps=self.steps)
        command += flags(prompts=work.prompts, samples=work.samples, answer=work.answer)
        return command + flags(micro_batch=TRL_MICRO_BATCH)

    def run(self, command: list[str], environment: dict[str, str] | None = None) -> Lines:
        with tempfile.TemporaryDirectory(dir=self.folder) as output:
            execute([*command, f"--output_dir={output}"], OFFLINE | (environment or {}))
            return read_rows(Path(output, "metrics.jsonl"))

    def answer_lengths(self, limit: int) -> list[int]:
        """Of the starting model's answers to the first prompt, if the next turn ends them."""
        rows = self.folder / "first.jsonl"
        rows.write_text((json.dumps(read_rows(self.rows)[0]) + "\n") * self.work.samples)
        command = [str(self.args.quartet), "generate"]
        command += flags(model=MODEL, data_path=rows, max_new_tokens=limit, stop=NEXT_TURN)
        answers = execute(command + flags(threads=self.args.threads), OFFLINE).stdout.splitlines()
        return sorted(len(json.loads(answer)["token_ids"]) for answer in answers)

    def verdict(self, figure: str, met: bool) -> bool:
        print(figure + ("" if self.args.miniature else ": met" if met else ": MISSED"))
        return met or self.args.miniature


def warm_mean(lines: Lines, key: str) -> float:
    """Over the steps but the first, which touches the memory."""
    return fmean(step[key] for step in steps_of(lines)[1:])


def check_speed(args: argparse.Namespace, folder: Path) -> bool:
    bench = Bench(args, folder, TIMED, args.steps)
    work = bench.work
    ours = bench.run(bench.quartet(MODEL, work.answer, "--ignore_eos"))
    theirs = bench.run(bench.trl(), KEEP_FREED_MEMORY)
    tokens = work.prompts * work.samples * (work.prompt + work.answer)
    if any(step["tokens"] != tokens for step in steps_of(ours) + steps_of(theirs)):
        sys.exit(f"error: a step did not have {tokens} tokens")
    seconds, peer = warm_mean(ours, "seconds"), warm_mean(theirs, "seconds")
    print(f"Quartet: {seconds:.2f} s a step, {warm_mean(ours, 'generate_seconds'):.2f} to generate")
    print(f"TRL: {peer:.2f} s a step")
    return bench.verdict(f"speed: {peer / seconds:.1f}× ({SPEED}×)", peer >= SPEED * seconds)


def check_unequal(args: argparse.Namespace, folder: Path) -> bool:
    """The equal answers have the others' mean length, so the prompts weigh the same in both. The
    rate is 0 in effect, or the model would learn another length."""
    bench = Bench(args, folder, TIMED, 2 * args.steps)
    limit = LONGEST_ANSWER * bench.work.answer // TIMED.answer
    lengths = bench.answer_lengths(limit)
    print(f"a group's lengths: {lengths}, deviation {pstdev(lengths):.0f}")
    unequal = bench.run(bench.quartet(MODEL, limit, f"--stop={NEXT_TURN}", "--learning_rate=1e-12"))
    mean = warm_mean(unequal, "answer_length")
    equal = bench.run(bench.quartet(MODEL, round(mean), "--ignore_eos"))
    answers = bench.work.prompts * bench.work.samples

    def rates(key: str) -> tuple[float, float]:
        print(f"answers' tokens a second, over `{key}`: ", end="")
        first = answers * mean / warm_mean(unequal, key)
        second = answers * round(mean) / warm_mean(equal, key)
        print(f"{first:.0f} at unequal lengths, {second:.0f} at {round(mean)} tokens each")
        return first, second

    rates("generate_seconds")
    rate, equal_rate = rates("seconds")
    figure = f"unequal lengths: {rate / equal_rate:.0%} ({UNEQUAL_RATE:.0%})"
    return bench.verdict(figure, rate >= UNEQUAL_RATE * equal_rate)


def check_memory(args: argparse.Namespace, folder: Path) -> bool:
    """Plans the whole model, and runs a step on random weights with --layers of its layers."""
    bench = Bench(args, folder, LARGE, 1)
    work, config = bench.work, folder / "config.json"
    command = bench.quartet(folder, work.answer, "--ignore_eos", "--random_init")
    config.write_text(json.dumps(QWEN3_0_6B))
    plan = execute([*command, "--dry_run", "--no_save", "--memory_budget=64G"]).stdout
    cache = re.search(r"KV cache takes ([\d.]+) ([MG])iB, for waves of (\d+)", plan)
    if not cache:
        sys.exit(f"{plan}\nerror: the plan has no KV cache")
    gib, wave = float(cache[1]) / (1 if cache[2] == "G" else 1024), int(cache[3])
    small = bench.verdict(
        f"KV cache: {gib:.2f} GiB ({CACHE_GIB}) for a wave of {wave}",
        gib <= CACHE_GIB and wave == work.prompts * work.samples,
    )
    config.write_text(json.dumps(QWEN3_0_6B | {"num_hidden_layers": args.layers}))
    lines = bench.run(command)
    peak, planned = (lines[-1][f"{name}_host_bytes"] / 2**30 for name in ("peak", "planned"))
    print(f"a step with {args.layers} layers: {steps_of(lines)[0]['seconds']:.0f} s")
    return bench.verdict(f"peak: {peak:.2f} GiB ({planned:.2f} planned)", peak <= planned) and small


CHECKS = {"speed": check_speed, "unequal": check_unequal, "memory": check_memory}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/grpo.sh", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=CHECKS, default=["speed", "unequal"])
    add("--steps", type=int, default=3, metavar="N", help="of which the first is not counted")
    add("--layers", type=int, default=QWEN3_0_6B["num_hidden_layers"], metavar="N")
    add("--miniature", action="store_true", help="short texts and no targets, to try this script")
    args = parse_with_shared_options(parser, workload_help="the dialogues")
    if args.threads < 1 or args.layers < 1 or args.steps < 2:
        parser.error("--threads and --layers must be at least 1, and --steps at least 2")
    return args


def main() -> int:
    args = parse_arguments()
    check_rows(args.workload)
    print(f"GRPO in fp32 on {processor()}, threads: {args.threads}")
    missed = 0
    for name in args.rows:
        with tempfile.TemporaryDirectory(dir=args.work_dir) as folder:
            missed += not CHECKS[name](args, Path(folder))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
