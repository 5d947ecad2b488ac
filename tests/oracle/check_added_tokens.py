"""Checks the tokens that Quartet adds to a tokenizer against transformers: a special token that the
user asks for, and those that a bare vocabulary from DeepSpeed-Chat has lost.

Each case compares three sets of ids with the expected ones: Quartet's, and those that transformers
and Quartet give for the folder that Quartet then saves.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import check_tokenizers as base
import transformers
from check_tokenizers import Json
from huggingface_hub import snapshot_download

END = "<|endoftext|>"
# Known differences, listed in docs/models.md: a text that transformers can take for a byte, and
# the tokens among the awkward texts that a bare vocabulary does not get back.
AMBIGUOUS = "<0x41>"
NOT_RESTORED = {
    "HuggingFaceTB/SmolLM2-135M": ["<|im_start|>", "<|im_end|>"],
    "HuggingFaceTB/SmolLM2-135M-Instruct": ["<|im_start|>"],
    "qwen2.5-0.5b": ["<tool_call>"],
}
# transformers gives these the generic class, which cannot read vocab.json and merges.txt.
NEVER_BARE = ["ibm-granite/granite-4.0-350m"]


class Checker(base.Checker):
    def run(self, texts: list[str], *arguments: Path | str) -> list[list[int]]:
        lines = "".join(json.dumps(text) + "\n" for text in texts).encode()
        run = subprocess.run([self.quartet, *arguments], input=lines, stdout=subprocess.PIPE)
        rows = run.stdout.splitlines() if run.returncode == 0 else []
        return [list(map(int, row.split())) for row in rows]

    def check(self, name: str, folder: Path, oracle: Any, texts: list[str], *special: str) -> None:
        config = folder / "config.json"
        saved = self.new_folder({config.name: config.read_bytes()} if config.exists() else {})
        results = {"Quartet": self.run(texts, folder, saved, *special)}
        results["Quartet, reloading"] = self.run(texts, saved, self.new_folder({}))
        reloaded = transformers.AutoTokenizer.from_pretrained(saved)
        results["transformers, reloading"] = reloaded(texts).input_ids
        expected = oracle(texts).input_ids
        faults = [f"{who} gives no ids" for who, ids in results.items() if len(ids) != len(texts)]
        for who, ids in results.items():
            rows = zip(texts, ids, expected, strict=False)
            if wrong := [row for row in rows if row[1] != row[2]]:
                text, got, wanted = min(wrong, key=lambda row: len(row[0]))
                faults.append(f"{who}: {text!r} gives {got}, not {wanted}")
        if reloaded.eos_token_id != oracle.eos_token_id:
            faults.append(f"the EOS is {reloaded.eos_token}, not {oracle.eos_token}")
        if not set(special) <= set(reloaded.all_special_tokens):
            faults.append("the token is not special")
        self.report("failed" if faults else "passed", name, "; ".join(faults) or "the same ids")

    def check_refused(self, name: str, folder: Path) -> None:
        line = [self.quartet, folder, self.new_folder({})]
        run = subprocess.run(line, input=b"", capture_output=True)
        refused = b"cannot read vocab.json" in run.stderr
        try:
            transformers.AutoTokenizer.from_pretrained(folder)
        except ValueError:
            self.report("passed" if refused else "failed", name, "both must refuse it")
        else:
            self.report("failed", name, "transformers now reads it")

    def check_special(self, name: str, files: Json, texts: list[str], special: str) -> None:
        folder = self.new_folder(files)
        oracle = transformers.AutoTokenizer.from_pretrained(folder)
        oracle.add_special_tokens({"additional_special_tokens": [special]})
        self.check(f"{name}, with {special}", folder, oracle, texts, special)

    def check_bare(self, name: str, files: Json, texts: list[str]) -> None:
        """Leaves of the tokenizer what DeepSpeed-Chat would, after a run with --add_eot_token."""
        config = json.loads(files["config.json"])
        if "tokenizer.model" in files:
            bare = {"tokenizer.model": files["tokenizer.model"]}
            settings = {"tokenizer_config.json": {"add_bos_token": True, "pad_token": "[PAD]"}}
            files = {**bare, **settings, "config.json": config}
        oracle = transformers.AutoTokenizer.from_pretrained(self.new_folder(files))
        oracle.add_special_tokens({"additional_special_tokens": [END]})
        config |= {"_name_or_path": name, "end_token_id": oracle.eos_token_id}
        config |= {"pad_token_id": oracle.eos_token_id, "vocab_size": -(-len(oracle) // 8) * 8}
        folder = self.new_folder({"config.json": config})
        if "tokenizer.model" in files:
            (folder / "tokenizer.model").write_bytes(files["tokenizer.model"])
        else:
            oracle.backend_tokenizer.model.save(str(folder))
        if name in NEVER_BARE:
            self.check_refused(f"{name}, bare", folder)
            return
        texts = [text for text in texts if not any(t in text for t in NOT_RESTORED.get(name, []))]
        self.check(f"{name}, bare", folder, oracle, texts, END)


def published(checker: Checker, data_dir: Path) -> Iterator[tuple[str, Json]]:
    for name in base.HUB_MODELS:
        try:
            folder = Path(snapshot_download(name, allow_patterns=base.HUB_FILES))
        except OSError as error:
            checker.report("skipped", name, f"cannot be downloaded ({type(error).__name__})")
            continue
        paths = [path for pattern in base.HUB_FILES for path in folder.glob(pattern)]
        yield name, {path.name: path.read_bytes() for path in paths}
    for name, folder_name, left_out in base.LOCAL_MODELS:
        folder = data_dir / "models" / folder_name
        if folder.is_dir():
            yield name, {p.name: p.read_bytes() for p in folder.iterdir() if p.name != left_out}
        else:
            checker.report("skipped", name, f"{folder} is absent")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resave_tokenizer", type=Path, required=True, help="the program to check")
    parser.add_argument("--data_dir", type=Path, required=True, help="holds models/")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    with tempfile.TemporaryDirectory() as scratch:
        checker = Checker(args.resave_tokenizer.resolve(), Path(scratch))
        texts = [text for text in base.awkward_texts() if len(text) < 200 and AMBIGUOUS not in text]
        small = [
            *base.added_token_variants(base.train_bpe(texts, use_bytes=True)),
            *base.metaspace_variants(base.train_bpe(texts, use_bytes=False)),
            *base.sentencepiece_variants(texts, checker.scratch),
        ]
        for name, files in small:
            for special in END, "[X]", "a":  # new, often added already, and an ordinary token
                checker.check_special(name, files, texts, special)
        for name, files in published(checker, args.data_dir):
            checker.check_special(name, files, texts, END)
            if ", only" not in name:
                checker.check_bare(name, files, texts)

    return checker.tally.finish()


if __name__ == "__main__":
    sys.exit(main())
