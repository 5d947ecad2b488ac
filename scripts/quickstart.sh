#!/usr/bin/env bash
# From a fresh Debian or Ubuntu machine to a model trained through all three steps.
# usage: quickstart.sh [OUTPUT] [flags of `quartet pipeline`]
# Run again, it goes on from where it stopped; with --overwrite it starts afresh.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$(readlink -f "$0")")/lib.sh"

output=output/quickstart
if (($# > 0)) && [[ $1 != -* ]]; then
    output=$1
    shift
fi
examples=$ROOT/scripts/examples
ensure_built

# Fetching the tokenizer alone tells quickly whether the Hub answers.
if problem=$("$QUARTET" tokenize --model_name_or_path "$EXAMPLE_MODEL" 2>&1 </dev/null); then
    note "Training $EXAMPLE_MODEL on the model-written example data in $examples."
    recipe=(--model_name_or_path "$EXAMPLE_MODEL" --max_answer_seq_len 32)
    steps=("--num_train_epochs 2" "" "--num_train_epochs 2")
else
    note "${problem##*quartet: error: }"
    note "The Hub cannot be reached, so a small model is trained from scratch instead."
    recipe=(--model_name_or_path "$examples/tiny-model" --random_init --max_answer_seq_len 112)
    steps=("--num_train_epochs 20 --learning_rate 3e-3" "--num_train_epochs 3"
        "--num_train_epochs 10 --actor_learning_rate 1e-4")
fi
# scripts/reproduce.sh sets these three.
recipe+=(--step1_args "${steps[0]} ${STEP1_ARGS:-}" --step2_args "${steps[1]} ${STEP2_ARGS:-}"
    --step3_args "${steps[2]} ${STEP3_ARGS:-}")
recipe+=(--allow_weak_reward_model) # it is to show all three steps, however short flags make them
[[ " $* " == *" --overwrite "* ]] || recipe+=(--resume)
exec "$QUARTET" pipeline "${recipe[@]}" --data_path "$examples/train.jsonl" \
    --eval_data_path "$examples/eval.jsonl" --output_dir "$output" "$@"
