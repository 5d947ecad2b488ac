"""Measures what offloading saves and costs, and fails if a target is missed."""

import argparse
import json
import os
import shutil
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import contenders
from compare import BENCH, check_rows, processor, run
from process import execute
from workloads import Job, read_rows

GIB, MIB = 2**30, 2**20
REWARD_MODEL_BYTES = 4 * 134_515_584
CAPACITY_DISK_BYTES = 38 * GIB  # the swap, and the saved models
LLAMA_3_8B: dict[str, Any] = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": False,
}


@dataclass(frozen=True)
class Measured:
    steps: list[dict[str, Any]]
    summary: dict[str, Any]
    peak: float  # bytes, as the parent process sees it

    def mean(self, key: str) -> float:
        return fmean(step[key] for step in self.steps)


@dataclass
class Bench:
    quartet: Path
    data: Path
    work: Path
    threads: int
    missed: int = 0

    def judge(self, figure: str, met: bool) -> None:
        print(f"  {figure}: {'met' if met else 'MISSED'}")
        self.missed += not met

    def measure(self, label: str, command: list[str]) -> Measured:
        with tempfile.TemporaryDirectory(dir=self.work) as output:
            peak = run([*command, f"--output_dir={output}", "--save_total_limit=0"], {}) * GIB
            lines = read_rows(Path(output, "metrics.jsonl"))
        result = Measured([line for line in lines if line["event"] == "train"], lines[-1], peak)
        planned = result.summary["planned_host_bytes"]
        print(
            f"  {label:34}{result.mean('seconds'):8.2f} s a step, peak {peak / GIB:.3f} GiB,"
            f" plan {planned / GIB:.3f} GiB ({planned / peak - 1:+.1%})"
        )
        if not peak <= planned:
            self.judge("the peak is within the plan", False)
        return result

    def workload(self, name: str) -> list[str]:
        job = Job(name, self.data / "bench" / "workload.jsonl", self.work / "reward", self.threads)
        check_rows(job.rows)
        return contenders.quartet(self.quartet, job).command


def frozen(bench: Bench) -> None:
    """The PPO workload with the frozen models in the swap."""
    ppo = bench.workload("ppo")
    run([sys.executable, str(BENCH / "make_reward_model.py"), str(bench.work / "reward")], {})
    resident = bench.measure("nothing offloaded", ppo)
    both = bench.measure(
        "reference and reward model", [*ppo, "--offload_reference_model", "--offload_reward_model"]
    )
    reward = bench.measure("reward model", [*ppo, "--offload_reward_model"])
    saved = (resident.peak - reward.peak) / REWARD_MODEL_BYTES
    bench.judge(f"{saved:.0%} of the reward model's size is saved; target 70%", saved >= 0.7)
    slowdown = both.mean("seconds") / resident.mean("seconds") - 1
    extra = both.mean("score_seconds") - resident.mean("score_seconds")
    print(f"  scoring, where they are read, takes {extra:+.2f} s a step")
    bench.judge(f"with both, a step takes {slowdown:+.1%}; target at most +5%", slowdown <= 0.05)


def lora(bench: Bench) -> None:
    """The PPO workload with only LoRA of rank 8 trained, against all weights; both recompute."""
    ppo = [*bench.workload("ppo"), "--max_steps=2"]
    ppo += ["--actor_gradient_checkpointing", "--critic_gradient_checkpointing"]
    if not (bench.work / "reward").exists():
        run([sys.executable, str(BENCH / "make_reward_model.py"), str(bench.work / "reward")], {})
    full = bench.measure("all weights", ppo)
    flags = ["--actor_lora_dim=8", "--critic_lora_dim=8", "--only_optimize_lora"]
    share = bench.measure("only LoRA", [*ppo, *flags]).peak / full.peak
    bench.judge(f"it takes {share:.0%} of the memory; target under 40%", share < 0.4)


def fio_rate(folder: Path, direction: str) -> float:
    """Sequential bytes a second, with fio's buffers on huge pages as the swap's are."""
    command = ["fio", "--name=rate", "--ioengine=libaio", "--direct=1", "--output-format=json"]
    command += [f"--directory={folder}", f"--rw={direction}", "--size=1G", "--loops=4"]
    command += ["--bs=1M", "--iodepth=32", "--scramble_buffers=0", "--overwrite=1"]
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    output = subprocess.run(command, env=environment, capture_output=True, check=True)
    return float(json.loads(output.stdout)["jobs"][0][direction]["bw_bytes"])


