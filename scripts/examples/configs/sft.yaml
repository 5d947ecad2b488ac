# An instruct model learns the warm replies. From the folder that has scripts/:
#   quartet sft --config scripts/examples/configs/sft.yaml
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
data_path: scripts/examples/train.jsonl
eval_data_path: scripts/examples/eval.jsonl
report_to: tensorboard
