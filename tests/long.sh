#!/usr/bin/env bash
# What .ci/run has no time for: the full sweeps, and learning on more seeds.
#
#   tests/long.sh [STAGE... | --from STAGE | --list]
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$(readlink -f "$0")")/../scripts/lib.sh"
# shellcheck source=tests/support/stages.sh
source "$ROOT/tests/support/stages.sh"

# in_full PROGRAM ARGUMENT...: a test program, with whole sweeps and 500 seeds for each property.
in_full() {
    built env QUARTET_LONG=1 QUARTET_ROUNDS=500 OMP_WAIT_POLICY=passive "$ROOT/build/tests/$1" "${@:2}"
}

# in_copies COUNT PROGRAM: a sweep that mostly waits for the drive. Each copy takes a part.
in_copies() {
    built true
    seq "$1" | xargs -P "$1" -I FIRST "$ROOT/build/tests/$2" FIRST "$1"
}

transformers_4_reads_saved_folders() {
    ensure_python
    "$PYTHON" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
        --target "$work" transformers==4.57.1 tokenizers==0.22.2 huggingface_hub==0.36.2
    oracle configs --quartet "$QUARTET" --data_dir "$TEST_DATA" --transformers_4 "$work"
}

mlflow_server_has_each_step_once() {
    ensure_python
    "$PYTHON" -m venv "$work/venv"
    "$work/venv/bin/pip" install --quiet --disable-pip-version-check mlflow==3.19.0
    oracle mlflow --quartet "$QUARTET" --mlflow "$work/venv/bin/mlflow"
}

# With the advantage's sign flipped, PPO must miss its bands, and not by crashing on the way.
sentiment_then_flipped() {
    example sentiment "$@"
    QUARTET=$ROOT/build/tests/e2e/quartet_flipped built no example sentiment "$@" --from_step 3
    [[ -s $work/sentiment/figures.json ]]
}

llamacpp_reads_exported_files() {
    ensure_llamacpp
    oracle gguf --quartet "$QUARTET" --llamacpp "$LLAMACPP" --data_dir "$TEST_DATA"
}

stage build alone built true
stage gpu_check alone built tests/e2e/cuda/rehearse.sh
stage sanitizers alone scripts/test.sh --sanitizers --slow # .ci/run has the others

# The longest come first, so that both cores end together. .ci/run has the examples' default seed.
stage sentiment_2_flipped paired sentiment_then_flipped --seed 2
stage sentiment_1 paired example sentiment --seed 1
stage verifiable paired example verifiable
stage lookup paired example lookup
stage distill paired example distill
stage quickstart_1 paired example quickstart --seed 1
stage quickstart_2 paired example quickstart --seed 2
stage install paired tests/e2e/install.sh --full
stage aarch64 paired tests/engine/device/aarch64.sh
stage ppo_defaults paired built python3 bench/ppo_defaults.py --quartet "$QUARTET"
stage cuda_streams paired in_full engine/device/cuda/test_cuda_streams every
stage cuda_ops paired in_full engine/device/cuda/test_cuda_ops 20
stage offload_faults paired in_copies 16 engine/zero/test_offload_faults
stage failing_calls paired in_copies 6 e2e/checkpoint/test_failing_calls
stage thread_sanitizer paired tests/e2e/checkpoint/tsan.sh
stage families paired oracle families --quartet "$QUARTET" --long
stage peft paired oracle peft --quartet "$QUARTET" --long
stage gguf paired llamacpp_reads_exported_files
stage quantization paired oracle quantization --quartet "$QUARTET" --long
stage mixtures paired oracle mixtures --quartet "$QUARTET"
stage tokenizers paired oracle tokenizers --quartet "$QUARTET" --data_dir "$TEST_DATA" --long
stage tool_calls paired oracle tool_calls --quartet "$QUARTET"
stage turns paired oracle turns --quartet "$QUARTET" --render_observations "$ROOT"/build/tests/reward/render_observations --long
stage learned_tokens paired oracle learned_tokens --quartet "$QUARTET"
stage templates paired oracle templates --quartet "$QUARTET" --long
stage jinja paired oracle jinja --render_templates "$ROOT"/build/tests/data/jinja/render_templates --long
stage containers paired oracle containers --dump_records "$ROOT"/build/tests/data/formats/dump_records --long
stage workbooks paired oracle workbooks --dump_records "$ROOT"/build/tests/data/formats/dump_records
stage torch_files paired oracle torch_files --copy_tensors "$ROOT"/build/tests/engine/weights/copy_tensors --long
stage added_tokens paired oracle added_tokens --data_dir "$TEST_DATA" \
    --resave_tokenizer "$ROOT"/build/tests/data/tokenizer/resave_tokenizer
stage transformers_4 paired transformers_4_reads_saved_folders
stage mlflow paired mlflow_server_has_each_step_once
for program in e2e/ranks/test_ranks e2e/cuda/test_cuda_ranks \
    e2e/deepspeed/test_upstream_{scripts,matrix} \
    e2e/checkpoint/test_{kills,run_health,checkpoint_format,overwrite} \
    engine/model/test_quantized engine/device/cuda/cudnn/test_cudnn_graphs \
    data/tokenizer/test_tokenizer_round_trips data/rows/test_random_splits engine/swap/test_swap_ranges; do
    stage "${program##*/test_}" paired in_full "$program"
done

run_stages long "$@"