def optimizer(bench: Bench) -> None:
    """The SFT workload with the optimizer in the swap, against its passes plus its transfers."""
    resident = bench.measure("nothing offloaded", bench.workload("sft"))
    offloaded = bench.measure("optimizer", [*bench.workload("sft"), "--offload"])
    floor = resident.mean("seconds") - resident.mean("update_seconds")
    print(f"  forward and backward: {floor:.2f} s")
    for direction, key in (("write", "swap_written_bytes"), ("read", "swap_read_bytes")):
        moved = offloaded.summary[key] / len(offloaded.steps)
        rate = fio_rate(bench.work, direction)
        print(f"  {direction}: {moved / 1e9:.2f} GB a step; fio does {rate / 1e9:.2f} GB/s")
        floor += moved / rate
    ratio = offloaded.mean("seconds") / floor
    bench.judge(f"a step takes {ratio:.2f} times their sum; target at most 1.1", ratio <= 1.1)


def weightless_model(bench: Bench, name: str) -> Path:
    folder = shutil.copytree(bench.data / "models" / "opt-1.3b", bench.work / name)
    folder.chmod(0o700)
    (folder / "config.json").unlink()
    shutil.copy(bench.data / "models" / name / "config.json", folder)
    return folder


def write_rows(path: Path, count: int, prompt: int, answer: int) -> Path:
    """Of so many tokens, with OPT's BOS and EOS. Rows that began alike would be computed once."""
    texts = (f" {letter}" * (prompt - 1) for letter in string.ascii_letters[:count])
    rows = ({"prompt": text, "chosen": " b" * (answer - 1)} for text in texts)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def capacity(bench: Bench) -> None:
    """Full-parameter training of OPT-1.3B, with an OPT-350M critic, in little memory."""
    if shutil.disk_usage(bench.work).free < CAPACITY_DISK_BYTES:
        sys.exit(f"error: capacity needs {CAPACITY_DISK_BYTES // GIB} GiB free in {bench.work}")
    actor, critic = weightless_model(bench, "opt-1.3b"), weightless_model(bench, "opt-350m")
    rows = write_rows(bench.work / "rows.jsonl", 4, prompt=128, answer=384)
    shared = ["--random_init", "--dtype=bf16", f"--data_path={rows}", f"--nvme_path={bench.work}"]
    shared += [f"--threads={bench.threads}"]
    sft = contenders.flags(
        model_name_or_path=actor, per_device_train_batch_size=2, train_on="all", max_steps=1
    )
    ppo = contenders.flags(
        actor_model_name_or_path=actor,
        critic_model_name_or_path=critic,
        per_device_generation_batch_size=4,
        per_device_training_batch_size=4,
        max_prompt_seq_len=128,
        max_answer_seq_len=128,
        max_steps=2,
    )
    for name, flags, gib, tokens in (
        ("sft", sft, 1, 1024),
        ("ppo", [*ppo, "--ignore_eos"], 4, 1024),
    ):
        command = [str(bench.quartet), name, *shared, *flags, f"--memory_budget={gib}G"]
        result = bench.measure(f"{name}, budget {gib} GiB", command)
        assert result.mean("tokens") == tokens
        bench.judge(f"peak under {gib} GiB", result.peak < gib * GIB)
        slack = result.summary["planned_host_bytes"] - result.peak
        bench.judge("plan at most 15% plus 64 MiB above", slack <= 0.15 * result.peak + 64 * MIB)


def reshaped_model(bench: Bench, source: str, name: str, **changes: object) -> Path:
    """The config of a model of the test data, with changes, and OPT's tokenizer."""
    folder = weightless_model(bench, source).rename(bench.work / name)
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").unlink()
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def swap_bytes(result: Measured) -> int:
    return int(result.summary["swap_read_bytes"] + result.summary["swap_written_bytes"])


