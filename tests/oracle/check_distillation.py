"""Compares `quartet distill` with TRL's DistillationTrainer, live, on tiny random models in fp32.

Every update covers all the rows. The two cannot draw the same samples, so answers are greedy, or
are the rows' own.
"""

import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import torch
from check_methods import EOS, RATE, ROWS, STEPS, Bench, require_close
from check_models import TINY, Policy, parse_rows
from tally import Tally
from trainer_runs import parse_quartet, quiet_on_one_thread, train_quietly
from transformers import AutoConfig
from trl import DistillationConfig, DistillationTrainer
from trl_settings import COMPARABLE

ANSWER_TOKENS = 9  # it cuts one of the rows' answers
WIDER: dict[str, Any] = TINY | {
    "hidden_size": 72,
    "intermediate_size": 96,
    "initializer_range": 0.15,
}
CAPPED: dict[str, Any] = {"num_key_value_heads": 2, "head_dim": 8, "final_logit_softcapping": 2.0}
MODELS = {
    "wide": ("llama", WIDER),
    "padded": ("qwen2", WIDER | {"vocab_size": 272, "num_key_value_heads": 3}),
    "capped": ("gemma2", WIDER | CAPPED),
}


@dataclass(frozen=True)
class Case:
    flags: str
    author: str = "rows"
    beta: float = 1
    temperature: float = 1
    student: str = "base"
    teacher: str = "wide"


CASES = [
    Case("--temperature 0", "student"),
    Case("--temperature 0 --beta 0.5 --micro_batch_tokens 1", "student", 0.5),
    Case("--temperature 0 --beta 0 --lmbda 0 --seq_kd", "teacher", 0),
    Case("--lmbda 0 --beta 0.2 --temperature 0.7", beta=0.2, temperature=0.7, teacher="capped"),
    Case("--lmbda 0 --temperature 2", temperature=2, student="capped", teacher="padded"),
]


def write_models(bench: Bench) -> None:
    for name, (family, config) in MODELS.items():
        Policy.from_config(AutoConfig.for_model(family, **config)).save_pretrained(
            bench.folder / name
        )
        for path in bench.base.glob("tokenizer*"):
            shutil.copy(path, bench.folder / name)


def run_theirs(bench: Bench, case: Case) -> Any:
    teacher = Policy.from_pretrained(bench.folder / case.teacher)
    teacher.resize_token_embeddings(EOS + 1)  # TRL refuses rows of padding
    config = DistillationConfig(
        output_dir=str(bench.folder / "trl"),
        max_steps=STEPS,
        per_device_train_batch_size=len(ROWS),
        per_device_eval_batch_size=len(ROWS),
        learning_rate=RATE,
        beta=case.beta,
        temperature=case.temperature,
        max_completion_length=ANSWER_TOKENS,
        generation_kwargs={"do_sample": False},
        **COMPARABLE,
    )
    prompts = datasets.Dataset.from_list([{"prompt": row["prompt"]} for row in ROWS])
    trainer = DistillationTrainer(
        model=Policy.from_pretrained(bench.folder / case.student),
        teacher_model=teacher,
        args=config,
        train_dataset=prompts,
        eval_dataset=prompts,
        processing_class=bench.tokenizer,
    )

    def answer(prompt: list[int]) -> list[int]:
        if case.author == "rows":
            row = next(row for row in ROWS if row["prompt"] == bench.tokenizer.decode(prompt))
            ids = bench.ids(row)
        else:
            ids = teacher.generate(torch.tensor([prompt]), max_new_tokens=ANSWER_TOKENS)
        return list(ids[0, len(prompt) :][:ANSWER_TOKENS].tolist())

    if case.author != "student":
        trainer._generate_single_turn = lambda prompts, *_, **__: [answer(p) for p in prompts]
    train_quietly(trainer)
    return trainer


def compare(bench: Bench, case: Case) -> str:
    """Gives the largest differences."""
    out = bench.train(
        "distill",
        f"--model {case.student} --teacher_model_name_or_path {case.teacher} {case.flags} "
        f"--max_completion_length {ANSWER_TOKENS} --weight_decay 0 --eval_data_path held_out",
    )
    trainer = run_theirs(bench, case)

    differences = bench.require_same_training(bench.folder / case.student, out, trainer)
    if case.author == "student":
        lines = parse_rows((out / "metrics.jsonl").read_text())
        last = [line for line in lines if line["event"] == "eval"][-1]
        require_close(last["loss"], trainer.evaluate()["eval_loss"], "the held-out loss")
        trainer.beta = 1
        require_close(last["token_kl"], trainer.evaluate()["eval_loss"], "the held-out KL")
    return differences


def main() -> int:
    quartet = parse_quartet(__doc__)
    quiet_on_one_thread()

    tally = Tally()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(quartet, "llama", Path(scratch))
        bench.tokenizer.pad_token = bench.tokenizer.convert_ids_to_tokens(1)
        shutil.copy(bench.folder / "rows", bench.folder / "held_out")
        write_models(bench)
        for case in CASES:
            with tally.check(f"{case.student} from {case.teacher}: {case.flags}"):
                print(compare(bench, case))
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
