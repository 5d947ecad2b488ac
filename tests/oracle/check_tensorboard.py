"""Trains tiny models with --enable_tensorboard, and has TensorBoard read the event files.

Every curve must be the one in metrics.jsonl, under our tags and under DeepSpeed-Chat's.
"""

import argparse
import json
import logging
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

EXAMPLES = Path(__file__).resolve().parents[2] / "scripts" / "examples"
ROWS, BATCH, EPOCHS = 8, 4, 24
PPO_TAGS = ["reward", "actor_loss", "critic_loss", "actor_loss_sum", "critic_loss_sum"]
ENGINE_TAGS = {"loss": "train_loss", "lr": "lr", "loss_scale": "loss_scale"}
# DeepSpeed's name for each trained model, and the prefix of its keys in metrics.jsonl.
JOBS = {
    "sft": {"step1_model": ""},
    "reward": {"step2_model": ""},
    "dpo": {"step2_model": ""},
    "ppo": {"step3_actor": "actor_", "step3_critic": "critic_"},
}

Curves = dict[tuple[str, str], list[tuple[int, float]]]


def single(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def read_board(board: Path) -> Curves:
    curves: Curves = {}
    for folder in {file.parent for file in board.rglob("*tfevents*")}:
        run = EventAccumulator(str(folder)).Reload()
        for tag in run.PluginTagToContent("scalars"):
            points = [(event.step, event.tensor_proto.float_val[0]) for event in run.Tensors(tag)]
            curves[str(folder.relative_to(board)), tag] = points
    return curves


def read_metrics(command: str, output: Path) -> Curves:
    curves: Curves = {}

    def add(folder: str, tag: str, x: int, y: float) -> None:
        curves.setdefault((folder, tag), []).append((x, single(y)))

    for line in map(json.loads, (output / "metrics.jsonl").read_text().splitlines()):
        event, step = line.pop("event"), line.pop("step")
        if event == "summary":
            continue
        for key, value in line.items():
            add(f"quartet/{command}/{event}", f"{event}/{key}", step, value)
        if event == "eval":
            continue
        for job, prefix in JOBS[command].items():
            folder = f"ds_tensorboard_logs/{job}_tensorboard"
            for key, tag in ENGINE_TAGS.items():
                add(folder, f"Train/Samples/{tag}", step * BATCH, line[prefix + key])
        for tag in PPO_TAGS if command == "ppo" else []:
            add("step3_tensorboard_logs", tag, step - 1, line[tag])
    return curves


def abandon(words: list[str], work: Path, output: Path) -> None:
    """Kills a run and removes its newest checkpoint, so that steps must be taken again."""
    # The small pipe holds the run back, so that it cannot finish first.
    with subprocess.Popen(
        words, cwd=work, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0, pipesize=4096
    ) as run:
        assert run.stdout
        if not any(line.startswith(b"Beginning of Epoch 4/") for line in run.stdout):
            raise SystemExit(f"{' '.join(words)} ended early")
        run.kill()
    steps = [path.name.removeprefix("step-") for path in output.glob("checkpoints/step-*")]
    newest = max(filter(str.isdigit, steps), key=int)
    shutil.rmtree(output / "checkpoints" / f"step-{newest}")


def check(quartet: Path, work: Path, command: str, flags: str, resume: bool = False) -> None:
    """The folders are reused, so a second run of a command must hide the first."""
    line = (
        f"{command} {flags} --data_path rows.jsonl --eval_data_path rows.jsonl --device cpu "
        f"--threads 1 --num_train_epochs {EPOCHS} --output_dir {command} "
        f"--enable_tensorboard --tensorboard_path board/{command}"
    )
    words = [str(quartet), *line.split()]
    if resume:
        new_run = work / command / ".new-run"
        abandon([*words, "--overwrite", "--save_steps", str(ROWS // BATCH)], work, new_run)
        words += ["--resume"]
    done = subprocess.run(words, cwd=work, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"quartet {line} failed:\n{done.stderr}")
    if resume and "Beginning of Epoch 1/" in done.stdout:
        raise SystemExit(f"{command} did not resume")
    found, wanted = read_board(work / "board" / command), read_metrics(command, work / command)
    for name in sorted(found.keys() | wanted.keys()):
        if found.get(name) != wanted.get(name):
            raise SystemExit(f"{command}: {name} is {found.get(name)}, not {wanted.get(name)}")
    if len(found[f"quartet/{command}/train", "train/seconds"]) != EPOCHS * ROWS // BATCH:
        raise SystemExit(f"{command}: steps are missing")
    print(f"{command}{', resumed' * resume}: {len(found)} curves agree with metrics.jsonl")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quartet", type=Path, required=True, help="the program")
    quartet = parser.parse_args().quartet.resolve()
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # it warns of each restart
    one_model = f"--model_name_or_path model --random_init --per_device_train_batch_size {BATCH}"
    ppo = (
        "--actor_model_name_or_path sft --critic_model_name_or_path reward --max_answer_seq_len 4 "
        f"--per_device_generation_batch_size {BATCH} --per_device_training_batch_size {BATCH}"
    )
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (work / "model").symlink_to(EXAMPLES / "tiny-model")
        rows = [{"prompt": f"{i}+1=", "chosen": f"{i + 1}", "rejected": "no"} for i in range(ROWS)]
        (work / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        for command in JOBS:
            check(quartet, work, command, ppo if command == "ppo" else one_model)
        check(quartet, work, "ppo", ppo + " --seed 1", resume=True)
        check(quartet, work, "sft", one_model + " --seed 1", resume=True)


if __name__ == "__main__":
    main()
