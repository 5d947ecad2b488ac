#include "orchestrator/output/model_card.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "orchestrator/output/lineage.h"
#include "orchestrator/output/output.h"
#include "orchestrator/output/sealed.h"

static const struct {
    const char *trainer, *words;
} methods[] = {
    {"sft", "supervised fine-tuning"},
    {"reward", "a pairwise loss on preferences"},
    {"dpo", "direct preference optimisation"},
    {"kto", "KTO, on answers marked good or bad"},
    {"ppo", "PPO"},
    {"grpo", "GRPO"},
    {"distill", "distillation from a teacher"},
};

/* Entries of the run fingerprint. None of them is free text. */
static const struct {
    const char *term, *words;
} settings[] = {
    {"rows", "Training rows"},
    {"step_rows", "Rows in a step"},
    {"steps", "Steps planned"},
    {"--learning_rate", "Learning rate"},
    {"--actor_learning_rate", "Actor's learning rate"},
    {"--critic_learning_rate", "Critic's learning rate"},
    {"--lr_scheduler_type", "Schedule"},
    {"--num_warmup_steps", "Warm-up steps"},
    {"--lora_dim", "LoRA's rank"},
    {"--lora_r", "LoRA's rank"},
    {"--actor_lora_dim", "Actor's LoRA rank"},
    {"--critic_lora_dim", "Critic's LoRA rank"},
    {"--load_in_4bit", "Trained on a base in 4 bits"},
    {"--load_in_8bit", "Trained on a base in 8 bits"},
    {"--loss_type", "Loss"},
    {"--beta", "Beta"},
    {"--kl_coef", "KL weight"},
    {"--lmbda", "Share of steps on its own answers"},
    {"--seq_kd", "Other steps on the teacher's answers"},
    {"--dtype", "Type"},
    {"--seed", "Seed"},
};

static const char *const figures[] = {"loss",   "perplexity", "accuracy",
                                      "reward", "kl",         "answer_length"};

/* The fingerprint does not say where rows came from. A name with a file's ending is taken for one.
 */
static PublicName data_name(const cJSON *item) {
    const char *name = cJSON_IsString(item) ? item->valuestring : "";
    const char *ending = strrchr(basename(name), '.');
    bool local = !strchr(name, '/') || path_is_folder(name) || path_is_file(name) ||
                 (ending && isalpha((unsigned char)ending[1]));
    return public_name(name, local);
}

static const char *term(CardFacts facts, const char *name) {
    const char *value = cJSON_GetStringValue(json_member(json_member(facts.job, "terms"), name));
    return value ? value : "";
}

static void write_front_matter(Text *card, CardFacts facts, PublicName base, const char *trainer,
                               const cJSON *data) {
    const cJSON *item;
    int listed = 0;
    text_printf(card, "---\nlibrary_name: %s\npipeline_tag: %s\n",
                facts.of_adapter ? "peft" : "transformers",
                facts.head == HEAD_SCALAR ? "text-classification" : "text-generation");
    if (base.on_hub)
        text_printf(card, "base_model: \"%s\"\n", base.text);
    cJSON_ArrayForEach(item, data) {
        if (data_name(item).on_hub)
            text_printf(card, "%s- \"%s\"\n", listed++ ? "" : "datasets:\n", data_name(item).text);
    }
    text_printf(card, "tags:\n- quartet\n");
    if (trainer)
        text_printf(card, "- %s\n", trainer);
    text_printf(card, "---\n");
}

static void write_settings(Text *card, const cJSON *terms) {
    text_printf(card, "\n## Settings\n\n| Setting | Value |\n|---|---|\n");
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const char *value = cJSON_GetStringValue(json_member(terms, settings[i].term));
        bool zero_tells = fnmatch("--@(kl_coef|lmbda)", settings[i].term, FNM_EXTMATCH) == 0;
        if (value && fnmatch(zero_tells ? "auto" : "@(0|auto|off)", value, FNM_EXTMATCH) != 0)
            text_printf(card, "| %s | %s |\n", settings[i].words, value);
    }
}

/* The first evaluation, and the latest up to the model's step. The caller owns them. */
static Status find_evaluations(Str metrics, int step, cJSON *found[2]) {
    for (const char *end; (end = memchr(metrics.bytes, '\n', metrics.length));
         metrics = str_after(metrics, end + 1 - metrics.bytes)) {
        cJSON *line;
        if (!str_starts_with(metrics, str_from(METRICS_START "eval\"")))
            continue;
        TRY(json_parse(str_slice(metrics, 0, end - metrics.bytes), METRICS_FILE, 1, &line));
        cJSON **place = &found[found[0] != NULL];
        bool wanted = cJSON_GetNumberValue(json_member(line, "step")) <= step;
        cJSON_Delete(wanted ? *place : line);
        *place = wanted ? line : *place;
    }
    return OK;
}

