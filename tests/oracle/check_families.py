"""Compares each family of models with transformers and PEFT, live, on small random models in fp32.

The cases are the CASES of each families_*.py beside this file. Only the program is used: a gradient
is read from Adam's first moments in the checkpoint of a first step.
"""

import argparse
import copy
import importlib
import json
import math
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from check_models import (
    EXAMPLES,
    LOGPROB_TOLERANCE,
    Policy,
    Scorer,
    parse_rows,
    require,
    require_close,
)
from family_case import SIZES, Case
from safetensors.torch import load_file, save_file
from tally import Tally
from torch.nn.functional import cross_entropy, logsigmoid, pad
from transformers import AutoConfig, AutoModel, AutoTokenizer

# In nats for log-probs; relative to its norm for a tensor. fp32 rounding is near 1e-6.
TOLERANCE = 1e-4
# Of the whole gradient's norm, for tensors whose true gradient is zero, such as a key's bias.
GRADIENT_FLOOR = 1e-6
BETAS, MAX_NORM, RATE = (0.9, 0.95), 1.0, 1e-2
ANSWER_TOKENS = 20
EOS = SIZES["eos_token_id"]
SIDES = ("chosen", "rejected")

# The first is longer than a window, a page of the cache and a chunk of a recurrent layer. The last
# shares its prompt.
LONG = "Of all the rivers that run down to the northern sea, which one freezes first, and why?"
ROWS = [
    {"prompt": LONG, "chosen": " The slowest, since still water cools soonest.", "rejected": " No"},
    {"prompt": "?", "chosen": " Blue by day.", "rejected": " Blue cheese, on a plate."},
    {"prompt": "A colour of grass:", "chosen": " green", "rejected": "red"},
    {"prompt": LONG, "chosen": " Ask the ferryman.", "rejected": " The warmest one."},
]

PRETRAINED = ["ibm-granite/granite-4.0-350m", "ibm-granite/granite-3.1-1b-a400m-instruct"]
PROMPTS = ["The capital of France is", "def fibonacci(n):\n", "Once upon a time, in a village"]

Model = Any
Tensors = dict[str, torch.Tensor]


def require_near(ours: Any, theirs: Any, what: str) -> None:
    a, b = torch.as_tensor(ours).double(), torch.as_tensor(theirs).detach().double()
    require(a.shape == b.shape, f"{what}: shape {a.shape}, not {b.shape}")
    error = ((a - b).abs() / b.abs().div(10).clamp(min=1)).max().item()
    require(error < TOLERANCE, f"{what}: off by {error:.3g}")  # NaN fails


def has_classifier(config: Any) -> bool:
    return type(config) in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING


def weights_of(folder: Path) -> Tensors:
    return load_file(folder / "model.safetensors")


class BackboneScorer(torch.nn.Module):
    """For a family that has no classifier in transformers: AutoModel, and score.weight."""

    def __init__(self, backbone: Model, score: torch.Tensor) -> None:
        super().__init__()
        self.model, self.score = backbone, torch.nn.Parameter(score)

    def forward(self, input_ids: torch.Tensor) -> Any:
        last = self.model(input_ids=input_ids).last_hidden_state[:, -1]
        return argparse.Namespace(logits=last @ self.score.T)


