#include "orchestrator/options.h"

#include <stddef.h>

const char *const trainer_names[] = {"sft", "reward", "dpo", "ppo", "grpo", "kto", "distill", NULL};
const char *const bits_names[] = {"none", "4", "8", NULL};
