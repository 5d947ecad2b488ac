#!/usr/bin/env bash
# GRPO against a checker program: a base model learns to name the largest of three numbers.
# scripts/reproduce.sh starts it, and sets the variables in capitals.
set -euo pipefail

model=HuggingFaceTB/SmolLM2-135M
data=$OUTPUT_DIR/data
answer_tokens=4
read -ra step3_args <<<"${STEP3_ARGS:-}"

# sample MODEL NAME: one answer for each question that neither training nor evaluation has seen.
sample() {
    "$QUARTET" generate --model_name_or_path "$1" --data_path "$data/prompts_test.jsonl" \
        --max_new_tokens "$answer_tokens" --temperature 1 --seed "$SEED" \
        >"$OUTPUT_DIR/$2_samples.jsonl"
}

"$PYTHON" "$EXAMPLE_DIR/questions.py" "$data"

"$QUARTET" ppo --actor_model_name_or_path "$model" --advantage grpo --num_samples_per_prompt 8 \
    --reward_command "$EXAMPLE_DIR/checker.py" \
    --data_path "$data/prompts.jsonl" --eval_data_path "$data/prompts_eval.jsonl" \
    --per_device_generation_batch_size 8 --per_device_training_batch_size 8 \
    --max_answer_seq_len "$answer_tokens" --max_steps 24 --eval_interval 8 \
    --seed "$SEED" --output_dir "$OUTPUT_DIR/step3" "${step3_args[@]}"

sample "$model" base
sample "$OUTPUT_DIR/step3/actor" grpo
"$PYTHON" "$EXAMPLE_DIR/pass_rate.py" "$OUTPUT_DIR"
