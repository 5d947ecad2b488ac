"""Compares the seconds a step that --dry_run predicts with those of the run, and fails if any is
off by more than the target. The model has SmolLM2-135M's shape and random weights."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

TARGET = 0.3
STEPS = 3  # the first, which faults its pages in, is left out
TOKENIZER = Path(__file__).parent.parent / "scripts/examples/tiny-model"  # a token is a byte
CONFIG = {
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
    "bos_token_id": 256,
    "eos_token_id": 256,
}
PPO = (
    "ppo --actor_model_name_or_path model --critic_model_name_or_path model --ignore_eos "
    "--max_answer_seq_len 32 --per_device_generation_batch_size 4 "
    "--per_device_training_batch_size 4"
)
FROZEN = "--offload_reference_model --offload_reward_model"
RUNS = {
    "ppo, resident": PPO,
    "ppo, recomputing": f"{PPO} --actor_gradient_checkpointing --critic_gradient_checkpointing",
    "ppo, frozen models on NVMe": f"{PPO} {FROZEN}",
    "ppo, optimizers on NVMe": f"{PPO} --offload",
    "ppo, all on NVMe": f"{PPO} {FROZEN} --offload --actor_zero_stage 3 --critic_zero_stage 3",
    "ppo, LoRA on one base": f"{PPO} --lora_r 8 --lora_target_modules all-linear",
    "sft, bf16": "sft --model_name_or_path model --per_device_train_batch_size 4 --dtype bf16",
}


def prepare(work: Path, layers: int) -> None:
    (work / "model").mkdir()
    for path in TOKENIZER.glob("tokenizer*"):
        shutil.copy(path, work / "model")
    (work / "model/config.json").write_text(json.dumps(CONFIG | {"num_hidden_layers": layers}))
    rows = ({"prompt": f"{i:<96}", "chosen": " b" * 48} for i in range(4 * STEPS))
    (work / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def run(command: list[str], work: Path) -> str:
    done = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{done.stderr}\nerror: status {done.returncode} from {' '.join(command)}")
    return done.stdout


def predict(command: list[str], work: Path) -> float:
    found = re.search(r"^time: about (\S+) s a step", run([*command, "--dry_run"], work), re.M)
    if not found:
        sys.exit(f"error: no time in the plan of {' '.join(command)}")
    return float(found[1])


def measure(command: list[str], work: Path) -> float:
    run([*command, "--output_dir=out", "--overwrite", "--save_total_limit=0"], work)
    lines = map(json.loads, (work / "out/metrics.jsonl").read_text().splitlines())
    return fmean([line["seconds"] for line in lines if line["event"] == "train"][1:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quartet", type=Path, required=True, help="the program to measure")
    parser.add_argument("--work_dir", default="/var/tmp", help="on the drive, with 8 GiB free")
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--flags", default="", help="for every run, such as --flags='--threads 1'")
    parser.add_argument("--only", default="", help="the runs whose names hold this")
    args = parser.parse_args()
    shared = f"--random_init --device cpu --data_path rows.jsonl --nvme_path . --max_steps {STEPS}"
    missed = 0
    print(f"{'':28}{'predicted':>10}{'measured':>10}")
    with tempfile.TemporaryDirectory(dir=args.work_dir) as scratch:
        work = Path(scratch)
        prepare(work, args.layers)
        for name, flags in RUNS.items():
            if args.only not in name:
                continue
            command = [str(args.quartet.absolute()), *f"{flags} {shared} {args.flags}".split()]
            predicted, measured = predict(command, work), measure(command, work)
            error = predicted / measured - 1
            met = abs(error) <= TARGET
            missed += not met
            verdict = "met" if met else "MISSED"
            print(f"{name:28}{predicted:8.2f} s{measured:8.2f} s{error:+7.0%}  {verdict}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
