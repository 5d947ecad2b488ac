"""Times llama.cpp's batched generation."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from process import Result, execute
from workloads import Generation

TYPES = {"fp32": "f32", "bf16": "bf16"}
# Name -> flags. Which is fastest depends on the processor, and each takes only seconds.
SETTINGS = {
    "flash attention": ["--flash-attn", "on"],
    "plain attention": ["--flash-attn", "off"],
}
MORE_SETTINGS = {f"{name}, one cache": [*flags, "--kv-unified"] for name, flags in SETTINGS.items()}


def measure(
    program: Path, model: Path, threads: int, work: Generation, all_settings: bool
) -> Iterator[Result]:
    """With each setting. Its KV cache is in its default type, fp16, which is narrower than ours."""
    options = {
        "--model": model,
        "--threads": threads,
        "--threads-batch": threads,
        "--device": "none",
        "--ctx-size": work.batch * (work.prompt + work.decoded + 256),  # it pads each to that
        "-npp": work.prompt,
        "-ntg": max(work.decoded, 1),  # with none, it prints a NaN that is not JSON
        "-npl": ",".join([str(work.batch)] * work.repeats),
        "--output-format": "jsonl",
    }
    command = [str(program), *(str(word) for option in options.items() for word in option)]
    for name, setting in (SETTINGS | (MORE_SETTINGS if all_settings else {})).items():
        finished = execute(command + setting)
        lines = [json.loads(line) for line in finished.stdout.splitlines() if line.startswith("{")]
        if len(lines) != work.repeats:
            sys.exit(
                f"{finished.stderr}\nerror: {program} ran {len(lines)} of {work.repeats} batches"
            )
        seconds = min(line["t_tg" if work.decoded else "t_pp"] for line in lines)
        yield Result(f"llama.cpp, {name}", seconds, finished.peak_gib, work.timed_tokens)
