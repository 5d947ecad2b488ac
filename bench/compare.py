"""Runs Quartet and its peers in turn on the same work, and fails if Quartet misses a target."""

import argparse
import json
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import contenders
import generation
import llamacpp
import report
from floors import Machine, Shape, Tokens, floors
from process import OFFLINE, Result, execute, measure, run
from targets import TARGETS, Line, judge, runs_named
from workloads import (
    BATCH,
    GENERATIONS,
    LONG_ROWS,
    LONG_TOKENS,
    MODEL,
    Job,
    read_rows,
    write_long_rows,
)

BENCH = Path(__file__).resolve().parent
DEFAULT_ROWS = BENCH.parent.parent / "shared" / "data" / "bench" / "workload.jsonl"
ROW_NAMES = list(dict.fromkeys(target.row for target in TARGETS))
FIELDS = ("prompt", "chosen", "rejected")
PEERS = ("TRL", "llama.cpp")
PACKAGES = {"TRL": "trl", "transformers": "transformers", "PyTorch": "torch"}


@dataclass
class Bench:
    """Makes the runs that the targets name."""

    args: argparse.Namespace
    work: Path
    tokens: Tokens

    def train(self, workload: str, who: str, dtype: str) -> Iterator[Result]:
        args = self.args
        job = Job(workload, args.workload, self.work / "reward", args.threads, args.model)
        if workload == "long":
            job = replace(job, workload="sft", rows=self.work / "long.jsonl", batch=1)
            write_long_rows(job.rows)
            planned = (LONG_ROWS, LONG_ROWS * LONG_TOKENS)
        else:
            planned = (self.tokens.steps, self.tokens.trained(workload))
        if who == "TRL":
            settings = contenders.trl(job, args.all_settings, dtype, compiled=workload != "ppo")
        elif who == "NVMe":
            settings = [contenders.quartet_on_nvme(args.quartet, job)]
        else:
            settings = [contenders.quartet(args.quartet, job, dtype)]
            settings[0].command.extend(["--profile"] * (workload == "long"))
        for contender in settings:
            result = measure(contender, self.work)
            if (result.updates, result.tokens) != planned:
                sys.exit(
                    f"error: in {workload}, {result.name} made {result.updates} updates on"
                    f" {result.tokens} tokens, not {planned[0]} on {planned[1]}; there is no ratio"
                )
            yield result

    def generate(self, workload: str, who: str, dtype: str) -> Iterator[Result]:
        args, work = self.args, GENERATIONS[workload]
        model, file = f"--model_name_or_path={args.model}", self.work / f"{dtype}.gguf"
        if who == "Quartet":
            own = contenders.flags(device="cpu", dtype=dtype, threads=args.threads)
            yield generation.measure([str(args.quartet), "generate", model, *own], self.work, work)
            return
        if not file.exists():
            own = contenders.flags(output=file, outtype=llamacpp.TYPES[dtype])
            run([str(args.quartet), "export", model, *own], OFFLINE)
        yield from llamacpp.measure(args.llamacpp, file, args.threads, work, args.all_settings)

    def results(self, name: str) -> list[Result]:
        workload, _, contender = name.partition("/")
        who, _, dtype = contender.partition(" in ")
        results = []
        for result in (self.generate if workload in GENERATIONS else self.train)(
            workload, who, dtype
        ):
            figures = f"{result.seconds:8.2f}{result.peak_gib:10.2f}{result.tokens:8}"
            print(f"{workload:10}{result.name:38}{figures}")
            results.append(result)
        return results


def count_tokens(program: Path, model: str, path: Path) -> Tokens:
    rows = read_rows(path)

    def count(texts: list[str]) -> int:
        lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
        ids = execute([str(program), "tokenize", f"--model_name_or_path={model}"], stdin=lines)
        return sum(len(json.loads(line)) for line in ids.stdout.splitlines())

    chosen, rejected = (
        count([row["prompt"] + row[side] for row in rows]) + len(rows)  # EOS ends each
        for side in ("chosen", "rejected")
    )
    return Tokens(len(rows), count([row["prompt"] for row in rows]), chosen, rejected)


def measure_machine(program: Path, threads: int) -> Machine:
    peaks = json.loads(execute([str(program), str(threads)]).stdout)
    return Machine(peaks["flops"], peaks["bytes_per_second"])


