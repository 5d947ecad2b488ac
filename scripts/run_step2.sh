#!/usr/bin/env bash
# Step 2: the reward model. An empty argument means its default.
set -euo pipefail
# shellcheck source=scripts/step.sh
source "$(dirname "$(readlink -f "$0")")/step.sh"

read_arguments reward "[OUTPUT [ZERO_STAGE]]" 2 "$@"
choose_output "${POSITIONAL[0]:-output/step2}"
model=()
if ! has_inputs; then
    choose_model --model_name_or_path "" 1
    model=(--model_name_or_path="$MODEL")
fi
choose_stage --zero_stage "${POSITIONAL[1]:-}"
run_step "${model[@]}" "${STAGES[@]}"
