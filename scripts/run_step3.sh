#!/usr/bin/env bash
# Step 3: PPO. An empty argument means its default.
set -euo pipefail
# shellcheck source=scripts/step.sh
source "$(dirname "$(readlink -f "$0")")/step.sh"

read_arguments ppo "[ACTOR [CRITIC [ACTOR_STAGE [CRITIC_STAGE [OUTPUT]]]]]" 5 "$@"
choose_output "${POSITIONAL[4]:-output/step3}"

# Step 2's model is only looked for where the run cannot do without it.
needs_critic() {
    ! has_flag --reward_command && ! has_flag --reward_url &&
        ! { has_flag --reward_model_name_or_path && [[ $(flag_value --advantage) =~ ^(grpo|rloo)$ ]]; }
}

models=()
if [[ -n ${POSITIONAL[0]:-} ]] || ! $RESUMED; then
    choose_model --actor_model_name_or_path "${POSITIONAL[0]:-}" 1
    models+=(--actor_model_name_or_path="$MODEL")
fi
if [[ -n ${POSITIONAL[1]:-} ]] || { ! $RESUMED && needs_critic; }; then
    choose_model --critic_model_name_or_path "${POSITIONAL[1]:-}" 2
    models+=(--critic_model_name_or_path="$MODEL")
fi
choose_stage --actor_zero_stage "${POSITIONAL[2]:-}"
choose_stage --critic_zero_stage "${POSITIONAL[3]:-}"
run_step "${models[@]}" "${STAGES[@]}"
