"""Estimates each op's parallelism and a step's serial share, as if each thread had a core."""

import argparse
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import contenders
from compare import BENCH, check_rows, processor
from process import OFFLINE, execute, steps_of
from shared_options import parse_with_shared_options
from workloads import Job, read_rows, write_long_rows

WORKLOADS = ("sft", "long", "ppo")
BETWEEN = "between regions"
SHOWN_SHARE = 0.005  # of the span


@dataclass(frozen=True)
class Region:
    """A line of the trace that parallelism/spans.c writes."""

    ended: float
    op: str
    threads: int
    barriers: int
    serial_before: float
    span: float


def read_trace(path: Path, program: Path) -> list[Region]:
    """An op is named after the function that holds the region."""
    symbols = map(str.split, execute(["nm", "--defined-only", str(program)]).stdout.splitlines())
    names = {int(address, 16): name.partition(".")[0] for address, _, name in symbols}
    lines = map(str.split, path.read_text().splitlines())
    return [
        Region(float(ended), names[int(at, 16)], int(team), int(waits), float(serial), float(span))
        for ended, at, team, waits, serial, span in lines
    ]


def second_step(args: argparse.Namespace, job: Job, work: Path) -> list[Region]:
    """The regions within the step's seconds, counted back from the end of its last update."""
    trace = work / "trace.txt"
    environment = {"LD_PRELOAD": str(args.library), "BENCH_SPANS": str(trace)}
    command = contenders.quartet(args.quartet, job).command
    with tempfile.TemporaryDirectory(dir=work) as output:
        command += contenders.flags(output_dir=output, max_steps=2, save_total_limit=0)
        execute(command, environment | OFFLINE | {"OMP_WAIT_POLICY": "passive"})
        seconds = steps_of(read_rows(Path(output, "metrics.jsonl")))[-1]["seconds"]
    regions = read_trace(trace, args.quartet)
    if not (updates := [region.ended for region in regions if "adam" in region.op]):
        sys.exit(f"error: no update was traced; {args.quartet} must be built with GCC's OpenMP")
    return [region for region in regions if updates[-1] - seconds < region.ended <= updates[-1]]


def microseconds_by_op(regions: list[Region]) -> Counter[str]:
    spans: Counter[str] = Counter()
    for region in regions:
        spans[region.op] += round(1e6 * region.span)
        spans[BETWEEN] += round(1e6 * region.serial_before)
    return spans


def estimate(args: argparse.Namespace, job: Job, work: Path) -> None:
    alone = microseconds_by_op(second_step(args, replace(job, threads=1), work))
    regions = second_step(args, job, work)
    spans = microseconds_by_op(regions)
    barriers: Counter[str] = Counter()
    for region in regions:
        barriers[region.op] += region.barriers * (region.threads > 1)

    def show(name: str, one: int, span: int, count: int) -> None:
        print(f"  {name:34}{one / 1e3:14.1f}{span / 1e3:10.1f}{one / span:13.1f}{count:10}")

    print(f"  {'':34}{'one thread, ms':>14}{'span, ms':>10}{'parallelism':>13}{'barriers':>10}")
    for op, span in spans.most_common():
        if span >= SHOWN_SHARE * spans.total():
            show(op, alone[op], span, barriers[op])
    show("the step", alone.total(), spans.total(), barriers.total())
    serial = sum(each.serial_before + each.span * (each.threads == 1) for each in regions)
    print(f"  the serial share of the work is {1e6 * serial / alone.total():.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/parallelism.sh", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--library", type=Path, required=True, help=argparse.SUPPRESS)
    args = parse_with_shared_options(parser, workload_help="the rows", threads=64)
    check_rows(args.workload)
    print(f"Estimates for {args.threads} cores of {processor()}")
    with tempfile.TemporaryDirectory(dir=args.work_dir) as folder:
        work = Path(folder)
        for name in args.rows:
            print(f"\n{name}")
            job = Job(name, args.workload, work / "reward", args.threads)
            if name == "long":
                job = replace(job, workload="sft", rows=work / "long.jsonl", batch=1)
                write_long_rows(job.rows)
            if name == "ppo":
                script = str(BENCH / "make_reward_model.py")
                execute([sys.executable, script, str(job.reward_model)])
            estimate(args, job, work)


if __name__ == "__main__":
    main()