def read_peers(path: Path, setup: dict[str, Any]) -> tuple[dict[str, list[Result]], dict[str, str]]:
    """The peers' runs and versions in an earlier results.json, which must be of the same work."""
    try:
        earlier = json.loads(path.read_text())
        for key, value in setup.items():
            if earlier[key] != value:
                sys.exit(f"error: {path} was run with {key} {earlier[key]}, not {value}")
        runs = {
            name: [Result(**result) for result in results]
            for name, results in earlier["runs"].items()
            if name.partition("/")[2].startswith(PEERS)
        }
        return runs, earlier["versions"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"error: {path} is not a results.json that --output wrote: {error}")


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def check_rows(path: Path) -> None:
    if not path.is_file():
        sys.exit(
            f"error: there are no rows at {path}. To make them, download a file of the data set\n"
            "Anthropic/hh-rlhf, such as helpful-base/test.jsonl.gz, and run\n"
            f"  {sys.executable} {BENCH / 'make_workload.py'} test.jsonl.gz > workload.jsonl\n"
            f"  {BENCH / 'run.sh'} --workload workload.jsonl"
        )
    try:
        rows = read_rows(path)
    except ValueError as error:
        sys.exit(f"error: {path} is not JSON Lines: {error}")
    for number, row in enumerate(rows, 1):
        if not (isinstance(row, dict) and all(isinstance(row.get(key), str) for key in FIELDS)):
            sys.exit(f"error: row {number} of {path} needs the texts {', '.join(FIELDS)}")
    count = len(rows)
    if count == 0 or count % BATCH:
        sys.exit(f"error: {path} has {count} rows, which do not make whole steps of {BATCH}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run.sh", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="ROW", help=f"{', '.join(ROW_NAMES)} (default: all)")
    add("--output", type=Path, metavar="DIR", help="write results.json, results.md and speed.svg")
    add("--peers", type=Path, metavar="FILE", help="take the peers' runs from this results.json")
    add("--all_settings", action="store_true", help="also try the peers' less promising settings")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), metavar="N")
    add("--model", default=MODEL, help="a Llama with the tokenizer of the default, %(default)s")
    add("--workload", type=Path, default=DEFAULT_ROWS, metavar="FILE", help="the rows")
    add(
        "--work_dir",
        type=Path,
        default=os.environ.get("TMPDIR", "/var/tmp"),
        metavar="DIR",
        help="for scratch files and the swap (default: %(default)s)",
    )
    for name in ("--quartet", "--bench_machine"):
        add(name, type=Path, required=True, help=argparse.SUPPRESS)
    add("--llamacpp", type=Path, metavar="PROGRAM", help="another llama-batched-bench")
    args = parser.parse_intermixed_args()
    if unknown := set(args.names) - set(ROW_NAMES):
        parser.error(f"unknown row: {', '.join(sorted(unknown))}; try {', '.join(ROW_NAMES)}")
    if args.threads < 1:
        parser.error("--threads must be at least 1")
    if not (args.llamacpp.is_file() and os.access(args.llamacpp, os.X_OK)):
        parser.error(f"--llamacpp is {args.llamacpp}, which is not a program")
    for folder in filter(None, (args.output, args.work_dir)):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(f"cannot make the folder {folder}: {error.strerror}")
    return args


def caption(results: dict[str, Any]) -> str:
    machine = results["machine"]
    peers = ", ".join(f"{name} {number}" for name, number in results["versions"].items())
    warning = "" if results["one_run"] else "**Not from one run:** the peers ran earlier.\n"
    return (
        f"{warning}{results['model']} on {results['processor']}, threads:"
        f" {results['threads']}.\nPeaks: {machine['flops'] / 1e9:.0f} GFLOP/s and"
        f" {machine['bytes_per_second'] / 1e9:.1f} GB/s. Peers: {peers}.\n"
    )


def publish(results: dict[str, Any], lines: list[Line], output: Path | None) -> None:
    page = f"{caption(results)}\n{report.table(lines)}"
    print(f"\n{page}")
    if output:
        (output / "results.json").write_text(json.dumps(results, indent=2) + "\n")
        (output / "results.md").write_text(page, encoding="utf-8")
        (output / "speed.svg").write_text(report.chart(lines, results["one_run"]), encoding="utf-8")


def main() -> int:
    args = parse_arguments()
    check_rows(args.workload)
    targets = [target for target in TARGETS if target.row in (args.names or ROW_NAMES)]
    names = list(
        dict.fromkeys(
            name for target in targets for name in (target.ours, *runs_named(target.peer))
        )
    )
    tokens = count_tokens(args.quartet, args.model, args.workload)
    setup = {
        "model": args.model,
        "processor": processor(),
        "threads": args.threads,
        "tokens": asdict(tokens),
    }
    versions = {name: version(package) for name, package in PACKAGES.items()}
    earlier, versions = read_peers(args.peers, setup) if args.peers else ({}, versions)

    with tempfile.TemporaryDirectory(dir=args.work_dir) as work:
        # This also brings the model and PyTorch into the page cache, for every launch alike.
        reward = Path(work, "reward")
        script = [sys.executable, str(BENCH / "make_reward_model.py")]
        run([*script, str(reward), f"--model={args.model}"], {})
        shape = Shape.read(reward)
        before = measure_machine(args.bench_machine, args.threads)
        bench = Bench(args, Path(work), tokens)
        print(f"{'':48}{'s/step':>8}{'peak GiB':>10}{'tokens':>8}")
        runs = {name: earlier.get(name) or bench.results(name) for name in names}
    after = measure_machine(args.bench_machine, args.threads)
    # A disturbed measurement would raise the floors, and flatter Quartet.
    machine = Machine(*map(max, astuple(before), astuple(after)))

    least = floors(machine, shape, tokens)
    lines = [judge(target, runs, least) for target in targets]
    results = setup | {
        "one_run": not any(name in earlier for name in names),
        "versions": versions,
        "machine": asdict(machine),
        "floors": least,
        "runs": {name: [asdict(result) for result in runs[name]] for name in names},
    }
    publish(results, lines, args.output)
    failed = sum(bool(line.misses) for line in lines)
    print(f"{len(lines) - failed} passed, {failed} failed, 0 skipped")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
