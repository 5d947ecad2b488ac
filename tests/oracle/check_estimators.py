"""Compares `grpo`, and `ppo`'s GRPO and RLOO, with TRL's trainers, live, on a tiny random model.

Quartet runs first, and its checker notes every answer. TRL then trains on those same answers in
place of its own. A token is a letter, so an answer's text gives back its ids. All is in fp32.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import datasets
import tokenizers
import torch
import transformers
from check_methods import require_close, require_same_change
from check_models import TINY, Policy, parse_rows, require
from tally import Tally
from trainer_runs import parse_quartet, quiet_on_one_thread, train_quietly
from trl import GRPOConfig, GRPOTrainer, RLOOConfig, RLOOTrainer
from trl_settings import COMPARABLE

LETTERS, EOS = "abcdef", "<eos>"
PROMPTS = ["abcabcabcabc", "fed", "b"]
STEPS, SAMPLES, LONGEST, RATE = 3, 4, 6, 1e-3

CHECKER = """
import json, sys
for line in sys.stdin:
    row = json.loads(line)
    row["score"] = row["answer"].count(row["liked"]) - 0.1 * len(row["answer"])
    with open("asked", "a") as notes:
        print(json.dumps(row), file=notes)
    print(json.dumps(row), flush=True)
"""


def write_inputs(folder: Path) -> None:
    vocabulary = {token: i for i, token in enumerate([*LETTERS, EOS])}
    letters = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    letters.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    letters.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=letters, eos_token=EOS)
    ids = {"bos_token_id": None, "eos_token_id": vocabulary[EOS], "pad_token_id": None}
    config = transformers.LlamaConfig(
        **TINY | ids | {"vocab_size": len(vocabulary)}, intermediate_size=80
    )
    torch.manual_seed(0)
    Policy.from_config(config).save_pretrained(folder / "base")
    tokenizer.save_pretrained(folder / "base")
    rows = [{"prompt": prompt, "liked": prompt[0]} for prompt in PROMPTS]
    (folder / "rows").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "checker.py").write_text(CHECKER)


def run_ours(quartet: Path, folder: Path, command: str) -> list[dict[str, Any]]:
    actor = "actor_" if command.startswith("ppo") else ""
    line = (
        f"{command} --{actor}model base --data_path rows --threads 1 --output_dir out "
        f"--max_steps {STEPS} --num_samples_per_prompt {SAMPLES} --max_answer_seq_len {LONGEST} "
        f"--{actor}learning_rate {RATE} --lr_scheduler_type constant"
    )
    checker = ["--reward_command", shlex.join([sys.executable, "checker.py"])]
    words = [str(quartet), *line.split(), *checker]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    require(done.returncode == 0, done.stderr[-500:])
    lines = parse_rows((folder / "out" / "metrics.jsonl").read_text())
    return [line for line in lines if line["event"] == "train"]


def run_theirs(folder: Path, grpo: bool, passes: int, options: dict[str, Any]) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "base", pad_token=EOS)
    asked = parse_rows((folder / "asked").read_text())
    scores = {(row["prompt"], row["answer"]): row["score"] for row in asked}

    def replay(prompt_ids: list[list[int]], *_: Any) -> Any:
        answers = []
        for prompt in tokenizer.batch_decode(prompt_ids):
            row = asked.pop(next(i for i, row in enumerate(asked) if row["prompt"] == prompt))
            answers.append([*tokenizer.encode(row["answer"]), tokenizer.eos_token_id][:LONGEST])
        return (answers, None) if grpo else answers

    def reward(prompts: list[str], completions: list[str], **_: Any) -> list[float]:
        return [scores[pair] for pair in zip(prompts, completions, strict=True)]

    config = (GRPOConfig if grpo else RLOOConfig)(
        output_dir=str(folder / "trl"),
        num_generations=SAMPLES,
        num_iterations=passes,
        max_steps=STEPS * passes,
        max_completion_length=LONGEST,
        per_device_train_batch_size=len(PROMPTS) * SAMPLES,
        learning_rate=RATE,
        **COMPARABLE,
        **options,
    )
    trainer = (GRPOTrainer if grpo else RLOOTrainer)(
        model=str(folder / "base"),
        reward_funcs=reward,
        args=config,
        train_dataset=datasets.Dataset.from_dict({"prompt": PROMPTS}),
        processing_class=tokenizer,
    )
    trainer._generate_single_turn = replay
    train_quietly(trainer)
    require(not asked, f"TRL left {len(asked)} answers unused")
    return trainer


def compare(quartet: Path, command: str, passes: int, options: dict[str, Any]) -> str:
    """Gives the largest differences."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder)
        ours = run_ours(quartet, folder, f"{command} --ppo_epochs {passes}")
        trainer = run_theirs(folder, "rloo" not in command, passes, options)
        start = Policy.from_pretrained(folder / "base")
        actor = Policy.from_pretrained(folder / ("out/actor" if "ppo" in command else "out"))

    def theirs(key: str) -> torch.Tensor:
        """Quartet logs a step's mean over its passes."""
        values = [line[key] for line in trainer.state.log_history if key in line]
        return torch.tensor(values, dtype=torch.float64).view(STEPS, -1).mean(1)

    def own(key: str) -> torch.Tensor:
        return torch.tensor([line[key] for line in ours], dtype=torch.float64)

    error = (own("actor_loss") - theirs("loss")).abs().max().item()
    require(error < 1e-4, f"the losses are off by {error:.3g}")  # NaN fails
    norms = require_close(own("actor_grad_norm"), theirs("grad_norm"), "gradient norms")
    if passes > 1:  # with one, RLOO's loss is 0 and no ratio is clipped
        key = "cispo_clip_ratio" if "cispo" in command else "clip_ratio/region_mean"
        require_close(own("actor_loss"), theirs("loss"), "losses")
        require_close(own("clip_fraction"), theirs(key), "clipped shares")  # fails if none is
    require_close(own("reward_std"), theirs("reward_std"), "the rewards' deviations")
    cut = theirs("completions/clipped_ratio")
    require_close(own("truncated_fraction"), cut, "the shares of cut answers")
    text = torch.arange(len(LETTERS))[None]
    require_close(actor(text).logits, trainer.model(text).logits, "the trained logits")
    change = require_same_change(start, actor, trainer.model)
    return (
        f"losses within {error:.1e}, gradient norms {norms:.1e}, the weights' change {change:.1e}"
    )