def accumulation(bench: Bench) -> None:
    """SFT of OPT-125M's shape all in the swap, with 8 micro-batches of 1,024 tokens an update."""
    rows = write_rows(bench.work / "long_rows.jsonl", 32, prompt=128, answer=384)
    for tied in (True, False):
        print(f"  with {'a tied' if tied else 'its own'} head")
        model = reshaped_model(bench, "opt-125m", f"tied-{tied}", tie_word_embeddings=tied)
        sft = [str(bench.quartet), "sft", "--random_init", "--dtype=fp32", "--train_on=all"]
        sft += contenders.flags(
            model_name_or_path=model,
            data_path=rows,
            threads=bench.threads,
            per_device_train_batch_size=2,
        )
        swapped = [*sft, "--offload_param=nvme", "--offload_optimizer=nvme", "--memory_budget=6G"]
        swapped += [f"--nvme_path={bench.work}"]
        eight = ["--gradient_accumulation_steps=8", "--max_steps=2"]
        resident = bench.measure("8, nothing offloaded", [*sft, *eight])
        many = bench.measure("8, in the swap", [*swapped, *eight])
        one = bench.measure("1, in the swap", [*swapped, "--max_steps=2"])
        step = swap_bytes(one) - swap_bytes(bench.measure("once", [*swapped, "--max_steps=1"]))
        traffic = 1 + (swap_bytes(many) - swap_bytes(one)) / 2 / step
        # Only the resident run has touched its activations' memory before the first step.
        slowdown = many.steps[-1]["seconds"] / resident.steps[-1]["seconds"]
        figures = [[(s["loss"], s["grad_norm"]) for s in each.steps] for each in (resident, many)]
        bench.judge("losses and norms have the same bits", figures[0] == figures[1])
        bench.judge(f"{traffic:.2f} times the traffic of 1; target at most 1.2", traffic <= 1.2)
        bench.judge(
            f"step 2 takes {slowdown:.2f} times as long; target at most 1.15", slowdown <= 1.15
        )


def large_actor(bench: Bench) -> None:
    """Full-parameter PPO of Qwen2.5-3B's shape, or as many of its layers as the disk holds, with
    Qwen2.5-0.5B's as critic and reward model, in 4 GiB."""
    layers, layer_parameters, table_parameters, critic_parameters = 36, 77.1e6, 311.2e6, 494e6
    disk_per_parameter = 22  # 18 to train in bf16, 2 for the frozen twin, and 2 to save
    room = (shutil.disk_usage(bench.work).free - 3 * GIB) / disk_per_parameter
    fitting = min(layers, int((room - table_parameters - critic_parameters) / layer_parameters))
    if fitting < 1:
        sys.exit(f"error: large_actor needs 21 GiB free in {bench.work}")
    critic = reshaped_model(bench, "qwen2.5-0.5b", "critic", bos_token_id=2, eos_token_id=2)
    rows = write_rows(bench.work / "prompts.jsonl", 2, prompt=240, answer=2)

    def ppo(name: str, depth: int) -> list[str]:
        shape = {"hidden_size": 2048, "intermediate_size": 11008, "num_attention_heads": 16}
        shape |= {"num_hidden_layers": depth, "bos_token_id": 2, "eos_token_id": 2}
        flags = contenders.flags(
            actor_model_name_or_path=reshaped_model(bench, "qwen2.5-0.5b", name, **shape),
            critic_model_name_or_path=critic,
            data_path=rows,
            per_device_generation_batch_size=2,
            per_device_training_batch_size=2,
            max_prompt_seq_len=240,
            max_answer_seq_len=16,
            max_steps=1,
            dtype="bf16",
            memory_budget="4G",
            nvme_path=bench.work,
            threads=bench.threads,
        )
        return [str(bench.quartet), "ppo", "--random_init", "--ignore_eos", *flags]

    # It prints its plan before it finds the disk too small.
    subprocess.run([*ppo("planned", layers), "--dry_run"], check=fitting == layers)
    size = (table_parameters + fitting * layer_parameters) / 1e9
    result = bench.measure(f"{fitting} of {layers} layers, {size:.2f}B", ppo("actor", fitting))
    bench.judge("peak under 4 GiB", result.peak < 4 * GIB)


