"""Compares LoRA with PEFT, DPO with TRL, and the unsupervised loss and DeepSpeed-Chat's reward
checkpoints with PyTorch, live, on tiny random models in fp32.

Every update covers all the rows, so their order does not matter.
"""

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

import datasets
import torch
from check_models import EXAMPLES, TINY, Policy, Scorer, parse_rows, require
from peft import LoraConfig, PeftModel, get_peft_model
from tally import Tally
from torch.nn.functional import cross_entropy, logsigmoid
from trainer_runs import history_of, parse_quartet, quiet_on_one_thread, train_quietly
from transformers import AutoConfig, AutoModel, AutoTokenizer
from trl import DPOConfig, DPOTrainer
from trl_settings import COMPARABLE

TOLERANCE = 1e-4  # relative, to the largest of the numbers compared
STEPS = 4
RATE, LORA_RATE, DECAY = 1e-3, 1e-2, 0.1
EOS = 256

CONFIGS: dict[str, dict[str, Any]] = {
    "gpt2": {"n_positions": 128},
    "opt": {"dropout": 0.0, "ffn_dim": 80, "word_embed_proj_dim": 24, "tie_word_embeddings": False},
    "llama": {"intermediate_size": 80, "num_key_value_heads": 2},
    "qwen3": {"intermediate_size": 80, "num_key_value_heads": 2, "tie_word_embeddings": True},
    "gpt_neox": {"intermediate_size": 80},
}
ROWS = [
    {"prompt": "Two and two?", "chosen": " Four.", "rejected": " Five, maybe."},
    {"prompt": "Sky?", "chosen": " Blue by day.", "rejected": " Blue cheese."},
    {"prompt": "A colour of grass:", "chosen": " green", "rejected": " no"},
]

Model = Any
Loss = Callable[[], torch.Tensor]


def require_close(ours: Any, theirs: Any, what: str) -> float:
    a, b = torch.as_tensor(ours).double(), torch.as_tensor(theirs).double()
    require(a.shape == b.shape, f"{what}: shape {a.shape}, not {b.shape}")
    error = ((a - b).abs().max() / b.abs().max()).item()
    require(error < TOLERANCE, f"{what}: off by {error:.3g}")  # NaN fails
    return float(error)


def require_same_change(start: Model, ours: Model, theirs: Model) -> float:
    """Of all the weights, which shows the gradients' directions as their norms do not. Adam
    magnifies the rounding of a gradient near 0, so the measure is the vectors' distance."""
    a, b, origin = (
        torch.nn.utils.parameters_to_vector(model.parameters()).detach().double()
        for model in (ours, theirs, start)
    )
    error = ((a - b).norm() / (b - origin).norm()).item()
    require(error < TOLERANCE, f"the weights' change: off by {error:.3g}")
    return float(error)


def train(model: Model, loss: Loss, decay: float = DECAY) -> list[list[float]]:
    """DeepSpeed-Chat's rate groups. Gives each step's loss and gradient norm."""
    named = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
    groups = [
        {
            "params": [p],
            "lr": LORA_RATE if "lora_" in name or "trainable_tokens" in name else RATE,
            "weight_decay": decay if p.dim() > 1 else 0,
        }
        for name, p in named
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95))
    history = []
    for _ in range(STEPS):
        value = loss()
        value.backward()
        norm = torch.nn.utils.clip_grad_norm_([p for _, p in named], 1)
        history.append([value.item(), norm.item()])
        optimizer.step()
        optimizer.zero_grad()
    return history