def grpo_case(passes: int, **options: Any) -> tuple[str, int, dict[str, Any]]:
    """TRL's options, and the flags of the same names."""
    flags = [f"--{name}" if on is True else f"--{name} {on}" for name, on in options.items()]
    return " ".join(["grpo", *flags]), passes, options


GSPO: dict[str, Any] = {"importance_sampling_level": "sequence"}
CASES: list[tuple[str, int, dict[str, Any]]] = [
    ("ppo --advantage grpo --kl_coef 0.3", 1, {"beta": 0.3}),
    ("ppo --advantage grpo --kl_coef 0.3", 3, {"beta": 0.3}),
    (
        "ppo --advantage grpo --kl_coef 0.3 --no_whiten_advantages",
        3,
        {"beta": 0.3, "scale_rewards": "none"},
    ),
    ("ppo --advantage rloo --kl_coef 0.3", 1, {"beta": 0.3}),
    ("ppo --advantage rloo --kl_coef 0.3 --micro_batch_tokens 20", 3, {"beta": 0.3}),
    grpo_case(1),
    grpo_case(3, epsilon=0.05, epsilon_high=0.1, mask_truncated_completions=True, beta=0.3),
    grpo_case(3, loss_type="grpo", scale_rewards="batch", beta=0.3),
    grpo_case(3, loss_type="dr_grpo", scale_rewards="none", mask_truncated_completions=True),
    grpo_case(3, loss_type="cispo", epsilon_high=1.1, beta=0.3),
    grpo_case(3, loss_type="grpo", epsilon=0.05, mask_truncated_completions=True, **GSPO),
    grpo_case(3, loss_type="dapo", epsilon=0.05, beta=0.3, **GSPO),
    grpo_case(3, loss_type="cispo", epsilon_high=1.05, beta=0.3, **GSPO),
]


def main() -> int:
    quartet = parse_quartet(__doc__)
    quiet_on_one_thread()

    tally = Tally()
    for command, passes, options in CASES:
        with tally.check(f"{command}, passes: {passes}"):
            print(compare(quartet, command, passes, options))
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
