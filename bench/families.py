"""Times an SFT step against TRL's and generation against transformers', on random weights in the
shapes of newer kinds of model, and fails if Quartet misses a target."""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import astuple, dataclass
from pathlib import Path

import contenders
from compare import BENCH, check_rows, count_tokens, measure_machine, processor
from contenders import KEEP_FREED_MEMORY, flags
from family_shapes import MINIATURE, SHAPES
from floors import ADAM_BYTES, TRAINING_PASSES, WEIGHT_BYTES, Machine, Tokens
from process import OFFLINE, execute, measure
from shared_options import parse_with_shared_options
from workloads import ANSWER_TOKENS, BATCH, Job, read_rows

SFT_SPEED = 2  # times TRL's
GENERATION_SPEED, GENERATION_SHARE = 4, 0.75  # times transformers', or else of the floor
STARTS = 3  # the fastest counts, so that Quartet is given no time back


@dataclass(frozen=True)
class Counts:
    """Of weights. The head is also the token table."""

    dense: int  # in the blocks, but for experts
    routed: int  # of all experts
    chosen: int  # of one token's experts
    head: int
    state: int  # not weights: the numbers of one answer's recurrent states

    def forward(self, machine: Machine, tokens: float, logits: float) -> float:
        return 2 * (tokens * (self.dense + self.chosen) + logits * self.head) / machine.flops

    def sft_floor(self, machine: Machine, tokens: Tokens) -> float:
        read = tokens.chosen / tokens.steps - BATCH
        adam = ADAM_BYTES * (self.dense + self.routed + self.head) / machine.bytes_per_second
        return TRAINING_PASSES * self.forward(machine, read, read) + adam

    def generation_floor(self, machine: Machine, tokens: Tokens, experts_read: float) -> float:
        moved = self.dense + experts_read * self.routed + self.head + 2 * BATCH * self.state
        decode = max(
            WEIGHT_BYTES * moved / machine.bytes_per_second, self.forward(machine, BATCH, BATCH)
        )
        prefill = self.forward(machine, tokens.prompt / tokens.steps, BATCH)
        return prefill + (ANSWER_TOKENS - 1) * decode


@dataclass(frozen=True)
class Line:
    """Times are those of a step."""

    seconds: float
    peer_seconds: float
    floor_seconds: float

    @property
    def speed(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def share(self) -> float:
        return self.floor_seconds / self.seconds


class Bench:
    """One model, in a folder of its own."""

    def __init__(self, args: argparse.Namespace, name: str, work: Path) -> None:
        self.args, self.work, self.model, self.rows = args, work, work / "model", work / "rows"
        rows = read_rows(args.workload)[: args.steps and args.steps * BATCH]
        self.rows.write_text("".join(json.dumps(row) + "\n" for row in rows))
        config = json.dumps(SHAPES[name] | (MINIATURE if args.miniature else {}))
        made = execute(
            [sys.executable, str(BENCH / "make_random_model.py"), str(self.model), config]
        )
        self.counts = Counts(**json.loads(made.stdout))
        self.tokens = count_tokens(args.quartet, str(self.model), self.rows)
        self.machine = Machine(0, 0)
        self.peaks()

    def peaks(self) -> Machine:
        """The highest so far, since a disturbed measurement would raise the floors."""
        now = measure_machine(self.args.bench_machine, self.args.threads)
        self.machine = Machine(*map(max, astuple(self.machine), astuple(now)))
        return self.machine

    def sft(self) -> Line:
        job = Job("sft", self.rows, self.model, self.args.threads, str(self.model))
        peers = contenders.trl(job, self.args.all_settings)
        results = [
            measure(c, self.work) for c in [contenders.quartet(self.args.quartet, job), *peers]
        ]
        for result in results:
            if (result.updates, result.tokens) != (self.tokens.steps, self.tokens.chosen):
                sys.exit(
                    f"error: {result.name} did not train on the rows' tokens; there is no ratio"
                )
        ours, *theirs = (result.seconds for result in results)
        return Line(ours, min(theirs), self.counts.sft_floor(self.peaks(), self.tokens))

    def generate(self, rows: Path, answer_tokens: int) -> float:
        """The seconds of a whole process."""
        command = [str(self.args.quartet), "generate", "--ignore_eos"]
        command += flags(
            model_name_or_path=self.model,
            data_path=rows,
            device="cpu",
            dtype="fp32",
            threads=self.args.threads,
            per_device_generation_batch_size=BATCH,
            max_new_tokens=answer_tokens,
            temperature=1,
        )
        began = time.perf_counter()
        answers = execute(command).stdout.splitlines()
        seconds = time.perf_counter() - began
        lengths = [len(json.loads(answer)["token_ids"]) for answer in answers]
        if lengths != [answer_tokens] * len(read_rows(rows)):
            sys.exit(f"error: generate did not give each row {answer_tokens} tokens")
        return seconds

    def generation(self) -> Line:
        short = self.work / "short"
        short.write_text(json.dumps({"prompt": " a"}) + "\n")
        start = min(self.generate(short, 1) for _ in range(STARTS))
        ours = self.generate(self.rows, ANSWER_TOKENS) - start
        command = [sys.executable, str(BENCH / "generate_transformers.py")]
        command += flags(model=self.model, rows=self.rows, threads=self.args.threads)
        peer = json.loads(execute(command, KEEP_FREED_MEMORY | OFFLINE).stdout)
        floor = self.counts.generation_floor(self.peaks(), self.tokens, peer["experts_read"])
        return Line(ours / self.tokens.steps, peer["seconds"] / self.tokens.steps, floor)


def meets_target(workload: str, line: Line) -> bool:
    if workload == "sft":
        return line.speed >= SFT_SPEED
    return line.speed >= GENERATION_SPEED or line.share >= GENERATION_SHARE


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/families.sh", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=SHAPES, default=list(SHAPES))
    add("--rows", nargs="+", choices=["sft", "generation"], default=["sft", "generation"])
    add("--steps", type=int, metavar="N", help="take only the first N batches")
    add("--all_settings", action="store_true", help="also try TRL's less promising settings")
    add("--miniature", action="store_true", help="tiny models and no targets, to try this script")
    add("--bench_machine", type=Path, required=True, help=argparse.SUPPRESS)
    args = parse_with_shared_options(parser, workload_help="the rows")
    if args.threads < 1 or (args.steps is not None and args.steps < 1):
        parser.error("--threads and --steps must be at least 1")
    return args


def main() -> int:
    args = parse_arguments()
    check_rows(args.workload)
    print(f"Random weights in fp32 on {processor()}, threads: {args.threads}")
    print(f"{'':22}{'s/step':>8}{'peer':>8}{'speed':>8}{'floor':>8}{'share':>7}")
    missed = 0
    for name in args.models:
        with tempfile.TemporaryDirectory(dir=args.work_dir) as work:
            bench = Bench(args, name, Path(work))
            for workload in args.rows:
                line = getattr(bench, workload)()
                met = meets_target(workload, line)
                missed += not (met or args.miniature)
                print(
                    f"{name:10}{workload:12}{line.seconds:8.2f}{line.peer_seconds:8.2f}"
                    f"{line.speed:7.2f}×{line.floor_seconds:8.2f}{line.share:7.0%}"
                    f"  {'' if args.miniature else 'met' if met else 'MISSED'}"
                )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
