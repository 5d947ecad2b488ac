"""Times `quartet generate`, as the difference between two processes, which leaves loading out."""

import json
import random
import string
import sys
import time
from pathlib import Path

from contenders import flags
from process import OFFLINE, Result, execute
from workloads import SEED, Generation

PROMPTS_OF_PREFILL = 6  # since one takes less time than a launch varies by


def write_prompts(path: Path, count: int, length: int) -> None:
    """A space and a letter are one token. The prompts differ, so that none is shared."""
    draw = random.Random(SEED)
    texts = (" " + " ".join(draw.choices(string.ascii_lowercase, k=length)) for _ in range(count))
    path.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))


def measure(command: list[str], folder: Path, work: Generation) -> Result:
    """`command` names the model, its type and the threads."""

    def run(prompts: int, length: int, new_tokens: int) -> tuple[float, float]:
        write_prompts(folder / "prompts.jsonl", prompts, length)
        own = flags(
            data_path=folder / "prompts.jsonl",
            per_device_generation_batch_size=work.batch,
            max_new_tokens=new_tokens,
        )
        times = []
        for _ in range(work.repeats):
            began = time.perf_counter()
            finished = execute([*command, *own, "--ignore_eos"], OFFLINE)
            times.append(time.perf_counter() - began)
        lengths = [len(json.loads(line)["token_ids"]) for line in finished.stdout.splitlines()]
        if lengths != [new_tokens] * prompts:
            sys.exit(f"error: generate did not give {prompts} answers of {new_tokens} tokens")
        return min(times), finished.peak_gib

    if work.decoded:
        seconds, peak_gib = run(work.batch, work.prompt, 1 + work.decoded)
        seconds -= run(work.batch, work.prompt, 1)[0]
    else:
        seconds, peak_gib = run(1 + PROMPTS_OF_PREFILL, work.prompt, 1)
        seconds = (seconds - run(1, work.prompt, 1)[0]) / PROMPTS_OF_PREFILL
    return Result("Quartet", seconds, peak_gib, work.timed_tokens)
