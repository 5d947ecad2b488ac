#include "cli/flags/commands.h"

#include <string.h>

#define FLAGS "[flags]"

const CommandInfo command_table[] = {
    {"pipeline", PIPELINE, FLAGS, "Run sft, reward and ppo in turn."},
    {"sft", SFT, FLAGS, "Step 1: fine-tune a model on the chosen answers."},
    {"reward", REWARD, FLAGS, "Step 2: train a reward model on pairs of answers."},
    {"ppo", PPO, FLAGS, "Step 3: improve a model against a reward model."},
    {"grpo", GRPO, FLAGS, "Improve a model against a checker or a reward model, with no critic."},
    {"distill", DISTILL, FLAGS, "Teach a model a teacher's distribution, on its own answers."},
    {"dpo", DPO, FLAGS, "Instead of steps 2 and 3: train a model on pairs of answers directly."},
    {"kto", KTO, FLAGS, "Train a model on single answers that are marked good or bad."},
    {"report", REPORT, "DIR... [flags]", "Draw the runs in these folders on one HTML page."},
    {"export", EXPORT, FLAGS,
     "Write a model, an adapter or a checkpoint as a GGUF file or a folder."},
    {"chat", CHAT, FLAGS, "Talk to a model."},
    {"eval", EVAL, FLAGS, "Measure perplexity or accuracy, or compare two models' answers."},
    {"generate", GENERATE, FLAGS, "Answer prompts, as JSON lines."},
    {"score", SCORE, FLAGS, "Score answers with a reward model, as JSON lines."},
    {"data", DATA, FLAGS, "Show rows as the trainers understand them, as JSON lines."},
    {"tokenize", TOKENIZE, FLAGS, "Turn JSON lines {\"text\": ...} on stdin into ids."},
    {"estimate", ESTIMATE, FLAGS, "Print DeepSpeed's memory tables for ZeRO-2 and ZeRO-3."},
    {"nvme-tune", NVME_TUNE, FLAGS, "Measure a drive, and print settings for --aio_config."},
    {"selftest", SELFTEST, FLAGS, "Check that every placement gives the same result."},
    {"deepspeed", LAUNCHER, "[flags] main.py [its flags]",
     "Stand in for DeepSpeed's launcher, and run a step of DeepSpeed-Chat."},
    {"manual", 0, "markdown|man|bash", "Print the flags as a page, or as bash's completion."},
};

const size_t command_count = COUNT_OF(command_table);

const CommandInfo *command_named(const char *name) {
    for (const CommandInfo *entry = command_table; entry < command_table + command_count; entry++)
        if (strcmp(entry->name, name) == 0)
            return entry;
    return NULL;
}

const CommandInfo *command_info(Command command) {
    for (const CommandInfo *entry = command_table; entry < command_table + command_count; entry++)
        if (entry->command == command)
            return entry;
    return NULL;
}
