"""Compares what only mixtures of experts have with transformers, TRL and PEFT, live.

check_families.py compares their outputs and gradients, on the same small random models.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from check_families import (
    BETAS,
    EOS,
    MAX_NORM,
    RATE,
    ROWS,
    SIDES,
    TOLERANCE,
    Comparison,
    require_near,
    weights_of,
)
from check_models import Policy, require
from families_mixtures import CASES
from tally import Tally
from torch.nn.utils.rnn import pad_sequence

COEFFICIENT = 0.5  # so large that a fault in the auxiliary loss shows in every router's gradient
AUX_LOSS = {"output_router_logits": True, "router_aux_loss_coef": COEFFICIENT}


class MixtureComparison(Comparison):
    def edited(self, name: str, keys: dict[str, Any]) -> Path:
        """A copy of the base with these keys in its config."""
        folder = self.folder / name
        shutil.copytree(self.base, folder, dirs_exist_ok=True)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | keys))
        return folder

    def padded_batch(self, rows: list[dict[str, str]]) -> dict[str, torch.Tensor]:
        texts = [self.ids(row)[0] for row in rows]
        labels = [text.clone() for text in texts]
        for row, label in zip(rows, labels, strict=True):
            label[: len(self.tokenizer.encode(row["prompt"]))] = -100
        return {
            "input_ids": pad_sequence(texts, batch_first=True, padding_value=EOS),
            "attention_mask": pad_sequence([torch.ones_like(t) for t in texts], batch_first=True),
            "labels": pad_sequence(labels, batch_first=True, padding_value=-100),
        }

    def check_aux_loss(self) -> None:
        """With each block redone in the backward pass, which must not count its tokens again."""
        model = self.policy(self.edited("balanced", AUX_LOSS))
        output = self.train("sft", "aux", "--model balanced --gradient_checkpointing")
        theirs = model(**self.padded_batch(ROWS))
        theirs.loss.backward()
        require_near(self.metrics(output, "aux_loss")[0], theirs.aux_loss, "the auxiliary loss")
        require_near(self.metrics(output, "loss")[0], theirs.loss, "the loss")
        self.require_gradients(output, model, self.load_gradients(Policy))

    def check_aux_loss_in_parts(self) -> None:
        """Each pass has its own, which counts by its tokens. Here each row is a pass."""
        model = self.policy(self.edited("balanced", AUX_LOSS))
        output = self.train("sft", "parts", "--model balanced --micro_batch_tokens 16", 1)
        tokens = torch.tensor([self.ids(row).numel() for row in ROWS])
        losses = torch.stack([model(**self.padded_batch([row])).aux_loss for row in ROWS])
        expected = (losses * tokens).sum() / tokens.sum()
        require_near(self.metrics(output, "aux_loss")[0], expected, "the auxiliary loss")

    def check_dpo_trainer(self) -> None:
        """TRL takes the coefficient from its arguments, and routes both sides whole."""
        from datasets import Dataset  # these are slow to import
        from trl import DPOConfig, DPOTrainer

        output = self.train("dpo", "dpo-aux", f"--router_aux_loss_coef {COEFFICIENT} --beta 0.5", 1)
        settings = DPOConfig(
            str(self.folder / "trl"),
            beta=0.5,
            router_aux_loss_coef=COEFFICIENT,
            per_device_train_batch_size=len(ROWS),
            max_steps=1,
            logging_steps=1,
            bf16=False,
            use_cpu=True,
            report_to="none",
            save_strategy="no",
            disable_tqdm=True,
        )
        rows = Dataset.from_list([{key: row[key] for key in ("prompt", *SIDES)} for row in ROWS])
        trainer = DPOTrainer(
            self.policy(self.base),
            self.policy(self.base),
            args=settings,
            train_dataset=rows,
            processing_class=self.tokenizer,
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        for key in ("aux_loss", "loss", "grad_norm"):
            require_near(self.metrics(output, key)[0], trainer.state.log_history[0][key], key)

    def check_idle_experts(self) -> None:
        """Without tokens an expert still decays, and moves on by its momentum."""
        steps, decay, row = 4, 0.5, ROWS[2]
        (self.folder / "row").write_text(json.dumps(row))
        offloaded = "--offload_param nvme --offload_optimizer nvme --nvme_path ."
        flags = f"--data_path row --weight_decay {decay} {offloaded}"
        ours = self.policy(self.train("sft", "idle", flags, steps))
        model = self.policy(self.base)
        groups = [
            {"params": [p], "weight_decay": decay * (p.dim() > 1)} for p in model.parameters()
        ]
        optimizer = torch.optim.AdamW(groups, RATE, BETAS)
        stack, used = model.model.layers[0].mlp.experts.down_proj, []
        for _ in range(steps):
            optimizer.zero_grad()
            (-self.logprobs(model, row).mean()).backward()
            used.append(stack.grad.flatten(1).any(1))
            torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
            optimizer.step()
        require(bool((used[0] & ~used[-1]).any()), "no expert has lost its tokens")
        require(not torch.stack(used).any(0).all(), "every expert has had tokens")
        require_near(ours.model.layers[0].mlp.experts.down_proj, stack, "the experts")

    def check_resuming(self) -> None:
        whole = self.train("sft", "whole", "", 3)
        first_seconds = self.metrics(whole, "seconds")[0]
        (first,) = whole.glob("**/step-000001")
        shutil.copytree(first, self.folder / "again" / first.relative_to(whole))
        self.run("sft --output_dir again --resume")
        require(self.metrics(self.folder / "again", "seconds")[0] == first_seconds, "a new start")
        expected, actual = weights_of(whole), weights_of(self.folder / "again")
        require(all(expected[name].equal(actual[name]) for name in expected), "other weights")

    def require_adapter(self, name: str, **settings: Any) -> None:
        from peft import LoraConfig, get_peft_model

        config = LoraConfig(r=2, lora_alpha=3, init_lora_weights=False, **settings)
        model = get_peft_model(self.policy(self.base), config).eval()
        model.save_pretrained(self.folder / name)
        output = self.train("sft", f"from-{name}", f"--model {name}", 1)
        expected = -self.text_logprobs(model).mean()
        plain = -self.text_logprobs(self.policy(self.base)).mean()
        require(abs(expected - plain).item() > 10 * TOLERANCE, f"{name} changes nothing")
        require_near(self.metrics(output, "loss")[0], expected, name)

    def check_adapters_of_peft(self) -> None:
        """Where "all-linear" takes the experts, it doubles the rank of their gates and values."""
        self.require_adapter("all", target_modules="all-linear")
        stacks = ["experts.gate_up_proj", "experts.down_proj"]
        self.require_adapter(
            "both",
            target_modules=["q_proj"],
            target_parameters=stacks,
            rank_pattern={"experts.down_proj": 1},
        )
        self.require_adapter("one", target_modules=[], target_parameters=[f"2.mlp.{stacks[0]}"])

    def check_adapters_of_ours(self) -> None:
        for module in ("gate_up_proj", "down_proj", "q_proj"):
            output = self.train("sft", module, f"--lora_dim 2 --lora_module_name {module}")
            merged = self.text_logprobs(self.policy(output)).detach()
            require_near(merged, self.text_logprobs(self.with_adapter(output)), module)

    def check_first_ratio(self) -> None:
        """The training pass routes for itself, and still has the log-probs of decoding."""
        (self.folder / "checker").write_text(
            'while read -r l; do echo "{\\"score\\": ${#l}}"; done'
        )
        (self.folder / "checker").chmod(0o755)
        self.run(
            "ppo --actor_model_name_or_path base --advantage grpo --reward_command ./checker "
            "--output_dir grpo --max_steps 4 --max_answer_seq_len 64 --num_samples_per_prompt 8 "
            f"--actor_learning_rate {RATE} --per_device_generation_batch_size {len(ROWS)}"
        )
        drifts = self.metrics(self.folder / "grpo", "first_ratio_drift")
        tokens = sum(self.metrics(self.folder / "grpo", "answer_length")) * 8 * len(ROWS)
        print(f"        the largest |ratio - 1| of {tokens:.0f} tokens is {max(drifts):.1e}")
        require_near(drifts, [0] * 4, "the first ratios")

    def check_refusals(self) -> None:
        for key, value, cause in (
            ("num_experts_per_tok", 6, '"num_experts_per_tok" must be at most'),
            ("num_local_experts", 4, "block_sparse_moe.gate.weight has shape"),
            ("num_local_experts", 10**6, "at most 1024 experts"),
            ("num_experts", 4, "differ"),
            ("router_jitter_noise", 0.1, "router_jitter_noise"),
            ("router_aux_loss_coef", -1, "router_aux_loss_coef"),
            ("quantization_config", {"quant_method": "gptq"}, '"gptq" is not supported'),
        ):
            self.edited("refused", {key: value})
            try:
                message = self.run("generate --model refused --max_new_tokens 1")
            except Exception as error:
                message = str(error)
            require(cause in message, f"{key} = {value}: {message}")


CHECKS = {
    "qwen3_moe": ["aux_loss", "aux_loss_in_parts", "adapters_of_peft", "adapters_of_ours"],
    "mixtral": ["adapters_of_peft", "dpo_trainer", "first_ratio", "refusals", "resuming"],
    "olmoe": ["idle_experts"],
    "gpt_oss": ["aux_loss", "adapters_of_peft", "adapters_of_ours", "first_ratio", "resuming"],
    "granite-experts": ["aux_loss"],
    "qwen3_5_moe_text": ["aux_loss"],
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quartet", type=Path, required=True, help="the program to check")
    parser.add_argument("--checks", nargs="+", help="only these")
    args = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    tally = Tally()
    with tempfile.TemporaryDirectory() as scratch:
        for case in (case for case in CASES if case.name in CHECKS):
            comparison = MixtureComparison(args.quartet.absolute(), case, Path(scratch) / case.name)
            for check in CHECKS[case.name]:
                if not args.checks or check in args.checks:
                    with tally.check(f"{case.name}: {check}"):
                        getattr(comparison, f"check_{check}")()
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
