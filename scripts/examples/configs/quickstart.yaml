# All three steps on distilgpt2, as the quickstart runs them. From the folder that has scripts/:
#   quartet pipeline --config scripts/examples/configs/quickstart.yaml
model_name_or_path: distilbert/distilgpt2
data_path: scripts/examples/train.jsonl
eval_data_path: scripts/examples/eval.jsonl
max_answer_seq_len: 32
allow_weak_reward_model: true # to show all three steps, however short flags make them

sft:
  num_train_epochs: 2
ppo:
  num_train_epochs: 2
