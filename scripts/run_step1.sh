#!/usr/bin/env bash
# Step 1: supervised fine-tuning. An empty argument means its default.
set -euo pipefail
# shellcheck source=scripts/step.sh
source "$(dirname "$(readlink -f "$0")")/step.sh"

read_arguments sft "[OUTPUT [ZERO_STAGE]]" 2 "$@"
choose_output "${POSITIONAL[0]:-output/step1}"
model=()
if ! has_inputs; then
    has_flag --model_name_or_path || note "No --model_name_or_path given: using $EXAMPLE_MODEL."
    model=(--model_name_or_path="$EXAMPLE_MODEL")
fi
choose_stage --zero_stage "${POSITIONAL[1]:-}"
run_step "${model[@]}" "${STAGES[@]}"
