#include "cli/settle.h"

#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/ds_config.h"
#include "cli/recipes.h"
#include "cli/values.h"
#include "reward/public_name.h"

static Status follow_recipe(Line *line) {
    Settings *settings = &line->settings;
    const Recipe *recipe = recipe_named(line->command, settings->recipe);
    if (!recipe)
        return FAIL(ERR_USAGE, "there is no recipe %s; `quartet %s --recipe list` names them",
                    settings->recipe, entry_of(line->command)->name);
    if (!settings->no_save)
        TRY(line_parse_text(line, "--output_dir ./output", FROM_RECIPE));
    TRY(line_parse_text(line, recipe->flags, FROM_RECIPE));
    if (line_origin(line, &settings->enable_tensorboard) == FROM_RECIPE &&
        !settings->tensorboard_path && settings->output_dir) {
        settings->tensorboard_path = settings->output_dir;
        line_set_origin(line, &settings->tensorboard_path, FROM_RECIPE);
    }
    return OK;
}

Status settle(Line *line) {
    if (line->settings.recipe)
        TRY(follow_recipe(line));
    if (line->settings.recipe || line->settings.upstream_defaults)
        TRY(line_parse_text(line, upstream_conventions(line->command), FROM_UPSTREAM));
    if (line->settings.upstream_defaults)
        TRY(line_parse_text(line, upstream_tuning(line->command), FROM_UPSTREAM));
    return ds_configs_apply(line);
}

bool settle_lists_recipes(const Line *line) {
    if (!line->settings.recipe || strcmp(line->settings.recipe, "list") != 0)
        return false;
    for (const Recipe *recipe = recipes; recipe < recipes + recipe_count; recipe++)
        if (recipe->trainer == line->command)
            log_result("%s\n      %s", recipe->name, recipe->flags);
    return true;
}

static void write_text(Text *json, const char *text) {
    if (text)
        json_write_string(json, str_from(text));
    else
        text_printf(json, "null");
}

static void write_list(Text *json, Words list) {
    text_printf(json, "[");
    for (int i = 0; i < list.count; i++) {
        text_printf(json, "%s", i ? ", " : "");
        write_text(json, list.items[i]);
    }
    text_printf(json, "]");
}

static bool is_auto(FlagKind kind, const void *setting) {
    return kind == FLAG_NUMBER ? *(const double *)setting == AUTO
           : kind == FLAG_SIZE
               ? *(const uint64_t *)setting == 0
               : (kind == FLAG_INTEGER || kind == FLAG_CHOICE) && *(const int *)setting == AUTO;
}

static void write_value(Text *json, const Flag *flag, const void *setting) {
    switch (flag->kind) {
    case FLAG_SWITCH:
        text_printf(json, "%s", *(const bool *)setting ? "true" : "false");
        break;
    case FLAG_INTEGER:
        text_printf(json, "%d", *(const int *)setting);
        break;
    case FLAG_NUMBER:
        json_write_number(json, *(const double *)setting);
        break;
    case FLAG_SIZE:
        text_printf(json, "%llu", (unsigned long long)*(const uint64_t *)setting);
        break;
    case FLAG_CHOICE:
        write_text(json, flag->choices[*(const int *)setting]);
        break;
    case FLAG_TEXT:
    case FLAG_FLAGS:
        write_text(json, *(const char *const *)setting);
        break;
    case FLAG_LIST:
        write_list(json, *(const Words *)setting);
        break;
    }
}

static Status write_flag(Text *json, const Line *line, const Flag *flag) {
    const void *setting = (const char *)&line->settings + flag->offset;
    char *word = (char *)line->unneeded[flag - flags];
    Value given;
    if (!flag_is_setting(flag) && !word)
        return OK;
    text_printf(json, ", \"%s\": ", flag->name);
    const CheckerOptions *checker = &line->settings.ppo.checker;
    if (setting == &checker->command && checker->command) {
        write_text(json, public_name_of_command(checker->command).text);
    } else if (setting == &checker->url && checker->url) {
        write_text(json, public_name_of_url(checker->url).text);
    } else if (word) {
        TRY(value_parse(flag, (Words){&word, 1}, &given));
        write_value(json, flag, &given);
    } else if (line_origin(line, setting) == FROM_DEFAULT && is_auto(flag->kind, setting)) {
        write_text(json, NULL);
    } else {
        write_value(json, flag, setting);
    }
    return OK;
}

/* What no flag sets, but a ds_config may. */
static void write_optimizer(Text *json, const char *key, OptimizerRule rule) {
    text_printf(json, ", \"%s\": {\"betas\": [%s, %s], \"eps\": %s, \"gradient_clipping\": %s}",
                key, decimal(rule.beta1).text, decimal(rule.beta2).text, decimal(rule.epsilon).text,
                decimal(rule.max_gradient_norm).text);
}

Status settle_print(const Line *line) {
    const Settings *settings = &line->settings;
    Text json = {0};
    Status status;
    text_printf(&json, "{\"command\": \"%s\"", entry_of(line->command)->name);
    for (const Flag *flag = flags; flag < flags + flag_count; flag++)
        if (flag->commands & line->command)
            TRY_GOTO(write_flag(&json, line, flag));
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
