"""Runs Quartet and its peers in turn on the same work, and fails if Quartet misses a target."""

# A child's peak memory starts from its parent's, so this file must not import PyTorch.
import argparse
import os
import platform
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import contenders
from contenders import Contender
from workloads import BATCH, MODEL, TARGETS, Job, read_rows

BENCH = Path(__file__).resolve().parent
DEFAULT_ROWS = BENCH.parent.parent / "shared" / "data" / "bench" / "workload.jsonl"
KIB_PER_GIB = 2**20


@dataclass(frozen=True)
class Result:
    name: str
    seconds: float  # a step
    peak_gib: float
    updates: int
    tokens: int


def run(command: list[str], environment: dict[str, str]) -> float:
    """Runs a fresh process, silent unless it fails, and returns its peak resident GiB."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        child = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != 0:
            log.seek(0)
            sys.exit(f"{log.read()}\nerror: status {child.returncode} from {' '.join(command)}")
    return usage.ru_maxrss / KIB_PER_GIB


def measure(contender: Contender) -> Result:
    with tempfile.TemporaryDirectory() as output:
        peak_gib = run([*contender.command, f"--output_dir={output}"], contender.environment)
        steps = [row for row in read_rows(Path(output, "metrics.jsonl")) if row["event"] == "train"]
    seconds = fmean(step["seconds"] for step in steps)
    tokens = sum(step["tokens"] for step in steps)
    print(f"  {contender.name:22}{seconds:8.2f}{peak_gib:10.2f}{len(steps):9}{tokens:8}")
    return Result(contender.name, seconds, peak_gib, len(steps), tokens)


def compare(program: Path, job: Job) -> bool:
    """Prints one workload's table, and says whether Quartet met all its targets."""
    print(f"\n{job.workload:24}{'s/step':>8}{'peak GiB':>10}{'updates':>9}{'tokens':>8}")
    ours = measure(contenders.quartet(program, job))
    met = []
    for peer, target in TARGETS[job.workload].items():
        results = [measure(contender) for contender in contenders.PEERS[peer](job)]
        if any((each.updates, each.tokens) != (ours.updates, ours.tokens) for each in results):
            sys.exit(f"error: Quartet and {peer} did not do the same work, so there is no ratio")
        best = min(results, key=lambda result: result.seconds)
        ratio = best.seconds / ours.seconds
        met.append(ratio >= target)
        verdict = "met" if met[-1] else "MISSED"
        print(f"  {ratio:.2f} times as fast as {best.name}; target {target}: {verdict}")
    return all(met)


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run.sh", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(TARGETS), help="default: all")
    parser.add_argument("--workload", type=Path, default=DEFAULT_ROWS, metavar="FILE")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), metavar="N")
    parser.add_argument("--quartet", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if unknown := set(args.names) - set(TARGETS):
        parser.error(f"unknown workload: {', '.join(sorted(unknown))}")
    return args


def check_rows(path: Path) -> None:
    if not path.is_file():
        sys.exit(
            f"error: there are no rows at {path}. To make them, download a file of the data set\n"
            "Anthropic/hh-rlhf, such as helpful-base/test.jsonl.gz, and run\n"
            f"  {sys.executable} {BENCH / 'make_workload.py'} test.jsonl.gz > workload.jsonl\n"
            f"  {BENCH / 'run.sh'} --workload workload.jsonl"
        )
    try:
        count = len(read_rows(path))
    except ValueError as error:
        sys.exit(f"error: {path} is not JSON Lines: {error}")
    if count == 0 or count % BATCH:
        sys.exit(f"error: {path} has {count} rows, which do not make whole steps of {BATCH}")


def main() -> int:
    args = parse_arguments()
    check_rows(args.workload)
    print(f"{MODEL} in fp32 on {processor()}, {args.threads} threads")
    met = []
    with tempfile.TemporaryDirectory() as reward_model:
        for name in args.names or TARGETS:
            if name == "ppo":
                run([sys.executable, str(BENCH / "make_reward_model.py"), reward_model], {})
            job = Job(name, args.workload, Path(reward_model), args.threads)
            met.append(compare(args.quartet, job))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