class Comparison:
    """The checks of one case, in a scratch folder of its own."""

    def __init__(self, program: Path, case: Case, folder: Path) -> None:
        self.program, self.case, self.folder, self.base = program, case, folder, folder / "base"
        self.save_random()
        self.tokenizer = AutoTokenizer.from_pretrained(self.base)
        (folder / "rows").write_text("".join(json.dumps(row) + "\n" for row in ROWS))

    def save_random(self) -> None:
        case = self.case
        keys = SIZES | case.keys
        if case.outer_keys is not None:
            keys = case.outer_keys | {"text_config": keys}
        config = AutoConfig.for_model(case.model_type, **copy.deepcopy(keys))
        torch.manual_seed(0)
        model = self.language_class().from_config(config)
        # Fresh biases are 0, gains 1 and attention flat, which would hide a mistake in any of them.
        scalars = [t for name, t in model.named_buffers() if name.endswith("layer_scalar")]
        for parameter in [*model.parameters(), *scalars]:
            parameter.data.add_(0.15 * torch.randn_like(parameter))
        model.save_pretrained(self.base, **case.save_options)
        for path in (EXAMPLES / "tiny-model").glob("tokenizer*"):
            shutil.copy(path, self.base)
        if case.outer_keys is not None:
            (self.base / "preprocessor_config.json").write_text("{}")
        saved = json.loads((self.base / "config.json").read_text()) | case.edits
        kept = {key: value for key, value in saved.items() if case.edits.get(key, 0) is not None}
        (self.base / "config.json").write_text(json.dumps(kept))

    def language_class(self) -> Any:
        return Policy if self.case.outer_keys is None else transformers.AutoModelForImageTextToText

    def load(self, kind: Any, folder: Path, unexpected: set[str] | None = None) -> Model:
        """With eager attention, since the default one leaves out Gemma 2's cap."""
        options = {"attn_implementation": "eager", "dtype": torch.float32} | self.case.load_options
        model, loading = kind.from_pretrained(folder, output_loading_info=True, **options)
        loading["unexpected_keys"] = set(loading["unexpected_keys"]) - (unexpected or set())
        require(not any(loading.values()), f"{folder.name}: {loading}")
        return model.eval()

    def policy(self, folder: Path) -> Model:
        return self.load(self.language_class(), folder)

    def scorer(self, folder: Path) -> Model:
        if has_classifier(AutoConfig.from_pretrained(folder)):
            return self.load(Scorer, folder)
        backbone = self.load(AutoModel, folder, {"score.weight"})
        return BackboneScorer(backbone, weights_of(folder)["score.weight"])

    def run(self, line: str) -> str:
        command, *flags = line.split()
        words = [command, "--data_path", "rows", "--threads", "1", "--dtype", "fp32", *flags]
        done = subprocess.run([self.program, *words], cwd=self.folder, capture_output=True)
        require(done.returncode == 0, f"{line}: {done.stderr.decode(errors='replace')[-500:]}")
        return done.stdout.decode()

    def train(self, command: str, output: str, flags: str = "", steps: int = 2) -> Path:
        """Each step takes all the rows."""
        if not (self.folder / output).exists():
            self.run(
                f"{command} --model base --output_dir {output} --max_steps {steps} "
                f"--per_device_train_batch_size {len(ROWS)} --lr_scheduler_type constant "
                f"--learning_rate {RATE} --weight_decay 0 --save_steps 1 --save_total_limit 9 "
                f"{flags}"
            )
        return self.folder / output

    @staticmethod
    def metrics(output: Path, key: str) -> list[float]:
        lines = parse_rows((output / "metrics.jsonl").read_text())
        return [line[key] for line in lines if line["event"] == "train"]

    def ids(self, row: dict[str, str], side: str = "chosen") -> torch.Tensor:
        return torch.tensor([[*self.tokenizer.encode(row["prompt"] + row[side]), EOS]])

    def logprobs(
        self, model: Model, row: dict[str, str], side: str = "chosen", padded: int = 0
    ) -> torch.Tensor:
        ids, first = self.ids(row, side), len(self.tokenizer.encode(row["prompt"]))
        inputs = pad(ids, (0, max(0, padded - ids.numel())), value=EOS)
        logits = model(input_ids=inputs).logits[0, first - 1 : ids.numel() - 1]
        return -cross_entropy(logits, ids[0, first:], reduction="none")

    def pair_logprobs(self, model: Model, row: dict[str, str]) -> torch.Tensor:
        """TRL pads the sides to one length, which LongRoPE goes by."""
        length = max(self.ids(row, side).numel() for side in SIDES)
        return torch.stack([self.logprobs(model, row, side, length).sum() for side in SIDES])

    def text_logprobs(self, model: Model) -> torch.Tensor:
        return torch.cat([self.logprobs(model, row) for row in ROWS])

    def scores(self, model: Model) -> torch.Tensor:
        """[rows, sides]"""
        texts = [self.ids(row, side) for row in ROWS for side in SIDES]
        return torch.cat([model(input_ids=ids).logits[0] for ids in texts]).view(-1, len(SIDES))

    def require_gradients(self, output: Path, model: Model, load: Callable[[Path], Model]) -> None:
        """Ours become a model's weights, so that transformers gives them its own names."""
        norm = self.metrics(output, "grad_norm")[0]
        (state,) = output.glob("**/step-000001/*.state.safetensors")
        prefix, scale = "first_moments/", max(1, (norm + 1e-6) / MAX_NORM) / (1 - BETAS[0])
        moments = {
            name.removeprefix(prefix): scale * tensor
            for name, tensor in load_file(state).items()
            if name.startswith(prefix)
        }
        folder = self.folder / f"{output.name}-gradients"
        folder.mkdir()
        shutil.copy(output / "config.json", folder)
        save_file(moments, folder / "model.safetensors")
        ours = dict(load(folder).named_parameters())
        theirs = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
        whole = torch.stack([gradient.norm() for gradient in theirs.values()]).norm().item()
        require_near(norm / whole, 1, "the gradient's norm")
        for name, gradient in theirs.items():
            error, size = (ours[name] - gradient).norm().item(), gradient.norm().item()
            within = error <= TOLERANCE * size + GRADIENT_FLOOR * whole
            require(within, f"the gradient of {name} is off by {error:.3g} of {size:.3g}")

    def load_gradients(self, kind: Any) -> Callable[[Path], Model]:
        """A tower has none, so they may leave tensors missing."""
        return lambda folder: kind.from_pretrained(folder, **self.case.load_options)

    def backbone_gradients(self, folder: Path) -> Model:
        backbone = self.load_gradients(AutoModel)(folder)
        return BackboneScorer(backbone, weights_of(folder)["score.weight"])

    def require_answers(self, folder: Path, temperature: int) -> None:
        model = self.policy(folder)
        flags = f"--max_new_tokens {ANSWER_TOKENS} --ignore_eos --temperature {temperature}"
        answers = parse_rows(self.run(f"generate --model {folder} {flags}"))
        for row, answer in zip(ROWS, answers, strict=True):
            ids, prompt = answer["token_ids"], self.tokenizer.encode(row["prompt"])
            require(len(ids) == ANSWER_TOKENS, f"an answer of {len(ids)} tokens")
            logits = model(input_ids=torch.tensor([prompt + ids[:-1]])).logits[0, -len(ids) :]
            logprobs = logits.log_softmax(-1)[range(len(ids)), ids]
            require_near(answer["logprobs"], logprobs, "log-probs")
            if temperature == 0:
                require(ids == logits.argmax(-1).tolist(), f"the greedy tokens are not {ids}")

    def check_decoding(self) -> None:
        self.require_answers(self.base, temperature=0)
        self.require_answers(self.base, temperature=1)

    def check_gradients(self) -> None:
        output, model = self.train("sft", "sft"), self.policy(self.base)
        loss = -self.text_logprobs(model).mean()
        loss.backward()
        require_near(self.metrics(output, "loss")[0], loss, "the loss")
        self.require_gradients(output, model, self.load_gradients(self.language_class()))

    def check_saved_folder(self) -> None:
        output = self.train("sft", "sft")
        self.require_answers(output, temperature=1)
        lost = [path.name for path in self.base.iterdir() if not (output / path.name).exists()]
        require(not lost, f"it lacks {lost}")
        before, after = weights_of(self.base), weights_of(output)
        require(before.keys() == after.keys(), f"other names: {before.keys() ^ after.keys()}")
        start, saved = self.policy(self.base), self.policy(output)
        self.text_logprobs(start).sum().backward()
        for (name, old), new in zip(start.named_parameters(), saved.parameters(), strict=True):
            if old.grad is None:
                require(old.equal(new), f"{name} has changed, though no text reaches it")
            elif old.grad.abs().max() > TOLERANCE:
                require(not old.equal(new), f"{name} has not been trained")

    def check_narrow_pickle(self) -> None:
        """As pytorch_model.bin in bf16, in which a tower keeps its fp32."""
        output = self.train("sft", "pickle", "--dtype bf16 --save_format bin --learning_rate 0", 1)
        start, saved = self.policy(self.base), self.policy(output)
        for (name, old), new in zip(start.named_parameters(), saved.parameters(), strict=True):
            in_text = self.case.outer_keys is None or "language_model" in name or "lm_head" in name
            require(new.equal(old.bfloat16().float() if in_text else old), f"{name} differs")

    def check_placements(self) -> None:
        small = "--micro_batch_tokens 150"
        nvme = "--offload_param nvme --nvme_path ."
        offloaded = f"{small} {nvme} --offload_optimizer nvme --gradient_checkpointing"
        first = weights_of(self.train("sft", "resident", small))
        second = weights_of(self.train("sft", "offloaded", offloaded))
        require(all(first[name].equal(second[name]) for name in first), "other weights on NVMe")
        line = f"generate --model base --max_new_tokens {ANSWER_TOKENS} --temperature 1"
        require(self.run(line) == self.run(f"{line} {nvme}"), "other answers on NVMe")

    def with_adapter(self, output: Path) -> Model:
        from peft import PeftModel  # which is slow to import

        with warnings.catch_warnings():
            warnings.filterwarnings("error", message=".*missing adapter keys")
            warnings.filterwarnings("ignore", message=".*ensure_weight_tying")
            base = self.policy(self.base)
            return PeftModel.from_pretrained(base, output / "adapter", is_trainable=True).eval()

    def check_lora(self) -> None:
        flags, steps = "--lora_dim 3 --only_optimize_lora", 3
        model = self.with_adapter(self.train("sft", "lora0", f"{flags} --learning_rate 0", 1))
        output = self.train("sft", "lora", flags, steps)
        factors = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(factors, RATE, BETAS, weight_decay=0)
        for step in range(steps):
            optimizer.zero_grad()
            loss = -self.text_logprobs(model).mean()
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(factors, MAX_NORM)
            optimizer.step()
            require_near(self.metrics(output, "loss")[step], loss, f"loss {step}")
            require_near(self.metrics(output, "grad_norm")[step] / norm, 1, f"norm {step}")
        merged = self.text_logprobs(self.policy(output)).detach()
        require_near(merged, self.text_logprobs(self.with_adapter(output)), "the adapter")
        again = self.train("sft", "again", "--model lora/adapter", 1)
        require_near(self.metrics(again, "loss")[0], -merged.mean(), "our reading of the adapter")
        if self.case.outer_keys is not None:
            self.require_text_adapter()
            self.require_tower_adapter()

    def require_text_adapter(self) -> None:
        """Made by PEFT on what AutoModelForCausalLM loads, which may leave the towers out."""
        from peft import LoraConfig, get_peft_model

        options = {"attn_implementation": "eager", "dtype": torch.float32} | self.case.load_options
        base = Policy.from_pretrained(self.base, **options)
        modules = [name for name, _ in base.named_modules() if name.endswith(".v_proj")]
        modules = [name for name in modules if "_tower" not in name]
        config = LoraConfig(r=2, target_modules=modules, init_lora_weights=False)
        model = get_peft_model(base, config).eval()
        model.save_pretrained(self.folder / "theirs")
        (loss,) = self.metrics(self.train("sft", "from-theirs", "--model theirs", 1), "loss")
        require_near(loss, -self.text_logprobs(model).mean(), "our reading of the adapter")

    def require_tower_adapter(self) -> None:
        """PEFT's usual targets reach the towers too, where text leaves B at zero."""
        from peft import LoraConfig, get_peft_model

        base = self.policy(self.base)
        linears = [name for name, part in base.named_modules() if isinstance(part, torch.nn.Linear)]
        modules = [name for name in linears if ".v_proj" in name or ".qkv" in name]
        model = get_peft_model(base, LoraConfig(r=2, target_modules=modules)).eval()
        self.text_logprobs(model).sum().backward()
        idle = [p for p in model.parameters() if p.requires_grad and p.grad is None]
        require(len(idle) > 0, "no factors in a tower")
        torch.optim.Adam(model.parameters(), 0.1).step()
        model.save_pretrained(self.folder / "idle")
        (loss,) = self.metrics(self.train("sft", "from-idle", "--model idle", 1), "loss")
        require_near(loss, -self.text_logprobs(model).mean(), "an adapter with idle factors")

        idle[-1].data[-1, -1] = 1
        model.save_pretrained(self.folder / "changed")
        words = [str(self.program), "generate", "--data_path", "rows", "--model", "changed"]
        done = subprocess.run(words, cwd=self.folder, capture_output=True)
        require(b"it changes a tower" in done.stderr, "an adapter that changes a tower was taken")

    def check_beside_lora(self) -> None:
        """What is not adapted is trained too, and the adapter holds it."""
        output = self.train("sft", "mixed", "--lora_dim 3")
        merged = self.text_logprobs(self.policy(output)).detach()
        require_near(merged, self.text_logprobs(self.with_adapter(output)), "the adapter")

    def check_scorer(self) -> None:
        """The two sides of a pair share their prompt."""
        start = self.train("reward", "reward")
        model = self.scorer(start)
        scores = self.scores(model)
        lines = parse_rows(self.run("score --model reward"))
        require_near(
            [[line[f"{side}_score"] for side in SIDES] for line in lines], scores, "scores"
        )
        output = self.train("reward", "reward-again", "--model reward")
        (-logsigmoid(scores[:, 0] - scores[:, 1]).mean()).backward()
        bare = isinstance(model, BackboneScorer)
        load = self.backbone_gradients if bare else self.load_gradients(Scorer)
        self.require_gradients(output, model, load)

    def check_dpo(self) -> None:
        output, model = self.train("dpo", "dpo", "--beta 0.5"), self.policy(self.base)
        sums = torch.stack([self.pair_logprobs(model, row) for row in ROWS])
        ratios = sums - sums.detach()
        (-logsigmoid(0.5 * (ratios[:, 0] - ratios[:, 1])).mean()).backward()
        require_near(self.metrics(output, "loss")[0], math.log(2), "the first loss")
        self.require_gradients(output, model, self.load_gradients(self.language_class()))

    def check_ppo(self) -> None:
        """The first KL sets the log-probs of cached decoding against those of a whole pass."""
        self.train("reward", "reward")
        self.run(
            "ppo --actor_model_name_or_path base --critic_model_name_or_path reward "
            f"--output_dir ppo --max_steps 2 --max_answer_seq_len {ANSWER_TOKENS} "
            f"--per_device_generation_batch_size {len(ROWS)} "
            f"--per_device_training_batch_size {len(ROWS)} --actor_learning_rate {RATE} "
            "--lr_scheduler_type constant --num_warmup_steps 0"
        )
        first, second = self.metrics(self.folder / "ppo", "kl")
        require_near(first, 0, "the first KL")
        require(abs(second) > TOLERANCE, f"the second KL is {second}")
        self.policy(self.folder / "ppo" / "actor")
        self.scorer(self.folder / "ppo" / "critic")


