"""Compares `generate` with transformers: the tokens that --top_k, --top_p and --min_p draw with its
logits warpers, and the ends that --stop gives with its stop strings."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from tally import Tally

DRAWS = 4000
FILTERS: list[dict[str, Any]] = [
    {"top_k": 1},
    {"top_k": 7},
    {"top_k": 1000, "top_p": 0.3},
    {"top_p": 0.6, "temperature": 0.7},
    {"top_p": 1e-6},
    {"min_p": 0.2, "temperature": 1.5},
    {"top_k": 12, "top_p": 0.7},
    {"top_k": 30, "top_p": 0.8, "min_p": 0.25},
]
TEXT = "the cat sat on the mat, été <b>\n\nthe end"
# In a token, across tokens, across the prompt's end, a character of two tokens, a special token.
STOPS = [["a"], ["t t", "e c"], ["at" + letter for letter in "thesm"], ["ü", "é"], ["<s>"], ["\n"]]


def byte_level() -> Any:
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=["<s>", "</s>"], show_progress=False)
    core.train_from_iterator([TEXT, "abcdef ü"], trainer)
    return core


def byte_fallback() -> Any:
    pieces = ["<s>", "</s>", "<0xC3>", "<0xA9>", "<0xBC>", "<0x0A>", *"▁abcdefhmnost", "▁t", "at"]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    merges = [("▁", "t"), ("a", "t")]
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, byte_fallback=True))
    core.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    decoders = tokenizers.decoders
    core.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return core


class Bench:
    PROMPT = "the cat"

    def __init__(self, quartet: Path, folder: Path, core: Any) -> None:
        self.quartet, self.folder = quartet, folder
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=core, bos_token="<s>", eos_token="</s>"
        )
        torch.manual_seed(0)
        config = transformers.LlamaConfig(
            vocab_size=len(self.tokenizer),
            hidden_size=16,
            intermediate_size=16,
            num_hidden_layers=1,
            num_attention_heads=2,
            initializer_range=0.2,
            eos_token_id=self.tokenizer.eos_token_id,
        )
        self.model: Any = transformers.AutoModelForCausalLM.from_config(config)
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        self.ids = self.tokenizer(self.PROMPT, return_tensors="pt").input_ids

    def generate(self, count: int, tokens: int, *flags: str) -> list[Any]:
        rows = self.folder / "rows.jsonl"
        rows.write_text((json.dumps({"prompt": self.PROMPT}) + "\n") * count)
        command = [str(self.quartet), "generate", f"--model={self.folder}", f"--data_path={rows}"]
        command += [f"--max_new_tokens={tokens}", "--threads=1", *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(done.stderr[-400:])
        return [json.loads(line) for line in done.stdout.splitlines()]

    def check_filter(self, settings: dict[str, Any]) -> None:
        warped = self.model.generate(
            self.ids,
            do_sample=True,
            max_new_tokens=1,
            output_scores=True,
            return_dict_in_generate=True,
            **{"top_k": 0} | settings,
        ).scores[0][0]
        shares = {id: p for id, p in enumerate(warped.softmax(-1).tolist()) if p > 0}
        answers = self.generate(DRAWS, 1, *(f"--{key}={value}" for key, value in settings.items()))
        counts = Counter(answer["token_ids"][0] for answer in answers)
        assert counts.keys() == shares.keys(), f"drew {sorted(counts)}, not {sorted(shares)}"
        for id, p in shares.items():  # 4.5 deviations of a binomial
            assert abs(counts[id] - DRAWS * p) <= 4.5 * (DRAWS * p * (1 - p)) ** 0.5, f"token {id}"

    def check_stops(self, stops: list[str], whole: list[Any]) -> None:
        criterion = transformers.StopStringCriteria(self.tokenizer, stops)
        matched = 0
        for free, cut in zip(whole, self.generate(len(whole), 40, "--stop", *stops), strict=True):
            ids, reason = free["token_ids"], free["finish_reason"]
            for length in range(1, len(ids) + 1):
                if criterion(torch.cat([self.ids, torch.tensor([ids[:length]])], 1), None).item():
                    ids, reason, matched = ids[:length], "stop", matched + 1
                    break
            assert (cut["token_ids"], cut["finish_reason"]) == (ids, reason), f"{cut}, not {ids}"
        assert matched > 0, "no answer has one of them"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quartet", type=Path, required=True)
    quartet = parser.parse_args().quartet.resolve()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tally = Tally()
    for make in (byte_level, byte_fallback):
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(quartet, Path(folder), make())
            for settings in FILTERS if make is byte_level else []:
                with tally.check(f"{settings}"):
                    bench.check_filter(settings)
            whole = bench.generate(100, 40)
            for stops in STOPS:
                with tally.check(f"{make.__name__}: {stops}"):
                    bench.check_stops(stops, whole)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
