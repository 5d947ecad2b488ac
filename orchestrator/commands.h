/* The commands, each from its settings to its files. */
#pragma once

#include "base/status.h"
#include "orchestrator/settings.h"

MUST_USE Status sft_run(const Settings *settings);
MUST_USE Status reward_run(const Settings *settings);
MUST_USE Status ppo_run(const Settings *settings);
MUST_USE Status grpo_run(const Settings *settings);
MUST_USE Status distill_run(const Settings *settings);
MUST_USE Status dpo_run(const Settings *settings);
MUST_USE Status kto_run(const Settings *settings);

/* `stages` are the settings of steps 1 to 3. Their models are filled in where they are NULL. */
MUST_USE Status pipeline_run(const Settings *settings, const Settings stages[3]);

MUST_USE Status selftest_run(const Settings *settings);
MUST_USE Status estimate_run(const Settings *settings);

MUST_USE Status export_run(const Settings *settings);
MUST_USE Status eval_run(const Settings *settings);
MUST_USE Status chat_run(const Settings *settings);

/* These write JSON lines to stdout. */
MUST_USE Status generate_run(const Settings *settings);
MUST_USE Status best_of_run(const Settings *settings); /* generate's, with --best_of */
MUST_USE Status score_run(const Settings *settings);
MUST_USE Status data_run(const Settings *settings);
MUST_USE Status tokenize_run(const Settings *settings);
