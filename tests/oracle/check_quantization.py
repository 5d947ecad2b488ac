"""Compares 4-bit and 8-bit weights with bitsandbytes', QLoRA with PEFT's, and the reading of
quantized checkpoints with transformers', on small random models in fp32.

Our weights are read from the merged model of a run whose adapter stays zero.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import bitsandbytes as bnb
import torch
import transformers
from check_families import (
    ANSWER_TOKENS,
    BETAS,
    MAX_NORM,
    RATE,
    ROWS,
    Comparison,
    Model,
    Tensors,
    all_cases,
    require_near,
    weights_of,
)
from check_models import parse_rows, require
from family_case import SIZES, Case
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from tally import Tally
from transformers import BitsAndBytesConfig
from transformers.pytorch_utils import Conv1D

# Of each tensor's norm. fp32 rounding is near 1e-6, and 4 bits move a gradient by about 1e-1.
GRADIENT_TOLERANCE = 1e-4
# An 8-bit weight is a product of three numbers, which we multiply in another order.
INT8_TOLERANCE = 2**-22
FP8_MOST = 448.0
FP8_BLOCK = 32
ADAPTER = "--use_peft --lora_r 4 --lora_alpha 8 --lora_dropout 0 --lora_target_modules all-linear"
# Rows of whole blocks are held quantized. Any others only take the quantized values.
WIDE = {
    "intermediate_size": 128,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 64,
    "shared_intermediate_size": 64,
}
NO_DROPOUT = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
CLASSIC = [
    Case("llama", "llama", {"intermediate_size": 37, "num_key_value_heads": 1}),
    Case("gpt2", "gpt2", NO_DROPOUT),
    Case("gpt_neox", "gpt_neox", {"intermediate_size": 37}),
    Case("opt", "opt", {"ffn_dim": 128, "word_embed_proj_dim": 64, "dropout": 0}),
]


def widened(case: Case) -> Case:
    sizes = {key: size for key, size in WIDE.items() if key in case.keys}
    sizes["hidden_size"] = 64 * case.keys.get("num_attention_heads", SIZES["num_attention_heads"])
    return replace(case, name=f"{case.name}/blocks", keys=case.keys | sizes)


def four_bits(**options: Any) -> BitsAndBytesConfig:
    usual = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": torch.float32}
    return BitsAndBytesConfig(load_in_4bit=True, **usual | options)


def config_of(bits: int) -> BitsAndBytesConfig:
    return four_bits() if bits == 4 else BitsAndBytesConfig(load_in_8bit=True)


def values_of(weight: Any) -> torch.Tensor:
    if isinstance(weight, bnb.nn.Params4bit):
        values = bnb.functional.dequantize_4bit(weight.data, weight.quant_state)
    else:
        values = bnb.functional.int8_vectorwise_dequant(weight.data, weight.SCB)
    return torch.as_tensor(values).float()


def quantized(matrix: torch.Tensor, bits: int) -> torch.Tensor:
    if bits == 4:
        return values_of(bnb.nn.Params4bit(matrix, False, None, 64, False, "nf4").to("cpu"))
    return values_of(bnb.nn.Int8Params(matrix, False).to("cpu"))


class Quantized(Comparison):
    def save_random(self) -> None:
        """A wider model gets smaller weights, or its sharp attention would magnify rounding."""
        super().save_random()
        factor = (SIZES["hidden_size"] / (SIZES | self.case.keys)["hidden_size"]) ** 0.5
        scaled = {key: t * factor if t.dim() > 1 else t for key, t in weights_of(self.base).items()}
        # A recurrent state that is gone after one token leaves its decay no gradient to compare.
        scaled |= {key: t - 3 for key, t in scaled.items() if key.endswith(".A_log")}
        save_file(scaled, self.base / "model.safetensors", {"format": "pt"})

    def on_bitsandbytes(self, folder: Path, **options: Any) -> Model:
        """In training mode, since inference on a CPU would repack the weights for bf16."""
        options |= {"dtype": torch.float32, "attn_implementation": "eager", "device_map": "cpu"}
        options |= self.case.load_options
        return self.language_class().from_pretrained(folder, **options).train()

    def as_plain(self, model: Model) -> Model:
        """With the values of its quantized weights."""
        plain = self.policy(self.base)
        for name, module in model.named_modules():
            if isinstance(module, bnb.nn.Linear4bit | bnb.nn.Linear8bitLt) and "_tower" not in name:
                own, values = plain.get_submodule(name), values_of(module.weight)
                own.weight.data = values.T if isinstance(own, Conv1D) else values
        return plain

    def expected(self, bits: int) -> Model:
        """transformers leaves the stacks of experts alone, so bitsandbytes gets each by itself."""
        model = self.as_plain(self.on_bitsandbytes(self.base, quantization_config=config_of(bits)))
        transposed = self.case.model_type == "gpt_oss"
        for name, stack in model.named_parameters():
            if stack.dim() == 3 and "conv" not in name:
                for matrix in stack.data.mT if transposed else stack.data:
                    matrix.copy_(quantized(matrix.contiguous(), bits))
        return model

    def require_weights(self, name: str, flags: str, expected: Model, tolerance: float) -> None:
        output = self.train("sft", f"{name}-merged", f"{ADAPTER} {flags} --learning_rate 0", 1)
        ours, start = dict(self.policy(output).named_parameters()), self.policy(self.base)
        for key, theirs in expected.named_parameters():
            close = torch.allclose(ours[key], theirs, rtol=tolerance, atol=0)
            require(close, f"{key} differs in {(ours[key] != theirs).sum()} places")
        pairs = zip(start.parameters(), expected.parameters(), strict=True)
        require(not all(old.equal(new) for old, new in pairs), "nothing was quantized")
        loss = -self.text_logprobs(expected).mean()
        require_near(self.metrics(output, "loss")[0], loss, "the loss")

    def require_decoding(self, flags: str, expected: Model) -> None:
        line = f"generate {flags} --max_new_tokens {ANSWER_TOKENS} --ignore_eos --temperature 1"
        for row, answer in zip(ROWS, parse_rows(self.run(line)), strict=True):
            ids, prompt = answer["token_ids"], self.tokenizer.encode(row["prompt"])
            logits = expected(input_ids=torch.tensor([prompt + ids[:-1]])).logits[0, -len(ids) :]
            require_near(answer["logprobs"], logits.log_softmax(-1)[range(len(ids)), ids], flags)

    def require_export(self, run: str) -> None:
        """The adapter alone gives the run's merged model, for it records the bits of its base."""
        output = self.folder / f"{run}-exported"
        line = ["export", f"--model={self.folder / run}/adapter", f"--output={output}"]
        subprocess.run([self.program, *line], check=True, capture_output=True)
        exported = weights_of(output)
        for key, merged in weights_of(self.folder / run).items():
            require(torch.equal(exported[key], merged), f"the exported {key} differs")

    def require_bits(self, bits: int) -> None:
        expected, flag = self.expected(bits), f"--load_in_{bits}bit"
        self.require_weights(f"{bits}", flag, expected, INT8_TOLERANCE * (bits == 8))
        self.require_export(f"{bits}-merged")
        self.require_decoding(f"--model base {flag}", expected)

    def check_nf4(self) -> None:
        self.require_bits(4)

    def check_int8(self) -> None:
        self.require_bits(8)

    def check_qlora(self) -> None:
        """From an adapter of PEFT's in which neither factor is zero, and back to PEFT."""
        base = self.on_bitsandbytes(self.base, quantization_config=four_bits())
        config = LoraConfig(r=4, lora_alpha=8, target_modules="all-linear", init_lora_weights=False)
        model = get_peft_model(base, config)
        model.save_pretrained(self.folder / "start")
        output = self.train("sft", "qlora", "--model start --use_peft --load_in_4bit")
        (state,) = output.glob("**/step-000001/*.state.safetensors")
        moments = load_file(state)
        factors = {name: p for name, p in model.named_parameters() if p.requires_grad}
        optimizer = torch.optim.AdamW(factors.values(), RATE, BETAS, weight_decay=0)
        for step in range(2):
            optimizer.zero_grad()
            loss = -self.text_logprobs(model).mean()
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(factors.values(), MAX_NORM)
            require_near(self.metrics(output, "loss")[step], loss, f"loss {step}")
            require_near(self.metrics(output, "grad_norm")[step] / norm, 1, f"norm {step}")
            for name, factor in factors.items() if step == 0 else ():
                key = name.replace("base_model.model.", "first_moments/").replace(".default", "")
                error = (moments[key] / (1 - BETAS[0]) - factor.grad).norm() / factor.grad.norm()
                require(error < GRADIENT_TOLERANCE, f"the gradient of {name} is off by {error:.3g}")
            optimizer.step()

        base = self.on_bitsandbytes(self.base, quantization_config=four_bits())
        trained = PeftModel.from_pretrained(base, output / "adapter").train()
        self.require_decoding("--model qlora/adapter --load_in_4bit", trained)
        require_near(self.text_logprobs(self.policy(output)), self.text_logprobs(trained), "merged")
        self.require_export("qlora")

    def require_read(self, name: str, expected: Model, tolerance: float = 0) -> None:
        """Held as it was saved, where it is frozen; and as a plain model, where it is trained."""
        for path in self.base.glob("tokenizer*"):
            shutil.copy(path, self.folder / name)
        self.require_weights(name, f"--model {name}", expected, tolerance)
        self.require_decoding(f"--model {name}", expected)
        (loss,) = self.metrics(self.train("sft", f"{name}-whole", f"--model {name}", 1), "loss")
        require_near(loss, -self.text_logprobs(expected).mean(), "the loss of full training")

    def require_saved(self, name: str, config: BitsAndBytesConfig, tolerance: float = 0) -> None:
        folder = self.folder / name
        self.on_bitsandbytes(self.base, quantization_config=config).save_pretrained(folder)
        self.require_read(name, self.as_plain(self.on_bitsandbytes(folder)), tolerance)

    def check_saved_nf4(self) -> None:
        self.require_saved("nf4", four_bits())

    def check_saved_twice_quantized(self) -> None:
        """One of a fused layer's modules is left out."""
        skipped = ["lm_head", "model.layers.1.self_attn.k_proj"]
        config = four_bits(bnb_4bit_use_double_quant=True, llm_int8_skip_modules=skipped)
        self.require_saved("nested", config)

    def check_saved_fp4(self) -> None:
        self.require_saved("fp4", four_bits(bnb_4bit_quant_type="fp4"))

    def check_saved_int8(self) -> None:
        self.require_saved("int8", config_of(8), INT8_TOLERANCE)

    def require_recoded(
        self, name: str, config: dict[str, Any], recode: Callable[[str, torch.Tensor], Tensors]
    ) -> None:
        """No library writes these without a GPU, so transformers only reads them."""
        folder = shutil.copytree(self.base, self.folder / name)
        tensors: Tensors = {}
        for key, tensor in weights_of(self.base).items():
            tensors |= recode(key, tensor) or {key: tensor}
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        keys = json.loads((folder / "config.json").read_text()) | {"quantization_config": config}
        (folder / "config.json").write_text(json.dumps(keys))
        theirs, plain = self.on_bitsandbytes(folder), self.policy(self.base)
        self.text_logprobs(theirs)  # compressed-tensors decompresses at the first call
        for key, parameter in plain.named_parameters():
            parameter.data = theirs.get_parameter(key).data.float()
        self.require_read(name, plain)

    def check_saved_fp8_blocks(self) -> None:
        def recode(key: str, matrix: torch.Tensor) -> Tensors:
            if not key.endswith("_proj.weight"):
                return {}
            blocks = matrix.view(-1, FP8_BLOCK, matrix.shape[1] // FP8_BLOCK, FP8_BLOCK)
            scales = blocks.abs().amax((1, 3), keepdim=True) / FP8_MOST
            codes = (blocks / scales).view_as(matrix).to(torch.float8_e4m3fn)
            return {key: codes, f"{key}_scale_inv": scales[:, 0, :, 0].contiguous()}

        config = {"quant_method": "fp8", "weight_block_size": [FP8_BLOCK, FP8_BLOCK]}
        self.require_recoded("fp8", config, recode)

    def check_saved_fp8_rows(self) -> None:
        def recode(key: str, matrix: torch.Tensor) -> Tensors:
            if not key.endswith("_proj.weight"):
                return {}
            scales = matrix.abs().amax(1, keepdim=True) / FP8_MOST
            return {key: (matrix / scales).to(torch.float8_e4m3fn), f"{key}_scale": scales}

        weights = {"num_bits": 8, "type": "float", "strategy": "channel", "symmetric": True}
        config = {
            "quant_method": "compressed-tensors",
            "format": "float-quantized",
            "quantization_status": "compressed",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
            "ignore": ["lm_head"],
        }
        self.require_recoded("channels", config, recode)

    def check_saved_mxfp4(self) -> None:
        def recode(key: str, stack: torch.Tensor) -> Tensors:
            if not key.endswith("_proj"):
                return {}
            shape = (stack.shape[0], stack.shape[2], stack.shape[1] // 32)
            return {
                f"{key}_blocks": torch.randint(256, (*shape, 16), dtype=torch.uint8),
                f"{key}_scales": torch.randint(120, 124, shape, dtype=torch.uint8),
            }

        self.require_recoded("mxfp4", {"quant_method": "mxfp4", "dequantize": True}, recode)


SAVED = ["saved_nf4", "saved_twice_quantized", "saved_fp4", "saved_int8"]
QUICK = {
    "llama/blocks": ["nf4", "int8", "qlora", "saved_twice_quantized", "saved_fp8_blocks"],
    "gpt_neox": ["nf4"],
    "gpt_oss/blocks": ["nf4", "saved_mxfp4"],
}
# Beyond "nf4" and "int8", which every case has.
LONG = {
    "llama": ["qlora", *SAVED],
    "llama/blocks": ["qlora", *SAVED, "saved_fp8_blocks", "saved_fp8_rows"],
    "gpt2": ["saved_nf4"],
    "gpt2/blocks": ["qlora", "saved_nf4", "saved_int8"],
    "gpt_neox/blocks": ["saved_nf4"],
    "qwen3_5_text/blocks": ["qlora"],
    "gpt_oss/blocks": ["saved_mxfp4"],
}


def main() -> int:
    texts = [case for case in CLASSIC + all_cases() if case.outer_keys is None]
    families = {case.model_type: case for case in reversed(texts)}
    cases = {each.name: each for case in families.values() for each in (case, widened(case))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quartet", type=Path, required=True, help="the program to check")
    parser.add_argument("--long", action="store_true", help="every family, and every format")
    parser.add_argument("--only", nargs="+", choices=list(cases), help="cases, in full")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.compiler.set_stance("force_eager")  # bitsandbytes would compile for each odd shape
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    full = {name: ["nf4", "int8", *LONG.get(name, [])] for name in args.only or cases}
    tally = Tally()
    for name, checks in (full if args.long or args.only else QUICK).items():
        with tempfile.TemporaryDirectory() as scratch:
            comparison = Quantized(args.quartet.absolute(), cases[name], Path(scratch))
            for check in checks:
                with tally.check(f"{name}: {check}"):
                    getattr(comparison, f"check_{check}")()
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
