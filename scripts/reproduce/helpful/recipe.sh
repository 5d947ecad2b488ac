#!/usr/bin/env bash
# What a newcomer does: an instruct model, 800 pairs, and `quartet pipeline` with no tuning flag.
# scripts/reproduce.sh starts it, and sets the variables in capitals.
set -euo pipefail

model=HuggingFaceTB/SmolLM2-135M-Instruct
data=$OUTPUT_DIR/data

"$PYTHON" "$EXAMPLE_DIR/pick_pairs.py" --quartet "$QUARTET" --model "$model" "$data" \
    ${DATA_DIR:+"--source=$DATA_DIR"}

# --resume only keeps the steps that --from_step has left. 80 held-out pairs are too few to tell a
# reward model of this size from chance, so it is judged below, on 200 others.
"$QUARTET" pipeline --model_name_or_path "$model" --data_path "$data/pairs.jsonl" \
    --output_dir "$OUTPUT_DIR" --seed "$SEED" --resume --allow_weak_reward_model \
    --step1_args "$STEP1_ARGS" --step2_args "$STEP2_ARGS" --step3_args "$STEP3_ARGS"

"$QUARTET" score --model_name_or_path "$OUTPUT_DIR/step2" --data_path "$data/test_pairs.jsonl" \
    >"$OUTPUT_DIR/test_scores.jsonl"
for policy in step1 step3/actor; do
    "$QUARTET" generate --model_name_or_path "$OUTPUT_DIR/$policy" --seed "$SEED" --temperature 1 \
        --data_path <(head -n 96 "$data/test_pairs.jsonl") --max_new_tokens 48 \
        >"$OUTPUT_DIR/${policy%/*}_samples.jsonl"
done
"$PYTHON" "$EXAMPLE_DIR/appraise.py" "$OUTPUT_DIR"
