"""Compares --lora_r and its kin with PEFT and TRL, live, on small random models in fp32.

PEFT's configuration comes from the same flags, through TRL's ModelConfig. Training is compared from
an adapter that PEFT wrote, whose factors are all random, so that each has a gradient at once.
"""

import argparse
import json
import math
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import datasets
import torch
import transformers
import trl
from check_families import (
    GRADIENT_FLOOR,
    RATE,
    ROWS,
    Comparison,
    Model,
    Tensors,
    all_cases,
    has_classifier,
    require_near,
)
from check_models import Scorer, require
from peft import PeftModel, get_peft_model, get_peft_model_state_dict
from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as DEFAULT_TARGETS
from safetensors.torch import load_file
from tally import Tally
from trainer_runs import quiet_on_one_thread, train_quietly
from trl_settings import COMPARABLE

STEPS = 3
PAD = 1  # of both model and tokenizer; no text holds it
# Of the distance that training has moved the adapter. Adam magnifies the rounding of a gradient
# near 0, so this is above the 1e-4 of the losses and gradient norms.
CHANGE_TOLERANCE = 1e-3
ALL_LINEAR = "--lora_r 3 --lora_alpha 5 --lora_target_modules all-linear"
FLAGS = {
    "defaults": "--use_peft",
    "all-linear": ALL_LINEAR,
    "names": "--lora_r 2 --use_rslora --lora_target_modules v_proj 1.self_attn.k_proj down_proj w2",
    "an expression": r"--lora_r 2 --lora_target_modules .*\.[02]\.self_attn\.(?!k)\w_proj",
    "parameters": "--lora_r 2 --lora_target_parameters experts.down_proj",
}
QUICK = ["qwen3_moe"]


def their_config(flags: str, task: str = "CAUSAL_LM") -> Any:
    words = [*flags.split(), "--use_peft", "--lora_dropout", "0", "--lora_task_type", task]
    (arguments,) = transformers.HfArgumentParser(trl.ModelConfig).parse_args_into_dataclasses(words)
    return trl.get_peft_config(arguments)


def tensors_of(adapter: Path) -> Tensors:
    return load_file(adapter / "adapter_model.safetensors")


def state_of(model: Model) -> Tensors:
    """But for a vision tower's factors, which text does not train."""
    state = get_peft_model_state_dict(model, save_embedding_layers=False)
    towers = ("visual.", "vision", "audio", "multi_modal")
    return {k: v.detach().clone() for k, v in state.items() if not any(t in k for t in towers)}


def gradient_size(trainer: Any, key: str) -> torch.Tensor:
    """Adam takes whole steps along a gradient that is only rounding, as that of a recurrent head's
    decay can be, so such elements cannot be compared."""
    middle = ".default" if "lora_" in key else ".modules_to_save.default"
    parameter = trainer.model.get_parameter(key.removesuffix(".weight") + f"{middle}.weight")
    return torch.sqrt(trainer.optimizer.state[parameter]["exp_avg_sq"])


def scales_of(model: Model) -> dict[str, float]:
    modules = model.named_modules()
    return {name: m.scaling["default"] for name, m in modules if hasattr(m, "lora_A")}


