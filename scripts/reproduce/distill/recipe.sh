#!/usr/bin/env bash
# On-policy distillation: a base model learns from prompts alone to reply as its instruct model does.
# scripts/reproduce.sh starts it, and sets the variables in capitals.
set -euo pipefail

examples=$ROOT/scripts/examples
read -ra step3_args <<<"${STEP3_ARGS:-}"

"$QUARTET" distill --model_name_or_path HuggingFaceTB/SmolLM2-135M \
    --teacher_model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct --chat_template chatml \
    --data_path "$examples/train.jsonl" --eval_data_path "$examples/eval.jsonl" \
    --per_device_train_batch_size 8 --max_completion_length 16 --max_steps 16 \
    --seed "$SEED" --output_dir "$OUTPUT_DIR/step3" "${step3_args[@]}"

"$PYTHON" "$EXAMPLE_DIR/teacher_kl.py" "$OUTPUT_DIR"
