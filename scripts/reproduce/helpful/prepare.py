"""Picks the helpful example's pairs from Anthropic's HH-RLHF.

`quartet data` reads the source, so a pair is counted as the model will see it, chat template
included. The first pairs that are short enough are taken; the training seed changes none.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

HUB_COPY = "Anthropic/hh-rlhf"
MOST_TOKENS = 256
# Each file to write: its pairs, its source in a local folder, and its source on the Hub.
FILES = {
    "pairs.jsonl": (800, "helpful_train.jsonl", "helpful-base/train.jsonl.gz"),
    "test_pairs.jsonl": (200, "helpful_eval.jsonl", "helpful-base/test.jsonl.gz"),
}


def download(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(HUB_COPY, name, repo_type="dataset"))
    except Exception as error:  # the client raises those of its HTTP library too
        raise OSError(f"cannot download {name} of {HUB_COPY}: {error}") from error


def short_pairs(quartet: str, model: str, source: Path) -> list[dict[str, str]]:
    command = [quartet, "data", "--show_tokens", "--skip_bad_rows"]
    command += ["--model_name_or_path", model, "--data_path", str(source)]
    shown = subprocess.run(command, capture_output=True, check=False)
    if shown.returncode != 0:
        raise ValueError(shown.stderr.decode(errors="replace").strip())
    return [
        {key: row[key] for key in ("prompt", "chosen", "rejected")}
        for row in map(json.loads, shown.stdout.splitlines())
        if "rejected_ids" in row
        and row["chosen"] != row["rejected"]
        and max(len(row["chosen_ids"]), len(row["rejected_ids"])) <= MOST_TOKENS
    ]


def prepare(quartet: str, model: str, folder: Path | None, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name, (count, local, remote) in FILES.items():
        source = folder / local if folder else download(remote)
        pairs = short_pairs(quartet, model, source)
        if len(pairs) < count:
            raise ValueError(f"{source} gives {len(pairs)} pairs for {name}, which needs {count}")
        lines = [json.dumps(pair, ensure_ascii=False) + "\n" for pair in pairs[:count]]
        (target / name).write_text("".join(lines), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quartet", required=True, help="the program")
    parser.add_argument("--model", required=True, help="whose tokens are counted")
    parser.add_argument("--source", type=Path, help=f"a local folder (default: {HUB_COPY})")
    parser.add_argument("target", type=Path, help="folder to write")
    args = parser.parse_args()
    try:
        prepare(args.quartet, args.model, args.source, args.target)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}\n{Path(__file__).with_name('data.txt').read_text().rstrip()}")


if __name__ == "__main__":
    main()
