#!/usr/bin/env bash
# GRPO over two turns: a base model learns to call a tool, and to answer with its result.
# scripts/reproduce.sh starts it, and sets the variables in capitals.
set -euo pipefail

data=$OUTPUT_DIR/data
read -ra more_flags <<<"$STEP3_ARGS"

"$PYTHON" "$EXAMPLE_DIR/lockers.py" "$data"

"$QUARTET" grpo --model_name_or_path distilbert/distilgpt2 \
    --reward_command "$EXAMPLE_DIR/tool.py" --reward_checker number --max_turns 2 --stop $'\n' \
    --data_path "$data/prompts.jsonl" --eval_data_path "$data/prompts_eval.jsonl" \
    --per_device_generation_batch_size 4 --per_device_training_batch_size 4 \
    --max_answer_seq_len 12 --temperature 0.7 --max_steps 12 \
    --seed "$SEED" --output_dir "$OUTPUT_DIR/step3" "${more_flags[@]}"

"$QUARTET" generate --model_name_or_path "$OUTPUT_DIR/step3" --data_path "$data/unaided.jsonl" \
    --max_new_tokens 1 --temperature 0 >"$OUTPUT_DIR/unaided_samples.jsonl"
"$PYTHON" "$EXAMPLE_DIR/held_out.py" "$OUTPUT_DIR"