class Bench:
    """A random model of one family, in a folder."""

    def __init__(self, quartet: Path, family: str, folder: Path) -> None:
        self.quartet, self.folder, self.base = quartet, folder, folder / "base"
        torch.manual_seed(0)
        config = AutoConfig.for_model(family, **TINY, **CONFIGS[family])
        Policy.from_config(config).save_pretrained(self.base)
        for path in (EXAMPLES / "tiny-model").glob("tokenizer*"):
            shutil.copy(path, self.base)
        self.tokenizer = AutoTokenizer.from_pretrained(self.base)
        (folder / "rows").write_text("".join(json.dumps(row) + "\n" for row in ROWS))

    def run(self, line: str) -> str:
        words = [str(self.quartet), *line.split(), "--data_path", "rows", "--threads", "1"]
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
        require(done.returncode == 0, done.stderr[-500:])
        return done.stdout

    def train(self, command: str, flags: str, output: str = "out") -> Path:
        self.run(
            f"{command} --model base --max_steps {STEPS} --lr_scheduler_type constant "
            f"--learning_rate {RATE} --lora_learning_rate {LORA_RATE} --weight_decay {DECAY} "
            f"{flags} --output_dir {output} --overwrite"
        )
        return self.folder / output

    def metrics(self, keys: list[str]) -> list[list[float]]:
        lines = parse_rows((self.folder / "out" / "metrics.jsonl").read_text())
        return [[line[key] for key in keys] for line in lines if line["event"] == "train"]

    def require_history(self, theirs: list[list[float]]) -> tuple[float, float]:
        ours = torch.tensor(self.metrics(["loss", "grad_norm"]))
        losses = require_close(ours[:, 0], torch.tensor(theirs)[:, 0], "losses")
        norms = require_close(ours[:, 1], torch.tensor(theirs)[:, 1], "gradient norms")
        return losses, norms

    def require_same_training(self, start: Path, out: Path, trainer: Any) -> str:
        """Of our last run and the trainer's, both from `start`. Gives the largest differences."""
        losses, norms = self.require_history(history_of(trainer))
        before, ours = Policy.from_pretrained(start), Policy.from_pretrained(out)
        change = require_same_change(before, ours, trainer.model)
        return (
            f"losses within {losses:.1e}, gradient norms {norms:.1e}, "
            f"the weights' change {change:.1e}"
        )

    def ids(self, row: dict[str, str], side: str = "chosen") -> torch.Tensor:
        return torch.tensor([[*self.tokenizer.encode(row["prompt"] + row[side]), EOS]])

    def logprobs(self, model: Model, row: dict[str, str], side: str = "chosen") -> torch.Tensor:
        """Of the answer's tokens. A token is a byte."""
        ids, first = self.ids(row, side), len(row["prompt"])
        logits = model(input_ids=ids).logits[0, first - 1 : -1]
        return -cross_entropy(logits, ids[0, first:], reduction="none")

    def text_loss(self, model: Model) -> torch.Tensor:
        return -torch.cat([self.logprobs(model, row) for row in ROWS]).mean()

    def logits(self, model: Model) -> torch.Tensor:
        return model(input_ids=self.ids(ROWS[0])).logits.detach()

    def with_adapter(self, output: Path, kind: Any = Policy, **options: Any) -> Model:
        base = kind.from_pretrained(self.base, **options)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message=".*missing adapter keys")
            return PeftModel.from_pretrained(base, output / "adapter", is_trainable=True).eval()

    def check_lora(self, flags: str) -> None:
        start = self.train("sft", f"{flags} --learning_rate 0 --lora_learning_rate 0", "start")
        out = self.train("sft", flags)
        merged = self.logits(Policy.from_pretrained(out))
        require_close(self.logits(self.with_adapter(out)), merged, "the adapter's logits")
        model = self.with_adapter(start)
        if model.config.tie_word_embeddings and "--only_optimize_lora" not in flags:
            return  # PEFT would train the table and the head apart
        self.require_history(train(model, lambda: self.text_loss(model)))
        require_close(merged, self.logits(model), "the trained logits")

    def check_end_row(self, flags: str) -> None:
        """The base has a row for ChatML's end of turn, and does not know it as an end."""
        base = Policy.from_pretrained(self.base)
        base.resize_token_embeddings(EOS + 2, mean_resizing=False)
        base.save_pretrained(self.folder / "chat")
        tokenizer = AutoTokenizer.from_pretrained(self.base)
        tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_end|>"]})
        tokenizer.save_pretrained(self.folder / "chat")
        flags += " --model chat --chat_template chatml --lora_dim 4 --weight_decay 0"
        start = self.train("sft", f"{flags} --learning_rate 0 --lora_learning_rate 0", "start")
        out = self.train("sft", flags)
        tokenizer = AutoTokenizer.from_pretrained(out)

        def adapted(output: Path) -> Model:
            base = Policy.from_pretrained(self.folder / "chat")
            return PeftModel.from_pretrained(base, output / "adapter", is_trainable=True).eval()

        def logprobs(model: Model, row: dict[str, str]) -> torch.Tensor:
            turn = [{"role": "user", "content": row["prompt"]}]
            prompt = tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"]
            answer = tokenizer.encode(row["chosen"] + "<|im_end|>")
            logits = model(input_ids=torch.tensor([prompt + answer])).logits[
                0, len(prompt) - 1 : -1
            ]
            return -cross_entropy(logits, torch.tensor(answer), reduction="none")

        merged = logprobs(Policy.from_pretrained(out), ROWS[0]).detach()
        require_close(logprobs(adapted(out), ROWS[0]).detach(), merged, "the adapter's log-probs")
        if "--only_optimize_lora" in flags:
            model = adapted(start)
            self.require_history(
                train(model, lambda: -torch.cat([logprobs(model, row) for row in ROWS]).mean(), 0)
            )

    def check_adapter_beside_its_base(self) -> None:
        config = LoraConfig(
            r=4,
            init_lora_weights=False,
            target_modules="all-linear",
            trainable_token_indices=self.tokenizer.encode("o "),
        )
        model = get_peft_model(Policy.from_pretrained(self.base), config).eval()
        for name, parameter in model.named_parameters():
            if "trainable_tokens" in name:
                parameter.data.normal_()
        model.peft_config["default"].base_model_name_or_path = "elsewhere"
        both = shutil.copytree(self.base, self.folder / "both")
        model.save_pretrained(both, save_embedding_layers=False)
        self.train("sft", "--model both")
        require_close(self.metrics(["loss"])[0][0], self.text_loss(model).detach(), "the loss")

    def check_reward_adapter(self) -> None:
        out = self.train("reward", "--lora_dim 4 --only_optimize_lora")
        merged = Scorer.from_pretrained(out)
        adapted = self.with_adapter(out, Scorer, num_labels=1)
        ours = parse_rows(self.run("score --model out/adapter"))[0]["chosen_score"]
        require_close(self.logits(adapted), self.logits(merged), "the adapter's score")
        require_close([[ours]], self.logits(merged), "our score")

    def check_their_adapter(self, stabilised: bool) -> None:
        config = LoraConfig(
            r=4,
            lora_alpha=16,
            use_rslora=stabilised,
            init_lora_weights=False,
            target_modules="all-linear",
            task_type="CAUSAL_LM",
        )
        model = get_peft_model(Policy.from_pretrained(self.base), config).eval()
        model.save_pretrained(self.folder / f"peft{stabilised}", safe_serialization=stabilised)
        self.train("sft", f"--model peft{stabilised}")
        require_close(self.metrics(["loss"])[0][0], self.text_loss(model).detach(), "the loss")

    def check_dpo_against_trl(self) -> None:
        self.train("dpo", "--beta 0.3 --weight_decay 0")
        self.tokenizer.pad_token = self.tokenizer.convert_ids_to_tokens(1)
        config = DPOConfig(
            output_dir=str(self.folder / "trl"),
            beta=0.3,
            max_steps=STEPS,
            per_device_train_batch_size=len(ROWS),
            learning_rate=RATE,
            **COMPARABLE,
        )
        trainer = DPOTrainer(
            model=Policy.from_pretrained(self.base),
            ref_model=Policy.from_pretrained(self.base),
            args=config,
            train_dataset=datasets.Dataset.from_list(ROWS),
            processing_class=self.tokenizer,
        )
        train_quietly(trainer)
        self.require_history(history_of(trainer))

    def check_smoothed_dpo_with_lora(self) -> None:
        flags = "--lora_dim 4 --only_optimize_lora --label_smoothing 0.2"
        start = self.train("dpo", f"{flags} --lora_learning_rate 0", "start")
        self.train("dpo", flags)
        model, reference = self.with_adapter(start), Policy.from_pretrained(self.base)

        def gain(row: dict[str, str], side: str) -> torch.Tensor:
            return (self.logprobs(model, row, side) - self.logprobs(reference, row, side)).sum()

        def loss() -> torch.Tensor:
            margins = 0.1 * torch.stack([gain(r, "chosen") - gain(r, "rejected") for r in ROWS])
            return (-0.8 * logsigmoid(margins) - 0.2 * logsigmoid(-margins)).mean()

        self.require_history(train(model, loss))

    def check_unsupervised_loss(self) -> None:
        """With no reward, no KL and no critic to speak of, PPO's own gradient is zero."""
        lines = ["The first line of plain text.", "And a second one, somewhat longer.", "x" * 15]
        (self.folder / "text").write_text("".join(json.dumps({"text": t}) + "\n" for t in lines))
        self.train("reward", "", "judge")
        self.run(
            "ppo --actor_model base --critic_model base --reward_model judge --clip_reward 0 "
            "--kl_coef 0 --max_prompt_seq_len 20 --max_answer_seq_len 4 --unsup_coef 3 "
            f"--unsupervised_dataset_name text --max_steps {STEPS} --lr_scheduler_type constant "
            f"--actor_learning_rate {RATE} --actor_weight_decay {DECAY} --enable_ema "
            "--output_dir out --overwrite"
        )
        blocks = torch.tensor(self.tokenizer.encode("".join(lines))[:72]).view(3, 24)
        model = Policy.from_pretrained(self.base)
        average = {name: value.clone() for name, value in model.state_dict().items()}

        def follow() -> None:
            for name, value in model.state_dict().items():
                average[name].lerp_(value, 0.008)

        def loss() -> torch.Tensor:
            follow()  # before the first step this moves nothing
            return 3 / 2 * model(input_ids=blocks, labels=blocks).loss

        theirs = torch.tensor(train(model, loss))
        follow()
        ours = torch.tensor(self.metrics(["unsupervised_loss", "actor_grad_norm"]))
        require_close(3 / 2 * ours[:, 0], theirs[:, 0], "losses")
        require_close(ours[:, 1], theirs[:, 1], "gradient norms")
        model.load_state_dict(average)
        ema = Policy.from_pretrained(self.folder / "out" / "actor_ema")
        require_close(self.logits(ema), self.logits(model), "the EMA's logits")

    def check_upstream_s_files(self) -> None:
        """Its critic is a backbone with a table of a multiple of 8 rows, and a head."""
        policy = self.train("sft", "--save_format bin", "policy")
        expected = self.logits(Policy.from_pretrained(self.train("sft", "")))
        require_close(self.logits(Policy.from_pretrained(policy)), expected, "the logits")
        names = torch.load(policy / "pytorch_model.bin").keys()
        require(bool({"lm_head.weight", "embed_out.weight"} & names), "the head is missing")
        out = self.train("reward", "--save_format bin")
        state = torch.load(out / "pytorch_model.bin")
        critic = torch.nn.Module()
        critic.rwtransformer = AutoModel.from_config(AutoConfig.from_pretrained(self.base)).eval()
        critic.rwtransformer.resize_token_embeddings(8 * math.ceil(len(self.tokenizer) / 8))
        critic.v_head = torch.nn.Linear(state["v_head.weight"].shape[1], 1, bias=False)
        critic.load_state_dict(state)
        scores = critic.v_head(critic.rwtransformer(self.ids(ROWS[0]))[0])[0, :, 0].detach()
        ours = parse_rows(self.run("score --model out"))[0]["chosen_score"]
        require_close(ours, scores[-1], "the score")

        old = {name.replace("rwtransformer", "rwtranrsformer"): t for name, t in state.items()}
        torch.save(old, out / "pytorch_model.bin", _use_new_zipfile_serialization=False)
        critic.rwtransformer.config.end_token_id = EOS
        critic.rwtransformer.config.to_json_file(out / "config.json")
        ours = parse_rows(self.run("score --model out"))[0]["chosen_score"]
        require_close(ours, scores[-2], "the score before the EOS")


def main() -> int:
    quartet = parse_quartet(__doc__)
    quiet_on_one_thread()

    tally = Tally()
    for family in CONFIGS:
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(quartet, family, Path(scratch))
            some = ".1." if family.startswith("gpt") else "k_proj,.1."
            for flags in ("--only_optimize_lora", "", f"--lora_module_name {some}"):
                with tally.check(f"{family}: LoRA {flags}"):
                    bench.check_lora(f"--lora_dim 4 {flags}")
            for flags in ("--only_optimize_lora", ""):
                with tally.check(f"{family}: the end of turn's row {flags}"):
                    bench.check_end_row(flags)
            for stabilised in (False, True):
                with tally.check(f"{family}: an adapter of PEFT's, rsLoRA {stabilised}"):
                    bench.check_their_adapter(stabilised)
            for check in (
                bench.check_adapter_beside_its_base,
                bench.check_reward_adapter,
                bench.check_dpo_against_trl,
                bench.check_smoothed_dpo_with_lora,
                bench.check_unsupervised_loss,
                bench.check_upstream_s_files,
            ):
                with tally.check(f"{family}: {check.__name__.removeprefix('check_')}"):
                    check()
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
