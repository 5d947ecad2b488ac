"""Runs a program in a fresh process, and measures it from outside.

A child's peak memory starts from its parent's, so whatever imports this must not import PyTorch.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from contenders import Contender
from workloads import read_rows

KIB_PER_GIB = 2**20
POLL_SECONDS = 0.05
# Once the model is in the cache, no launch should wait for the network.
OFFLINE = {"HF_HUB_OFFLINE": "1"}


@dataclass(frozen=True)
class Finished:
    stdout: str
    stderr: str
    peak_gib: float


@dataclass(frozen=True)
class Result:
    """One contender on one workload. Times are means over the steps."""

    name: str
    seconds: float
    peak_gib: float
    tokens: int
    updates: int = 0
    generate_seconds: float = 0
    attention_seconds: float = 0  # only under --profile
    launch_seconds: float = 0  # from the start of the process to the start of its first step


def execute(
    command: list[str],
    environment: dict[str, str] | None = None,
    stdin: str = "",
    watch: Callable[[], bool] = lambda: True,
) -> Finished:
    """Is silent unless the command fails. Polls `watch` until it is true or the command ends."""
    with (
        tempfile.TemporaryFile("w+") as given,
        tempfile.TemporaryFile("w+", errors="replace") as out,
        tempfile.TemporaryFile("w+", errors="replace") as err,
    ):
        given.write(stdin)
        given.seek(0)
        try:
            child = subprocess.Popen(
                command, stdin=given, stdout=out, stderr=err, env=os.environ | (environment or {})
            )
        except OSError as error:
            sys.exit(f"error: cannot run {command[0]}: {error.strerror}")
        ended = False
        while not watch() and not ended:
            time.sleep(POLL_SECONDS)
            ended = bool(os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        finished = Finished(out.read(), err.read(), usage.ru_maxrss / KIB_PER_GIB)
    if child.returncode != 0:
        log = finished.stdout + finished.stderr
        sys.exit(f"{log}\nerror: status {child.returncode} from {' '.join(command)}")
    return finished


def run(command: list[str], environment: dict[str, str]) -> float:
    """Returns the command's peak resident GiB."""
    return execute(command, environment).peak_gib


def steps_of(lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [line for line in lines if line["event"] == "train"]


class LaunchClock:
    """Finds when training began: when a step was logged, less the seconds of the steps so far.

    It reads the file's own time stamp, so it need not look often, and it stops at the first step.
    """

    def __init__(self, metrics: Path) -> None:
        self.metrics = metrics
        self.launched = time.time()
        self.seconds: float | None = None

    def look(self) -> bool:
        if not self.metrics.exists():
            return False
        stamp = self.metrics.stat()
        whole_lines = self.metrics.read_bytes()[: stamp.st_size].split(b"\n")[:-1]
        if steps := steps_of([json.loads(line) for line in whole_lines]):
            self.seconds = stamp.st_mtime - sum(step["seconds"] for step in steps) - self.launched
        return self.seconds is not None


def measure(contender: Contender, work: Path) -> Result:
    with tempfile.TemporaryDirectory(dir=work) as output:
        clock = LaunchClock(Path(output, "metrics.jsonl"))
        command = [*contender.command, f"--output_dir={output}"]
        finished = execute(command, contender.environment | OFFLINE, watch=clock.look)
        if clock.seconds is None:
            sys.exit(f"{finished.stderr}\nerror: {contender.name} took no step")
        steps = [step for step in steps_of(read_rows(clock.metrics)) if not step.get("warm_up")]
    attention = re.findall(r"^  attention(?:_backward)? +(\S+)", finished.stdout, re.MULTILINE)
    return Result(
        name=contender.name,
        seconds=fmean(step["seconds"] for step in steps),
        generate_seconds=fmean(step.get("generate_seconds", 0) for step in steps),
        attention_seconds=sum(map(float, attention)),
        launch_seconds=clock.seconds,
        peak_gib=finished.peak_gib,
        updates=len(steps),
        tokens=sum(step["tokens"] for step in steps),
    )
