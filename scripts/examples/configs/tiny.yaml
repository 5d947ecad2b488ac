# All three steps on a small model from scratch, with no network. From the folder that has scripts/:
#   quartet pipeline --config scripts/examples/configs/tiny.yaml
model_name_or_path: scripts/examples/tiny-model
random_init: true
data_path: scripts/examples/train.jsonl
eval_data_path: scripts/examples/eval.jsonl
max_answer_seq_len: 112
allow_weak_reward_model: true # to show all three steps, however short flags make them

sft:
  num_train_epochs: 20
  learning_rate: 3.0e-3
reward:
  num_train_epochs: 3
ppo:
  num_train_epochs: 10
  actor_learning_rate: 1.0e-4
