#include "orchestrator/settings.h"

#include "engine/optim/schedule.h"

const Settings default_settings = {
    .model = {.learning_rate = AUTO},
    .critic = {.learning_rate = AUTO},
    .max_seq_len = AUTO,
    .max_prompt_seq_len = AUTO,
    .max_answer_seq_len = AUTO,
    .train_batch_size = 16,
    .eval_batch_size = 16,
    .generation_batch_size = 16,
    .gradient_accumulation_steps = 1,
    .num_train_epochs = 1,
    .max_steps = AUTO,
    .num_warmup_steps = AUTO,
    .lr_scheduler_type = SCHEDULE_COSINE,
    .seed = 1234,
    .temperature = 1,
    .ppo = {.generation_batches = 1,
            .epochs = 1,
            .kl_coef = 0.1,
            .clip_reward = 5,
            .cliprange = 0.2,
            .cliprange_value = 0.2,
            .gamma = 1,
            .lam = 0.95},
    .threads = AUTO,
    .micro_batch_tokens = 1024,
    .max_shard_size = (uint64_t)5 << 30,
    .print_answers_interval = 1,
};
