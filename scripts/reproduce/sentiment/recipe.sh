#!/usr/bin/env bash
# Teaches distilgpt2 to write positive film reviews, and writes $OUTPUT_DIR/figures.json.
# scripts/reproduce.sh starts it, and sets the variables in capitals.
# Every stage keeps Quartet's own AdamW: betas of 0.9 and 0.95, gradient norm clipped to 1.
# The bands come from a PyTorch loop with these settings, so none is left to a default.
set -euo pipefail

data=$OUTPUT_DIR/data
answer_tokens=24
common=(--seed "$SEED" --dtype fp32 --num_train_epochs 1
    --lr_scheduler_type cosine --num_warmup_steps 0)
supervised=("${common[@]}" --per_device_train_batch_size 16
    --learning_rate 1e-4 --weight_decay 0 --dropout 0)
read -ra step1_args <<<"${STEP1_ARGS:-}"
read -ra step2_args <<<"${STEP2_ARGS:-}"
read -ra step3_args <<<"${STEP3_ARGS:-}"

# sample MODEL NAME: one answer for each evaluation prompt.
sample() {
    "$QUARTET" generate --model_name_or_path "$1" --data_path "$data/prompts_eval.jsonl" \
        --max_new_tokens "$answer_tokens" --temperature 1 --seed "$SEED" \
        >"$OUTPUT_DIR/$2_samples.jsonl"
}

"$PYTHON" "$EXAMPLE_DIR/prepare.py" "$data" ${DATA_DIR:+"--source=$DATA_DIR"}

if ((FROM_STEP <= 1)); then
    "$ROOT/scripts/run_step1.sh" "$OUTPUT_DIR/step1" "${supervised[@]}" \
        --model_name_or_path distilbert/distilgpt2 --train_on all \
        --data_path "$data/sft.jsonl" --eval_data_path "$data/sft_eval.jsonl" "${step1_args[@]}"
fi

if ((FROM_STEP <= 2)); then
    "$ROOT/scripts/run_step2.sh" "$OUTPUT_DIR/step2" "${supervised[@]}" \
        --model_name_or_path "$OUTPUT_DIR/step1" --pair_loss end \
        --data_path "$data/pairs.jsonl" --eval_data_path "$data/pairs_eval.jsonl" "${step2_args[@]}"
fi

"$ROOT/scripts/run_step3.sh" "$OUTPUT_DIR/step1" "$OUTPUT_DIR/step2" 0 0 "$OUTPUT_DIR/step3" \
    "${common[@]}" --data_path "$data/prompts.jsonl" --offload_reward_model \
    --max_steps 48 --ppo_epochs 1 --max_answer_seq_len "$answer_tokens" \
    --kl_coef 0.1 --lam 0.95 --clip_reward 5 \
    --per_device_generation_batch_size 16 --per_device_training_batch_size 16 \
    --actor_learning_rate 5e-5 --actor_weight_decay 0 --actor_dropout 0 \
    --critic_learning_rate 5e-5 --critic_weight_decay 0 --critic_dropout 0 "${step3_args[@]}"

sample "$OUTPUT_DIR/step1" sft
sample "$OUTPUT_DIR/step3/actor" ppo
"$PYTHON" "$EXAMPLE_DIR/judge.py" "$OUTPUT_DIR"
