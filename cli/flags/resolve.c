#include "cli/flags/resolve.h"

#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "cli/deepspeed/config.h"
#include "cli/deepspeed/recipes.h"
#include "cli/flags/commands.h"
#include "cli/flags/resume.h"
#include "cli/flags/values.h"

static Status follow_recipe(CommandLine *line) {
    Settings *settings = &line->settings;
    const Recipe *recipe = recipe_named(line->command, settings->recipe);
    if (!recipe)
        return FAIL(ERR_USAGE, "there is no recipe %s; `quartet %s --recipe list` names them",
                    settings->recipe, command_info(line->command)->name);
    if (!settings->output.no_save)
        TRY(line_parse_text(line, "--output_dir ./output", FROM_RECIPE));
    TRY(line_parse_text(line, recipe->flags, FROM_RECIPE));
    if (line_origin(line, &settings->log.enable_tensorboard) == FROM_RECIPE &&
        !settings->log.tensorboard_path && settings->output.dir) {
        settings->log.tensorboard_path = settings->output.dir;
        line_set_origin(line, &settings->log.tensorboard_path, FROM_RECIPE);
    }
    return OK;
}

/* The first of these settings that the user or a recipe has set, or NULL. */
static const Flag *first_given(const CommandLine *line, const void *const *settings, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (line_flag_of(line, settings[i]) && line_origin(line, settings[i]) >= FROM_CONFIG)
            return line_flag_of(line, settings[i]);
    return NULL;
}

static Status check_peft(const CommandLine *line) {
    const ModelOptions *model = &line->settings.model, *critic = &line->settings.critic;
    const PeftOptions *peft = &line->settings.optimizer.peft;
    const void *own[] = {&peft->alpha, &peft->dropout, &peft->use_rslora, &peft->modules,
                         &peft->parameters};
    const void *others[] = {&model->lora_module_name, &model->lora_learning_rate,
                            &critic->lora_module_name, &critic->lora_learning_rate};
    if (!peft_is_on(peft)) {
        const Flag *flag = first_given(line, own, COUNT_OF(own));
        return flag ? FAIL(ERR_USAGE, "--%s needs --lora_r or --use_peft", flag->name) : OK;
    }
    const Flag *flag = model->lora_dim > 0    ? line_flag_of(line, &model->lora_dim)
                       : critic->lora_dim > 0 ? line_flag_of(line, &critic->lora_dim)
                                              : first_given(line, others, COUNT_OF(others));
    if (flag)
        return FAIL(
            ERR_USAGE,
            "--%s is for DeepSpeed-Chat's LoRA, and --lora_r and --use_peft are for PEFT's, "
            "which takes --lora_target_modules and the model's learning rate; pass one kind",
            flag->name);
    return OK;
}

static Status check_lora(const CommandLine *line) {
    const Settings *settings = &line->settings;
    bool ppo = line->command == PPO;
    bool has_rank = settings->model.lora_dim > 0 || (ppo && settings->critic.lora_dim > 0 &&
                                                     settings->ppo.estimator == ADVANTAGE_GAE);
    if (!settings->optimizer.only_optimize_lora || has_rank ||
        peft_is_on(&settings->optimizer.peft))
        return OK;
    return FAIL(ERR_USAGE, "--only_optimize_lora needs a rank; pass --%slora_dim, or leave it out",
                ppo ? "actor_" : "");
}

/* A critic without LoRA is trained whole. An adapter stays beside a quantized base, since
 * quantizing their sum would round much of it away. */
static Status choose_bits(CommandLine *line) {
    Settings *s = &line->settings;
    WeightBits bits = s->load_in_4bit ? BITS_4 : s->load_in_8bit ? BITS_8 : BITS_NONE;
    if (s->load_in_4bit && s->load_in_8bit)
        return FAIL(ERR_USAGE, "--load_in_4bit and --load_in_8bit differ; pass one of them");
    if (bits && (line->command & TRAINERS) && !uses_lora(&s->optimizer, &s->model))
        return FAIL(ERR_USAGE,
                    "--load_in_%sbit is for weights that are not trained; pass --lora_r to train "
                    "an adapter on them",
                    bits_names[bits]);
    s->model.bits = bits;
    s->critic.bits = uses_lora(&s->optimizer, &s->critic) ? bits : BITS_NONE;
    s->load.keeps_adapters |= bits || s->ref.bits > BITS_NONE || s->reward.bits > BITS_NONE;
    return OK;
}

