"""Compares Quartet with transformers, live, on pretrained models and on tiny random ones.

Each model is read by both, trained by Quartet for two steps of every stage, and each folder that
Quartet saves is read by both again. Everything is evaluated in fp32, so a folder stored in bf16 is
held to the same tolerances as any other. A model that cannot be downloaded counts as a skip.
"""

import argparse
import copy
import json
import math
import subprocess
import sys
import tempfile
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from tally import Tally
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM as Policy
from transformers import AutoModelForSequenceClassification as Scorer
from transformers import AutoTokenizer, LlamaConfig, OPTConfig, PreTrainedConfig, Qwen3Config

EXAMPLES = Path(__file__).resolve().parents[2] / "scripts" / "examples"

# Relative. Far above fp32 rounding, and below the effect of leaving out each row's EOS.
PERPLEXITY_TOLERANCE = 1e-3
# In nats. GPT-2's logits are near -100, where fp32 steps by 1e-5, and sums taken in another order
# differ by some ten steps. Rounding its weights to bf16 costs more than 1e-2.
LOGPROB_TOLERANCE = 1e-3
# The same rounding, but relative to the largest score, since a young head's scale is arbitrary.
SCORE_TOLERANCE = 1e-3

BATCH = 4
STEPS = 2
ANSWER_TOKENS = 16

Row = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    bf16_stage: str  # the stage that trains and saves in bf16
    shard_size: str = "20K"  # of the SFT output
    config: PreTrainedConfig | None = None  # of a random model; without it, `name` is on the Hub


TINY: dict[str, Any] = {
    "vocab_size": 257,  # the byte tokenizer of scripts/examples/tiny-model
    "bos_token_id": 256,
    "eos_token_id": 256,
    "pad_token_id": ord("e"),  # in the texts, since only some families train its row
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
}
CASES = [
    Case("tiny-opt", "ppo", config=OPTConfig(**TINY, ffn_dim=80)),
    Case(
        "tiny-opt-post-norm",
        "reward",
        config=OPTConfig(**TINY, ffn_dim=80, word_embed_proj_dim=24, do_layer_norm_before=False),
    ),
    Case(
        "tiny-llama",
        "reward",
        config=LlamaConfig(**TINY, intermediate_size=80, num_key_value_heads=2),
    ),
    Case(
        "tiny-qwen3",
        "ppo",
        config=Qwen3Config(**TINY, intermediate_size=80, num_key_value_heads=2, head_dim=12),
    ),
    Case("EleutherAI/pythia-70m", "reward", shard_size="100M"),
    Case("distilbert/distilgpt2", "reward", shard_size="100M"),
    Case("HuggingFaceTB/SmolLM2-135M", "ppo", shard_size="100M"),
]


class Mismatch(Exception):
    pass


def require(condition: bool, message: str) -> None:
    if not condition:
        raise Mismatch(message)


def require_close(ours: list[float], theirs: torch.Tensor, tolerance: float) -> None:
    require(len(ours) == len(theirs), f"{len(ours)} values where transformers has {len(theirs)}")
    error = (torch.tensor(ours) - theirs).abs().max().item()
    require(error < tolerance, f"off by {error:.3g}; the tolerance is {tolerance:.3g}")  # NaN fails


def parse_rows(text: str) -> list[Row]:
    return [json.loads(line) for line in text.split("\n") if line]


class Oracle:
    """One model as transformers reads it."""

    def __init__(self, kind: Any, source: str | Path) -> None:
        self.source = source
        self.tokenizer = AutoTokenizer.from_pretrained(source)
        self.eos = self.tokenizer.eos_token_id
        self.model, self.loading = kind.from_pretrained(
            source, dtype=torch.float32, output_loading_info=True
        )

    def encode(self, row: Row, side: str) -> list[int]:
        return [*self.tokenizer.encode(row["prompt"] + row[side]), self.eos]

    def next_logprobs(self, ids: list[int]) -> torch.Tensor:
        """[len(ids) - 1, vocabulary]: row i is the distribution of token i + 1."""
        return self.model(torch.tensor([ids[:-1]])).logits[0].log_softmax(-1)

    def in_float64(self) -> "Oracle":
        """In fp32, Pythia's log-probs are off by more than the tolerance, and can tie."""
        exact = copy.copy(self)
        exact.model = copy.deepcopy(self.model).double()
        return exact

    def perplexity(self, rows: list[Row]) -> float:
        texts = [self.encode(row, "chosen") for row in rows]
        logprobs = [self.next_logprobs(ids)[range(len(ids) - 1), ids[1:]] for ids in texts]
        return math.exp(-torch.cat(logprobs).mean().item())

    def scores(self, texts: list[list[int]]) -> torch.Tensor:
        """As one padded batch, so that the saved pad id decides where each score is read."""
        pad = self.model.config.pad_token_id
        require(pad not in (None, self.eos), f"the pad id is {pad}, and EOS is {self.eos}")
        ids = pad_sequence([torch.tensor(text) for text in texts], True, pad)
        mask = pad_sequence([torch.ones(len(text), dtype=torch.long) for text in texts], True)
        return self.model(ids, attention_mask=mask).logits.squeeze(-1)