def check_pretrained(program: Path, name: str, scratch: Path, tally: Tally) -> None:
    """Against generate(), in fp32: under --dtype bf16, some processors also round the inputs."""
    try:
        model = Policy.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    except OSError as error:
        tally.record("skipped", f"{name}: cannot be fetched: {error}")
        return
    tokenizer, rows = AutoTokenizer.from_pretrained(name), scratch / "prompts.jsonl"
    rows.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in PROMPTS))
    flags = f"--max_new_tokens {ANSWER_TOKENS} --temperature 0 --chat_template none --dtype fp32"
    line = [str(program), "generate", "--model", name, "--data_path", str(rows), *flags.split()]
    with tally.check(f"{name}: greedy tokens and their log-probs"):
        done = subprocess.run(line, capture_output=True, text=True, errors="replace")
        require(done.returncode == 0, done.stderr[-500:])
        for prompt, answer in zip(PROMPTS, parse_rows(done.stdout), strict=True):
            ids = torch.tensor([tokenizer.encode(prompt)])
            result = model.generate(
                ids,
                max_new_tokens=ANSWER_TOKENS,
                do_sample=False,
                output_logits=True,
                return_dict_in_generate=True,
            )
            theirs = result.sequences[0, ids.shape[1] :].tolist()
            require(answer["token_ids"] == theirs, f"{answer['token_ids']}, not {theirs}")
            logprobs = torch.cat(result.logits).log_softmax(-1).amax(-1)
            require_close(answer["logprobs"], logprobs, LOGPROB_TOLERANCE)