/* SimPO's rewards are means over the tokens, so at DPO's beta no pair would reach its margin. */
static void choose_beta(CommandLine *line) {
    LossOptions *loss = &line->settings.loss;
    if (loss->dpo_loss == DPO_SIMPO && line_origin(line, &loss->beta) == FROM_DEFAULT)
        loss->beta = 2;
}

static Status check_generation(const GenerationOptions *generation) {
    bool filters = generation->top_k > 0 || generation->min_p > 0 || generation->top_p < 1;
    for (int i = 0; i < generation->stop.count; i++)
        if (!*generation->stop.items[i] || !utf8_is_valid(str_from(generation->stop.items[i])))
            return FAIL(ERR_USAGE, "--stop takes texts in UTF-8 that are not empty");
    if (generation->stop.count > 0 && generation->ignore_eos)
        return FAIL(
            ERR_USAGE,
            "--ignore_eos makes every answer full length, and --stop ends it; leave one out");
    if (filters && generation->temperature == 0)
        log_warning("--top_k, --top_p and --min_p change nothing while decoding is greedy; pass a "
                    "--temperature above 0");
    return OK;
}

Status resolve_flags(CommandLine *line, cJSON **job) {
    if (line->settings.recipe)
        TRY(follow_recipe(line));
    TRY(resume_inherit(line, job));
    if (line->settings.recipe || line->settings.optimizer.upstream_defaults)
        TRY(line_parse_text(line, upstream_conventions(line->command), FROM_UPSTREAM));
    if (line->settings.optimizer.upstream_defaults)
        TRY(line_parse_text(line, upstream_tuning(line->command), FROM_UPSTREAM));
    TRY(ds_configs_apply(line));
    choose_beta(line);
    TRY(check_generation(&line->settings.generation));
    TRY(check_peft(line));
    line->settings.load.keeps_adapters = peft_is_on(&line->settings.optimizer.peft);
    TRY(choose_bits(line));
    /* A run of 0.1.0 could do without a rank, and must still resume. */
    return *job ? OK : check_lora(line);
}

bool list_recipes_if_asked(const CommandLine *line) {
    if (!line->settings.recipe || strcmp(line->settings.recipe, "list") != 0)
        return false;
    for (const Recipe *recipe = recipes; recipe < recipes + recipe_count; recipe++)
        if (recipe->trainer == line->command)
            log_result("%s\n      %s", recipe->name, recipe->flags);
    return true;
}

Status write_resolved_flag(Text *json, const CommandLine *line, const Flag *flag) {
    const void *setting = (const char *)&line->settings + flag->offset;
    char *word = (char *)line->unneeded[flag - flags];
    Value given;
    if (!flag_is_setting(flag) && !word)
        return OK;
    text_printf(json, ", \"%s\": ", flag->name);
    const CheckerOptions *checker = &line->settings.ppo.checker;
    if (setting == &checker->command && checker->command) {
        json_write_string(json, str_from(redact_command(checker->command).text));
    } else if (setting == &checker->url && checker->url) {
        json_write_string(json, str_from(redact_url(checker->url).text));
    } else if (word) {
        TRY(value_parse(flag, (Words){&word, 1}, &given));
        value_write_json(json, flag, &given);
    } else if (line_origin(line, setting) == FROM_DEFAULT && value_is_auto(flag, setting)) {
        text_printf(json, "null");
    } else {
        value_write_json(json, flag, setting);
    }
    return OK;
}

/* What no flag sets, but a ds_config may. */
static void write_optimizer(Text *json, const char *key, OptimizerRule rule) {
    text_printf(json, ", \"%s\": {\"betas\": [%s, %s], \"eps\": %s, \"gradient_clipping\": %s}",
                key, decimal(rule.beta1).text, decimal(rule.beta2).text, decimal(rule.epsilon).text,
                decimal(rule.max_gradient_norm).text);
}

Status print_resolved_flags(const CommandLine *line) {
    const Settings *settings = &line->settings;
    Text json = {0};
    Status status;
    text_printf(&json, "{\"command\": \"%s\"", command_info(line->command)->name);
    for (const Flag *flag = flags; flag < flags + flag_count; flag++)
        if (flag->commands & line->command)
            TRY_GOTO(write_resolved_flag(&json, line, flag));
    write_optimizer(&json, line->command == PPO ? "actor_optimizer" : "optimizer",
                    settings->model.optimizer);
    if (line->command == PPO)
        write_optimizer(&json, "critic_optimizer", settings->critic.optimizer);
    TRY_GOTO(text_status(&json));
    log_result("%s}", json.bytes);
done:
    text_free(&json);
    return status;
}