class Comparison:
    """All the checks of one case, in a scratch folder of its own."""

    def __init__(self, program: Path, case: Case, scratch: Path, tally: Tally) -> None:
        self.program, self.case, self.scratch, self.tally = program, case, scratch, tally
        self.train_path, _ = self.first_rows("train", BATCH * STEPS)
        self.eval_path, self.eval_rows = self.first_rows("eval", 16)
        self.probe_path, self.probe_rows = self.first_rows("eval", 4)

    def first_rows(self, name: str, count: int) -> tuple[Path, list[Row]]:
        lines = (EXAMPLES / f"{name}.jsonl").read_text().splitlines(keepends=True)[:count]
        path = self.scratch / f"{name}{count}.jsonl"
        path.write_text("".join(lines))
        return path, parse_rows("".join(lines))

    def check(self, name: str) -> AbstractContextManager[None]:
        return self.tally.check(f"{self.case.name}: {name}")

    def quartet(self, command: str, **flags: object) -> str:
        words = [f"--{name}={value}" for name, value in ({"dtype": "fp32"} | flags).items()]
        done = subprocess.run([self.program, command, *words], capture_output=True)
        stderr = done.stderr.decode(errors="replace")
        require(done.returncode == 0, f"{command} ended with {done.returncode}:\n{stderr}")
        return done.stdout.decode()

    def dtype(self, stage: str) -> str:
        return "bf16" if stage == self.case.bf16_stage else "fp32"

    def train(self, stage: str, **flags: object) -> Path:
        output = self.scratch / stage
        self.quartet(
            stage,
            data_path=self.train_path,
            output_dir=output,
            dtype=self.dtype(stage),
            num_train_epochs=1,
            lr_scheduler_type="constant",
            **flags,
        )
        return output

    def train_one_model(self, stage: str, start: Oracle, **flags: object) -> Path:
        return self.train(
            stage,
            model_name_or_path=start.source,
            per_device_train_batch_size=BATCH,
            learning_rate=1e-4,
            **flags,
        )

    def compare_answers(self, oracle: Oracle, temperature: int) -> None:
        """Greedy answers check the top token; sampled ones reach the rest of the distribution."""
        output = self.quartet(
            "generate",
            model_name_or_path=oracle.source,
            data_path=self.probe_path,
            max_new_tokens=ANSWER_TOKENS,
            temperature=temperature,
        )
        for row, answer in zip(self.probe_rows, parse_rows(output), strict=True):
            ids = answer["token_ids"]
            length = ids.index(oracle.eos) + 1 if oracle.eos in ids else ANSWER_TOKENS
            require(len(ids) == length, f"{ids} ends neither at the first EOS nor at the limit")
            prompt = oracle.tokenizer.encode(row["prompt"])
            logprobs = oracle.next_logprobs(prompt + ids)[-length:]
            if temperature == 0:
                greedy = logprobs.argmax(-1).tolist()
                require(ids == greedy, f"greedy tokens {ids}, where transformers has {greedy}")
            require_close(answer["logprobs"], logprobs[range(length), ids], LOGPROB_TOLERANCE)

    def check_policy(self, name: str, oracle: Oracle) -> None:
        oracle = oracle.in_float64()
        with self.check(f"{name}: greedy tokens and their log-probs"):
            self.compare_answers(oracle, temperature=0)
        with self.check(f"{name}: log-probs of sampled tokens"):
            self.compare_answers(oracle, temperature=1)

    def check_scorer(self, name: str, oracle: Oracle) -> None:
        sides = ("chosen", "rejected")
        with self.check(f"{name}: scores"):
            out = self.quartet("score", model_name_or_path=oracle.source, data_path=self.probe_path)
            ours = [row[f"{side}_score"] for row in parse_rows(out) for side in sides]
            texts = [oracle.encode(row, side) for row in self.probe_rows for side in sides]
            theirs = oracle.scores(texts)
            require_close(ours, theirs, SCORE_TOLERANCE * theirs.abs().max().item())

    def check_perplexity(self, name: str, oracle: Oracle, sft: Path, evaluation: int) -> None:
        with self.check(f"{name}: perplexity"):
            events = parse_rows((sft / "metrics.jsonl").read_text())
            ours = [row["perplexity"] for row in events if row["event"] == "eval"][evaluation]
            theirs = oracle.perplexity(self.eval_rows)
            require_close([ours], torch.tensor([theirs]), PERPLEXITY_TOLERANCE * theirs)

    def check_saved(self, kind: Any, folder: Path, start: Oracle) -> Oracle:
        """Checks a folder that Quartet wrote, against the model that its training began with."""
        path = folder.relative_to(self.scratch)
        dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[self.dtype(path.parts[0])]
        saved = Oracle(kind, folder)
        with self.check(f"{path}: no missing or unexpected key"):
            require(not any(saved.loading.values()), str(saved.loading))
        with self.check(f"{path}: stored as {dtype}"):
            files = folder.glob("*.safetensors")
            found = {tensor.dtype for file in files for tensor in load_file(file).values()}
            require(found == {dtype}, f"found {found}")
        with self.check(f"{path}: holds the trained weights"):
            before, after = (each.model.base_model.state_dict() for each in (start, saved))
            same = all(before[key].to(dtype).equal(after[key].to(dtype)) for key in before)
            require(not same, "they equal the starting weights")
        with self.check(f"{path}: tokenizer"):
            for row in self.eval_rows:
                require(saved.encode(row, "chosen") == start.encode(row, "chosen"), str(row))
        (self.check_policy if kind is Policy else self.check_scorer)(str(path), saved)
        return saved

    def save_random(self, kind: Any, name: str) -> Path:
        torch.manual_seed(0)
        assert self.case.config is not None
        self.case.config.num_labels = 1
        model = kind.from_config(self.case.config)
        # Fresh biases are 0, gains 1 and attention flat, which would hide a mistake in any of them.
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
        folder = self.scratch / name
        model.save_pretrained(folder)
        AutoTokenizer.from_pretrained(EXAMPLES / "tiny-model").save_pretrained(folder)
        return folder

    def run(self) -> None:
        if self.case.config is not None:
            self.check_scorer("original scorer", Oracle(Scorer, self.save_random(Scorer, "scorer")))
            original = Oracle(Policy, self.save_random(Policy, "policy"))
        else:
            try:
                original = Oracle(Policy, self.case.name)
            except OSError as error:
                self.tally.record("skipped", f"{self.case.name}: cannot be fetched: {error}")
                return
        self.check_policy("original", original)
        with self.check("all three stages run, and transformers reads their folders"):
            self.run_stages(original)

    def run_stages(self, original: Oracle) -> None:
        folder = self.train_one_model(
            "sft",
            original,
            train_on="all",
            eval_data_path=self.eval_path,
            max_shard_size=self.case.shard_size,
        )
        self.check_perplexity("original", original, folder, evaluation=0)
        with self.check("sft: sharded"):
            index = json.loads((folder / "model.safetensors.index.json").read_text())
            require(len(set(index["weight_map"].values())) > 1, "the index names a single file")
        sft = self.check_saved(Policy, folder, original)
        self.check_perplexity("sft", sft, folder, evaluation=-1)

        reward = self.check_saved(Scorer, self.train_one_model("reward", sft), sft)

        folder = self.train(
            "ppo",
            actor_model_name_or_path=sft.source,
            critic_model_name_or_path=reward.source,
            per_device_generation_batch_size=BATCH,
            per_device_training_batch_size=BATCH,
            max_answer_seq_len=ANSWER_TOKENS,
            actor_learning_rate=1e-4,
            critic_learning_rate=1e-4,
        )
        self.check_saved(Policy, folder / "actor", sft)
        self.check_saved(Scorer, folder / "critic", reward)


def main() -> int:
    names = [case.name for case in CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quartet", type=Path, required=True, help="the program to check")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="models to check")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()

    tally = Tally()
    for case in CASES:
        if case.name in args.only:
            with tempfile.TemporaryDirectory() as scratch:
                Comparison(args.quartet.absolute(), case, Path(scratch), tally).run()
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