/* Unless it is given and fixed, the KL weight follows the run. This ends the table of settings. */
static Status write_kl_weight(Text *card, CardFacts facts, Str metrics) {
    char start[64];
    int length = snprintf(start, sizeof start, METRICS_START "train\", \"step\": %d,", facts.step);
    const char *found = memmem(metrics.bytes, metrics.length, start, length);
    cJSON *line;
    if (!found || (strcmp(term(facts, "--kl_coef"), "auto") != 0 &&
                   strtod(term(facts, "--kl_target"), NULL) == 0))
        return OK;
    TRY(json_parse((Str){found, strcspn(found, "\n")}, METRICS_FILE, 1, &line));
    const cJSON *weight = json_member(line, "kl_coef");
    if (cJSON_IsNumber(weight))
        text_printf(card, "| KL weight in the last step | %.4g |\n", weight->valuedouble);
    cJSON_Delete(line);
    return OK;
}

static void write_row(Text *card, const char *key, cJSON *const evaluations[2]) {
    text_printf(card, "| %s |", key);
    for (int i = 0; i < 2 && evaluations[i]; i++)
        text_printf(card, strcmp(key, "step") == 0 ? " %.0f |" : " %.4g |",
                    cJSON_GetNumberValue(json_member(evaluations[i], key)));
    text_printf(card, "\n");
}

static Status write_figures(Text *card, CardFacts facts) {
    Text metrics = {0};
    cJSON *evaluations[2] = {0};
    Path path;
    Status status;
    TRY(path_join(&path, facts.metrics_folder, METRICS_FILE));
    TRY_GOTO(path_is_file(path.text) ? file_read(path.text, &metrics) : OK);
    TRY_GOTO(write_kl_weight(card, facts, text_str(&metrics)));
    TRY_GOTO(find_evaluations(text_str(&metrics), facts.step, evaluations));
    text_printf(card, "\n## Results on held-out rows\n\n");
    if (!evaluations[0]) {
        text_printf(card, "The run had none.\n");
        goto done;
    }
    write_row(card, "step", evaluations);
    text_printf(card, "|---|---|%s\n", evaluations[1] ? "---|" : "");
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        if (json_member(evaluations[0], figures[i]))
            write_row(card, figures[i], evaluations);
done:
    cJSON_Delete(evaluations[0]);
    cJSON_Delete(evaluations[1]);
    text_free(&metrics);
    return status;
}

static void write_judges(Text *card, CardFacts facts, bool distils) {
    const char *name = cJSON_GetStringValue(json_member(facts.job, "judge"));
    if (name)
        text_printf(card, "- **%s:** `%s`.\n", distils ? "Teacher" : "Reward model",
                    public_name(name, false).text);
    if (*term(facts, "--reward_checker"))
        text_printf(card, "- **Checker:** the built-in `%s`.\n", term(facts, "--reward_checker"));
    if (strcmp(term(facts, "--reward_command"), "on") == 0 ||
        strcmp(term(facts, "--reward_url"), "on") == 0)
        text_printf(card, "- **Checker:** a program of the run's own.\n");
}

static Status write_card(Text *card, CardFacts facts, Lineage *lineage) {
    const char *named = cJSON_GetStringValue(json_member(facts.job, "trainer"));
    const cJSON *data = json_member(json_member(facts.job, "flags"), "--data_path"), *item;
    size_t method = 0;
    while (method < COUNT_OF(methods) && !(named && strcmp(named, methods[method].trainer) == 0))
        method++;
    bool trained = method < COUNT_OF(methods);
    TRY(lineage_trace(lineage, facts.start));
    PublicName base = lineage->base;
    if (facts.of_adapter) /* it fits only the weights that it was trained on */
        TRY(public_model_name(facts.start->absolute_name.text, &base));
    write_front_matter(card, facts, base, trained ? named : NULL, data);
    text_printf(card, "\n# %s `%s`\n\n%s",
                facts.of_adapter            ? "A LoRA adapter for"
                : facts.head == HEAD_SCALAR ? "A model that scores answers, from"
                                            : "A language model from",
                base.text, lineage->lines.bytes);
    if (!trained) {
        text_printf(card, "\nExported by Quartet " QUARTET_VERSION "%s.\n",
                    facts.start->adapter.text[0] ? ", with the adapter merged into its base" : "");
        return OK;
    }
    if (facts.start->checkpoint.state && facts.start->checkpoint.state != facts.job)
        text_printf(card, EARLIER_LINE "another run, up to its checkpoint of step %d.\n",
                    facts.start->checkpoint.step);
    text_printf(card, METHOD_LINE "%s, up to step %d, with Quartet " QUARTET_VERSION ".\n",
                methods[method].words, facts.step);
    write_judges(card, facts, strcmp(named, "distill") == 0);
    cJSON_ArrayForEach(item, data) {
        text_printf(card, "%s`%s`%s", item == data->child ? "- **Data:** " : ", ",
                    data_name(item).text, item->next ? "" : ".\n");
    }
    write_settings(card, json_member(facts.job, "terms"));
    return write_figures(card, facts);
}

Status model_card_write(const char *folder, CardFacts facts) {
    Text card = {0};
    Lineage lineage = {0};
    Status status = write_card(&card, facts, &lineage);
    if (status == OK)
        status = sealed_write(folder, CARD_FILE, SEALED_CARD, &card);
    text_free(&lineage.lines);
    text_free(&card);
    return status;
}
