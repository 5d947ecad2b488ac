"""The options that families.py, grpo.py and parallelism.py have in common."""

import argparse
import os
from pathlib import Path

from compare import DEFAULT_ROWS


def parse_with_shared_options(
    parser: argparse.ArgumentParser, workload_help: str, threads: int | None = None
) -> argparse.Namespace:
    add = parser.add_argument
    add("--threads", type=int, default=threads or len(os.sched_getaffinity(0)), metavar="N")
    add("--workload", type=Path, default=DEFAULT_ROWS, metavar="FILE", help=workload_help)
    add("--work_dir", type=Path, default=os.environ.get("TMPDIR", "/var/tmp"), metavar="DIR")
    add("--quartet", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.work_dir.is_dir():
        parser.error(f"--work_dir is {args.work_dir}, which is not a folder")
    return args