QUICK_CHECKS = ["decoding", "gradients", "saved_folder"]
CHECKS = [
    *QUICK_CHECKS,
    "narrow_pickle",
    "placements",
    "lora",
    "beside_lora",
    "scorer",
    "dpo",
    "ppo",
]


def all_cases() -> list[Case]:
    tables = sorted(Path(__file__).parent.glob("families_*.py"))
    return [case for table in tables for case in importlib.import_module(table.stem).CASES]


def main() -> int:
    cases = all_cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quartet", type=Path, required=True, help="the program to check")
    parser.add_argument(
        "--long", action="store_true", help="every check of every case, and real models"
    )
    parser.add_argument("--only", nargs="+", choices=[case.name for case in cases], help="cases")
    parser.add_argument("--checks", nargs="+", choices=CHECKS)
    parser.add_argument("--pretrained", nargs="+", help="models on the Hub, in place of the cases")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the files")
    args = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    tally = Tally()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.pretrained or (PRETRAINED if args.long else []):
            check_pretrained(args.quartet, name, Path(scratch), tally)
        for case in [] if args.pretrained else cases:
            if not (case.name in args.only if args.only else args.long or case.quick):
                continue
            folder = (args.keep or Path(scratch)).absolute() / case.name
            comparison = Comparison(args.quartet.absolute(), case, folder)
            usual = CHECKS if args.long or args.only else QUICK_CHECKS
            for check in args.checks or case.checks or usual:
                with tally.check(f"{case.name}: {check}"):
                    getattr(comparison, f"check_{check}")()
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