class PeftComparison(Comparison):
    def base_for(self, task: str) -> Model:
        if task == "CAUSAL_LM":
            return self.policy(self.base)
        options = {"attn_implementation": "eager"} | self.case.load_options
        return Scorer.from_pretrained(self.base, num_labels=1, **options).eval()

    def load_ours(self, output: Path, task: str = "CAUSAL_LM") -> Model:
        """With no missing or unexpected key, and for the first base."""
        config = json.loads((output / "adapter/adapter_config.json").read_text())
        require(Path(config["base_model_name_or_path"]) == self.base.resolve(), "another base")
        model = PeftModel.from_pretrained(self.base_for(task), output / "adapter").eval()
        saved, loaded = tensors_of(output / "adapter"), state_of(model)
        require(saved.keys() == loaded.keys(), f"the keys differ: {saved.keys() ^ loaded.keys()}")
        require(all(saved[name].equal(loaded[name]) for name in saved), "PEFT left some unread")
        return model

    def check_start(self, flags: str, output: str) -> None:
        """The same matrices get adapters, of the same shapes, scales and distribution."""
        theirs = get_peft_model(self.policy(self.base), their_config(flags))
        ours = self.load_ours(self.train("sft", output, f"{flags} --learning_rate 0", 1))
        a, b = state_of(ours), state_of(theirs)
        require(a.keys() == b.keys(), f"the targets differ: {a.keys() ^ b.keys()}")
        require(all(a[name].shape == b[name].shape for name in a), "the ranks differ")
        require(scales_of(ours).items() <= scales_of(theirs).items(), "the scales differ")
        for state in (a, b):
            require(not any(t.any() for name, t in state.items() if "lora_B" in name), "B is not 0")
            down = [t.flatten() * math.sqrt(t.shape[1]) for n, t in state.items() if "lora_A" in n]
            draws = torch.cat(down).abs()  # uniform in [0, 1], whose deviation is below 0.3
            even = abs(draws.mean().item() - 0.5) < 5 * 0.3 / math.sqrt(draws.numel())
            require(even and draws.max().item() <= 1 + 1e-6, "A has another distribution")

    def their_adapter(self, name: str, task: str) -> Model:
        torch.manual_seed(1)
        model = get_peft_model(self.base_for(task), their_config(ALL_LINEAR, task))
        for key in state_of(model):
            if "lora_B" in key:
                model.get_parameter(key.replace("_B.", "_B.default.")).data.normal_(0, 0.05)
        model.save_pretrained(self.folder / name, save_embedding_layers=False)
        return PeftModel.from_pretrained(self.base_for(task), self.folder / name, is_trainable=True)

    def check_training(self, command: str, kind: Any, config_kind: Any) -> None:
        """TRL's DPO takes the starting adapter for its reference, as Quartet does."""
        task = "SEQ_CLS" if command == "reward" else "CAUSAL_LM"
        name = f"{command}-start"
        model = self.their_adapter(name, task)
        start = state_of(model)
        output = self.train(command, command, f"--model {name} --use_peft", STEPS)
        options: dict[str, Any] = {}
        rows: list[dict[str, Any]] = list(ROWS)
        if command == "sft":
            rows = [{"prompt": row["prompt"], "completion": row["chosen"]} for row in ROWS]
            # The model's own logits. TRL's chunked loss leaves out Granite's scale, and caps those
            # of a Gemma 3 with a tower, which transformers does not.
            options["loss_type"] = "nll"
        if command != "reward":  # TRL adds the routers' loss whatever the model's config says
            options["router_aux_loss_coef"] = 0.0
        models = {"model": model}
        if command == "dpo" and self.has_experts():  # where TRL fails to copy the adapter
            models["ref_model"] = PeftModel.from_pretrained(self.base_for(task), self.folder / name)
        self.tokenizer.pad_token = self.tokenizer.convert_ids_to_tokens(PAD)
        config = config_kind(
            output_dir=str(self.folder / "trl"),
            max_steps=STEPS,
            per_device_train_batch_size=len(ROWS),
            learning_rate=RATE,
            **COMPARABLE | options,
        )
        trainer = kind(
            **models,
            args=config,
            train_dataset=datasets.Dataset.from_list(rows),
            processing_class=self.tokenizer,
        )
        train_quietly(trainer)
        history = [line for line in trainer.state.log_history if "loss" in line]
        require_near(self.metrics(output, "loss"), [line["loss"] for line in history], "the losses")
        norms = torch.tensor([line["grad_norm"] for line in history])
        require_near(torch.tensor(self.metrics(output, "grad_norm")) / norms, [1] * STEPS, "norms")

        adapted = self.load_ours(output, task)
        ours, theirs = state_of(adapted), state_of(model)
        floor = GRADIENT_FLOOR * norms.max().item()
        differences = [
            (ours[key] - theirs[key])[gradient_size(trainer, key) > floor] for key in theirs
        ]
        error = torch.cat(differences).norm().item()
        moved = math.hypot(*((start[key] - theirs[key]).norm().item() for key in theirs))
        require(error < CHANGE_TOLERANCE * moved, f"the adapter is off by {error / moved:.3g}")
        if command == "reward":
            require_near(self.scores(self.scorer(output)), self.scores(adapted), "merged scores")
        else:
            merged = self.text_logprobs(self.policy(output))
            require_near(merged.detach(), self.text_logprobs(adapted), "merged log-probs")

    def has_experts(self) -> bool:
        return any(name.endswith(".experts") for name, _ in self.policy(self.base).named_modules())

    def applies(self, name: str) -> bool:
        config = transformers.AutoConfig.from_pretrained(self.base)
        model_type, names = (
            config.model_type,
            [n for n, _ in self.policy(self.base).named_modules()],
        )
        if name == "defaults":  # PEFT loses those that it has for Mixtral
            return model_type in DEFAULT_TARGETS and model_type != "mixtral"
        if name == "parameters":
            return self.has_experts()
        if name == "an expression" and self.has_experts():
            return False  # PEFT widens it to every layer
        if name in ("names", "an expression") and model_type == "gemma4":
            return False  # they match modules of its towers that PEFT refuses
        if name == "reward":
            return has_classifier(config) and self.case.outer_keys is None
        return name == "all-linear" or any(each.endswith("0.self_attn.q_proj") for each in names)


def check_case(comparison: PeftComparison, tally: Tally) -> None:
    case = comparison.case
    for name, flags in FLAGS.items():
        if comparison.applies(name):
            with tally.check(f"{case.name}: a new adapter with {name}"):
                comparison.check_start(flags, name.replace(" ", "_"))
    with tally.check(f"{case.name}: sft"):
        comparison.check_training("sft", trl.SFTTrainer, trl.SFTConfig)
    with tally.check(f"{case.name}: dpo"):
        comparison.check_training("dpo", trl.DPOTrainer, trl.DPOConfig)
    if comparison.applies("reward"):
        with tally.check(f"{case.name}: reward"):
            comparison.check_training("reward", trl.RewardTrainer, trl.RewardConfig)


def main() -> int:
    cases = all_cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quartet", type=Path, required=True, help="the program to check")
    parser.add_argument("--long", action="store_true", help="a case of each family")
    parser.add_argument("--only", nargs="+", choices=[case.name for case in cases], default=QUICK)
    args = parser.parse_args()
    quiet_on_one_thread()

    firsts = {case.model_type: case for case in reversed(cases)}
    tally = Tally()
    for case in firsts.values() if args.long else [c for c in cases if c.name in args.only]:
        padded = replace(case, keys={"pad_token_id": PAD} | case.keys)
        with tempfile.TemporaryDirectory() as scratch:
            check_case(PeftComparison(args.quartet.absolute(), padded, Path(scratch)), tally)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