def llama_3_8b(bench: Bench, share: int) -> Path:
    """With one in `share` of its layers and of its vocabulary, and a token for each byte."""
    folder = bench.work / f"llama-{share}"
    folder.mkdir()
    for path in (BENCH.parent / "scripts" / "examples" / "tiny-model").glob("tokenizer*"):
        shutil.copy(path, folder)
    cut = {key: LLAMA_3_8B[key] // share for key in ("num_hidden_layers", "vocab_size")}
    (folder / "config.json").write_text(json.dumps(LLAMA_3_8B | cut | {"eos_token_id": 256}))
    return folder


def qlora(bench: Bench) -> None:
    """PPO with LoRA on Llama-3-8B's shape: four roles on one 4-bit base, 2 texts of 256 tokens."""
    model, rows = llama_3_8b(bench, 1), bench.work / "prompts.jsonl"
    rows.write_text("".join(json.dumps({"prompt": letter * 128}) + "\n" for letter in "ab"))
    flags = contenders.flags(
        actor_model_name_or_path=model,
        critic_model_name_or_path=model,
        data_path=rows,
        per_device_generation_batch_size=2,
        per_device_training_batch_size=2,
        max_prompt_seq_len=128,
        max_answer_seq_len=128,
        max_steps=1,
        lora_r=8,
        dtype="bf16",
        memory_budget="7G",
        threads=bench.threads,
    )
    # Without a folder there can be no swap, and no metrics.jsonl either.
    flags += ["--load_in_4bit", "--random_init", "--ignore_eos", "--no_save", "--verbose"]
    done = execute([str(bench.quartet), "ppo", *flags])
    for line in (done.stderr + done.stdout).splitlines():
        if line.startswith("peak:") or " => Latency" in line:
            print(f"  {line}")
    bench.judge(f"the peak is {done.peak_gib:.2f} GiB; target at most 7", done.peak_gib <= 7)


def seconds_a_token(command: list[str], tokens: int) -> float:
    """`generate` prints eight batches at a time. Those after the first eight count, so that
    loading does not."""
    command = [*command, f"--max_new_tokens={tokens}", "--ignore_eos"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        ends = [time.perf_counter() for _ in child.stdout or ()]
    if child.returncode != 0:
        sys.exit(f"error: status {child.returncode} from {' '.join(command)}")
    if not (later := sum(end > ends[0] + 0.05 for end in ends)):
        sys.exit(f"error: all answers came at once from {' '.join(command)}")
    return (ends[-1] - ends[0]) / later / tokens


def decoding(bench: Bench) -> None:
    """One answer at a time from a quarter of Llama-3-8B's shape, 3.5 GiB in bf16, and in 4 bits."""
    rows = bench.work / "letters.jsonl"
    rows.write_text("".join(json.dumps({"prompt": letter}) + "\n" for letter in "abcdefghij"))
    command = [str(bench.quartet), "generate", "--random_init"] + contenders.flags(
        model_name_or_path=llama_3_8b(bench, 4),
        data_path=rows,
        per_device_generation_batch_size=1,
        dtype="bf16",
        threads=bench.threads,
    )
    plain, four = (seconds_a_token(command + flags, 32) for flags in ([], ["--load_in_4bit"]))
    print(f"  a token takes {1e3 * plain:.1f} ms from bf16, and {1e3 * four:.1f} ms from 4 bits")
    bench.judge(f"{plain / four:.2f} times as fast; target at least 2", plain >= 2 * four)


PARTS: dict[str, Callable[[Bench], None]] = {
    part.__name__: part
    for part in (frozen, lora, optimizer, capacity, qlora, decoding, accumulation, large_actor)
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/offload.sh", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS), help="default: all")
    parser.add_argument("--nvme_path", default="/var/tmp", metavar="DIR")
    parser.add_argument("--data_dir", type=Path, required=True, metavar="DIR")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), metavar="N")
    parser.add_argument("--quartet", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown part: {', '.join(sorted(unknown))}")
    print(f"{processor()}, {args.threads} threads")
    with tempfile.TemporaryDirectory(dir=args.nvme_path) as work:
        bench = Bench(args.quartet, args.data_dir, Path(work), args.threads)
        for name in args.parts or PARTS:
            print(f"\n{PARTS[name].__doc__}")
            PARTS[name](bench)
    return 1 if bench.missed else 0


if __name__ == "__main__":
    sys.exit(main())
