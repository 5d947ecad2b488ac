"""Gives exported GGUF files to llama.cpp, and compares its ids and logits with transformers'.

The models are the small random ones of families_*.py. Most have settings that llama.cpp's fixed
graphs lack, so each of those must be refused by name, and is then tried without them.
"""

import argparse
import dataclasses
import importlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from check_families import LONG, Comparison
from check_models import parse_rows, require
from families_dense import FULL, LLAMA, SLIDING, THETA, YARN
from family_case import SIZES, Case
from tally import Tally

HERE = Path(__file__).resolve().parent
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The error of the logits over their spread. llama.cpp looks GELU up in a table of f16 values. A
# wrong order of rows, or a missing bias, gives more than 0.05.
TOLERANCE = {"f32": 2e-3, "f16": 4e-3, "bf16": 3e-2, "q8_0": 5e-2}

UNBIASED = {"attention_bias": False}
GEMMA = UNBIASED | {"query_pre_attn_scalar": 14, "hidden_activation": "gelu_pytorch_tanh"}
DELTA = UNBIASED | {"rms_norm_eps": 1e-6, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
EXPERTS = UNBIASED | {"norm_topk_prob": True, "mlp_only_layers": [], "decoder_sparse_step": 1}
ONE_THETA = {"rope_parameters": {SLIDING: THETA, FULL: THETA | YARN}}
FOURTH = {"num_hidden_layers": 4, "no_rope_layers": None, "no_rope_layer_interval": 4}

# By case: what the refusal names, and the keys with which llama.cpp can compute the model.
MENDED: dict[str, tuple[str, dict[str, Any]]] = {
    "gemma2": ("query_pre_attn_scalar", GEMMA),
    "gemma3_text": ("query_pre_attn_scalar", GEMMA),
    "gemma3_text-older-keys": ("query_pre_attn_scalar", GEMMA),
    "gemma3": ("query_pre_attn_scalar", GEMMA),
    "gemma3-untied": ("query_pre_attn_scalar", GEMMA),
    "gemma3-newer-names": ("query_pre_attn_scalar", GEMMA),
    "olmo2": ("o_proj.bias", UNBIASED),
    "olmo3": ("sliding layers", ONE_THETA),
    "smollm3": ("no_rope_layers", FOURTH | {"mlp_bias": False}),
    "smollm3-window": ("activation", FOURTH | {"hidden_act": "silu"}),
    "qwen3_moe": ("no experts", EXPERTS),
    "qwen3_moe-stacked": ("no experts", EXPERTS),
    "olmoe": ("num_key_value_heads", {"num_key_value_heads": 3}),
    "gpt_oss": (
        "swiglu_alpha",
        {"swiglu_alpha": 1.702, "swiglu_limit": 7.0, "rope_parameters": THETA | YARN},
    ),
    "qwen3_5": ("linear_value_head_dim", DELTA),
    "qwen3_5_text": ("linear_value_head_dim", DELTA),
    "qwen3_5_moe": ("linear_value_head_dim", DELTA),
    "qwen3_5_moe_text": ("linear_value_head_dim", DELTA),
    "lfm2-older-keys": ("conv", {"conv_bias": False}),
}
# llama.cpp chooses LongRoPE's factors by its context, and transformers by the text: both are long.
LONG_TEXT = {"rope-long", "rope-long-24", "rope-long-25"}

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
BLOCKS = {"hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 96}
# The families that families_*.py leave to the C tests' fixtures, and sizes that q8_0 divides.
CASES = [
    Case("llama", "llama", LLAMA | {"attention_bias": True, "mlp_bias": True}),
    Case(
        "llama3", "llama", LLAMA | {"rope_parameters": THETA | LLAMA3, "tie_word_embeddings": True}
    ),
    Case("llama-blocks", "llama", LLAMA | BLOCKS),
    Case("qwen2-full", "qwen2", LLAMA | {"rope_parameters": THETA | YARN}),
    Case("qwen3-full", "qwen3", LLAMA | {"head_dim": 14}),
    Case("mixtral-blocks", "mixtral", LLAMA | BLOCKS | {"num_local_experts": 2}),
    Case("phi3-full", "phi3", LLAMA),
    Case("gpt2", "gpt2", {}),
    Case("gpt_neox", "gpt_neox", {"intermediate_size": 37, "rotary_pct": 0.4}),
    Case(
        "gpt_neox-sequential", "gpt_neox", {"intermediate_size": 37, "use_parallel_residual": False}
    ),
]

HUB_TOKENIZERS = [
    CHAT_MODEL,
    "HuggingFaceTB/SmolLM3-3B",
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
    "ibm-granite/granite-4.0-350m",
    "ibm-granite/granite-3.1-1b-a400m-instruct",
]
LOCAL_TOKENIZERS = ["llama-2-7b", "qwen2.5-0.5b"]  # in --data_dir
TEXTS = [
    LONG,
    "I'd pay $1234567.89, wouldn't YOU'RE?  Two  spaces,\ttab,\n\nlines \r\n and   \n",
    "def f(x):\n    return x**2  # naïve café, Straße\n\n\n\t\treturn",
    "東京は日本の首都です。Привет, мир! مرحبا 🙂👍🏽 ١٢٣",
    "CamelCaseHTTPServer http://example.org/a/b?c=1 3.14159 2024-01-02",
    " starts with a space",
]

SMALL = {
    "hidden_size": 4,
    "intermediate_size": 4,
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
}


@dataclasses.dataclass(frozen=True)
class Variant:
    """A published vocabulary under the rules of another family's tokenizer."""

    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    pattern: str | None = None
    stripping: bool = False  # it gets Phi-3's added tokens
    runs: bool = False  # its runs of spaces become added tokens, as Gemma's are
    model_type: str = "llama"

    def apply(self, folder: Path) -> None:
        settings, spec = folder / "tokenizer_config.json", folder / "tokenizer.json"
        if self.stripping:
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            for text in ("</s>", "<|endoftext|>", "<|user|>", "<|end|>"):
                token = transformers.AddedToken(
                    text, rstrip=text != "<|endoftext|>", normalized=False
                )
                tokenizer.add_tokens([token], special_tokens=True)
            tokenizer.save_pretrained(folder)
        if self.runs:
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            runs = [transformers.AddedToken("▁" * count, normalized=False) for count in (2, 3, 4)]
            tokenizer.add_tokens(runs)
            tokenizer.save_pretrained(folder)
        edits = dict(self.settings)
        if self.pattern:
            split = {"type": "Split", "pattern": {"Regex": self.pattern}, "behavior": "Isolated"}
            spell = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
            steps = [split | {"invert": False}, spell | {"use_regex": False}]
            splitter = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
            spec.write_text(json.dumps(json.loads(spec.read_text()) | splitter))
            edits["tokenizer_class"] = "TokenizersBackend"
        settings.write_text(json.dumps(json.loads(settings.read_text()) | edits))


def cased_words(ending: str, digits: str) -> str:
    lead = r"[^\r\n\p{L}\p{N}]?"
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    rest = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    return f"{lead}{upper}*{lower}+{ending}|{lead}{upper}+{lower}*{ending}|{digits}|{rest}"


ON_BYTES = {
    "Qwen3.5": Variant({"tokenizer_class": "Qwen3_5Tokenizer"}),
    "gpt-oss": Variant(pattern=cased_words("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")),
    "Tekken": Variant(pattern=cased_words("", r"\p{N}")),
    "BLOOM": Variant(pattern=r" ?[^(\s|.,!?…。，、।۔،)]+"),
}
ON_PIECES = {
    "Llama 1": Variant({"legacy": True}),
    "Phi-3": Variant(stripping=True),
    "Gemma 2": Variant({"tokenizer_class": "GemmaTokenizer"}, runs=True),
    "Gemma 4": Variant(
        {"tokenizer_class": "GemmaTokenizer", "bos_token": "<s>"}, model_type="gemma4_text"
    ),
}


def run(*words: Any, stdin: str = "") -> str:
    done = subprocess.run([*map(str, words)], input=stdin.encode(), capture_output=True)
    require(
        done.returncode == 0,
        f"exit {done.returncode}: {done.stderr.decode(errors='replace')[-600:]}",
    )
    return done.stdout.decode()


class Checks:
    def __init__(self, quartet: Path, llamacpp: Path, folder: Path) -> None:
        self.quartet, self.folder, self.probe = quartet, folder, folder / "probe"
        self.file = folder / "model.gguf"
        includes = [f"-I{llamacpp}/source/{part}include" for part in ("", "ggml/")]
        linking = [f"-L{llamacpp}/bin", f"-Wl,-rpath,{llamacpp}/bin", "-lllama"]
        run("cc", "-O1", HERE / "llamacpp_probe.c", "-o", self.probe, *includes, *linking)

    def export(self, model: Path | str, outtype: str) -> None:
        flags = ["--output", self.file, "--outtype", outtype, "--overwrite"]
        run(self.quartet, "export", "--model", model, *flags)

    def ask(self, kind: str, requests: list[Any], context: int = 0) -> list[list[float]]:
        lines = "".join(" ".join([kind, *map(str, numbers)]) + "\n" for numbers in requests)
        replies = run(self.probe, self.file, context, stdin=lines).split("\n")[:-1]
        require(len(replies) == len(requests), "replies are missing")
        return [[float(word) for word in reply.split()] for reply in replies]

    def ids(self, texts: list[str]) -> list[list[int]]:
        return [[*map(int, ids)] for ids in self.ask("t", [text.encode() for text in texts])]

    def make(self, case: Case) -> Comparison:
        folder = self.folder / "case"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return Comparison(self.quartet, case, folder)

    def require_refusal(self, case: Case, cause: str) -> None:
        try:
            self.export(self.make(case).base, "f32")
        except Exception as refusal:
            require("exit 1" in str(refusal) and cause in str(refusal), str(refusal))
        else:
            require(False, "it was not refused")

    def family(self, case: Case, outtype: str) -> float:
        made = self.make(case)
        self.export(made.base, outtype)
        (ids,) = self.ids([LONG])
        require(ids == made.tokenizer.encode(LONG), "other ids")
        if case.model_type in (
            "mistral",
            "mixtral",
            "qwen2",
            "qwen3",
            "qwen3_moe",
            "phi3",
            "smollm3",
        ):
            ids = ids[: case.keys.get("sliding_window")]  # which is then the file's context
        require(case.name not in LONG_TEXT or len(ids) > 60, "the text is too short")
        (flat,) = self.ask("l", [ids], SIZES["max_position_embeddings"])
        with torch.no_grad():
            expected = made.policy(made.base)(input_ids=torch.tensor([ids])).logits[0]
        logits = torch.tensor(flat).view_as(expected)
        error = float((logits - expected).square().mean().sqrt() / expected.std())
        require(error < TOLERANCE[outtype], f"the logits are off by {error:.3g} of their spread")
        return error

    def tokenizer(self, source: Path | str, variant: Variant) -> None:
        """On a model of two small layers."""
        folder = self.folder / "case"
        shutil.rmtree(folder, ignore_errors=True)
        transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
        variant.apply(folder)
        size = len(transformers.AutoTokenizer.from_pretrained(folder)) + 3
        config = transformers.AutoConfig.for_model(variant.model_type, vocab_size=size, **SMALL)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        texts = [*TEXTS, f"one{tokenizer.eos_token}two {tokenizer.eos_token} three"]
        if variant.settings.get("legacy"):  # the difference that the export names
            texts = [*TEXTS[:-1], f"one{tokenizer.eos_token}two"]
        if variant.stripping:
            texts.append("<|user|>\nA question<|end|> \n<|endoftext|> more")
        self.export(folder, "f16")
        if tokenizer.chat_template:
            turns = [{"role": role, "content": LONG} for role in ("user", "assistant", "user")]
            texts.append(str(tokenizer.apply_chat_template(turns, tokenize=False)))
            template = bytes(map(int, self.ask("c", [[]])[0])).decode()
            require(template == tokenizer.chat_template, "another chat template")
        rows = "".join(json.dumps({"text": text}) + "\n" for text in texts)
        ours = parse_rows(run(self.quartet, "tokenize", "--model", folder, stdin=rows))
        for text, ids, own in zip(texts, self.ids(texts), ours, strict=True):
            require(ids == tokenizer.encode(text) == own, f"{text!r}: {ids}, not {own}")
        ids = tokenizer.encode(TEXTS[3] + TEXTS[1], add_special_tokens=False)
        spelled = bytes(map(int, self.ask("d", [ids])[0])).decode()
        require(spelled.lstrip() == TEXTS[3] + TEXTS[1], f"it spells {spelled!r}")

    def greedy_answers(self, outtype: str) -> None:
        questions = [
            "What is the capital of France?",
            "Name three fruits.",
            "Write a haiku about rain.",
        ]
        rows = self.folder / "rows.jsonl"
        rows.write_text("".join(json.dumps({"prompt": question}) + "\n" for question in questions))
        flags = ["--data_path", rows, "--temperature", 0, "--max_new_tokens", 48, "--dtype", "fp32"]
        ours = parse_rows(run(self.quartet, "generate", "--model", CHAT_MODEL, *flags))
        self.export(CHAT_MODEL, outtype)
        tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
        tokenizer.chat_template = bytes(map(int, self.ask("c", [[]])[0])).decode()
        chats = [[{"role": "user", "content": question}] for question in questions]
        prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
        answers = self.ask("g", self.ids([*map(str, prompts)]), 256)
        for row, answer in zip(ours, answers, strict=True):
            require(
                answer == row["token_ids"],
                f"{tokenizer.decode([*map(int, answer)])!r}, not {row['answer']!r}",
            )


def check_family(checks: Checks, tally: Tally, case: Case) -> None:
    if case.name in MENDED:
        cause, keys = MENDED[case.name]
        with tally.check(f"{case.name} is refused"):
            checks.require_refusal(case, cause)
        case = dataclasses.replace(case, keys=case.keys | keys)
    for outtype in TOLERANCE if case.name.endswith("-blocks") else ["f32"]:
        with tally.check(f"{case.name} in {outtype}"):
            print(f"{'':8}off by {checks.family(case, outtype):.1e}:")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quartet", type=Path, required=True)
    parser.add_argument("--llamacpp", type=Path, required=True, help="with source/ and bin/")
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--only", nargs="+", help="cases, `tokenizers`, `variants` or `answers`")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tables = [importlib.import_module(path.stem) for path in sorted(HERE.glob("families_*.py"))]
    tally = Tally()

    def wanted(name: str) -> bool:
        return not args.only or name in args.only

    with tempfile.TemporaryDirectory() as folder:
        checks = Checks(args.quartet.resolve(), args.llamacpp.resolve(), Path(folder))
        for case in [*CASES, *(case for table in tables for case in table.CASES)]:
            if wanted(case.name):
                check_family(checks, tally, case)
        local = [args.data_dir / "models" / name for name in LOCAL_TOKENIZERS]
        trials: list[tuple[str, Path | str, Variant]] = []
        if wanted("tokenizers"):
            trials += [("its own", source, Variant()) for source in [*HUB_TOKENIZERS, *local]]
        if wanted("variants"):
            trials += [(f"{name}'s", CHAT_MODEL, variant) for name, variant in ON_BYTES.items()]
            trials += [(f"{name}'s", local[0], variant) for name, variant in ON_PIECES.items()]
        for rules, source, variant in trials:
            if isinstance(source, Path) and not source.is_dir():
                tally.record("skipped", f"{source} is not there")
                continue
            with tally.check(f"the vocabulary of {source}, under {rules} rules"):
                checks.tokenizer(source, variant)
        if wanted("answers"):
            with tally.check(f"{CHAT_MODEL} in f16 gives our greedy answers"):
                checks.greedy_answers("f16")
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
