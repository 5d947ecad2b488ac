"""Compares the preference losses with TRL's trainers, live, on a tiny random model in fp32.

Every update covers all the rows. The answers of one pair start alike, and the rows' lengths differ.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import datasets
from check_methods import RATE, ROWS, STEPS, Bench, require_close
from check_models import parse_rows
from tally import Tally
from trainer_runs import parse_quartet, quiet_on_one_thread, train_quietly
from trl import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer
from trl.experimental.cpo import CPOConfig, CPOTrainer
from trl.experimental.orpo import ORPOConfig, ORPOTrainer
from trl_settings import COMPARABLE

DPO, CPO, ORPO = (DPOTrainer, DPOConfig), (CPOTrainer, CPOConfig), (ORPOTrainer, ORPOConfig)
KTO = (KTOTrainer, KTOConfig)
SIMPO: dict[str, Any] = {"loss_type": "simpo", "cpo_alpha": 0}
# Most are good, so that the KL's estimate rises above its floor of 0. No two share a prompt, where
# their gradients would cancel and leave Adam only rounding.
LABELLED = [
    *({"prompt": row["prompt"], "completion": row["chosen"], "label": True} for row in ROWS),
    {"prompt": "Name a big number, please:", "completion": " 17", "label": False},
    {"prompt": "Grass is", "completion": " green by day.", "label": True},
]

CASES: list[tuple[str, tuple[Any, Any], dict[str, Any]]] = [
    ("dpo", DPO, {}),
    ("dpo --loss_type ipo", DPO, {"loss_type": "ipo"}),
    ("dpo --loss_type hinge --beta 0.2", DPO, {"loss_type": "hinge", "beta": 0.2}),
    ("dpo --loss_type simpo", CPO, SIMPO | {"beta": 2}),
    (
        "dpo --loss_type simpo --beta 0.7 --simpo_gamma 1.2 --label_smoothing 0.1",
        CPO,
        SIMPO | {"beta": 0.7, "simpo_gamma": 1.2, "label_smoothing": 0.1},
    ),
    ("dpo --loss_type orpo", ORPO, {}),
    ("dpo --loss_type orpo --beta 2 --micro_batch_tokens 1", ORPO, {"beta": 2}),
    ("kto", KTO, {}),
    (  # the limit cuts no row, but a prompt with another row's answer
        "kto --beta 0.3 --desirable_weight 1.5 --undesirable_weight 0.8 --max_seq_len 30",
        KTO,
        {"beta": 0.3, "desirable_weight": 1.5, "undesirable_weight": 0.8, "max_length": 30},
    ),
    # It cuts the fourth row, whose whole answer fits behind the fifth's prompt.
    ("kto --max_seq_len 28", KTO, {"max_length": 28}),
]


def run_theirs(bench: Bench, rows: list[Any], classes: tuple[Any, Any], options: Any) -> Any:
    trainer_class, config_class = classes
    config = config_class(
        output_dir=str(bench.folder / "trl"),
        max_steps=STEPS,
        per_device_train_batch_size=len(rows),
        per_device_eval_batch_size=len(rows),
        learning_rate=RATE,
        **COMPARABLE,
        **options,
    )
    trainer = trainer_class(
        model=str(bench.base),
        args=config,
        train_dataset=datasets.Dataset.from_list(rows),
        eval_dataset=datasets.Dataset.from_list(rows),
        processing_class=bench.tokenizer,
    )
    train_quietly(trainer)
    return trainer


def compare(bench: Bench, line: str, classes: tuple[Any, Any], options: dict[str, Any]) -> str:
    """Gives the largest differences."""
    rows: list[Any] = LABELLED if classes == KTO else ROWS
    for name in ("rows", "held_out"):
        (bench.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    out = bench.train(line, "--weight_decay 0 --eval_data_path held_out")
    trainer = run_theirs(bench, rows, classes, options)

    differences = bench.require_same_training(bench.base, out, trainer)

    last = [
        row for row in parse_rows((out / "metrics.jsonl").read_text()) if "chosen_reward" in row
    ][-1]
    theirs = trainer.evaluate()
    require_close(last["loss"], theirs["eval_loss"], "the held-out loss")
    if classes == KTO:
        require_close(last["kl"], theirs["eval_kl"], "the KL")  # fails at 0
    margin = last["chosen_reward"] - last["rejected_reward"]
    require_close(margin, theirs["eval_rewards/margins"], "the held-out margin")
    return differences


def main() -> int:
    quartet = parse_quartet(__doc__)
    quiet_on_one_thread()

    tally = Tally()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(quartet, "llama", Path(scratch))
        bench.tokenizer.pad_token = bench.tokenizer.convert_ids_to_tokens(1)
        for line, classes, options in CASES:
            with tally.check(line):
                print(compare(bench, line, classes, options))
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
