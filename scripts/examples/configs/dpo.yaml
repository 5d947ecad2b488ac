# An instruct model learns to prefer the warm replies. From the folder that has scripts/:
#   quartet dpo --config scripts/examples/configs/dpo.yaml
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
data_path: scripts/examples/train.jsonl
eval_data_path: scripts/examples/eval.jsonl
loss_type: sigmoid
beta: 0.1
