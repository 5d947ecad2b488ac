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
    recipe=(--config "$examples/configs/quickstart.yaml")
else
    note "${problem##*quartet: error: }"
    note "The Hub cannot be reached, so a small model is trained from scratch instead."
    recipe=(--config "$examples/configs/tiny.yaml" --model_name_or_path "$examples/tiny-model")
fi
[[ " $* " == *" --overwrite "* ]] || recipe+=(--resume)
exec "$QUARTET" pipeline "${recipe[@]}" --data_path "$examples/train.jsonl" \
    --eval_data_path "$examples/eval.jsonl" --output_dir "$output" "$@"
