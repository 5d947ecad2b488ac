"""Compares --optim adamw_8bit with bitsandbytes' AdamW8bit, as transformers' trainer sets it up.

A moment near the border of two codes may get either, so what is counted is how many codes differ,
and the weights' distance is held against that between 8 and 32 bits.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from bitsandbytes.backends.cpu import ops as their_ops
from bitsandbytes.functional import create_dynamic_map
from check_methods import DECAY, RATE, STEPS, Bench
from check_models import TINY, Policy, require
from safetensors.torch import load_file
from tally import Tally
from trainer_runs import parse_quartet, quiet_on_one_thread
from transformers import AutoConfig, Trainer, TrainingArguments
from trl_settings import COMPARABLE

# Queries, the MLP and the head get 8 bits; keys, values, norms and the embedding do not.
CONFIG: dict[str, Any] = TINY | {
    "vocab_size": 260,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 128,
}
MOMENTS = {"first": 1, "second": 2}


def round_to_nearest() -> None:
    """On a CPU, bitsandbytes rounds fp32 values only roughly, which misses the nearest code of
    small ones. Given doubles, it searches its code book, as its other back ends do."""
    quantize = their_ops._quant_blockwise_fp32_direct
    their_ops._quant_blockwise_fp32_direct = lambda values, *rest: quantize(values.double(), *rest)


def run_theirs(bench: Bench, optim: str, steps: int) -> tuple[Any, Any]:
    model = Policy.from_pretrained(bench.base)
    arguments = TrainingArguments(
        str(bench.folder / "theirs"),
        optim=optim,
        learning_rate=RATE,
        weight_decay=DECAY,
        **COMPARABLE,
    )
    optimizer = Trainer(model, arguments).create_optimizer()
    for _ in range(steps):
        bench.text_loss(model).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    return model, optimizer


def read_state(bench: Bench, steps: int) -> dict[str, torch.Tensor]:
    return load_file(bench.folder / f"out/checkpoints/step-{steps:06}/model.state.safetensors")


def check_first_step(bench: Bench) -> str:
    """Its moments follow from the gradient alone, which the checkpoint under adamw gives."""
    bench.train("sft", "--max_steps 1 --save_steps 1")
    exact = read_state(bench, 1)
    bench.train("sft", "--optim adamw_8bit --max_steps 1 --save_steps 1")
    ours = read_state(bench, 1)
    model, optimizer = run_theirs(bench, "adamw_8bit", 1)
    total = other = excess = 0.0
    for name, parameter in model.named_parameters():
        for moment, index in MOMENTS.items():
            theirs = optimizer.state[parameter][f"state{index}"]
            blocks = ours.get(f"{moment}_moment_blocks/{name}")
            require((blocks is not None) == (theirs.dtype == torch.uint8), f"the type of {name}")
            if blocks is None:
                continue
            codes, scales = blocks[:, :256].long(), blocks[:, 256:].contiguous().view(torch.float32)
            their_scales = optimizer.state[parameter][f"absmax{index}"]
            require(torch.allclose(scales[:, 0], their_scales, 1e-4, 0), f"the scales of {name}")
            steps = (codes.flatten() - theirs.flatten().long()).abs()
            total, other = total + steps.numel(), other + (steps > 0).sum().item()

            book = create_dynamic_map(signed=moment == "first").double()
            shares = exact[f"{moment}_moments/{name}"].view(-1, 256).double() / scales
            errors = (shares[..., None] - book).abs()
            beyond = errors.gather(-1, codes[..., None])[..., 0] - errors.amin(-1)
            excess = max(excess, (beyond / shares.abs().clamp(min=1e-9)).max().item())
    require(excess < 1e-6, f"a code is not the nearest, by {excess:.2g} of its moment")
    require(other < 1e-3 * total, f"{other} of {total} codes differ")
    return f"{other:.0f} of {total:.0f} codes differ; each of ours is the nearest, to {excess:.1e}"


def check_weights(bench: Bench) -> str:
    ours = Policy.from_pretrained(bench.train("sft", "--optim adamw_8bit"))
    models = (
        ours,
        run_theirs(bench, "adamw_8bit", STEPS)[0],
        run_theirs(bench, "adamw_torch", STEPS)[0],
    )
    a, b, exact = (torch.nn.utils.parameters_to_vector(m.parameters()).detach() for m in models)
    share = ((a - b).norm() / (exact - b).norm()).item()
    require(share < 0.05, f"ours is {share:.2g} as far from bitsandbytes as 32 bits are")
    return f"after {STEPS} steps, ours is {share:.1e} as far from bitsandbytes as 32 bits are"


def main() -> int:
    quartet = parse_quartet(__doc__)
    quiet_on_one_thread()

    round_to_nearest()
    tally = Tally()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(quartet, "llama", Path(scratch))
        Policy.from_config(AutoConfig.for_model("llama", **CONFIG)).save_pretrained(bench.base)
        for check in (check_first_step, check_weights):
            with tally.check(check.__name__.removeprefix("check_")):
                print(check(bench))
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
